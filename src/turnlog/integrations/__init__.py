"""Adapters for agent frameworks. Each module imports its framework, and has an extra of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from turnlog import AsyncConversation, TranscriptTurn
from turnlog.errors import InvalidOptions, MissingDependency, shown

T = TypeVar("T")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports: say what to install if they fail."""
    try:
        yield
    except ImportError as error:
        raise MissingDependency("MISSING_DEPENDENCY", f"{error}; install turnlog[{extra}]") from error


def checked(chat: object, kind: type[T], user: str) -> T:
    """A conversation of the kind, sync or async, that its user can work with."""
    if not isinstance(chat, kind):
        store = kind.__name__.replace("Conversation", "Store")
        raise InvalidOptions(
            f"{user} was given {shown(chat)}, of type {type(chat).__name__}, and needs {kind.__name__}; "
            f"take one from {store}(…).conversation(id)"
        )
    return chat


def is_compaction(turn: TranscriptTurn) -> bool:
    """Whether it is only a manual compaction, which may come while another turn is open."""
    return bool(turn.parts) and turn.parts[0].id == turn.id


async def last_turn(chat: AsyncConversation, before: int | None = None) -> TranscriptTurn | None:
    """The last turn to begin before a position, other than a manual compaction."""
    while turns := (await chat.transcript(limit=1, before=before)).turns:
        if not is_compaction(turns[0]):
            return turns[0]
        before = turns[0].position
    return None


async def exclude_cut_reply(chat: AsyncConversation) -> None:
    """Before another attempt at the model, which must not get the text of the one that broke off."""
    for last in (await chat.context()).messages[-1:]:
        if last.role == "assistant" and last.header.status != "complete":
            await chat.exclude(last.header.id)
