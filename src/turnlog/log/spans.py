"""Where projections get their events, and how spans and stored messages are read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from turnlog.log.events import Header, MessageHeader, Record, Span, Spans

BLOCK = 512  # events that a long read holds at a time


class Source(Protocol):
    """One conversation's log."""

    def read(self, *spans: Span) -> list[Record]:
        """Every event from the first to the last position of each span. Spans rise and do not overlap."""


def spans_of(headers: Iterable[Header]) -> Spans:
    """The fewest spans that list these events in this order."""
    spans: list[Span] = []
    first = last = 0
    follows = 0  # the rank that would extend the open span
    for header in headers:
        # Messages are neighbours by their count, whatever lies between; derived ones by position.
        rank = header.n if type(header) is MessageHeader else -header.seq
        if rank != follows:
            if first:
                spans.append((first, last))
            first = header.seq
        last = header.seq
        follows = rank + 1 if rank > 0 else rank - 1
    return (*spans, (first, last)) if first else ()


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """Rising spans that hold all of these, joined where at most `gap` positions lie between."""
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1] + 1 + gap:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return joined


class Picked:
    """The events of some spans, read in one go."""

    def __init__(self, source: Source, spans: Iterable[Span]) -> None:
        spans = merged(spans)
        self._records = source.read(*spans) if spans else []
        self._positions = [record.header.seq for record in self._records]

    def __call__(self, spans: Iterable[Span]) -> list[Record]:
        """What these spans cover, in their order."""
        found: list[Record] = []
        for first, last in spans:
            between = self._records[bisect_left(self._positions, first) : bisect_right(self._positions, last)]
            kind = type(between[0].header)
            found += [record for record in between if type(record.header) is kind]
        return found


def pick(source: Source, spans: Sequence[Span]) -> list[Record]:
    return Picked(source, spans)(spans)


def singly(positions: Iterable[int]) -> list[Span]:
    return [(position, position) for position in positions]


def forwards(source: Source, first: int, last: int, block: int = BLOCK) -> Iterator[Record]:
    """Every event in the range, abandoned ones too."""
    while first <= last:
        yield from source.read((first, min(first + block - 1, last)))
        first += block
