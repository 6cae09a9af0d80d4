"""The state of a conversation: its last manifest, with the events after it folded in.

It is plain data, and follows from the log alone. What is kept only to save work is in `memo.py`. A state is
never changed once others can see it; `branch` gives a copy to fold further events into.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar, assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from turnlog import tokens
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    Manifest,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    Usage,
    WorkHeader,
)
from turnlog.log.messages import Flag, Message
from turnlog.log.spans import Picked, Source, singly, spans_of
from turnlog.projections.stored import as_message, messages_in
from turnlog.projections.usage import ContextUsage

T = TypeVar("T")


class ReportedUsage(NamedTuple):
    """The size of a request as a provider reported it, beside the estimates that were made of it."""

    tokens: int
    overhead: int  # the estimate of its system prompt and tools
    message_tokens: int  # the estimate of its messages


class State(Struct, kw_only=True):
    position: int = 0
    manifest_position: int = 0
    changed: int = 0  # the last event that makes a running compaction stale
    count: int = 0
    length: int = 0  # of the context
    tokens: int = 0
    rough_tokens: int = 0  # those that a provider may not count, with all before a compaction of its own
    size: int = 0  # bytes held, for the cache
    prefix_changed_at: int = 0
    pinned: frozenset[int] = frozenset()
    manifest: Manifest = Manifest(())
    work: dict[int, WorkHeader] = field(default_factory=dict)  # running, by position
    turn: TurnHeader | None = None
    last_pause_or_resume: PauseHeader | ResumeHeader | None = None  # the open turn's last
    queued: tuple[Message, ...] = ()  # waiting to join the context, oldest first
    call: CallHeader | None = None  # the last one whose reply joins the context
    call_end: int = 0  # the position of its final event
    preamble: int = 0  # the last system prompt that was stored as a message
    reported_usage: ReportedUsage | None = None  # the last since the manifest
    condensed: int = 0  # the last call in which the provider compacted: its usage is of the old context
    overflow: bool = False
    attempt: CompactionHeader | None = None  # the last one that ended
    # Successive states share these two lists, so that an append copies neither. They only grow, and a state
    # reads no further than its own `length` and `request_part_count`.
    shared_messages: list[Message] = field(default_factory=list)
    shared_request_parts: list[Record] = field(default_factory=list)  # `derived` and `fields` events
    request_part_count: int = 0
    has_context: bool = True

    @property
    def messages(self) -> list[Message]:
        return self.shared_messages[: self.length]

    def usage(self, overhead: tuple[int, int] | None = None) -> ContextUsage:
        """The next request's size. System prompt and tools cost `overhead`, or what they last did."""
        last = (self.call.system_tokens, self.call.tool_tokens) if self.call else (0, 0)
        return ContextUsage(*(overhead or last), self._corrected(self.tokens))

    def _corrected(self, estimate: int) -> int:
        """An estimate of messages, in the light of the provider's last count."""
        if not self.reported_usage:
            return estimate
        reported, overhead_then, tokens_then = self.reported_usage
        return max(0, tokens.since_reported(reported, estimate - tokens_then) - overhead_then)

    def restated(self, messages: Sequence[Message], **changes: object) -> Manifest:
        """A manifest that makes these stored messages the context, and carries all else over."""
        carry = {*self.work, self.preamble, self.call_end, *(message.position for message in self.queued)}
        carry.update(header.seq for header in (self.last_pause_or_resume, self.call, self.attempt) if header)
        if self.call and self.call.receipt:
            carry.update(self.call.receipt.fields)
        current = replace(
            self.manifest,
            spans=spans_of(message.header for message in messages),
            count=self.count,
            prefix_changed_at=self.position + 1,
            pinned=tuple(sorted(self.pinned)),
            carry=tuple(sorted(carry - {0})),
        )
        return replace(current, **changes)

    def branch(self) -> "State":
        return replace(self, work=self.work.copy())

    def without_context(self) -> "State":
        """A small copy that still knows the running work and the queue."""
        return State(
            position=self.position,
            work=self.work,
            turn=self.turn,
            last_pause_or_resume=self.last_pause_or_resume,
            queued=self.queued,
            has_context=False,
        )

    def after_unrecorded_call(
        self, reported: ReportedUsage | None, *, overflow: bool, changed_prefix: bool
    ) -> "State":
        """The state as a call would have left it. A rebuild plays calls, but writes no call events."""
        return replace(
            self,
            reported_usage=reported or self.reported_usage,
            overflow=overflow,
            prefix_changed_at=self.position + 1 if changed_prefix else self.prefix_changed_at,
        )

    def fold(self, headers: Sequence[Header], bodies: Sequence[bytes]) -> None:
        """Take in the next events. A manifest among them is applied separately, by `begin`."""
        if not headers:
            return
        messages: list[Message] = []
        request_parts: list[Record] = []
        for header, body in zip(headers, bodies, strict=True):
            if type(header) is not MessageHeader:
                self._fold_other(header, body, request_parts)
                continue
            # Most events are messages, so they are folded here, without a call or a `match`.
            if header.flags & Flag.COMPACTION:
                self.reported_usage, self.condensed, self.rough_tokens = None, header.work, self.tokens
            elif header.usage and header.usage.input_tokens:
                self.reported_usage = ReportedUsage(header.usage.input_tokens, 0, self.tokens)
            self.tokens += header.tokens
            self.rough_tokens += header.rough_tokens
            plain = body and not header.wrapped
            messages.append(Message(header, body) if plain else as_message(header, body))
            if self.queued and header.ref:
                self.queued = tuple(m for m in self.queued if m.id != header.ref)
        if messages:
            self.shared_messages = _extended(self.shared_messages, self.length, messages)
            self.length += len(messages)
            self.count = messages[-1].header.n
        if request_parts:
            count = self.request_part_count
            self.shared_request_parts = _extended(self.shared_request_parts, count, request_parts)
            self.request_part_count += len(request_parts)
        self.position = headers[-1].seq
        self.size += sum(map(len, bodies)) + 400 * len(headers)

    def begin(self, position: int, manifest: Manifest, messages: list[Message]) -> None:
        """Start the context anew, at the event that holds this manifest."""
        parts = self.shared_request_parts[: self.request_part_count]
        self.shared_request_parts = [part for part in parts if part.header.seq in manifest.carry]
        self.request_part_count = len(self.shared_request_parts)
        self.shared_messages, self.length = messages, len(messages)
        self.position = self.manifest_position = self.changed = position
        self.manifest = manifest
        self.count, self.prefix_changed_at = manifest.count, manifest.prefix_changed_at
        self.pinned = frozenset(manifest.pinned)
        self.tokens = self.rough_tokens = 0
        for message in messages:
            if message.header.flags & Flag.COMPACTION:
                self.rough_tokens = self.tokens
            self.tokens += message.header.tokens
            self.rough_tokens += message.header.rough_tokens
        self.size = sum([len(message.wire) + 400 for message in messages])
        self.reported_usage, self.overflow = None, False
        attempt = self.attempt
        if attempt and attempt.ref and attempt.seq == position and attempt.tokens_after > self.tokens:
            # An imported compaction also counts what its log does not hold, such as the system prompt.
            self.reported_usage = ReportedUsage(attempt.tokens_after, 0, self.tokens)

    def _fold_other(self, header: Header, body: bytes, request_parts: list[Record]) -> None:
        match header:
            case CallHeader() | TurnHeader() | ToolHeader() | CompactionHeader():
                if header.status == "running":
                    self._start(header)
                else:
                    self._end(header)
            case DerivedHeader() | FieldsHeader():
                request_parts.append(Record(header, body))
                if type(header) is DerivedHeader and header.role == "system" and not header.sources:
                    self.preamble = header.seq
            case QueuedHeader():
                self.queued += (as_message(header, body),) if body else ()
            case PauseHeader() | ResumeHeader():
                self.last_pause_or_resume = header
            case PinHeader():
                self.pinned = (
                    self.pinned | {header.target} if header.pinned else self.pinned - {header.target}
                )
                self.changed = header.seq
            case RewindHeader() | ExcludeHeader() | MirrorHeader() | RedactHeader():
                pass  # their manifests say all that they change
            case AmendHeader() | UpdateHeader() | ForkHeader() | AnnotationHeader() | ChildHeader():
                pass  # they leave the context as it is
            case MessageHeader():
                raise AssertionError("`fold` takes messages itself")
            case _:
                assert_never(header)

    def _start(self, header: WorkHeader) -> None:
        self.work[header.seq] = header
        if isinstance(header, TurnHeader):
            self.turn = header
        elif isinstance(header, CallHeader) and header.purpose == "reply":
            self.call, self.call_end = header, 0
            self.prefix_changed_at = header.prefix_changed_at or self.prefix_changed_at

    def _end(self, header: WorkHeader) -> None:
        started = self.work.pop(header.start, None)
        if started is self.turn:
            self.turn = self.last_pause_or_resume = None
            self.queued = ()
        if isinstance(header, CompactionHeader):
            self.attempt = header
        elif (
            isinstance(header, CallHeader) and isinstance(started, CallHeader) and started.purpose == "reply"
        ):
            receipt = started.receipt
            self.call_end = header.seq if started is self.call else self.call_end
            if receipt and receipt.rendered_from >= self.manifest_position:
                self.overflow = header.overflow
                unknown = receipt.partial or started.seq == self.condensed
                if header.usage and header.usage.input_tokens and not unknown:
                    self._take_count(started, header.usage, header.window_tokens)
            elif receipt and receipt.rendered_from < self.manifest.prefix_changed_at:
                self.prefix_changed_at = header.seq  # its reply was signed against a context that is gone

    def _take_count(self, call: CallHeader, usage: Usage, window: int | None) -> None:
        """Correct the estimates by what the provider counted, as far as that can be believed."""
        overhead = call.system_tokens + call.tool_tokens + call.extra_tokens
        if window is not None:  # The total of a server's loop says only that the context is no larger.
            size = window or min(usage.total, self.usage().total)
            self.reported_usage = ReportedUsage(size, overhead, self.tokens)
            return
        expected = overhead + min(
            call.message_tokens - self.rough_tokens, self._corrected(call.message_tokens)
        )
        # Some servers count only what they had not cached. No tokenizer is twice as frugal as the estimate.
        if 2 * usage.input_tokens >= expected:
            self.reported_usage = ReportedUsage(usage.input_tokens, overhead, call.message_tokens)


def _extended(shared: list[T], length: int, new: list[T]) -> list[T]:
    """The first `length` items, then `new`: in the same list, unless another state has already added to it.

    It needs no lock. If two threads extend the list at once, the later one finds the other's item where its
    own should be, and takes a copy.
    """
    if len(shared) == length:
        shared += new
        if shared[length] is new[0]:
            return shared
    return shared[:length] + new


def restore(source: Source, event: Record, manifest: Manifest) -> State:
    """The state at a manifest, from one read of what it names."""
    carried = singly(manifest.carry)
    picked = Picked(source, [*manifest.spans, *carried])
    state = State()
    records = [*picked(carried), event]
    state.fold(*columns(records))
    state.begin(event.header.seq, manifest, messages_in(picked(manifest.spans)))
    return state


def columns(records: Iterable[Record]) -> tuple[list[Header], list[bytes]]:
    records = list(records)
    return [record.header for record in records], [record.body for record in records]
