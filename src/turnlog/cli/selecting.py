"""The options that select conversations, which are the same for every command."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, TypedDict

import click

from turnlog import ConversationInfo, Store

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class Words(TypedDict, total=False):
    """The options that were given, as the keyword arguments of the store's methods."""

    owner: str
    labels: dict[str, str | None]
    since: datetime
    until: datetime


class Moment(click.ParamType):  # type: ignore[type-arg]
    name = "WHEN"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        if span := re.fullmatch(r"(\d{1,5})([hdw])", value):
            return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})
        with suppress(ValueError, OverflowError):
            if "-" in value:
                return datetime.fromisoformat(value).astimezone()
        self.fail(f"{value!r} must be like 12h, 30d, 8w or 2026-01-31.", param, ctx)


_OPTIONS = (
    click.option("--owner", help="Only this owner's conversations."),
    click.option(
        "--label", "having", metavar="NAME=VALUE", multiple=True, help="Only those with this label."
    ),
    click.option("--without-label", "lacking", metavar="NAME", multiple=True, help="Only those without it."),
    click.option("--since", type=Moment(), help="From 12h, 30d or 8w ago, or from 2026-01-31."),
    click.option("--until", type=Moment(), help="Up to this moment, which is left out."),
)


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command, which gets them as `words`."""

    @wraps(command)
    def with_words(having: tuple[str, ...], lacking: tuple[str, ...], **arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in ("owner", "since", "until")}
        given["labels"] = _labels(having, lacking) or None
        command(words={name: value for name, value in given.items() if value is not None}, **arguments)

    decorated: Callable[..., None] = with_words
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _labels(having: tuple[str, ...], lacking: tuple[str, ...]) -> dict[str, str | None]:
    labels: dict[str, str | None] = dict.fromkeys(lacking)
    for text in having:
        name, _, value = text.partition("=")
        if not value:
            raise click.UsageError(f"--label is {text!r}, and must be like tenant=acme.")
        if labels.setdefault(name, value) != value:
            raise click.UsageError(
                f"The label {name!r} is given twice, and no conversation could match both."
            )
    return labels


def require(ids: tuple[str, ...], words: Words, everything: bool) -> None:
    """Require an explicit selection. An empty shell variable must not select the whole store."""
    if everything == bool(ids or words):
        raise click.UsageError(
            "Give IDs, --owner, --label or a period, or else --everything by itself for the whole store."
        )


def chosen(store: Store, ids: tuple[str, ...], words: Words) -> list[ConversationInfo]:
    """The selected conversations: in the order named, or else oldest first. One that is named must exist."""
    if not ids:
        return store.conversations(**words)[::-1]
    named = [store.conversation(id, owner=words.get("owner", ...)).info() for id in dict.fromkeys(ids)]
    return [info for info in named if _matches(info, words)]


def _matches(info: ConversationInfo, words: Words) -> bool:
    """The list cannot tell, since it leaves children out."""
    return (
        all(info.labels.get(name) == value for name, value in words.get("labels", {}).items())
        and words.get("since", info.updated) <= info.updated
        and ("until" not in words or info.updated < words["until"])
    )
