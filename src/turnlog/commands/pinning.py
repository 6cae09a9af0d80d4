"""Holding a message back from compaction."""

from turnlog.commands.batch import Batch
from turnlog.log.events import MessageHeader, PinHeader


def pin(batch: Batch, message_id: str, pinned: bool) -> int:
    target = batch.log.find(message_id, "message", "derived").header
    assert isinstance(target, MessageHeader)
    if (target.seq in batch.state.pinned) != pinned:
        batch.add(PinHeader(target=target.seq, pinned=pinned))
    return batch.position
