"""A log's calls and failures as rows, which are listed and added up across conversations."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.log.events import (
    CallHeader,
    CompactionHeader,
    ForkHeader,
    Header,
    MessageHeader,
    Receipt,
    Usage,
    WorkHeader,
)
from turnlog.log.spans import BLOCK
from turnlog.projections import receipts
from turnlog.projections.reader import Log
from turnlog.projections.stats import fell_back
from turnlog.projections.usage import NOTHING, Meter, Spent

CALLS, FAILURES = 1, 2  # the lists

_MOST_TOKENS = 2**40  # a provider's wild figure must not overflow a sum
_DAMAGE = ("STORE_DAMAGED", "NOT_FOUND", "REDACTED")


class Tally(Struct, frozen=True, gc=False):
    """A call, at its first event, or a failure, at its last.

    Among the calls, the kind "message" is an imported reply, and "compaction" is what a compactor reported
    having spent beyond its recorded calls.
    """

    list: int
    position: int
    time: int
    id: str
    kind: str
    status: str
    model: str | None = None
    purpose: str | None = None
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def usage(self) -> Usage:
        return Usage(*astuple(self)[-len(Usage.__struct_fields__) :])


def tallies(log: Log, after: int) -> tuple[int, list[Tally]]:
    """The tallies that the events past a position add or change, and that position.

    It is 0 instead where those events undo earlier tallies, and then these are all that the log has.
    """
    headers = _headers(log, after + 1, log.head.position)
    if after and any(type(h) is ForkHeader or _may_replace_a_reply(h) for h in headers):
        return tallies(log, 0)
    starts = [h.start for h in headers if isinstance(h, CallHeader | CompactionHeader) and h.start]
    earlier = _headers(log, min(starts, default=after + 1), after)
    return after, _Fold(log).run([*earlier, *headers], after)


class _Fold:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._models: dict[tuple[int, ...], object] = {}  # by the positions of a request's fields

    def run(self, headers: Iterable[Header], after: int) -> list[Tally]:
        found: dict[tuple[int, int | str], Tally] = {}
        running: dict[int, CallHeader] = {}
        meter = Meter()
        for header in headers:
            spent = meter.add(header)
            if type(header) is CallHeader and not header.start:
                running[header.seq] = header
            if header.seq <= after:
                continue
            if type(header) is ForkHeader:  # what it copied is counted in its parent
                found.clear()
            elif type(header) is CallHeader:
                if first := running.get(header.start or header.seq):
                    model = header.model or first.model or self._asked_model(first)
                    purpose = first.job or first.purpose
                    found[CALLS, first.seq] = _call(first, header, model, purpose, Spent(1, spent.usage))
            elif type(header) is MessageHeader and spent != NOTHING:
                # An imported reply that was stored again as it grew counts once.
                model = self._field(header.seq, "metadata", "model") if header.wrapped else None
                found[CALLS, header.ref or header.seq] = _call(header, header, model, "reply", spent)
            elif spent != NOTHING:
                found[CALLS, header.seq] = _call(header, header, None, "summary", spent)
            if isinstance(header, WorkHeader) and (header.status == "error" or self._fell_back(header)):
                found[FAILURES, header.seq] = failure(header)
        return list(found.values())

    def _fell_back(self, header: WorkHeader) -> bool:
        if not isinstance(header, CompactionHeader) or not fell_back(header, ()):
            return False
        with unless_damaged():
            return fell_back(header, self._log.manifest(header.seq - 1)[1].dropped)
        return True

    def _asked_model(self, call: CallHeader) -> object:
        """Format 1 has the model's name only in the request."""
        if not (receipt := call.receipt):
            return None
        if receipt.fields not in self._models:
            self._models[receipt.fields] = None
            with unless_damaged():
                self._models[receipt.fields] = self._request(receipt).get("model")
        return self._models[receipt.fields]

    def _request(self, receipt: Receipt) -> values.Json:
        """The request, without its history where that is stored apart."""
        if receipt.quoted:
            return receipts.join(receipt, *receipts.resolve(self._log, receipt))
        parts = [values.decode(self._log.record(position).body or b"{}") for position in receipt.fields]
        return {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}

    def _field(self, position: int, *path: str) -> object:
        with unless_damaged():
            value: Any = values.decode(self._log.without_files().record(position).body)
            for name in path:
                value = value.get(name) if isinstance(value, dict) else None
            return value
        return None


def failure(header: WorkHeader) -> Tally:
    return Tally(FAILURES, header.seq, header.time, header.id, header.kind, header.status)


def _call(first: Header, last: Header, model: object, purpose: str, spent: Spent) -> Tally:
    tokens = [min(max(count, 0), _MOST_TOKENS) for count in astuple(spent.usage)]
    named = _storable(model) if isinstance(model, str) else None
    return Tally(
        CALLS,
        first.seq,
        first.time,
        first.id,
        first.kind,
        last.status,
        named,
        _storable(purpose),
        spent.calls,
        *tokens,
    )


def _storable(name: str) -> str:
    return name[:1024].replace("\0", "\ufffd")


def _may_replace_a_reply(header: Header) -> bool:
    return type(header) is MessageHeader and bool(header.ref and header.usage)


class unless_damaged(AbstractContextManager[None]):
    """Leaves its block, and goes on, where what the block reads is damaged or has been erased."""

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, msgspec.DecodeError) or (
            isinstance(error, TurnlogError) and error.code in _DAMAGE
        )

    def __enter__(self) -> None:
        pass


def _headers(log: Log, first: int, last: int) -> list[Header]:
    """What is damaged is left out, so that one bad row cannot stop every report. `verify` names it."""
    headers: list[Header] = []
    for start in range(first, last + 1, BLOCK):
        end = min(start + BLOCK - 1, last)
        with unless_damaged():
            headers += log.headers((start, end))
            continue
        headers += [event.header for event in log.checked(start, end) if event.header]
    return headers
