"""A fork is a copy of a log that remembers its parent."""

from msgspec.structs import replace

from turnlog import values
from turnlog.audit.verifying import checked_rows
from turnlog.commands.batch import Batch
from turnlog.commands.settling import settle
from turnlog.engine.handle import Handle
from turnlog.erasure.redacting import erase_copies
from turnlog.errors import TurnlogError
from turnlog.log.events import ForkHeader, Origin, RedactHeader
from turnlog.projections.fallback import surviving
from turnlog.projections.reader import Log
from turnlog.projections.redaction.traces import Traces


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


def fork(chat: Handle, new_id: str, at: int | None) -> None:
    """Blocks."""
    parent = chat.log()
    position = parent.check(at)
    if not position:
        raise TurnlogError("NOT_FOUND", f"conversation {chat.id!r} has nothing to fork at position 0")

    def decide(batch: Batch) -> None:
        refuse_existing(batch)
        erased = set()  # by a redaction that the copy does not reach
        for header, row in checked_rows(parent, position):
            if header.seq == 1:
                header = replace(header, origin=descendant(parent, new_id))
                row = replace(row, header=values.encode(header))
            if header.digest and not row.body:
                erased.add(header.seq)
            erased.difference_update(getattr(header, "erased", ()))
            batch.add_copy(header, row)
        batch.resume_from(parent.state(position))
        while batch.state.work:
            settle(batch, batch.state.work[min(batch.state.work)], "cancelled", None)
        if erased:
            state = batch.state
            messages = surviving(parent, position, state.messages, state.manifest.excluded)
            batch.add_manifest(RedactHeader(erased=tuple(sorted(erased))), messages)
        batch.add(ForkHeader(parent=chat.id))

    chat.engine.write_unbatched(new_id, None, decide)
    catch_up(chat, parent, new_id)


def catch_up(chat: Handle, parent: Log, copy_id: str) -> None:
    """Apply the redactions that ran while a copy was being made, and so could not find it."""
    now = chat.log()
    if now.head.key != parent.head.key:
        return
    redactions = [r.header for r in now.records(parent.head.position) if isinstance(r.header, RedactHeader)]
    if ids := {now.record(position).header.id for header in redactions for position in header.erased}:
        erase_copies(chat.engine, chat.engine.log(copy_id, None).head, ids, Traces())
        chat.engine.backend.purge_erased()
