"""How long automatic compaction waits after a setback. The wait is in the log, so it survives a restart."""

from collections.abc import Sequence

from turnlog.log.events import CompactionHeader, Trigger
from turnlog.log.messages import Message

_LONGEST_WAIT = 64  # messages


def setback(
    last: CompactionHeader | None, trigger: Trigger, count: int, most: int | None = None
) -> dict[str, int]:
    """Fields for an attempt that failed, gained nothing or did not fit, in a log of `count` messages.

    After n such attempts in a row, 2^n - 2 more messages must come before the next, and no more than `most`.
    """
    setbacks = (last.setbacks if last else 0) + (trigger != "manual")
    wait = min(2 ** min(setbacks, 16) - 2, most or _LONGEST_WAIT, _LONGEST_WAIT)
    return {"setbacks": setbacks, "retry_at": count + max(wait, 0)}


def until_room(kept: Sequence[Message], tokens: int) -> int | None:
    """After how many more messages the largest kept one can be compacted, if it is a quarter of `tokens`."""
    sizes = [message.header.tokens for message in kept if message.header.results or not message.stamp]
    return sizes.index(max(sizes)) + 1 if sizes and 4 * max(sizes) >= tokens else None


def is_resting(last: CompactionHeader | None, trigger: Trigger, count: int, tokens: int) -> bool:
    """Whether to make no automatic attempt, now that the next request has this many tokens."""
    if last is None or count >= last.retry_at:
        return False
    # A context that did not fit is tried again early if it has grown by a quarter, or if a new turn has begun
    # so that the last turn's request may now be compacted.
    outgrown = 4 * tokens >= 5 * last.tokens_after
    new_turn = (last.trigger, trigger) == ("before_call", "before_turn")
    return last.fits or not (outgrown or new_turn)
