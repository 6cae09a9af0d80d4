"""Real removal: of a message and all that was made from it, or of whole conversations.

`projections.redaction` decides what a redaction erases. This module commits that, here and in forks.
"""

from collections.abc import Callable, Collection

from msgspec import Struct

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.commands.settling import cut_call, settle
from turnlog.engine.commit_loop import Engine
from turnlog.engine.handle import Handle
from turnlog.log.events import (
    CallHeader,
    Details,
    Failure,
    Record,
    RedactHeader,
    Span,
    UpdateHeader,
    WorkHeader,
)
from turnlog.log.rows import Head
from turnlog.projections.fallback import surviving
from turnlog.projections.reader import Log
from turnlog.projections.redaction.naming import named
from turnlog.projections.redaction.reach import Reach, reach
from turnlog.projections.redaction.traces import Traces
from turnlog.projections.stored import as_message

_STALE = Failure("COMPACTION_STALE", "a message was redacted while it ran")


class Erased(Struct, frozen=True):
    """An event whose body was removed, or running work that was cancelled for its text to go."""

    conversation: str
    id: str
    kind: str
    position: int


def redact(chat: Handle, ids: Collection[str]) -> list[Erased]:
    """Blocks. Running it again finishes one that was cut short."""

    def decide(batch: Batch) -> tuple[Log, Reach, list[Erased]]:
        log = batch.log
        found = reach(log, log.records(), *named(log, log.records(), ids))
        return log, found, _apply(chat.engine, batch, found)

    log, found, erased = chat.write_unbatched(decide)
    erased += erase_in_forks(chat.engine, log, found.ids, found.traces)
    chat.engine.backend.purge_erased()
    return erased


def erase_in_forks(engine: Engine, parent: Log, ids: Collection[str], traces: Traces) -> list[Erased]:
    """Erase the copies of these events in the forks and rebuilds that have the conversation's owner."""
    origin = parent.record(1).header.origin
    assert origin is not None
    line = (*origin.ancestors, parent.head.id)
    ids, done, erased = set(ids), {parent.head.id}, []
    known: set[str] = set()  # the ids of the events of the parent, and of the forks so far
    # Listed after each round: a fork that is not yet listed will look for this itself (`forking.catch_up`).
    while heads := [head for head, _ in engine.backend.heads(family=line[0]) if head.id not in done]:
        done.update(head.id for head in heads)
        forks = [Log(engine.backend, head) for head in heads if head.owner == parent.head.owner]
        lines = [(o.ancestors, fork) for fork in forks if (o := fork.record(1).header.origin)]
        for ancestors, fork in sorted(lines, key=lambda pair: len(pair[0])):
            if ancestors[: len(line)] != line:
                continue
            known = known or {record.header.id for record in parent.records()}
            # The id of an erased conversation can be used again, so only a shared event proves descent.
            if any(r.header.id in known or getattr(r.header, "ref", None) in known for r in fork.records()):
                known.update(record.header.id for record in fork.records())
                reached, lost = erase_copies(engine, fork.head, ids, traces)
                ids |= reached
                erased += lost
    return erased


def erase_copies(
    engine: Engine, head: Head, ids: Collection[str], traces: Traces
) -> tuple[set[str], list[Erased]]:
    """Carry a redaction into one conversation. Gives the ids that it reached there, and what it erased."""

    def decide(batch: Batch) -> tuple[set[str], list[Erased]]:
        if batch.log.head.key != head.key:  # it has been erased meanwhile
            return set(), []
        found = reach(batch.log, batch.log.records(), ids, traces)
        return found.ids, _apply(engine, batch, found)

    return engine.write_unbatched(head.id, None, decide)


def _apply(engine: Engine, batch: Batch, found: Reach) -> list[Erased]:
    head = batch.log.head
    stopped = _stop(batch, found)
    if stopped:
        batch.on_commit.append(_stopping(engine, head.id, batch.settled))
    if found.details not in (None, Details()):
        # It has the time of the last change, so the conversation keeps its age and its place in the list.
        batch.add(UpdateHeader(time=head.updated), values.encode(found.details))
    if found.erased:
        batch.erased = [header.seq for header in found.erased]
        after = _Erasing(batch.log, set(batch.erased))
        messages = [
            as_message(message.header, b"") if message.position in after.erased else message
            for message in batch.state.messages
        ]
        messages = surviving(after, head.position, messages, batch.state.manifest.excluded)
        batch.add_manifest(RedactHeader(erased=tuple(batch.erased)), messages)
    return [Erased(head.id, header.id, header.kind, header.seq) for header in (*found.erased, *stopped)]


def _stop(batch: Batch, found: Reach) -> list[WorkHeader]:
    """End the running work that would store the text later, and keep nothing that it has streamed."""
    reached = [work for work in batch.state.work.values() if work.seq in found.positions]
    for work in reversed(reached):  # a call ends before the turn that it runs in
        if isinstance(work, CallHeader):
            cut_call(batch, work, "cancelled", None, [])
        else:
            settle(batch, work, "cancelled", None)
    for work in list(batch.state.work.values()):
        if found.erased and work.kind == "compaction":  # its live summary may quote what is being erased
            settle(batch, work, "error", _STALE)
    return reached


def _stopping(engine: Engine, conversation: str, settled: Collection[int]) -> Callable[[], None]:
    """Tells the owners in this process at once. Those in others find out when they next write."""

    def stop() -> None:
        for work in engine.heartbeat.of(conversation):
            if work.position in settled:
                work.stop()

    return stop


class _Erasing:
    """A log as it will be once some bodies are gone."""

    def __init__(self, log: Log, erased: set[int]) -> None:
        self._log, self.erased = log, erased

    def read(self, *spans: Span) -> list[Record]:
        return [Record(r.header) if r.header.seq in self.erased else r for r in self._log.read(*spans)]
