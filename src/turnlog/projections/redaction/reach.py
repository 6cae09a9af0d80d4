"""All that a redaction erases in one log: some events, their copies, and what was made from any of those."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate
from typing import assert_never

from msgspec import Struct

from turnlog import words
from turnlog.log.derivation import is_original, is_stamped_summary
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    Details,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.log.messages import Part
from turnlog.log.spans import BLOCK, Source, SpanIndex, merged, singly
from turnlog.projections import recalled
from turnlog.projections.redaction.copies import Copies
from turnlog.projections.redaction.traces import (
    Traces,
    details_of,
    is_distinctive,
    parts_of,
    reply_of,
    strings,
    texts_of,
    value_of,
)
from turnlog.projections.stored import as_message

_RECALLED = recalled.HEADING.encode()
_SAMPLE = 200  # the characters of an excerpt that tell which message it is from


class Reach(Struct, frozen=True):
    erased: list[Header]  # the events that still have a body and must lose it
    positions: set[int]  # those, and the reached events with no body, such as running work
    details: Details | None  # what is left of the title and data, if the last update is erased
    ids: set[str]  # with `traces`, what a fork of this log must look for
    traces: Traces
    children: set[str]  # the conversations of the sub-agents whose tool call or turn is reached


def reach(source: Source, events: Iterable[Record], ids: Collection[str], traces: Traces) -> Reach:
    """What must go for the events with these ids or refs to be gone. `events` is the whole log, in order."""
    return _Search(source, events, ids, traces.copy()).run()


class _Search:
    def __init__(
        self, source: Source, events: Iterable[Record], ids: Collection[str], traces: Traces
    ) -> None:
        self._source, self._ids, self._traces = source, set(ids), traces
        self._headers: list[Header] = []
        self._whole: set[int] = set()  # the events that have a body
        self._quoting: list[int] = []
        self._recalls: list[Record] = []
        self._updates: list[int] = []
        self._early: set[int] = set()  # a framework may send a message before it stores it
        self._gone: set[int] = set()
        self._erased_parts: dict[tuple[Part, ...], int] = {}  # with the first position that had them
        self._short: dict[str, int] = {}  # likewise, erased texts that are not distinctive
        self._lines: list[str] = []  # erased text as `recall` quotes it
        rows: list[int] = []  # a request's new rows come just before its call
        for record in events:
            self._headers.append(header := record.header)
            if record.body:
                self._classify(record)
            if isinstance(header, CallHeader) and header.receipt and header.receipt.framework:
                self._early.update(rows)
            if isinstance(header, DerivedHeader | FieldsHeader):
                rows.append(header.seq)
            else:
                rows = []
        self._copies = Copies(traces)
        # Times, unlike positions, mean the same in a fork. These never fall, whatever the clocks did.
        self._times = [0, *accumulate((header.time for header in self._headers), max)]
        self._replies = [self._times[h.seq] for h in self._headers if getattr(h, "role", "") == "assistant"]

    def _classify(self, record: Record) -> None:
        header = record.header
        self._whole.add(header.seq)
        # A request, summary, outcome or annotation goes if it quotes the text. A message that does stays.
        match header:
            case DerivedHeader():
                if header.edited or header.role == "system" or is_stamped_summary(header):
                    self._quoting.append(header.seq)
            case MessageHeader():
                if _RECALLED in record.body:
                    self._recalls.append(record)
            case (
                FieldsHeader()
                | TurnHeader()
                | CallHeader()
                | ToolHeader()
                | CompactionHeader()
                | AnnotationHeader()
            ):
                self._quoting.append(header.seq)
            case UpdateHeader():
                self._updates.append(header.seq)
            case (
                AmendHeader()
                | PauseHeader()
                | ResumeHeader()
                | RewindHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | RedactHeader()
                | ForkHeader()
                | ChildHeader()
            ):
                pass  # these have no body
            case _:
                assert_never(header)

    def run(self) -> Reach:
        gone = self._gone
        gone.update(h.seq for h in self._headers if h.id in self._ids or getattr(h, "ref", None) in self._ids)
        named, learnt = set(gone), set[int]()
        details = None
        while True:  # a copy may have copies of its own
            self._follow_sources()
            for record in self._read((gone - learnt) & self._whole):
                self._learn(record)
            learnt = set(gone)
            details = self._follow_updates()
            gone.update(record.header.seq for record in self._recalls if self._recalls_erased(record))
            gone.update(r.header.seq for r in self._read(set(self._quoting) - gone) if self._quotes(r))
            if gone == learnt:
                break
        # A redaction that was cut short has erased copies here that only their ids can find in a fork.
        earlier = [h.erased for h in self._headers if isinstance(h, RedactHeader) and named & {*h.erased}]
        ids = self._ids | {self._headers[position - 1].id for position in gone.union(*earlier)}
        erased = [self._headers[position - 1] for position in sorted(gone & self._whole)]
        # A tool's result is made from all that its sub-agent said.
        runs = {getattr(self._headers[position - 1], "work", 0) for position in gone} - {0}
        links = [header for header in self._headers if isinstance(header, ChildHeader)]
        children = {link.conversation for link in links if link.seq in gone or link.work in runs}
        return Reach(erased, gone, details, ids, self._traces, children)

    def _read(self, positions: Iterable[int]) -> Iterator[Record]:
        rising = sorted(positions)
        for start in range(0, len(rising), BLOCK):
            yield from self._source.read(*merged(singly(rising[start : start + BLOCK])))

    def _follow_sources(self) -> None:
        """Add what headers say was made from the erased events. Sources lie earlier, so one pass will do."""
        erased = SpanIndex(lambda position: type(self._headers[position - 1]))
        makers: set[int] = set()  # the work whose outcome goes
        shown: set[int] = set()  # the calls whose history holds an erased event
        for header in self._headers:
            if isinstance(header, RedactHeader):  # later events saw only placeholders for these
                erased.discard(set(header.erased))
            if isinstance(header, CallHeader | AmendHeader) and (receipt := header.receipt):
                call = self._headers[header.call - 1] if isinstance(header, AmendHeader) else header
                if receipt.base in shown or erased.covers_any(receipt.spans):
                    shown |= {call.seq, header.seq}
                # A side call's reply is made from its request, as a summary is, and no transcript shows it.
                is_side = isinstance(call, CallHeader) and call.purpose == "side"
                if is_side and (call.seq in shown or erased.covers_any(singly(receipt.fields))):
                    makers.add(call.seq)
                    self._gone.add(call.seq)
            is_outcome = isinstance(header, WorkHeader) and header.start in makers
            if header.seq in self._gone or is_outcome or erased.covers_any(header.sources):
                self._gone.add(header.seq)
                erased.add(header)
                if isinstance(header, MessageHeader) and header.work:
                    makers.add(header.work)

    def _learn(self, record: Record) -> None:
        """Note how a copy of this event would read."""
        header = record.header
        if isinstance(header, CallHeader):
            call = self._headers[(header.start or header.seq) - 1]
            assert isinstance(call, CallHeader)
            self._traces.add_answers(reply_of(record, call.format), self._since(header))
        if not (is_original(header) or is_stamped_summary(header)) or not (parts := parts_of(record)):
            return
        texts = list(texts_of(parts))
        self._traces.add_texts(texts, self._since(header))
        self._erased_parts.setdefault(parts, header.seq)
        for text in texts:
            if not is_distinctive(text.strip()):
                self._short.setdefault(text, header.seq)
        if self._recalls:
            self._lines.append(words.Query("").excerpt(text := _searched(record), len(text)))

    def _since(self, header: Header) -> int:
        """The time from which an app may have had this event's text, and so may have copied it."""
        time = self._times[header.seq]
        work = self._headers[(getattr(header, "work", 0) or getattr(header, "start", 0) or header.seq) - 1]
        if isinstance(work, CallHeader):  # a reply cannot be in its own request
            return min(self._times[work.seq] + 1, time)
        earlier = bisect_left(self._replies, time)  # the step began with the model's last reply
        return self._replies[earlier - 1] if earlier else 1

    def _quotes(self, record: Record) -> bool:
        header, value = record.header, value_of(record)
        if self._copies.are_in(value, self._times[header.seq]):
            return True
        if not getattr(header, "edited", False) or (isinstance(value, dict) and "tools" in value):
            return False
        # Text that could be anyone's counts only as a whole item or string that the caller wrote since.
        first = [self._erased_parts.get(parts_of(record)), *map(self._short.get, strings(value))]
        if first[0] and header.seq in self._early:
            return True
        return any(position and position < header.seq for position in first)

    def _recalls_erased(self, record: Record) -> bool:
        """Whether a result of `recall` quotes an erased message. A copy's positions are another log's."""
        quoted = recalled.quotations(_searched(record))
        if not getattr(record.header, "ref", None):
            return any(at in self._gone and is_original(self._headers[at - 1]) for at, _ in quoted)
        return any(_is_from(excerpt, line) for _, excerpt in quoted for line in self._lines)

    def _follow_updates(self) -> Details | None:
        """Add the updates that hold erased text. Gives what is left of the last one, if it is among them."""
        before, left = Details(), None
        for record in self._read(self._updates):
            details, position = details_of(record), record.header.seq
            time = self._times[position]
            if position in self._gone and self._copies.removed_from(details, time) == details:
                self._traces.add_update(details, before, time)  # it is known only by its id
            before, rest = details, self._copies.removed_from(details, time)
            if rest != details:
                self._gone.add(position)
            left = rest if position in self._gone else None
        newest = next((h.seq for h in reversed(self._headers) if isinstance(h, UpdateHeader)), 0)
        return left if newest in self._whole else None


def _searched(record: Record) -> str:
    assert isinstance(record.header, MessageHeader)
    return words.searched_text(as_message(record.header, record.body)) if parts_of(record) else ""


def _is_from(excerpt: str, line: str) -> bool:
    if len(excerpt) > _SAMPLE:
        return excerpt.lstrip("…")[:_SAMPLE] in line
    return excerpt == line or (is_distinctive(line) and excerpt.startswith(line))
