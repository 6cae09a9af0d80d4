"""Erasing text from one conversation. `projections.redaction` works out which events hold the text."""

from collections.abc import Collection

from msgspec import Struct

from turnlog import values
from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.commands.settling import cut_call, settle
from turnlog.log.events import (
    BaseHeader,
    CallHeader,
    Details,
    Failure,
    MessageHeader,
    Record,
    RedactHeader,
    Span,
    UpdateHeader,
)
from turnlog.log.spans import Source
from turnlog.projections.fallback import surviving
from turnlog.projections.redaction.copies import Copies
from turnlog.projections.redaction.naming import named
from turnlog.projections.redaction.reach import reach
from turnlog.projections.redaction.traces import Traces, details_of, value_of
from turnlog.projections.stored import as_message

_STALE = Failure("COMPACTION_STALE", "a message was redacted while it ran")


class Redaction(Struct, frozen=True):
    """What a redaction did in one conversation."""

    events: list[BaseHeader]  # those that lost their body, and the running work that was cancelled
    stopped: set[int]  # the positions of the work whose owners must be told to stop
    ids: set[str]  # with `traces`, what a fork of the conversation must be searched for
    traces: Traces
    children: Collection[str] = ()  # those whose tool call or turn it reached


def redact(batch: Batch, ids: Collection[str]) -> Redaction:
    """Erase what a caller's ids name, and all that was made from it."""
    return redact_copies(batch, *named(batch.log, batch.log.records(), ids))


def redact_copies(batch: Batch, ids: Collection[str], traces: Traces) -> Redaction:
    """Erase the events that have these ids, are copies of them or quote this text."""
    log = batch.log
    found = reach(log, log.records(), ids, traces)
    queueing.withdraw(batch, found.positions)
    stopped = _cancel(batch, found.positions)
    for work in list(batch.state.work.values()):
        if found.erased and work.kind == "compaction":  # its live summary may quote what is being erased
            settle(batch, work, "error", _STALE)
    if found.details not in (None, Details()):
        # It has the time of the last change, so the conversation keeps its age and its place in the list.
        batch.add(UpdateHeader(time=log.head.updated), values.encode(found.details))
    if found.erased:
        batch.erased = [header.seq for header in found.erased]
        add_redaction(batch, log, log.head.position, batch.erased)
    return Redaction(
        [*found.erased, *stopped],
        set(batch.settled if stopped else ()),
        found.ids,
        found.traces,
        found.children,
    )


def redact_child(batch: Batch, traces: Traces, *, whole: bool) -> Redaction:
    """Erase the messages that quote its parent's erased text, or with `whole` all that was said in it."""
    copies, ids = Copies(traces), set()
    for record in batch.log.records():
        header = record.header
        quotes = isinstance(header, MessageHeader) and copies.are_in(value_of(record), header.time)
        if quotes or (whole and not isinstance(header, UpdateHeader)):
            ids.add(header.id)
        elif whole and (details := details_of(record)) != Details(labels=details.labels):
            traces = traces.copy()
            traces.add_update(details, Details(), header.time)
    return redact_copies(batch, ids, traces)


def write_off(batch: Batch, position: int, lost: Collection[int]) -> None:
    """Record bodies that were lost to damage as erased, so that the conversation verifies and can go on."""
    missing = [p for p in lost if batch.log.record(p).erased]
    if missing and batch.position == position:
        add_redaction(batch, batch.log, position, missing)


def add_redaction(batch: Batch, source: Source, at: int, positions: Collection[int]) -> None:
    """Append the event that explains why these bodies are gone, with the context that is left.

    `source` holds the conversation's events up to position `at`.
    """
    erased, state = set(positions), batch.state
    messages = [as_message(m.header, b"") if m.position in erased else m for m in state.messages]
    messages = surviving(_WithoutBodies(source, erased), at, messages, state.manifest.excluded)
    batch.add_manifest(RedactHeader(erased=tuple(sorted(erased))), messages)


def _cancel(batch: Batch, positions: Collection[int]) -> list[BaseHeader]:
    """End the running work that would store the text later, and keep nothing that it has streamed."""
    reached = [work for work in batch.state.work.values() if work.seq in positions]
    for work in reversed(reached):  # a call ends before the turn that it runs in
        if isinstance(work, CallHeader):
            cut_call(batch, work, "cancelled", None, [])
        else:
            settle(batch, work, "cancelled", None)
    return [*reached]


class _WithoutBodies:
    """A log as it will be once some bodies are gone."""

    def __init__(self, source: Source, erased: set[int]) -> None:
        self._source, self._erased = source, erased

    def read(self, *spans: Span) -> list[Record]:
        return [Record(r.header) if r.header.seq in self._erased else r for r in self._source.read(*spans)]
