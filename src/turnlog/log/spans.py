"""Where projections get their events, and how spans and stored messages are read."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
        # Two messages are neighbours if their counts are, whatever events lie between them. Other events
        # are neighbours only if their positions are, and get negative ranks so that the two never mix.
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


class SpanIndex:
    """What a span covers: the events from its first position to its last that are of its first event's kind.

    It searches the events that it has been given, in rising order. `kind_at` gives the class of the header
    at any position where a span begins.
    """

    def __init__(self, kind_at: Callable[[int], type[Header]], headers: Iterable[Header] = ()) -> None:
        self._kind_at = kind_at
        self._positions: dict[type[Header], array[int]] = defaultdict(lambda: array("I"))
        for header in headers:
            self._positions[type(header)].append(header.seq)

    def add(self, header: Header) -> None:
        self._positions[type(header)].append(header.seq)

    def discard(self, positions: Collection[int]) -> None:
        for kind, known in self._positions.items():
            self._positions[kind] = array("I", [position for position in known if position not in positions])

    def locate(self, span: Span) -> tuple[type[Header], int, int]:
        """The kind that a span covers, and where it starts and stops among the events of that kind."""
        first, last = span
        positions = self._positions[kind := self._kind_at(first)]
        return kind, bisect_left(positions, first), bisect_right(positions, last)

    def covered(self, spans: Iterable[Span]) -> list[int]:
        """The positions that these spans cover, in the spans' order."""
        found: list[int] = []
        for kind, start, stop in map(self.locate, spans):
            found += self._positions[kind][start:stop]
        return found

    def covers_any(self, spans: Iterable[Span]) -> bool:
        return any(start < stop for _, start, stop in map(self.locate, spans))


class InMemory:
    """A whole log that has already been read."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records

    def read(self, *spans: Span) -> list[Record]:
        return [record for first, last in spans for record in self._records[first - 1 : last]]


class Picked:
    """The events of some spans, read in one go."""

    def __init__(self, source: Source, spans: Iterable[Span]) -> None:
        spans = merged(spans)
        records = source.read(*spans) if spans else []
        self._records = found = {record.header.seq: record for record in records}
        self._index = SpanIndex(lambda first: type(found[first].header), [r.header for r in records])

    def __call__(self, spans: Iterable[Span]) -> list[Record]:
        """What these spans cover, in their order."""
        return list(map(self._records.__getitem__, self._index.covered(spans)))


def pick(source: Source, spans: Sequence[Span]) -> list[Record]:
    return Picked(source, spans)(spans)


def singly(positions: Iterable[int]) -> list[Span]:
    return [(position, position) for position in positions]


def forwards(source: Source, first: int, last: int, block: int = BLOCK) -> Iterator[Record]:
    """Every event in the range, abandoned ones too."""
    while first <= last:
        yield from source.read((first, min(first + block - 1, last)))
        first += block
