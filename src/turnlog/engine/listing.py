"""The conversation list."""

import re
from datetime import datetime
from itertools import islice

from msgspec import Struct

from turnlog.engine import families
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import newest
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.projections.details import decode_details
from turnlog.projections.reader import Log
from turnlog.projections.records import moment
from turnlog.projections.selection import Selection

_CURSOR = re.compile(r"@(-?\d{1,18}):(.+)", re.DOTALL)


class ConversationInfo(Struct, frozen=True):
    id: str
    owner: str | None
    title: str | None
    data: object  # the app's own
    position: int
    created: datetime
    updated: datetime  # its last message or `update`
    head: str  # the hash that vouches for the whole log
    cursor: str  # `after=` for the page that follows this conversation
    labels: dict[str, str]
    parent: str | None = None  # of a sub-agent's conversation: the one that it works for

    @staticmethod
    def of(head: Head, body: bytes | None) -> "ConversationInfo":
        details = decode_details(body)
        return ConversationInfo(
            *(head.id, head.owner, details.title, details.data, head.position),
            *(moment(head.created), moment(head.updated), head.hash.hex(), f"@{head.updated}:{head.id}"),
            details.labels,
            head.parent,
        )


def info(log: Log) -> ConversationInfo:
    head = log.head
    if not head.key:
        raise TurnlogError(
            "NOT_FOUND", f"there is no conversation {head.id!r}; `turnlog list` shows those there are"
        )
    return ConversationInfo.of(head, log.record(head.details).body if head.details else None)


def children(engine: Engine, log: Log) -> list[ConversationInfo]:
    """This blocks."""
    return [info(Log(log.backend, head)) for head in families.children(engine.backend, log.head)]


def page(
    engine: Engine, selection: Selection, limit: int | None, after: str | None
) -> list[ConversationInfo]:
    """One page of the conversation list. This blocks."""
    before = None
    if after is not None:
        cursor = _CURSOR.fullmatch(after) or _CURSOR.fullmatch(
            info(engine.log(after, selection.owner)).cursor
        )
        assert cursor is not None
        before = (int(cursor[1]), cursor[2])
    return [ConversationInfo.of(*row) for row in islice(newest(engine, selection, before, limit), limit)]
