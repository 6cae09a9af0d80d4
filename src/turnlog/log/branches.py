"""The live branch: which events are on it, and where its turns begin."""

from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.log.events import CompactionHeader, Header, MessageHeader, Record, RewindHeader, TurnHeader
from turnlog.log.spans import BLOCK, Source, pick, singly


def backwards(source: Source, at: int, block: int = BLOCK) -> Iterator[Record]:
    """The branch that was live at `at`, newest event first. It reads no further than it is asked to."""
    while at > 0:
        for record in reversed(source.read((max(1, at - block + 1), at))):
            if record.header.seq == at:
                yield record
                at = record.header.to if type(record.header) is RewindHeader else at - 1
        block = min(2 * block, max(block, BLOCK))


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
