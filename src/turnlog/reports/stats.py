"""Counts of what many logs hold."""

from turnlog.engine import families
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import selected
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.projections.reader import Log
from turnlog.projections.selection import Selection
from turnlog.projections.stats import Stats, count


def total(engine: Engine, selection: Selection) -> Stats:
    """Blocks."""
    return _sum(engine, selected(engine.backend, selection))


def with_children(engine: Engine, head: Head) -> Stats:
    """Blocks."""
    return _sum(engine, families.with_descendants(engine.backend, [head]))


def _sum(engine: Engine, heads: list[Head]) -> Stats:
    backend, found = engine.backend, Stats()
    for head in heads:
        try:
            found += count(record.header for record in Log(backend, head).without_files().records())
        except TurnlogError:
            if engine.log(head.id, None).head.key == head.key:  # or else it was erased meanwhile
                raise
    return found
