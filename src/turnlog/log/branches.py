"""The live branch: which events are on it, and where its turns begin."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from turnlog.log.events import CompactionHeader, Header, MessageHeader, Record, RewindHeader, Span, TurnHeader
from turnlog.log.spans import BLOCK, Source, pick, singly


def previous(header: Header) -> int:
    """The position that comes before this event on its branch. A rewind skips what it abandoned."""
    return header.to if type(header) is RewindHeader else header.seq - 1


def backwards(source: Source, at: int, block: int = BLOCK) -> Iterator[Record]:
    """The branch that was live at `at`, newest event first. It reads no further than it is asked to."""
    while at > 0:
        for record in reversed(source.read((max(1, at - block + 1), at))):
            if record.header.seq == at:
                yield record
                at = previous(record.header)
        block = min(2 * block, max(block, BLOCK))


def branch_spans(rewinds: Sequence[tuple[int, int]], at: int) -> list[Span]:
    """The branch that was live at `at`, as ranges of positions, for a reader that has only the rewinds.

    Each rewind is its position and its target, oldest first. The first entry is where to stop, and 0.
    """
    spans = []
    while at:
        start, to = rewinds[bisect_right(rewinds, at, key=itemgetter(0)) - 1]
        spans.append((start, at))
        at = to
    return spans[::-1]


def begins_turn(header: Header) -> bool:
    """Whether a turn of the transcript begins here. Outside an explicit turn, a user's message begins one."""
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
