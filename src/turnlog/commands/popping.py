"""Taking the last message off the context."""

from turnlog.commands import excluding
from turnlog.commands.batch import Batch
from turnlog.commands.rewinding import rewind
from turnlog.commands.settling import close_open_turn
from turnlog.log.branches import backwards
from turnlog.log.events import CompactionHeader, MessageHeader
from turnlog.log.messages import Message


def pop(batch: Batch) -> Message | None:
    """Take the last message off the context: by a rewind, unless that would undo more than the message."""
    close_open_turn(batch)
    if not batch.state.length:
        return None
    last = batch.state.messages[-1]
    earlier = (record.header for record in backwards(batch.log, batch.log.head.position, 8))
    newest = next((h for h in earlier if type(h) is MessageHeader or isinstance(h, CompactionHeader)), None)
    # There may be none: a regenerated turn's request is stored on another branch.
    if newest and newest.seq == last.position and not newest.turn:
        rewind(batch, last.position - 1)
    else:
        excluding.exclude(batch, last.header.id, None)
    return last
