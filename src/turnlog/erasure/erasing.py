"""Removing whole conversations."""

from turnlog.engine import families
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import admitted, selected_parents
from turnlog.log.rows import Head
from turnlog.projections.selection import Selection


def erase(engine: Engine, selection: Selection) -> list[str]:
    """Remove the conversations that match all that is given, with their children. Blocks."""
    engine.check_writable()
    backend = engine.backend
    head: Head | None
    named = [engine.log(id, selection.owner).head for id in selection.ids]
    heads = named or sorted(
        selected_parents(backend, selection), key=lambda h: (h.updated, h.id), reverse=True
    )
    removed = []
    for head in heads:
        # A write in between may have made it too young, labelled it, or given its id to someone else.
        while head and head.key and selection.covers(head.updated) and admitted(backend, selection, head):
            if _has_spared_child(engine, selection, head):
                break
            # Children go first, so that an erasure that was cut short can be run again.
            gone = _erase_children(engine, head)
            if backend.delete(head):
                engine.cache.forget(head.id)
                removed += [head.id, *gone, *_erase_children(engine, head)]  # one may have begun meanwhile
                break
            removed += gone
            head = backend.head(head.id)
    backend.purge_erased()
    return removed


def _has_spared_child(engine: Engine, selection: Selection, parent: Head) -> bool:
    """A label that spares a conversation, such as a legal hold, spares its whole family."""
    lacking = Selection(labels={name: None for name, value in selection.labels.items() if value is None})
    family = families.with_descendants(engine.backend, [parent]) if lacking.labels else []
    return not all(admitted(engine.backend, lacking, head) for head in family[1:])


def _erase_children(engine: Engine, parent: Head) -> list[str]:
    backend, removed = engine.backend, []
    while found := [
        head
        for head in families.with_descendants(backend, families.children(backend, parent))
        if head.id != parent.id
    ]:
        for head in reversed(found):
            if backend.delete(head):
                engine.cache.forget(head.id)
                removed.append(head.id)
    return removed[::-1]


def vacuum(engine: Engine) -> int:
    """Blocks."""
    engine.check_writable()
    return engine.backend.vacuum()
