"""Writing the rows beside the log: leases, streamed text and a compaction's progress.

Each command tells whether the work is over, so that its worker can stop.
"""

from collections.abc import Sequence
from typing import Any

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.log.events import CallHeader, CompactionHeader, Delta, WorkHeader
from turnlog.log.lifecycle import Claim, holds, is_running
from turnlog.log.rows import PROGRESS, Live
from turnlog.projections.records import Progress


def renew_lease(batch: Batch, claim: Claim[Any], seconds: float) -> bool:
    if not holds(batch.state, claim):
        return batch.position >= claim.taken_by.seq
    batch.lease(claim.work.seq, seconds)
    return False


def save_text(batch: Batch, call: CallHeader, first: int, deltas: Sequence[Delta]) -> bool:
    """Save a stream's deltas from number `first` on."""
    if not is_running(batch.state, call):
        return _is_over(batch, call)
    if deltas:
        # A row is numbered by its first delta, so a stretch that is saved twice is never repeated.
        batch.live.append(Live(call.seq, first + 1, values.encode(deltas)))
    return False


def save_progress(batch: Batch, attempt: CompactionHeader, progress: Progress | None) -> bool:
    """Save a compaction's progress. With `None`, only find out whether it still runs."""
    if not is_running(batch.state, attempt):
        return _is_over(batch, attempt)
    if progress is not None:
        batch.live.append(Live(attempt.seq, PROGRESS, values.encode(progress)))
    return False


def _is_over(batch: Batch, work: WorkHeader) -> bool:
    """Work that is not running has ended or been erased, unless this is a log from before it began."""
    return batch.position >= work.seq or not batch.log.head.key
