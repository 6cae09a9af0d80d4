"""What the commands share: their arguments, and the stores, conversations and calls that those name."""

from types import EllipsisType
from typing import Literal, TypeVar, cast

import click

from turnlog import Conversation, FormatName, Store, TurnlogError
from turnlog.cli import keys
from turnlog.cli.terminal import counted
from turnlog.log.events import MessageHeader

T = TypeVar("T")

store_argument = click.argument("target", metavar="STORE")
id_argument = click.argument("id")
ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1)
everything_option = click.option("--everything", is_flag=True, help="Every conversation of every owner.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def or_any(option: T | None) -> T | EllipsisType:
    """An option as the API takes a filter: one that was left out matches everything."""
    return ... if option is None else option


def open_store(target: str, mode: Literal["read", "change", "create"] = "read") -> Store:
    """Open a store. To "read" changes nothing, and only "create" makes one that is not there.

    A new store gets the environment's key. One that has conversations and no key is left without.
    """
    given = keys.from_environment()
    if mode == "read":
        return Store(target, readonly=True, encryption_key=given or ...)
    if mode == "create" and not given:
        return Store(target)
    try:
        with Store(target, readonly=True) as plain:
            given = given if mode == "create" and not plain.conversations(limit=1) else []
    except TurnlogError as error:
        is_new = mode == "create" and error.code in ("NOT_FOUND", "NOT_A_STORE")
        if not is_new and error.code != "WRONG_ENCRYPTION_KEY":
            raise
    return Store(target, encryption_key=given or ...)


def existing(store: Store, id: str) -> Conversation:
    """A conversation that is in the store, in the format that it was last written in."""
    chat = store.conversation(id)
    position, reach = chat.info().position, 1
    while reach < position + 1:
        reach *= 8
        for event in reversed(chat.events(max(0, position - reach))):
            if type(event.header) is MessageHeader:
                return store.conversation(id, format=cast("FormatName", event.header.format))
    return chat


def call_id(chat: Conversation, call: str | None) -> str:
    """A call that is given by its id or its number, or else the last."""
    if call is not None and not call.isdecimal():
        return call
    calls = chat.calls()
    number = len(calls) if call is None else int(call[:18])
    if not 0 < number <= len(calls):
        fix = "`turnlog calls` lists them" if calls else "`turnlog context --at` shows an imported context"
        raise TurnlogError("NOT_FOUND", f"conversation {chat.id!r} has {counted(len(calls), 'call')}; {fix}")
    return calls[number - 1].id
