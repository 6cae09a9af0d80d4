"""Committing a redaction, and carrying it into the conversation's forks and children. It all blocks."""

from collections.abc import Collection

from msgspec import Struct

from turnlog.commands import redacting
from turnlog.commands.batch import Batch
from turnlog.commands.redacting import Redaction
from turnlog.engine import families
from turnlog.engine.commit_loop import Engine
from turnlog.engine.handle import Handle
from turnlog.log.redactions import erased_by
from turnlog.log.rows import Head
from turnlog.log.spans import pick, singly
from turnlog.projections.reader import Log
from turnlog.projections.redaction.traces import Traces


class Erased(Struct, frozen=True):
    """An event whose body was removed, or running work that was cancelled for its text to go."""

    conversation: str
    id: str
    kind: str
    position: int


def redact(chat: Handle, ids: Collection[str]) -> list[Erased]:
    """Running it again finishes one that was cut short."""
    log, done = chat.write_unbatched(lambda batch: (batch.log, redacting.redact(batch, ids)))
    erased = _committed(chat.engine, log.head, done)
    erased += _redact_forks(chat.engine, log, done.ids, done.traces)
    chat.engine.backend.purge_erased()
    return erased


def redact_forks_of(engine: Engine, parent: Log, positions: Collection[int]) -> list[Erased]:
    """Carry into its forks a redaction that a conversation got from elsewhere, such as an export."""
    head = parent.head
    if not (head.key and engine.backend.heads(family=head.line, limit=1)):
        return []
    return _redact_forks(engine, parent, _ids_at(parent, positions), Traces())


def catch_up(chat: Handle, parent: Log, copy_id: str) -> None:
    """Apply the redactions that ran while a copy of `parent` was being made, and so could not find it."""
    engine, now = chat.engine, chat.log()
    if now.head.key != parent.head.key:
        return
    if positions := erased_by(record.header for record in now.records(parent.head.position)):
        _redact_fork(engine, engine.log(copy_id, None).head, _ids_at(now, positions), Traces())
        engine.backend.purge_erased()


def _ids_at(log: Log, positions: Collection[int]) -> set[str]:
    return {record.header.id for record in pick(log, singly(positions))}


def _redact_forks(engine: Engine, parent: Log, ids: set[str], traces: Traces) -> list[Erased]:
    """Erase the copies of these events in the forks and rebuilds that have the conversation's owner."""
    origin = parent.record(1).header.origin
    assert origin is not None
    line = (*origin.ancestors, parent.head.id)
    seen, erased = {parent.head.id}, []
    known: set[str] = set()  # the ids of the events of the parent, and of the forks so far
    # Forks are listed again after each round. One that is made later still finds this itself, in `catch_up`.
    while heads := [head for head, _ in engine.backend.heads(family=line[0]) if head.id not in seen]:
        seen.update(head.id for head in heads)
        forks = [Log(engine.backend, head) for head in heads if head.owner == parent.head.owner]
        lines = [(o.ancestors, fork) for fork in forks if (o := fork.record(1).header.origin)]
        for ancestors, fork in sorted(lines, key=lambda pair: len(pair[0])):
            if ancestors[: len(line)] != line:
                continue
            known = known or {record.header.id for record in parent.records()}
            # The id of an erased conversation can be used again, so only a shared event proves descent.
            if any(r.header.id in known or getattr(r.header, "ref", None) in known for r in fork.records()):
                known.update(record.header.id for record in fork.records())
                ids, more = _redact_fork(engine, fork.head, ids, traces)
                erased += more
    return erased


def _redact_fork(engine: Engine, head: Head, ids: set[str], traces: Traces) -> tuple[set[str], list[Erased]]:
    """Carry a redaction into one fork. Gives the ids to look for in the next, and what was erased."""

    def decide(batch: Batch) -> Redaction:
        if batch.log.head.key != head.key:  # it has been erased meanwhile
            return Redaction([], set(), ids, traces)
        return redacting.redact_copies(batch, ids, traces)

    done = engine.write_unbatched(head.id, None, decide)
    return done.ids, _committed(engine, head, done)


def _committed(engine: Engine, head: Head, done: Redaction) -> list[Erased]:
    """Stop the ended work that runs in this process, and go on into the conversation's children.

    Other processes find out when they next write.
    """
    for work in engine.heartbeat.of(head.id):
        if work.position in done.stopped:
            work.stop()
    erased = [Erased(head.id, header.id, header.kind, header.seq) for header in done.events]
    for child in families.children(engine.backend, head):
        if child.id not in families.ancestry(engine.backend, head.id):  # exports could make up a circle
            erased += _redact_child(engine, child, done)
    return erased


def _redact_child(engine: Engine, head: Head, parent: Redaction) -> list[Erased]:
    def decide(batch: Batch) -> tuple[Log, Redaction]:
        if batch.log.head.key != head.key:  # it has been erased meanwhile
            return batch.log, Redaction([], set(), set(), parent.traces)
        return batch.log, redacting.redact_child(batch, parent.traces, whole=head.id in parent.children)

    log, done = engine.write_unbatched(head.id, None, decide)
    erased = _committed(engine, head, done)
    return erased + (_redact_forks(engine, log, done.ids, done.traces) if done.ids else [])
