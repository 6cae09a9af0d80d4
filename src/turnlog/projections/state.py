"""The fold behind the context: the last manifest, and the events after it.

A state is never changed once others can see it. `branch` gives a copy to fold further events into.
"""

import threading
from collections.abc import Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from turnlog import formats, tokens
from turnlog.formats.base import Rendering
from turnlog.log.events import (
    CallHeader,
    CompactionHeader,
    DerivedHeader,
    FieldsHeader,
    Header,
    Manifest,
    MessageHeader,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    Record,
    ResumeHeader,
    Spans,
    TurnHeader,
    WorkHeader,
)
from turnlog.log.messages import Flag, Message
from turnlog.log.spans import Picked, Source, singly, spans_of
from turnlog.projections.receipts import Listing
from turnlog.projections.stored import as_message, messages_in
from turnlog.projections.usage import ContextUsage
from turnlog.values import Json


class _Shared:
    """What only grows between manifests. Successive states share it, so an append copies none of it."""

    def __init__(self, position: int, messages: list[Message]) -> None:
        self.position = position  # of the one state that may add to it
        self.messages = messages
        self.reusable: dict[tuple[bytes, Spans | None], DerivedHeader | FieldsHeader] = {}
        self.renderers: dict[str, tuple[formats.Renderer, int, int]] = {}
        self.receipt = (0, Listing())  # a recent call, and its history
        self.request: tuple[int, Json] = (0, {})  # a recent call, and what it sent
        self.items: dict[int, tuple[Message, Header]] = {}  # where rendered items are stored, by `id`
        self.lock = threading.Lock()


class State(Struct, kw_only=True):
    position: int = 0
    checkpoint: int = 0
    changed: int = 0  # the last event that makes a running compaction stale
    count: int = 0
    length: int = 0  # of the context
    tokens: int = 0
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
    anchor: tuple[int, int, int] | None = None  # tokens reported, and estimated overhead and messages then
    condensed: int = 0  # the last call in which the provider compacted: its usage is of the old context
    overflow: bool = False
    attempt: CompactionHeader | None = None  # the last one that ended
    shared: _Shared = field(default_factory=lambda: _Shared(0, []))

    @property
    def messages(self) -> list[Message]:
        return self.shared.messages[: self.length]

    @property
    def holder(self) -> int:
        """The position at which the open turn's owner took it; 0 if it is paused or there is none."""
        if self.turn is None or type(self.last_pause_or_resume) is PauseHeader:
            return 0
        return (self.last_pause_or_resume or self.turn).seq

    def usage(self, overhead: tuple[int, int] | None = None) -> ContextUsage:
        """The next request's size. System prompt and tools cost `overhead`, or what they last did."""
        last = (self.call.system_tokens, self.call.tool_tokens) if self.call else (0, 0)
        estimate = self.tokens
        if self.anchor:
            reported, overhead_then, tokens_then = self.anchor
            estimate = max(0, tokens.anchored(reported, self.tokens - tokens_then) - overhead_then)
        return ContextUsage(*(overhead or last), estimate)

    def render(self, format: str, prefix_changed_at: int = 0, *, sending: bool = False) -> Rendering:
        prefix_changed_at = prefix_changed_at or self.prefix_changed_at
        with self.shared.lock:
            renderer, stale, length = self.shared.renderers.get(format, (None, 0, 0))
            if renderer is None or stale != prefix_changed_at or length > self.length:
                renderer = formats.Renderer(format, prefix_changed_at)
            self.shared.renderers.pop(format, None)  # one that fails half-way is not used again
            rendering = renderer.render(self.messages, sending=sending)
            self.shared.renderers[format] = (renderer, prefix_changed_at, self.length)
        return rendering

    def stored(self, body: bytes, sources: Spans | None) -> DerivedHeader | FieldsHeader | None:
        """The event that already holds this body, made from these sources (`None`: from any)."""
        header = self.shared.reusable.get((body, sources))
        return header if header and header.seq <= self.position else None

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

    def fold(self, headers: Sequence[Header], bodies: Sequence[bytes]) -> None:
        """Take in the next events. A manifest among them is applied apart, by `begin`."""
        if not headers:
            return
        messages: list[Message] = []
        reusable = []
        for header, body in zip(headers, bodies, strict=True):
            if type(header) is MessageHeader:
                if header.flags & Flag.COMPACTION:
                    self.anchor, self.condensed = None, header.work
                elif header.usage and header.usage.input_tokens:
                    self.anchor = (header.usage.input_tokens, 0, self.tokens)
                self.tokens += header.tokens
                plain = body and not header.wrapped
                messages.append(Message(header, body) if plain else as_message(header, body))
                if self.queued and header.ref:
                    self.queued = tuple(m for m in self.queued if m.id != header.ref)
            elif type(header) is QueuedHeader:
                self.queued += (as_message(header, body),) if body else ()
            elif isinstance(header, DerivedHeader | FieldsHeader):
                reusable.append((header, body))
                if type(header) is DerivedHeader and header.role == "system" and not header.sources:
                    self.preamble = header.seq
            else:
                self._note(header)
        shared = self._claim(headers[-1].seq, messages)
        for header, body in reusable:
            shared.reusable.setdefault((body, header.sources), header)
            shared.reusable.setdefault((body, None), header)
        self.count = messages[-1].header.n if messages else self.count
        self.length += len(messages)
        self.size += sum(map(len, bodies)) + 400 * len(headers)

    def begin(self, position: int, manifest: Manifest, messages: list[Message]) -> None:
        """Start the context anew, at the event that holds this manifest."""
        reusable = {key: h for key, h in self.shared.reusable.copy().items() if h.seq in manifest.carry}
        self.shared = _Shared(position, messages)
        self.shared.reusable = reusable
        self.position = self.checkpoint = self.changed = position
        self.manifest = manifest
        self.count, self.prefix_changed_at = manifest.count, manifest.prefix_changed_at
        self.pinned = frozenset(manifest.pinned)
        self.length = len(messages)
        self.tokens = sum([message.header.tokens for message in messages])
        self.size = sum([len(message.wire) + 400 for message in messages])
        self.anchor, self.overflow = None, False
        made = self.attempt
        if made and made.ref and made.seq == position and made.tokens_after > self.tokens:
            self.anchor = (made.tokens_after, 0, self.tokens)  # imported: with what its log does not hold

    def _claim(self, position: int, messages: list[Message]) -> _Shared:
        """Add messages to the shared list, or to a copy if another state has gone on from this one."""
        shared = self.shared
        with shared.lock:
            if shared.position != self.position:
                self.shared = _Shared(self.position, self.messages)
                self.shared.reusable = {
                    k: h for k, h in shared.reusable.copy().items() if h.seq <= self.position
                }
            self.shared.messages += messages
            self.shared.position = self.position = position
        return self.shared

    def _note(self, header: Header) -> None:
        if isinstance(header, WorkHeader):
            if header.status == "running":
                self._start(header)
            else:
                self._end(header)
        elif isinstance(header, PauseHeader | ResumeHeader):
            self.last_pause_or_resume = header
        elif isinstance(header, PinHeader):
            self.pinned = self.pinned | {header.target} if header.pinned else self.pinned - {header.target}
            self.changed = header.seq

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
            if receipt and receipt.rendered_from >= self.checkpoint:
                self.overflow = header.overflow
                unknown = receipt.partial or started.seq == self.condensed
                if header.usage and header.usage.input_tokens and not unknown:
                    overhead = started.system_tokens + started.tool_tokens
                    self.anchor = (header.usage.input_tokens, overhead, started.message_tokens)
            elif receipt and receipt.rendered_from < self.manifest.prefix_changed_at:
                self.prefix_changed_at = header.seq  # its reply was signed against a context that is gone


def restore(source: Source, checkpoint: Record, manifest: Manifest) -> State:
    """The state at a manifest, from one read of what it names."""
    carried = singly(manifest.carry)
    picked = Picked(source, [*manifest.spans, *carried])
    state = State()
    records = [*picked(carried), checkpoint]
    state.fold(*columns(records))
    state.begin(checkpoint.header.seq, manifest, messages_in(picked(manifest.spans)))
    return state


def columns(records: Iterable[Record]) -> tuple[list[Header], list[bytes]]:
    records = list(records)
    return [record.header for record in records], [record.body for record in records]
