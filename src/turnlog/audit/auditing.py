"""The audits of one conversation. Each blocks."""

from turnlog.log.events import CallHeader, Receipt
from turnlog.projections import diffs, explanations
from turnlog.projections.diffs import Diff
from turnlog.projections.explanations import Explanation
from turnlog.projections.reader import Log
from turnlog.projections.stats import Stats

__all__ = ["Diff", "Explanation", "Stats", "diff", "explain"]


def explain(log: Log, call_id: str) -> Explanation:
    return explanations.explain(log, *_call(log, call_id))


def diff(log: Log, first: str | int, second: str | int) -> Diff:
    """Beside a position, a call stands for the position that it was rendered from."""
    if isinstance(first, str) and isinstance(second, str):
        return diffs.between_calls(log, _call(log, first), _call(log, second))
    positions = [
        _call(log, side)[1].rendered_from if isinstance(side, str) else log.check(side)
        for side in (first, second)
    ]
    return diffs.between_positions(log, *positions)


def _call(log: Log, call_id: str) -> tuple[CallHeader, Receipt]:
    call = log.find(call_id, "call").header
    assert isinstance(call, CallHeader)
    return call, log.receipt(call.seq)
