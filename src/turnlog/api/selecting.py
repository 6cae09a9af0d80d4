"""Checking the arguments that select conversations. One that is `None` or empty never widens a request."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from types import EllipsisType

from turnlog import checks
from turnlog.engine.commit_loop import Clock
from turnlog.errors import InvalidOptions, shown
from turnlog.projections.records import microseconds
from turnlog.projections.selection import EARLIEST, LATEST, Selection

# `...` stands for an argument that was left out.
Owner = str | EllipsisType
Labels = Mapping[str, str | None] | EllipsisType
Time = datetime | date | timedelta | EllipsisType  # a timedelta is so long ago


def selection(
    clock: Clock, owner: Owner, labels: Labels, since: Time, until: Time, ids: Iterable[str] = ()
) -> Selection:
    wanted = {} if labels is ... else checks.labels(labels)
    if labels is not ... and not wanted:
        raise InvalidOptions("labels is empty, and must name a label; only leaving it out means any labels")
    return Selection(
        tuple(dict.fromkeys([checks.name("a conversation's id", id) for id in ids])),
        scope("owner", owner),
        wanted,
        EARLIEST if since is ... else moment("since", since, clock),
        LATEST if until is ... else moment("until", until, clock),
    )


def scope(what: str, value: Owner) -> str | None:
    """Leaving it out means all. `None` is refused, so that a missing user id never widens a query."""
    if value is None:
        raise InvalidOptions(f"{what} is None, and must be text; only leaving it out means any {what}")
    return None if value is ... else checks.name(what, value)


def moment(what: str, value: object, clock: Clock) -> int:
    """Microseconds since 1970. A date, or a time with no zone, is local."""
    if isinstance(value, timedelta) and value >= timedelta():
        with suppress(OverflowError):
            value = datetime.fromtimestamp(clock(), UTC) - value
    if not isinstance(value, date):
        raise InvalidOptions(
            f"{what} is {shown(value)}, and must be a datetime, a date, or a positive timedelta "
            "of less than 2,000 years"
        )
    return microseconds(value if isinstance(value, datetime) else datetime.combine(value, time()))
