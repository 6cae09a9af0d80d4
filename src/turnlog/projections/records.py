"""Events as users see them, and the bodies that are turnlog's own."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from turnlog import values
from turnlog.errors import InvalidOptions
from turnlog.log.events import Delta, Outcome, Record, Status

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_decode_outcome = msgspec.json.Decoder(Outcome).decode
_NO_OUTCOME = Outcome()


class Event(Struct, frozen=True):
    """One entry of the log."""

    seq: int
    kind: str
    status: Status
    id: str
    time: datetime
    header: Any  # its fields depend on `kind`, and docs/reference/event-format.md lists them
    wire: bytes  # the body as it is stored

    @staticmethod
    def of(record: Record) -> "Event":
        header = record.header
        return Event(
            header.seq, header.kind, header.status, header.id, moment(header.time), header, record.body
        )

    @property
    def body(self) -> Any:
        """`None` where the event has no body, or it was erased."""
        return values.decode(self.wire) if self.wire else None


class Progress(Struct, frozen=True):
    """A running compaction's live row."""

    progress: float | None = None
    summary: str | None = None


class InFlight(Struct):
    """What the live rows say of running work, by the position of its `running` event."""

    leases: dict[int, float] = {}  # seconds left
    deltas: dict[int, list[Delta]] = {}
    progress: dict[int, Progress] = {}
    last_rows: dict[int, int] = {}  # the number of each stream's last row

    def expired(self, work: int) -> bool:
        return self.leases.get(work, 0) <= 0


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)


def microseconds(time: datetime) -> int:
    try:
        return (time.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, OverflowError):
        raise InvalidOptions(f"the time {time} is out of range; give one in the years 2 to 9998") from None


def outcome_of(record: Record) -> Outcome:
    return _decode_outcome(record.body) if record.body else _NO_OUTCOME


def blocks(deltas: Iterable[Delta]) -> list[Delta]:
    """One delta for each block of a reply, with all its text."""
    grouped: dict[tuple[int, str], list[Delta]] = {}
    for delta in deltas:
        grouped.setdefault((delta.index, delta.kind), []).append(delta)
    return [
        Delta(group[0].index, group[0].kind, "".join([d.text for d in group]), group[0].name)
        for group in grouped.values()
    ]
