"""Stats and a rebuild's totals count a summariser's calls alike, with no database."""

import pytest

from tests.headers import HandLog
from turnlog.log.events import CallHeader, CompactionHeader, Usage
from turnlog.projections.stats import count
from turnlog.rebuild.totals import Meter


@pytest.mark.parametrize(
    ("ending", "calls", "usage"),
    [
        ({"model_calls": 1, "usage": Usage(100, 5)}, 1, Usage(100, 5)),
        ({"model_calls": 3, "usage": Usage(250, 9)}, 3, Usage(250, 9)),
        ({"status": "error"}, 1, Usage(100, 5)),
    ],
    ids=["only the recorded call", "calls of the compactor's own too", "interrupted, so with no totals"],
)
def test_a_summarisers_call_is_counted_once(ending, calls, usage):
    log, meter = HandLog(), Meter()
    attempt = log.add(CompactionHeader(status="running"))
    call = log.add(CallHeader(status="running", purpose="summary", parent=attempt))
    log.add(CallHeader(start=call, purpose="summary", usage=Usage(100, 5)))
    log.add(CompactionHeader(start=attempt, **ending))

    stats = count(record.header for record in log.records)
    meter.note(log.records, None)

    assert (stats.calls, stats.usage) == (calls, usage)
    assert (meter.totals.summarizer_calls, meter.totals.summarizer_usage) == (calls, usage)
