"""Folding a stretch of the live branch into turns of parts."""

from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from turnlog.formats.citations import citations
from turnlog.formats.open_calls import OpenCalls, public_ids
from turnlog.log.branches import begins_turn
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    BaseHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    Delta,
    ExcludeHeader,
    Failure,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    Status,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.log.lifecycle import INTERRUPTED
from turnlog.log.messages import Part
from turnlog.projections.records import InFlight, blocks, moment, outcome_of
from turnlog.projections.stored import as_message
from turnlog.projections.usage import NOTHING, Meter
from turnlog.projections.views import TranscriptPart, TranscriptTurn


class _ToolCalls:
    """The calls of one model step, and the part of the transcript that shows each."""

    def __init__(self) -> None:
        self.open = OpenCalls()
        self.views: list[TranscriptPart] = []

    def name_pending(self, turn: int) -> None:
        ids = public_ids([view.call_id or "" for view in self.views])
        for view, id in zip(self.views, ids, strict=True):
            if view.status == "running" and view.position > turn:
                view.pending_id = id


class TurnFold:
    def __init__(self, excluded: Iterable[int] = ()) -> None:
        self.turns: list[TranscriptTurn] = []
        self.abandoned: dict[int, tuple[int, ...]] = {}  # for a turn, where its alternatives begin
        self.open: dict[int, tuple[WorkHeader, TranscriptTurn, TranscriptPart | None]] = {}
        self.queued: list[tuple[TranscriptTurn, TranscriptPart]] = []  # shown last, until delivered
        self._excluded = frozenset(excluded)
        self._explicit: dict[int, TranscriptTurn] = {}
        self._current: TranscriptTurn | None = None  # where an event with no turn of its own goes
        self._step = _ToolCalls()  # of the model's last step
        self._step_by_key: dict[str, _ToolCalls] = {}  # the last step that had a call with each key
        self._replying = False  # the last message was the model's
        self._versions: tuple[int, ...] = ()
        self._early = 0  # calls that a host recorded before the message that they answer
        self._meter = Meter()

    def add(self, record: Record) -> None:
        header = record.header
        match header:
            case MessageHeader():
                if type(header) is MessageHeader:
                    self._message(header, record, self._turn_of(header))
                    if self.queued and header.ref:
                        self.queued = [entry for entry in self.queued if entry[1].message_id != header.ref]
                elif type(header) is QueuedHeader:
                    turn = self._turn_of(header)
                    message = as_message(header, record.body)
                    for index, part in enumerate(message.parts if record.body else ()):
                        view = replace(_view(header, index, part), status="queued", metadata=message.metadata)
                        self.queued.append((turn, view))
            case CallHeader(purpose="side", turn=0):
                pass
            case CallHeader() | TurnHeader() | ToolHeader() | CompactionHeader():
                if header.start in self.open:
                    self._end(header, record, *self.open.pop(header.start)[1:])
                elif not header.start and self._is_early_receipt(header):
                    self._early += 1
                elif not header.start:
                    self._start(header, record, self._turn_of(header))
            case PauseHeader() | ResumeHeader():
                if header.turn in self._explicit:
                    self._explicit[header.turn].paused = isinstance(header, PauseHeader)
                    self._step.name_pending(header.turn)
            case RewindHeader():
                self._versions += header.abandoned
                self.queued = []
                for position in list(self.open):  # the rewind cut their ends off the branch
                    self._cut(position, "cancelled", None)
            case (
                FieldsHeader()
                | AmendHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | RedactHeader()
                | UpdateHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass
            case _:
                assert_never(header)

    def finish(self, in_flight: InFlight | None) -> list[TranscriptTurn]:
        """Show running work as the live rows have it, and give the turns."""
        if in_flight is not None:
            for position, (header, turn, part) in list(self.open.items()):
                if isinstance(header, CallHeader) and header.purpose == "reply":
                    turn.parts += _streamed(header, blocks(in_flight.deltas.get(position, ())), "running")
                elif part and (live := in_flight.progress.get(position)):
                    part.progress, part.text = live.progress, live.summary or ""
            for position, (header, turn, _) in list(self.open.items()):
                if position == turn.position and not turn.paused and in_flight.expired(position):
                    self._cut(header.seq, "error", INTERRUPTED)
        for turn, part in self.queued:
            turn.parts.append(part)
        return self.turns

    def _is_early_receipt(self, header: Header) -> bool:
        """Whether a host recorded this call before the message that it answers. It begins no turn."""
        is_reply = type(header) is CallHeader and header.purpose == "reply"
        return (
            is_reply
            and not header.turn
            and (self._current is None or (self._replying and not self._step.views))
        )

    def _turn_of(self, header: Header) -> TranscriptTurn:
        turn = self._explicit.get(header.turn) or self._current
        if type(header) is CallHeader and header.parent in self.open:  # a summariser's call
            turn = self.open[header.parent][1]
        if turn is None or begins_turn(header):
            turn = self._begin(header)
        turn.end = max(turn.end, header.seq)
        if turn.status != "running":
            turn.ended = moment(header.time)
        return turn

    def _begin(self, header: Header) -> TranscriptTurn:
        turn = TranscriptTurn(id=header.id, position=header.seq, end=header.seq, started=moment(header.time))
        if isinstance(header, CompactionHeader) and begins_turn(header):
            self._current = None
        else:
            if self._current and self._current is self.turns[-1] and only_instructions(self._current):
                turn.parts = self.turns.pop().parts  # a system prompt alone is not a turn
                self._versions += self.abandoned.pop(self._current.position)
            self._current = turn
            self.abandoned[turn.position], self._versions = self._versions, ()
        if isinstance(header, TurnHeader):
            self._explicit[header.seq] = turn
        self.turns.append(turn)
        return turn

    def _charge(self, turn: TranscriptTurn, header: BaseHeader) -> None:
        spent = self._meter.add(header)
        if spent is not NOTHING:
            turn.model_calls += spent.calls
            turn.usage += spent.usage

    def _message(self, header: MessageHeader, record: Record, turn: TranscriptTurn) -> None:
        turn.model_calls, self._early = turn.model_calls + self._early, 0
        self._charge(turn, header)
        if header.role == "assistant" and not self._replying:
            self._step = _ToolCalls()
        self._replying = header.role == "assistant"
        if (
            header.seq == turn.position and header.role == "user"
        ):  # an imported request tells how its turn ended
            turn.status = header.status
        message = as_message(header, record.body)
        cited, metadata = citations(message), message.wire_metadata and message.metadata
        for index, part in enumerate(message.parts or (Part("text"),)):
            view = self._answered(part, header.slot) if part.kind == "tool_result" else None
            if view is None:
                view = _view(header, index, part)
                view.excluded = header.seq in self._excluded
                if header.role == "assistant" and header.work in self.open:
                    view.reply_id = self.open[header.work][0].id
                turn.parts.append(view)
            view.redacted = view.redacted or record.erased
            if metadata:
                view.metadata = view.metadata | metadata
            if index in cited:
                view.citations = cited[index]
            if part.kind == "tool_call":
                self._step.open.add(part)
                self._step.views.append(view)
                self._step_by_key[part.call_key] = self._step
            elif part.kind == "tool_result":
                view.text, view.result_id = part.text, header.id
                view.status = "error" if part.error else header.status

    def _answered(self, result: Part, slot: int) -> TranscriptPart | None:
        """The call that a result answers. A late result belongs to the last step that had its key."""
        for step in (self._step, self._step_by_key.get(result.call_key)):
            if step and (index := step.open.answer(result, slot)) is not None:
                return step.views[index]
        return None

    def _call_of(self, run: ToolHeader) -> TranscriptPart | None:
        step = self._step_by_key.get(run.call_id, self._step)
        index = step.open.with_key(run.call_id, run.slot)
        return None if index is None else step.views[index]

    def _start(self, header: WorkHeader, record: Record, turn: TranscriptTurn) -> None:
        part = None
        if isinstance(header, CompactionHeader):
            part = TranscriptPart(
                id=header.id, kind="compaction", role="system", position=header.seq, status="running"
            )
            turn.parts.append(part)
        elif isinstance(header, ToolHeader):
            part = self._call_of(header)
        if header.seq == turn.position:
            turn.status, turn.ended = "running", None
        if header.status == "running":
            self._charge(turn, header)
            self.open[header.seq] = (header, turn, part)
        else:
            self._end(header, record, turn, part)

    def _end(
        self, header: WorkHeader, record: Record, turn: TranscriptTurn, part: TranscriptPart | None
    ) -> None:
        outcome = outcome_of(record)
        turn.end = header.seq
        self._charge(turn, header)
        if part:
            part.status, part.error = header.status, outcome.error
        if part and isinstance(header, CompactionHeader):
            part.text, part.redacted = outcome.summary or "", record.erased
            part.progress = 1.0 if header.status == "complete" else None
        if isinstance(header, CallHeader):
            if unsent := _streamed(header, outcome.unsent, header.status):
                _add_unsent(turn, header, unsent)
            for view in reversed(turn.parts):
                if view.position <= (header.start or header.seq):
                    break
                if view.reply_id == header.id:
                    view.stop_reason = header.stop_reason
            for view in turn.parts if outcome.error else ():
                if view.role == "assistant" and view.position > header.start and view.status == header.status:
                    view.error = view.error or outcome.error
        if (header.start or header.seq) == turn.position:
            turn.status, turn.error, turn.paused = header.status, outcome.error, False
            turn.ended = moment(header.time)
            self.queued = [entry for entry in self.queued if entry[0] is not turn]
            _stop(turn, "cancelled", None)  # calls that no tool answered

    def _cut(self, position: int, status: Status, error: Failure | None) -> None:
        _, turn, _ = self.open.pop(position)
        if position == turn.position:
            turn.status, turn.error, turn.paused = status, error, False
        _stop(turn, status, error)


def only_instructions(turn: TranscriptTurn) -> bool:
    return bool(turn.parts) and all(p.role == "system" and p.kind != "compaction" for p in turn.parts)


def _add_unsent(turn: TranscriptTurn, call: CallHeader, unsent: list[TranscriptPart]) -> None:
    """A cut reply's text is a message, just before the call's end. Its thinking goes before that."""
    last = turn.parts[-1] if turn.parts else None
    has_text = last is not None and (last.position, last.status) == (call.seq - 1, call.status)
    at = len(turn.parts) - has_text
    turn.parts[at:at] = [part for part in unsent if part.kind == "thinking"]
    turn.parts += [part for part in unsent if part.kind != "thinking"]


def _stop(turn: TranscriptTurn, status: Status, error: Failure | None) -> None:
    for part in turn.parts:
        if part.status == "running":
            part.status, part.error = status, error


def _view(header: MessageHeader, index: int, part: Part) -> TranscriptPart:
    view = TranscriptPart(
        id=f"{header.id}.{index}",
        kind=part.kind,
        role=header.role,
        position=header.seq,
        status=header.status,
        text=part.text,
        message_id=header.id,
        name=part.name,
        media_type=part.media_type,
        url=part.url,
    )
    if part.kind in ("tool_call", "tool_result"):
        view.kind, view.call_id = "tool", part.call_key
    if part.kind == "tool_call":
        view.status, view.arguments, view.text = "running", part.text, ""
    elif part.kind == "compaction":
        view.progress = 1.0
    return view


def _streamed(call: CallHeader, deltas: Iterable[Delta], status: Status) -> list[TranscriptPart]:
    return [
        TranscriptPart(
            id=f"{call.id}.{delta.index}",
            kind=delta.kind,
            role="assistant",
            position=call.seq,
            status=status,
            text="" if delta.kind == "tool" else delta.text,
            message_id=call.id,
            reply_id=call.id,
            name=delta.name,
            arguments=delta.text if delta.kind == "tool" else None,
        )
        for delta in deltas
    ]
