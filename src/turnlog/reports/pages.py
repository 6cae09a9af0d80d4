"""Pages of calls and of failures, newest first. All of this blocks."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from heapq import nlargest
from itertools import chain
from typing import Literal, cast, get_args

from msgspec import Struct

from turnlog import checks, prices
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import admitted
from turnlog.errors import InvalidOptions, shown
from turnlog.log import lifecycle
from turnlog.log.events import Failure, Status, Usage
from turnlog.log.rows import Head
from turnlog.projections.reader import Log
from turnlog.projections.records import moment, outcome_of
from turnlog.projections.selection import LATEST, Selection
from turnlog.projections.tallies import CALLS, FAILURES, Tally, failure, unless_damaged
from turnlog.reports.scope import Scope
from turnlog.storage.catalog import Place

Kind = Literal["turn", "call", "tool", "compaction"]

_CURSOR = re.compile(r"@(-?\d{1,18}):(\d{1,18}):(\d{1,18})", re.ASCII)
FELL_BACK = Failure("FELL_BACK", "no summary could be made, so the oldest messages were dropped")


class ListedCall(Struct, frozen=True):
    """A model call of any conversation. `chat.replay(id)` has its request."""

    conversation: str
    id: str
    time: datetime  # when it began
    model: str | None
    purpose: str
    status: Status
    usage: Usage
    cost: float | None  # in US dollars; `None` where the price is not known
    cursor: str  # `after=` for the page that follows this call


class ListedFailure(Struct, frozen=True):
    """Work that ended in an error, whose worker has died, or a compaction that fell back."""

    conversation: str
    id: str
    time: datetime
    kind: Kind
    code: str
    message: str
    cursor: str


class _Found(Struct, frozen=True):
    conversation: str
    key: int
    tally: Tally

    def place(self) -> Place:
        return self.tally.time, self.key, self.tally.position

    @property
    def cursor(self) -> str:
        return "@{}:{}:{}".format(*self.place())


def calls(
    engine: Engine, selection: Selection, limit: int | None, after: object, own_prices: object
) -> list[ListedCall]:
    own, before, most = prices.checked(own_prices), _place(after, ListedCall), _most(limit)
    listed = []
    for found in _page(Scope(engine, selection), CALLS, None, before, most):
        tally, time = found.tally, moment(found.tally.time)
        cost = prices.cost(tally.model, tally.usage, prices=own, time=time)
        about = tally.model, tally.purpose or "", cast("Status", tally.status)
        listed.append(ListedCall(found.conversation, tally.id, time, *about, tally.usage, cost, found.cursor))
    return listed


def failures(
    engine: Engine, selection: Selection, kind: str | None, limit: int | None, after: object
) -> list[ListedFailure]:
    if kind is not None and kind not in get_args(Kind):
        raise InvalidOptions(f"kind is {shown(kind)}, and must be one of {', '.join(get_args(Kind))}")
    before, most = _place(after, ListedFailure), _most(limit)
    # Expired work is looked for first, so what is settled meanwhile is in one place or in both.
    expired = list(_expired(engine, selection))
    listed = []
    for found in _page(Scope(engine, selection), FAILURES, kind, before, most, expired):
        tally, error = found.tally, _error(engine, found)
        about = cast("Kind", tally.kind), error.code, error.message
        listed.append(ListedFailure(found.conversation, tally.id, moment(tally.time), *about, found.cursor))
    return listed


def _page(
    scope: Scope, list_: int, kind: str | None, before: Place, limit: int, more: Iterable[_Found] = ()
) -> list[_Found]:
    stored = (
        scope.catalog.page(list_, scope.selection, scope.skip, kind, before, limit) if scope.catalog else []
    )
    loose = (_Found(entry.head.id, entry.head.key, tally) for entry, tally in scope.uncatalogued(list_))
    wanted = (f for f in chain(more, loose) if f.place() < before and kind in (None, f.tally.kind))
    each_once = {(f.key, f.tally.id): f for f in chain(wanted, (_Found(*row) for row in stored))}
    return nlargest(limit, each_once.values(), key=_Found.place)


def _expired(engine: Engine, selection: Selection) -> Iterator[_Found]:
    """Work whose worker has died, and that no later write has settled. It has the time at which it began."""
    for id in engine.backend.catalog.expired():
        with unless_damaged():
            log = engine.log(id, None)
            if not admitted(engine.backend, selection, log.head):
                continue
            state, in_flight = engine.state(log), log.in_flight()
            for outer in lifecycle.leased(state):
                if in_flight.expired(outer.seq):
                    for work, status, _ in lifecycle.endings(state, outer, "error", None):
                        if status == "error" and selection.covers(work.time):
                            yield _Found(id, log.head.key, failure(work))


def _error(engine: Engine, found: _Found) -> Failure:
    """It is read from the log, where a redaction reaches it."""
    tally = found.tally
    if tally.status == "running":
        return lifecycle.INTERRUPTED
    if tally.status == "complete":
        return FELL_BACK
    with unless_damaged():
        log = Log(engine.backend, Head(found.conversation, found.key, position=tally.position))
        record = log.record(tally.position)
        return outcome_of(record).error or Failure("REDACTED" if record.erased else "UNKNOWN")
    return Failure("UNKNOWN")


def _most(limit: int | None) -> int:
    return LATEST if limit is None else checks.count("limit", limit)


def _place(after: object, listed: type[ListedCall | ListedFailure]) -> Place:
    if after is None:
        return LATEST, 0, 0
    cursor = after.cursor if isinstance(after, listed) else after
    if not isinstance(cursor, str) or not (found := _CURSOR.fullmatch(cursor)):
        raise InvalidOptions(
            f"after is {shown(after)}, and must be the last of the page before, or its cursor"
        )
    return int(found[1]), int(found[2]), int(found[3])
