"""A child is the conversation of a sub-agent. It has its parent's owner and labels. All of this blocks."""

from collections.abc import Callable, Mapping
from functools import partial

from turnlog import values
from turnlog.commands import noting, updating
from turnlog.commands.batch import Batch
from turnlog.engine import families
from turnlog.engine.commit_loop import Engine
from turnlog.engine.handle import Handle
from turnlog.erasure.erasing import erase
from turnlog.errors import TurnlogError
from turnlog.log.events import ChildHeader, Details, Origin, UpdateHeader
from turnlog.log.rows import Head
from turnlog.projections.details import details
from turnlog.projections.reader import Log
from turnlog.projections.selection import Selection


def open_child(parent: Handle, link: Callable[[Batch], ChildHeader], format: str | None) -> Handle:
    """Link a child from its parent's log, and begin it unless it has begun."""

    def add_link(batch: Batch) -> tuple[Log, str]:
        noting.link(batch, header := link(batch))
        return batch.log, header.conversation

    engine = parent.engine
    log, id = parent.write_unbatched(add_link)
    labels = details(log).labels
    engine.write_unbatched(id, log.head.owner, lambda batch: _begin(batch, log.head, labels))
    # An erasure or a change of labels that ran meanwhile could not find the child.
    now = engine.log(parent.id, None)
    if now.head.key != log.head.key:
        erase(engine, Selection((id,), log.head.owner))
        raise TurnlogError("NOT_FOUND", f"conversation {parent.id!r} has been erased")
    if (current := details(now).labels) != labels:
        pass_on(engine, now.head, dict.fromkeys(labels) | current)
    format = format or parent.format
    profile = parent.profile if format == parent.format else None
    return Handle(parent.runtime, id, log.head.owner, format, parent.compaction, profile)


def pass_on(engine: Engine, parent: Head, labels: Mapping[str, str | None]) -> None:
    relabel(engine, families.children(engine.backend, parent), labels)


def relabel(engine: Engine, heads: list[Head], labels: Mapping[str, str | None]) -> None:
    """Carry a change of labels into these children, and theirs."""

    def update(head: Head, batch: Batch) -> None:
        if batch.log.head.key == head.key:  # or else it has been erased meanwhile
            updating.update(batch, {}, labels, None)

    for head in families.with_descendants(engine.backend, heads):
        engine.write_unbatched(head.id, None, partial(update, head))


def _begin(batch: Batch, parent: Head, labels: dict[str, str]) -> None:
    head = batch.log.head
    if not batch.position:
        batch.origin = Origin(head.id, parent.owner, parent=parent.id)
        batch.add(UpdateHeader(), values.encode(Details(labels=labels)))
    elif (head.parent, head.owner) != (parent.id, parent.owner):
        raise TurnlogError(
            "CONVERSATION_EXISTS", f"conversation {head.id!r} exists, and is not a child of {parent.id!r}"
        )
