"""Removing whole conversations."""

from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import admitted, selected
from turnlog.log.rows import Head
from turnlog.projections.selection import Selection


def erase(engine: Engine, selection: Selection) -> list[str]:
    """Remove the conversations that match all that is given. Blocks."""
    engine.check_writable()
    backend = engine.backend
    head: Head | None
    named = [engine.log(id, selection.owner).head for id in selection.ids]
    heads = named or sorted(selected(backend, selection), key=lambda h: (h.updated, h.id), reverse=True)
    removed = []
    for head in heads:
        # A write in between may have made it too young, labelled it, or given its id to someone else.
        while head and head.key and selection.covers(head.updated) and admitted(backend, selection, head):
            if backend.delete(head):
                engine.cache.forget(head.id)
                removed.append(head.id)
                break
            head = backend.head(head.id)
    backend.purge_erased()
    return removed


def vacuum(engine: Engine) -> int:
    """Blocks."""
    engine.check_writable()
    return engine.backend.vacuum()
