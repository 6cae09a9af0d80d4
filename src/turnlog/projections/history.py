"""The live branch: what is on it, and where its turns begin."""

from collections.abc import Iterable

from turnlog.log.branches import backwards, with_reused
from turnlog.log.events import MessageHeader, Record, TurnHeader
from turnlog.log.messages import Message
from turnlog.log.spans import Source
from turnlog.projections.stored import as_message


def history(source: Source, at: int) -> list[Message]:
    """The live branch's original messages, as if it had never been compacted."""
    return originals(source, reversed([r for r in backwards(source, at) if _is_said(r)]))


def originals(source: Source, records: Iterable[Record]) -> list[Message]:
    """The original messages of a stretch of a branch."""
    said = with_reused(source, list(filter(_is_said, records)))
    return [as_message(r.header, r.body) for r in said if type(r.header) is MessageHeader]


def _is_said(record: Record) -> bool:
    return type(record.header) is MessageHeader or type(record.header) is TurnHeader
