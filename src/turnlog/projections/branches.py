"""The live branch: what is on it, and where its turns begin."""

from collections.abc import Iterable

from msgspec.structs import replace

from turnlog.events import CompactionHeader, Header, MessageHeader, Record, TurnHeader
from turnlog.messages import Message
from turnlog.projections.source import Source, as_message, backwards, pick, singly


def begins_turn(header: Header) -> bool:
    if isinstance(header, TurnHeader):
        return not header.start
    if isinstance(header, CompactionHeader):
        return not header.start and not header.turn and header.trigger == "manual"
    return type(header) is MessageHeader and not header.turn and header.role == "user"


def with_reused(source: Source, records: list[Record]) -> list[Record]:
    """Put the request of each regenerated turn in its place. It is stored once, in the first version."""
    turns = {
        r.header.seq: r.header.reuses for r in records if type(r.header) is TurnHeader and r.header.reuses
    }
    if not turns:
        return records
    reused = {r.header.seq: r for r in pick(source, singly(p for reuses in turns.values() for p in reuses))}
    spliced = []
    for record in records:
        spliced.append(record)
        for position in turns.get(record.header.seq, ()):
            spliced.append(
                Record(replace(reused[position].header, turn=record.header.seq), reused[position].body)
            )
    return spliced


def history(source: Source, at: int) -> list[Message]:
    """The live branch's original messages, as if it had never been compacted."""
    return originals(source, reversed([r for r in backwards(source, at) if _is_said(r)]))


def originals(source: Source, records: Iterable[Record]) -> list[Message]:
    """The original messages of a stretch of a branch."""
    said = with_reused(source, list(filter(_is_said, records)))
    return [as_message(r.header, r.body) for r in said if type(r.header) is MessageHeader]


def _is_said(record: Record) -> bool:
    return type(record.header) is MessageHeader or type(record.header) is TurnHeader
