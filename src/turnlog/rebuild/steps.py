"""The model requests that a log records or implies, and what they cost."""

from msgspec import Struct

from turnlog import formats, values
from turnlog.formats.blocks import label
from turnlog.log.events import (
    CallHeader,
    DerivedHeader,
    Header,
    MessageHeader,
    Record,
    RewindHeader,
    manifest_of,
)
from turnlog.log.messages import Message
from turnlog.log.spans import pick, singly
from turnlog.projections.reader import Log
from turnlog.projections.receipts import named_fields
from turnlog.projections.records import outcome_of
from turnlog.projections.state import State, columns
from turnlog.projections.stored import as_message
from turnlog.rebuild.lacking import LackedName, Losses, names_used, texts_in
from turnlog.rebuild.totals import Meter, Size, Totals, shared_tokens
from turnlog.values import Json


class RecordedRequest(Struct):
    """One request: a recorded call or, where there is none, the one that an assistant's step answered."""

    id: str
    position: int
    time: int
    format: str
    call: CallHeader | None
    estimate: int  # of its messages, before any correction by what a provider reported
    tokens: int  # of the whole request: as reported, or else as the store would have put it
    shared: int = 0  # of `estimate`, what the request before began with too
    overhead: int = 0  # of system prompt and tools
    same_opening: bool = True  # they are those of the request before
    reported: bool = False
    follows_report: bool = False  # its estimate rests on an earlier report
    overflow: bool = False  # the provider refused it as too long
    rate: float = 1.0  # reported tokens for an estimated one, over the requests so far
    fields: Json = {}  # of the request, such as its model and tools
    opening: str = ""  # the text of its system prompt and tools
    refusal: str = ""  # what the provider said of an overflow
    output: int = 0  # tokens of its reply
    used: set[str] = set()  # the names in its reply's tool calls
    lacked: list[LackedName] = []  # those that its recorded context no longer held

    @property
    def model(self) -> str | None:
        return label(self.fields.get("model"))

    def size(self, tokens: int, estimate: int, shared: int) -> Size:
        repeated = shared if self.same_opening else None
        return Size(tokens, self.overhead, estimate, repeated, self.output, self.model, self.time)

    def resized(self, estimate: int) -> int:
        """What the provider would have reported for other messages."""
        if estimate < self.estimate:
            return self.tokens - (self.tokens - self.overhead) * (self.estimate - estimate) // self.estimate
        return self.tokens + round((estimate - self.estimate) * self.rate)


def recorded_steps(log: Log) -> tuple[dict[int, RecordedRequest], Totals]:
    """Every request by its position, abandoned branches included, and their totals. This blocks."""
    meter = Meter()
    found = _Finder(log)
    for record in log.records():
        found.add(record)
        meter.note([record], found.last.model if found.last else None)
    found.count(meter)
    return found.steps, meter.totals


def _is_request(header: Header) -> bool:
    return isinstance(header, CallHeader) and header.purpose == "reply" and not header.start


class _Finder:
    def __init__(self, log: Log) -> None:
        self.steps: dict[int, RecordedRequest] = {}
        self.last: RecordedRequest | None = None
        self._log = log
        self._losses = Losses()
        self._fields: Json = {}
        self._opening_text = ""
        # Beside recorded calls, a reply that was only appended is seed history: no request was made.
        self._has_calls = any(_is_request(record.header) for record in log.records())
        self._state = State()
        self._unfolded: list[Record] = []
        self._sent = State()  # at the last request
        self._replying: RecordedRequest | None = (
            None  # the step that another assistant's message would go on with
        )
        self._opening: object = None
        self._opened_by: tuple[str, tuple[int, ...], list[int]] = ("", (), [])

    def add(self, record: Record) -> None:
        header = record.header
        if isinstance(header, CallHeader):
            self._call(header, record)
        elif type(header) is MessageHeader:
            self._message(header, record)
        elif isinstance(header, RewindHeader):
            self._replying = None
        if manifest_of(header):
            self._state, self._unfolded = self._log.state(header.seq), []
        else:
            self._unfolded.append(record)

    def count(self, meter: Meter) -> None:
        """Work out each step's part of what was reported, now that all the reports are in."""
        unseen: int | None = None
        reported = estimated = 0
        for step in self.steps.values():
            if step.call is None:
                # A log file has no system prompt or tools, so they are what its first report has too much.
                if unseen is None and step.reported:
                    unseen = max(0, step.tokens - step.estimate)
                step.overhead = unseen or 0
                step.tokens += 0 if step.reported or step.follows_report else step.overhead
            step.overhead = min(step.overhead, step.tokens)
            if step.reported:
                reported, estimated = reported + step.tokens - step.overhead, estimated + step.estimate
                step.rate = reported / estimated if reported and estimated else 1.0
            meter.add(step.size(step.tokens, step.estimate, step.shared), bool(step.lacked))

    def _call(self, header: CallHeader, record: Record) -> None:
        if _is_request(header):
            step = self._begin(header, header)
            step.overhead = header.system_tokens + header.tool_tokens
            step.same_opening = self._opens_alike(header)
            step.fields, step.opening = (
                {**self._fields, "model": header.model or self._fields.get("model")},
                self._opening_text,
            )
        elif ended := self.steps.get(header.start):
            ended.overflow = header.overflow
            if header.overflow and (error := outcome_of(record).error):
                ended.refusal = error.message
            if header.usage:
                ended.output = header.usage.output_tokens
            if ended.call and ended.call.receipt and not ended.call.receipt.partial:
                _report(ended, header)

    def _message(self, header: MessageHeader, record: Record) -> None:
        if header.role != "assistant" or header.work:
            self._replying = None
            if self.last and self.last.position == header.work:
                self._replied(self.last, as_message(header, record.body))
            return
        step = self._replying
        if step is None or (step.reported and header.usage):
            if self._has_calls and not (header.usage or header.ref):
                return
            step = self._replying = self._begin(header, None)
        _report(step, header)
        reply = as_message(header, record.body)
        if model := reply.metadata.get("model"):  # as importers note it
            step.fields = {"model": model}
        self._replied(step, reply)

    def _replied(self, step: RecordedRequest, reply: Message) -> None:
        usage = reply.header.usage
        step.output += max(reply.header.tokens, usage.output_tokens if usage else 0)
        step.used |= names_used(reply)
        step.lacked = self._losses.lacked(step.used, self._sent, step.opening)

    def _begin(self, header: CallHeader | MessageHeader, call: CallHeader | None) -> RecordedRequest:
        state = self._state = self._state.branch()
        state.fold(*columns(self._unfolded))
        self._unfolded = []
        usage = state.usage((call.system_tokens, call.tool_tokens) if call else None)
        step = RecordedRequest(
            header.id, header.seq, header.time, header.format, call, state.tokens, usage.total
        )
        step.shared, self._sent = shared_tokens(self._sent, state), state
        step.follows_report = state.reported_usage is not None
        step.fields = self.last.fields if self.last else {}
        self._losses.follow(self._log, state, step.id)
        self.steps[header.seq] = self.last = step
        return step

    def _opens_alike(self, call: CallHeader) -> bool:
        """Whether a call has the format, system prompt and tools of the one before."""
        receipt = call.receipt
        assert receipt is not None
        # Some formats send the system prompt as the first message. With `keep`, that is the last call's.
        first = self._opened_by[2] if receipt.keep else [span[0] for span in receipt.spans[:1]]
        if (call.format, receipt.fields, first) == self._opened_by:
            return True
        self._opened_by = call.format, receipt.fields, first
        names = {"system", "tools", *formats.get(call.format).system_fields}
        opening: dict[str, object] = {"format": call.format}
        self._fields = {}
        for record in pick(self._log, singly([*named_fields(receipt, receipt.fields), *first])):
            header = record.header
            if isinstance(header, DerivedHeader) and header.role == "system" and not header.sources:
                opening["preamble"] = record.body and values.decode(record.body)
            elif header.kind == "fields" and record.body:
                self._fields.update(values.decode(record.body))
        opening |= {name: value for name, value in self._fields.items() if name in names}
        earlier, self._opening = self._opening, opening
        if earlier != opening:
            self._opening_text = "\n".join(texts_in(opening))
        return earlier == opening


def _report(step: RecordedRequest, header: CallHeader | MessageHeader) -> None:
    if header.usage and header.usage.input_tokens:
        step.tokens, step.reported = header.usage.input_tokens, True
