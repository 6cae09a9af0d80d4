"""What `ingest` takes and gives: a conversation that happened elsewhere, as plain records.

Each entry follows the one before it, unless an `ImportedBranch` says otherwise. A `ref` names an entry
within its conversation. It is stored in the clear and outlives a redaction, so it must hold no content.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import astuple

from turnlog.errors import InvalidOptions, shown
from turnlog.log.events import Trigger, Usage
from turnlog.log.messages import Message


class ImportedMessage(Struct, frozen=True):
    """A message. With no `time` it has that of the entry before it."""

    ref: str
    message: Message
    time: datetime | None = None
    usage: Usage | None = None  # of the call that it is the reply to, or the first item of
    status: Literal["complete", "error", "cancelled"] = "complete"
    sent: bool = True  # `False`: the person saw it, and no model did
    growing: bool = False  # a later import may bring a longer form of it, which then takes its place


class ImportedCompaction(Struct, frozen=True):
    """A compaction. Its `context` is whole: refs of the messages that it kept, and those that it wrote."""

    ref: str
    context: Sequence[str | Message]
    time: datetime | None = None
    trigger: Trigger = "before_call"
    summary: str | None = None
    tokens_before: int = 0  # 0: estimate it


class ImportedBranch(Struct, frozen=True):
    """The conversation goes on from the entry `to`; with `None`, from its start."""

    to: str | None
    time: datetime | None = None


class ImportedDetails(Struct, frozen=True):
    """A title, which is set once each time that it changes, and data, which never replaces the app's own."""

    title: str | None = None
    data: object = None


class ImportedParent(Struct, frozen=True):
    """As the first entry: this is a sub-agent's conversation, and a child of the one with this id."""

    conversation: str


Entry = ImportedMessage | ImportedCompaction | ImportedBranch | ImportedDetails | ImportedParent

_Rule = tuple[Callable[[Any], bool], str]


def _one_of(*names: str) -> _Rule:
    return lambda value: type(value) is str and value in names, f"one of {', '.join(names)}"


_TEXT: _Rule = (lambda value: isinstance(value, str | None), "text or None")
_RULES: dict[str, _Rule] = {
    "ref": (lambda value: type(value) is str, "a str"),
    "message": (lambda value: isinstance(value, Message), "a Message; make one with `Message.of`"),
    "time": (lambda value: isinstance(value, datetime | None), "a datetime or None"),
    "usage": (
        lambda value: value is None or (type(value) is Usage and {*map(type, astuple(value))} == {int}),
        "a Usage of whole numbers, or None",
    ),
    "status": _one_of("complete", "error", "cancelled"),
    "context": (
        lambda value: isinstance(value, Sequence) and all(isinstance(item, str | Message) for item in value),
        "a list of refs and Messages",
    ),
    "trigger": _one_of(*get_args(Trigger)),
    "tokens_before": (lambda value: type(value) is int, "a whole number"),
    "summary": _TEXT,
    "to": _TEXT,
    "title": _TEXT,
}


def check_types(entry: object) -> None:
    """Many of an entry's fields go into a header as they are, where a wrong type would damage the log."""
    if not isinstance(entry, Entry):
        raise InvalidOptions(
            f"an entry is {shown(entry)}, and must be an ImportedMessage, ImportedCompaction, "
            "ImportedBranch, ImportedDetails or ImportedParent"
        )
    for field in entry.__struct_fields__:
        if (rule := _RULES.get(field)) and not rule[0](value := getattr(entry, field)):
            raise InvalidOptions(f"an entry's {field} is {shown(value)}, and must be {rule[1]}")


class Ingested(Struct):
    """What was added, and how many messages and compactions were there already."""

    messages: int = 0
    compactions: int = 0
    branches: int = 0
    known: int = 0
    withheld: int = 0  # summaries that were left out, as they may quote what has been redacted
    events: int = 0
    position: int = 0
