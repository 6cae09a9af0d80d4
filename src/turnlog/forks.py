"""A fork is a copy of a log that remembers its parent. One for another owner is a copy of what it shows."""

from turnlog.audit.verifying import checked_rows
from turnlog.commands import forking, sharing
from turnlog.engine.handle import Handle
from turnlog.erasure.redacting import catch_up
from turnlog.errors import TurnlogError


def fork(chat: Handle, new_id: str, at: int | None, owner: str | None) -> None:
    """Blocks."""
    parent = chat.log()
    position = parent.check(at)
    if not position:
        raise TurnlogError("NOT_FOUND", f"conversation {chat.id!r} has nothing to fork at position 0")
    if owner not in (None, parent.head.owner):
        chat.engine.write_unbatched(new_id, owner, lambda batch: sharing.share(batch, parent, position))
        return
    chat.engine.write_unbatched(
        new_id, None, lambda batch: forking.fork(batch, parent, checked_rows(parent, position))
    )
    catch_up(chat, parent, new_id)
