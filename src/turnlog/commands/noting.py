"""Annotating a message or a turn, and linking one to a sub-agent's conversation."""

from collections.abc import Mapping
from hashlib import sha256

from turnlog import checks, values
from turnlog.commands.batch import Batch
from turnlog.log.events import AnnotationHeader, ChildHeader, NoteHeader
from turnlog.projections.notes import Notes, last_note

_MOST_LISTED = 64  # it bounds the size of a note's header


def annotate(batch: Batch, id: str, changes: Mapping[str, object]) -> int:
    """`changes` merge into the annotations that are there, and `None` removes one."""
    log = batch.log.without_files()
    target = log.find(id, "message", "turn").header.seq
    notes = Notes(log, log.head.position)
    now, before = notes.annotations(target), notes.annotation(target)
    body = values.encode({name: value for name, value in {**now, **changes}.items() if value is not None})
    if body != values.encode(now):
        ref = (getattr(before.header, "ref", None) or before.header.id) if before and before.body else None
        _add(batch, AnnotationHeader(target=target, ref=ref), body, before.header.seq if before else 0)
    return batch.position


def link(batch: Batch, child: ChildHeader) -> None:
    """Link a child, unless it is linked there already."""
    known = Notes(batch.log, batch.log.head.position).children(child.target)
    if child.conversation not in [other.conversation for other in known]:
        _add(batch, child)


def child_id(parent: str, name: str) -> str:
    """An id that is the same each time, so that an agent that is resumed finds its conversation."""
    id = f"{parent}/{name}"
    return id if len(id.encode()) <= checks.MAX_NAME_BYTES else sha256(id.encode()).hexdigest()


def _add(batch: Batch, note: AnnotationHeader | ChildHeader, body: bytes = b"", replaces: int = 0) -> None:
    """A batch takes one note, since the last one is looked up in what is stored."""
    last = last_note(batch.log, note.target, batch.log.head.position)
    if last and isinstance(header := last.header, NoteHeader):
        others = tuple(position for position in (*header.others, header.seq) if position != replaces)
        note.others, note.continues = (
            ((), header.seq) if len(others) > _MOST_LISTED else (others, header.continues)
        )
    note.sources = ((note.target, note.target),)
    batch.add(note, body)
