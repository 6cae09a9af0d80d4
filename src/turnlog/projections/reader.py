"""One conversation's log as of one head, decoded."""

from collections.abc import Iterable, Iterator

import msgspec

from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.codec import Checked
from turnlog.log.events import (
    GENESIS,
    Delta,
    Header,
    Manifest,
    Receipt,
    Record,
    Span,
    manifest_of,
    position_of,
)
from turnlog.log.files import STUB, Skeleton
from turnlog.log.row_reader import RowReader
from turnlog.log.rows import LEASE, MANIFEST_LOOKUP, PROGRESS, Head, Live, amendment_lookup
from turnlog.log.spans import BLOCK, merged, singly
from turnlog.log.unpacking import Unreadable, filled, skeleton_of, whole_row
from turnlog.projections.files import File, contents, file_part, shown_text
from turnlog.projections.records import InFlight, Progress
from turnlog.projections.state import State, restore

_decode_deltas = msgspec.json.Decoder(list[Delta]).decode


class Log:
    def __init__(self, backend: RowReader, head: Head) -> None:
        self.backend = backend
        self.head = head
        self.has_read_live = False

    def read(self, *spans: Span) -> list[Record]:
        return list(map(Record, *self._columns(*spans)))

    def headers(self, *spans: Span) -> list[Header]:
        return self._stored(*spans)[0]

    def records(self, after: int = 0) -> Iterator[Record]:
        """Every event past a position. Files and large bodies are loaded one event at a time."""
        for first in range(after + 1, self.head.position + 1, BLOCK):
            headers, bodies = self._stored((first, min(first + BLOCK - 1, self.head.position)))
            for header, body in zip(headers, bodies, strict=True):
                yield Record(header, self._unpacked(header, body) if body and not body[-1] else body)

    def without_files(self) -> "Log":
        """The same log, for a reading that shows no file's bytes. Its bodies must never be sent or stored."""
        return _WithoutFiles(self.backend, self.head)

    def file(self, part_id: str) -> File:
        """The file that a part of the transcript stands for. No other is loaded."""
        message_id, *path = part_id.split(".")
        record = self.without_files().find(message_id, "message", "queued")
        header, position = record.header, record.header.seq
        if (part := file_part(header, record.body, path)) and part.data:
            [stored] = self._stored((position, position))[1]
            record = Record(header, self._unpacked(header, stored, only_in=part.data))
            part = file_part(header, record.body, path)
        if record.erased:
            raise TurnlogError("REDACTED", f"the message {message_id} has been erased")
        if part is None:
            raise TurnlogError(
                "NOT_FOUND", f"{shown(part_id)} is not a file; take the id of a transcript's `file` part"
            )
        return contents(part, part_id)

    def checked(self, first: int, last: int) -> Iterator[Checked]:
        """The events that have a row in this range, each checked against its digest and the row before it."""
        rows = [
            row for row in self.backend.rows(self.head, max(first - 1, 1), last) if row.header and row.hash
        ]
        hashes = {0: [GENESIS]} | {row.seq: [row.hash] for row in rows}
        check = self.backend.codec.check
        whole = (whole_row(self.backend, self.head, row) for row in rows if row.seq >= first)
        return (check(row, hashes.get(row.seq - 1, ())) for row in whole)

    def record(self, position: int) -> Record:
        return self.read((position, position))[0]

    def find(self, id: str, *kinds: str) -> Record:
        """The first event with this id, which must be of one of these kinds."""
        position = position_of(id)
        if 0 < position <= self.head.position:
            record = self.record(position)
            if record.header.id == id and (not kinds or record.header.kind in kinds):
                return record
        raise TurnlogError(
            "NOT_FOUND",
            f"conversation {self.head.id!r} has no {kinds[0] if kinds else 'event'} with the id {shown(id)}; "
            "take an id from its transcript, calls or events",
        )

    def check(self, at: int | None) -> int:
        """A position that a caller gave, or the head's."""
        if at is None:
            return self.head.position
        if type(at) is not int or at < 0:
            raise InvalidOptions(f"{shown(at)} is not a position; positions are whole numbers from 0")
        if at > self.head.position:
            raise TurnlogError(
                "NOT_FOUND",
                f"conversation {self.head.id!r} has no position {shown(at)}; "
                f"its last is {self.head.position}",
            )
        return at

    def check_bodies(self, records: Iterable[Record]) -> None:
        """Refuse bodies that are not what was written."""
        codec = self.backend.codec
        bodies = {record.header.seq: record for record in records if record.body}
        for first, last in merged(singly(bodies), gap=32):
            for row in self.backend.rows(self.head, first, last):
                record = bodies.get(row.seq)
                if (
                    record
                    and row.body
                    and not codec.matches_digest(record.header, codec.plain_salt(row.salt), record.body)
                ):
                    raise self._damaged(row.seq)

    def state(self, at: int) -> State:
        """The state at a position, read cold. It costs the context then, however long the log is."""
        checkpoint, manifest = self.manifest(at)
        state = restore(self, checkpoint, manifest) if checkpoint else State()
        return self.advance(state, at)

    def advance(self, state: State, at: int) -> State:
        """A state brought forward to `at`. No manifest may lie between."""
        state = state.branch()
        while state.position < at:
            state.fold(*self._columns((state.position + 1, min(at, state.position + BLOCK))))
        return state

    def manifest(self, at: int) -> tuple[Record | None, Manifest]:
        """The last manifest at or before `at`, and its event."""
        position = self.head.checkpoint
        if position > at:
            position = self.backend.look_up(self.head, MANIFEST_LOOKUP, at)
        if not position:
            return None, Manifest(())
        # A regenerated turn has a manifest too, right after its rewind's. If that turn has an idempotency
        # key, it is not found as a manifest, so the next event is read as well.
        for record in reversed(self.without_files().read((position, min(position + 1, at)))):
            if manifest := manifest_of(record.header):
                return record, manifest
        raise self._damaged(position)

    def amendment(self, call: int) -> int:
        """The position of the last amendment of the call at this position; 0 if it has none."""
        return self.backend.look_up(self.head, amendment_lookup(call), self.head.position) or 0

    def receipt(self, call: int) -> Receipt:
        """The receipt that counts for the call at this position: its last amendment's, or its own."""
        position = self.amendment(call) or call
        receipt: Receipt | None = getattr(self.record(position).header, "receipt", None)
        if receipt is None:
            raise self._damaged(position)
        return receipt

    def in_flight(self) -> InFlight:
        self.has_read_live = True
        return self.with_live(InFlight(), self.backend.live(self.head))

    def with_live(self, found: InFlight, rows: Iterable[Live]) -> InFlight:
        decrypted = self.backend.codec.decrypted
        for live in rows:
            if live.n == LEASE:
                found.leases[live.work] = live.lease
            elif live.n == PROGRESS:
                found.progress[live.work] = msgspec.json.decode(decrypted(live.data), type=Progress)
            else:
                found.deltas.setdefault(live.work, [])[live.n - 1 :] = _decode_deltas(decrypted(live.data))
                found.last_rows[live.work] = live.n
        return found

    def _columns(self, *spans: Span) -> tuple[list[Header], list[bytes]]:
        headers, bodies = self._stored(*spans)
        for index in [index for index, body in enumerate(bodies) if body and not body[-1]]:
            bodies[index] = self._unpacked(headers[index], bodies[index])
        return headers, bodies

    def _unpacked(self, header: Header, stored: bytes, only_in: str | None = None) -> bytes:
        try:
            skeleton = skeleton_of(self.backend, self.head, header.seq, stored)
            return self._filled(header, skeleton, only_in)
        except Unreadable:
            # A redaction may have taken the body, and its files with it, since the event was read.
            [now] = self._stored((header.seq, header.seq))[1]
            if now != stored:
                return now and self._unpacked(header, now, only_in)
            raise self._damaged(header.seq) from None

    def _filled(self, header: Header, skeleton: Skeleton, only_in: str | None) -> bytes:
        return filled(self.backend, skeleton, only_in)

    def _stored(self, *spans: Span) -> tuple[list[Header], list[bytes]]:
        columns = self.backend.codec.decode(self.backend.read(self.head, spans))
        expected = sum([last - first + 1 for first, last in spans])
        if columns and len(columns[0]) == expected and columns[0][-1].seq == spans[-1][1]:
            return columns
        now = self.backend.head(self.head.id)
        if now is None or now.key != self.head.key:
            raise TurnlogError(
                "NOT_FOUND", f"conversation {self.head.id!r} was erased while it was being read"
            )
        raise self._damaged(self._first_unreadable(spans))

    def _first_unreadable(self, spans: tuple[Span, ...]) -> int:
        for first, last in spans:
            readable = {event.position for event in self.checked(first, last) if event.header}
            for position in range(first, last + 1):
                if position not in readable:
                    return position
        return spans[0][0]

    def _damaged(self, position: int) -> TurnlogError:
        return TurnlogError(
            "STORE_DAMAGED",
            f"event {position} of conversation {self.head.id!r} is missing or damaged; "
            "`turnlog verify` lists the damage and `turnlog export` saves the rest",
        )


class _WithoutFiles(Log):
    def _filled(self, header: Header, skeleton: Skeleton, only_in: str | None) -> bytes:
        if skeleton.places:
            return filled(self.backend, skeleton, shown_text(header, skeleton.text))
        # Format 1 kept files in their bodies. They are dropped here, so that a page never holds them all.
        bare = Skeleton.of(skeleton.text, lambda data: "")
        return bare.text if bare.places and STUB not in shown_text(header, bare.text) else skeleton.text
