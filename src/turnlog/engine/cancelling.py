"""Stopping a turn or a compaction, whichever process runs it."""

import time

from turnlog.commands import settling
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import TICK
from turnlog.log.events import CallHeader


def cancel(chat: Handle, turn_id: str) -> bool:
    """Cancel a turn or a compaction attempt, whichever process runs it. This blocks."""
    chat.engine.check_writable()
    log = chat.log()
    target = log.find(turn_id, "turn", "compaction", "message").header
    running = {work.id: work for work in chat.engine.state(log).work.values()}
    mine = [work for work in chat.engine.heartbeat.of(chat.id) if work.id in running]
    for work in mine:
        work.save()
    streaming = [w for w in running.values() if isinstance(w, CallHeader) and w.turn == target.seq]
    if streaming and not any(work.position == target.seq for work in mine):
        time.sleep(2.5 * TICK)  # so that text which the worker has shown, and not yet saved, is kept

    ended = chat.write_unbatched(lambda batch: settling.cancel(batch, target.seq))
    for work in chat.engine.heartbeat.of(chat.id):
        if work.id in ended:
            work.stop()
    return bool(ended)
