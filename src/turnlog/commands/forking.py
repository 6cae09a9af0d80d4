"""Beginning a new conversation as a copy of another."""

from collections.abc import Iterable

from msgspec.structs import replace

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.commands.redacting import add_redaction
from turnlog.commands.settling import settle
from turnlog.errors import TurnlogError
from turnlog.log.events import ForkHeader, Header, Origin, UpdateHeader
from turnlog.log.redactions import MissingBodies
from turnlog.log.rows import Row
from turnlog.projections.details import decode_details, details
from turnlog.projections.reader import Log


def fork(batch: Batch, parent: Log, rows: Iterable[tuple[Header, Row]]) -> None:
    """Copy the parent's first events, which are `rows`, and cancel the work that was running then."""
    refuse_existing(batch)
    missing, copied = MissingBodies(), 0
    for header, row in rows:
        if header.seq == 1:
            header = replace(header, origin=descendant(parent, batch.log.head.id))
            row = replace(row, header=values.encode(header))
        missing.add(header, has_body=bool(row.body))
        batch.add_copy(header, row)
        copied = header.seq if isinstance(header, UpdateHeader) else copied
    position = batch.position
    batch.resume_from(parent.state(position))
    while batch.state.work:
        settle(batch, batch.state.work[min(batch.state.work)], "cancelled", None)
    if missing.unexplained:  # their redaction lies after the part that was copied
        add_redaction(batch, parent, position, missing.unexplained)
    batch.add(ForkHeader(parent=parent.head.id))
    # A tenant or a hold covers the whole conversation, also the part from before it was labelled.
    then, labels = decode_details(parent.record(copied).body if copied else None), details(parent).labels
    if then.labels != labels:
        batch.add(UpdateHeader(keeps_place=True), values.encode(replace(then, labels=labels)))


def descendant(parent: Log, id: str) -> Origin:
    """The origin of a conversation that holds copies of another's messages, so that redaction finds it."""
    origin = parent.record(1).header.origin
    assert origin is not None
    return Origin(id, origin.owner, (*origin.ancestors, origin.conversation))


def refuse_existing(batch: Batch) -> None:
    if batch.position:
        raise TurnlogError(
            "CONVERSATION_EXISTS", f"conversation {batch.log.head.id!r} exists; choose a new id"
        )
