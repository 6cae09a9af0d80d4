"""The stretch of a log that one page shows. Reading it costs the stretch, however long the log is.

What became of a message depends only on the events that follow it. So all that is worked out here for the
messages of a stretch is exact, and those before it are only counted.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from msgspec import Struct

from turnlog import Conversation, TranscriptTurn, as_async
from turnlog.engine import reading
from turnlog.log.branches import backwards, begins_turn, branch_spans
from turnlog.log.events import BaseHeader, Header, MessageHeader, Record, Span, WorkHeader
from turnlog.log.outline import Outline
from turnlog.log.spans import SpanIndex, forwards
from turnlog.projections.reader import Log
from turnlog.projections.versions import Rewinds

WHOLE = 1500  # a conversation of up to so many events is one page
PAGE = 30  # the most turns on a page of a longer one


class Place(Struct, frozen=True):
    """Which page is wanted. With nothing given, it is the last."""

    before: int = 0  # it ends before the turn that begins here
    after: int = 0  # it follows the page that ends here
    at: int = 0  # it holds this position


def log_of(chat: Conversation) -> Log:
    return as_async(chat)._chat.log()


class Window:
    """A page's turns, and every event from `first` to `last`. With no `place`, it is the whole log."""

    def __init__(self, chat: Conversation, place: Place | None) -> None:
        log = log_of(chat)
        is_paged = place is not None and log.head.position > WHOLE
        before = _end_of_page(log.without_files(), place) if place and is_paged else None
        limit = _turns_on_page(log.without_files(), place, before) if place and is_paged else None
        transcript = chat.transcript(limit=limit, before=before)
        self.turns: list[TranscriptTurn] = transcript.turns
        self.earlier = self.turns[0].position if transcript.earlier else 0
        self.has_later = before is not None
        # This is read after the turns, so it holds all that they refer to though the chat goes on.
        self.log, self.in_flight = reading.snapshot(as_async(chat)._chat)
        # A regenerated turn shows a request that was stored before it.
        shown = (part.position for turn in self.turns for part in turn.parts)
        self.first = min([self.earlier, *shown]) if self.earlier else 1
        self.last = before - 1 if before else self.log.head.position
        self.open: dict[int, WorkHeader] = {}  # the page's work that has not ended
        self.records = list(self._read(self.log.without_files()))
        self.end = self.first + len(self.records) - 1
        self.outline = _Clipped(self.log.without_files(), self.first, self.records)

    @property
    def is_whole(self) -> bool:
        return not (self.earlier or self.has_later)

    def owns(self, header: BaseHeader) -> bool:
        """Whether an event, or the work that it ends, began on this page."""
        return self.first <= (getattr(header, "start", 0) or header.seq) <= self.last

    def _read(self, log: Log) -> Iterator[Record]:
        """The page's events, and as many more as it takes to see how its work ended."""
        beyond = forwards(log, self.last + 1, log.head.position, 64)
        for record in chain(forwards(log, self.first, self.last), takewhile(lambda _: self.open, beyond)):
            if isinstance(header := record.header, WorkHeader) and self.owns(header):
                self.open.pop(header.start, None)
                if header.status == "running":
                    self.open[header.seq] = header
            yield record


def _end_of_page(log: Log, place: Place) -> int | None:
    """Where the first live turn after the page begins, if there is one."""
    start = place.at or place.after or place.before - 1
    if not 0 <= start < log.head.position:
        return None
    rewinds = [(start + 1, 0), *Rewinds(log).between(start, log.head.position)]
    live = branch_spans([(at, to if to > start else 0) for at, to in rewinds], log.head.position)
    headers = (record.header for span in live for record in forwards(log, *span, 128))
    beginnings = (header.seq for header in headers if begins_turn(header))
    passed = PAGE // 2 if place.at else PAGE if place.after else 0
    ends = (seq for count, seq in enumerate(beginnings) if count >= passed or seq > start + WHOLE // 2)
    return next(ends, None)


def _turns_on_page(log: Log, place: Place, before: int | None) -> int:
    """Long turns make for fewer, but the page always reaches back to the position that was asked for."""
    last = before - 1 if before else log.head.position
    wanted, count = place.at or (place.after and place.after + 1) or last, 0
    for record in backwards(log, last, 128):
        count += (is_beginning := begins_turn(record.header))
        is_full = count >= PAGE or record.header.seq < last - WHOLE
        if is_beginning and is_full and record.header.seq <= wanted:
            break
    return max(count, 1)


class _Clipped(Outline):
    """An outline whose contexts and branches hold only the events from `first` on."""

    def __init__(self, log: Log, first: int, records: list[Record]) -> None:
        super().__init__(record.header for record in records)
        self._log, self._first = log, first
        self._known = {header.seq: header for header in self.headers}
        self._index = SpanIndex(lambda position: type(self[position]), self.headers)

    def __getitem__(self, position: int) -> Header:
        if position not in self._known:
            [self._known[position]] = self._log.headers((position, position))
        return self._known[position]

    def covered(self, spans: Iterable[Span]) -> list[int]:
        return super().covered(spans if self._first == 1 else [s for s in spans if s[1] >= self._first])

    def branch(self, at: int) -> Iterator[Header]:
        return takewhile(lambda header: header.seq >= self._first, super().branch(at))

    def with_gaps(self, spans: Iterable[Span]) -> list[int]:
        """As `covered`, with a negative number in the place of so many events from before the page."""
        if self._first == 1:
            return self.covered(spans)
        found: list[int] = []
        for span in spans:
            first, last = self[span[0]], self[span[1]]
            size = last.seq - first.seq + 1
            if type(first) is MessageHeader and type(last) is MessageHeader:
                size = last.n - first.n + 1
            inside = self.covered([span])
            found += [len(inside) - size, *inside] if size > len(inside) else inside
        return found
