"""Building all that is derived again from the logs: the list, the lookups, the search index, the catalog."""

from turnlog.audit.salvage import Problem, Stored, inspect_rows, stored_logs
from turnlog.engine import cataloguing
from turnlog.engine.commit_loop import Engine
from turnlog.log.rows import Head, advanced, lookup_of
from turnlog.projections.selection import Selection
from turnlog.search import searching
from turnlog.storage.contract import Backend


def reindex(engine: Engine) -> None:
    """Blocks. It repairs all that it can, and only then raises for a log that is itself damaged."""
    engine.check_writable()
    problems = [
        problem
        for stored in stored_logs(engine.backend, Selection())
        if (problem := stored if isinstance(stored, Problem) else _repair(engine.backend, stored))
    ]
    engine.cache.clear()
    searching.reset(engine)
    cataloguing.reset(engine.backend)
    if problems:
        raise problems[0].error("`turnlog verify` lists all such damage, and `turnlog copy` saves the rest")


def _repair(backend: Backend, stored: Stored) -> Problem | None:
    while True:
        head = stored.head
        derived = Head("", head.key, head.revision)
        lookups: dict[int, str | None] = {}
        broken = None
        for event in inspect_rows(backend, head, stored.last):
            if (header := event.header) is None:
                broken = broken or (event.position, event.fault)
                continue
            if header.seq == 1 and header.origin:
                derived = Head(header.origin.conversation, head.key, head.revision)
            derived = advanced(derived, [header], event.row.hash)
            if event.row.lookup != (lookup := lookup_of(header)):
                lookups[header.seq] = lookup
        # Only the old head shows that the log's last events are lost, so in that case it is kept.
        broken = broken or (stored.cut() if head.hash != derived.hash else None)
        leave_alone = (broken and stored.listed) or not derived.id or (derived == head and not lookups)
        if leave_alone or backend.repair_head(derived, lookups):
            return Problem(head.id, *broken) if broken and not stored.is_erased(backend) else None
        now = stored.again(backend)
        if now is None:
            return None  # it was erased meanwhile
        if now.last == stored.last:
            return Problem(derived.id, *(broken or (1, "another log has taken this conversation's id")))
        stored = now  # it was written to meanwhile
