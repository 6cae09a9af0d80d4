"""The events of one commit. Every write goes through here, and so through the transition table."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from turnlog import values
from turnlog.errors import TurnlogError, shown
from turnlog.log.events import (
    DerivedHeader,
    Header,
    Manifest,
    MessageHeader,
    Origin,
    QueuedHeader,
    Record,
    Span,
    Spans,
    Stamp,
    Status,
    WorkHeader,
)
from turnlog.log.lifecycle import check_transition
from turnlog.log.messages import Message
from turnlog.log.rows import LEASE, Commit, Live, Row, advanced
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.projections.stored import stored_body

H = TypeVar("H", bound=Header)


def _storable(stamp: object) -> Stamp:
    """Nothing checks a header's types as it is written, and one that cannot be read back damages the log."""
    match stamp:
        case Stamp(id=str(id), kind=str(kind)):
            return Stamp(values.whole(id), values.whole(kind))
    raise TurnlogError("INVALID_MESSAGE", f"the stamp is {shown(stamp)}; use Stamp(id, kind), both text")


class Batch:
    """A commit in the making. It may be thrown away and its command run again, so a command has no effects.

    `time` is in microseconds since 1970, and `random(n)` gives n bytes for ids and salts.
    """

    def __init__(
        self, log: Log, state: State, owner: str | None, time: int, random: Callable[[int], bytes]
    ) -> None:
        self.log = log
        self.position = state.position
        self.origin = None if state.position else Origin(log.head.id, owner)
        self.live: list[Live] = []
        self.settled: list[int] = []
        self.erased: list[int] = []
        self.sync = True  # off only where no append returns, request leaves, tool runs or turn ends on it
        self._state = state.branch()
        self._count = state.count
        self._writer = log.backend.codec.writer(log.head.hash, random)
        self._rows: list[Row] = []
        self._headers: list[Header] = []
        self._bodies: list[bytes] = []
        self._folded = 0
        self._time = time
        self._token = self._writer.random_bytes(4).hex()

    @property
    def state(self) -> State:
        """The state with all that has been added so far."""
        if self._folded < len(self._headers):
            self._state.fold(self._headers[self._folded :], self._bodies[self._folded :])
            self._folded = len(self._headers)
        return self._state

    def read(self, *spans: Span) -> list[Record]:
        """The log as it will be, with all that has been added so far."""
        end = self.log.head.position
        stored = [(first, min(last, end)) for first, last in spans if first <= end]
        added = [seq - end - 1 for first, last in spans for seq in range(max(first, end + 1), last + 1)]
        records = self.log.read(*stored) if stored else []
        return records + [Record(self._headers[index], self._bodies[index]) for index in added]

    def add(self, header: H, body: bytes = b"") -> H:
        """Append an event. The header, which must be new, is completed in place."""
        before: Status | None = None
        if isinstance(header, WorkHeader) and header.start:
            before = "running" if header.start in self.state.work else "complete"
            self.settled.append(header.start)
        check_transition(header.kind, before, header.status)
        header.seq = seq = self.position + 1
        header.id = header.id or f"{seq}-{self._token}"
        header.time = header.time or self._time
        if seq == 1:
            header.origin = self.origin
        self._append(header, self._writer.encode(header, body), body)
        return header

    def add_message(self, message: Message, **fields: Any) -> Message:
        """Append a message to the conversation, and give it as it is stored."""
        self._count = fields["n"] = self._count + 1
        return self._store(MessageHeader, message, fields)

    def add_queued(self, message: Message, **fields: Any) -> Message:
        return self._store(QueuedHeader, message, fields)

    def add_derived(self, message: Message, sources: Spans, **fields: Any) -> Message:
        return self._store(DerivedHeader, message, {"sources": sources, **fields})

    def add_manifest(self, header: H, messages: list[Message], body: bytes = b"", **changes: Any) -> H:
        """Append an event that makes these stored messages the whole context."""
        manifest: Manifest = self.state.restated(messages, **changes)
        header.manifest = manifest  # type: ignore[union-attr]
        self.add(header, body)
        self.state.begin(header.seq, manifest, list(messages))
        return header

    def add_copy(self, header: Header, row: Row) -> None:
        """Append another log's event, with its id, time and salt. Call `resume_from` before adding more."""
        self._append(header, self._writer.copy(header, row), row.body or b"")

    def resume_from(self, state: State) -> None:
        """Take this as the state after the copied events."""
        self._state, self._count, self._folded = state.branch(), state.count, len(self._headers)

    def expect(self, position: int | None) -> None:
        """Refuse the write unless the conversation is at this position, if one is given."""
        if position is not None and position != self.position:
            raise TurnlogError(
                "POSITION_CONFLICT",
                f"conversation {self.log.head.id!r} is at position {self.position}, not {position}; "
                "read what is new, then write again",
            )

    def lease(self, work: int, seconds: float) -> None:
        self.live.append(Live(work, LEASE, b"", seconds))

    def seal(self) -> Commit | None:
        """The commit, or `None` if nothing is to change."""
        if not (self._rows or self.live or self.settled):
            return None
        sync = self.sync and bool(self._rows)  # live rows are worth nothing once the power has gone
        head = advanced(self.log.head, self._headers, self._writer.hash)
        commit = Commit(
            replace(head, revision=head.revision + 1), self._rows, self.live, self.settled, self.erased, sync
        )
        backend = self.log.backend
        return backend.codec.pack(commit, self._headers, backend.file_salt, self._writer.random_bytes)

    def _append(self, header: Header, row: Row, body: bytes) -> None:
        self.position = header.seq
        self._rows.append(row)
        self._headers.append(header)
        self._bodies.append(body)

    def _store(self, kind: type[MessageHeader], message: Message, fields: dict[str, Any]) -> Message:
        read = message.header
        header = kind(
            role=read.role,
            format=read.format,
            tokens=read.tokens,
            rough_tokens=read.rough_tokens,
            calls=read.calls,
            results=read.results,
            flags=read.flags,
            stamp=None if read.stamp is None else _storable(read.stamp),
            wrapped=message.wire_metadata is not None,
            **fields,
        )
        self.add(header, stored_body(message))
        return Message(header, message.wire, message.wire_metadata)
