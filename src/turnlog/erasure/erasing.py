"""Removing whole conversations."""

from datetime import datetime

from turnlog.engine.commit_loop import Engine
from turnlog.log.rows import Head
from turnlog.projections.records import microseconds


def erase(engine: Engine, conversation: str | None, owner: str | None, before: datetime | None) -> list[str]:
    """Remove the conversations that match all that is given. Blocks."""
    engine.check_writable()
    backend = engine.backend
    limit = None if before is None else (microseconds(before), "")
    head: Head | None
    if conversation is not None:
        heads = [engine.log(conversation, owner).head]
    else:
        heads = [head for head, _ in backend.heads(owner=owner, before=limit)]
    removed = []
    for head in heads:
        # A write in between may have made it too young, or given its id to someone else.
        while head and head.key and owner in (None, head.owner) and (not limit or head.updated < limit[0]):
            if backend.delete(head):
                engine.cache.forget(head.id)
                removed.append(head.id)
                break
            head = backend.head(head.id)
    backend.purge_erased()
    return removed
