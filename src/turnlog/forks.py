"""A fork is a copy of a log that remembers its parent."""

from turnlog.audit.verifying import checked_rows
from turnlog.commands import forking
from turnlog.engine.handle import Handle
from turnlog.erasure.redacting import catch_up
from turnlog.errors import TurnlogError


def fork(chat: Handle, new_id: str, at: int | None) -> None:
    """Blocks."""
    parent = chat.log()
    position = parent.check(at)
    if not position:
        raise TurnlogError("NOT_FOUND", f"conversation {chat.id!r} has nothing to fork at position 0")
    chat.engine.write_unbatched(
        new_id, None, lambda batch: forking.fork(batch, parent, checked_rows(parent, position))
    )
    catch_up(chat, parent, new_id)
