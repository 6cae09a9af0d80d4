"""The change feed: what has changed past a cursor. `storage/catalog.py` says why it skips nothing."""

import math
import re
import time
from collections.abc import AsyncGenerator

from msgspec import Struct

from turnlog import checks
from turnlog.engine import cataloguing
from turnlog.engine.commit_loop import Engine
from turnlog.engine.runtime import Runtime
from turnlog.errors import InvalidOptions, TurnlogError, shown

_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})")  # which store it is of, and a number of its feed
_PAGE = 500
_POLL = 0.2  # seconds


class Change(Struct, frozen=True):
    """A conversation that has changed. Several changes of one may come as one."""

    conversation: str
    position: int  # it has got at least this far; 0 if it was erased
    erased: bool
    cursor: str  # keep it once this change is dealt with, and go on from it


def changes(runtime: Runtime, cursor: str | None, timeout: float | None) -> AsyncGenerator[Change, None]:
    patience = math.inf if timeout is None else checks.seconds("timeout", timeout)
    if cursor is not None and not (isinstance(cursor, str) and _CURSOR.fullmatch(cursor)):
        raise InvalidOptions(
            f"cursor is {shown(cursor)}, and must be one that a change gave, or None for all"
        )
    return _follow(runtime, _Reader(runtime.engine, cursor), patience)


async def _follow(runtime: Runtime, reader: "_Reader", patience: float) -> AsyncGenerator[Change, None]:
    quiet_since = time.monotonic()
    while True:
        if found := await runtime.run(reader.next_page):
            for change in found:
                yield change
            quiet_since = time.monotonic()
        elif (left := quiet_since + patience - time.monotonic()) > 0:
            await runtime.sleep(min(left, _POLL))
        else:
            return


class _Reader:
    def __init__(self, engine: Engine, cursor: str | None) -> None:
        self._engine = engine
        self._store, _, number = (cursor or "00000000-0").partition("-")
        self._number = int(number)
        self._told: set[tuple[str, int, int]] = set()  # of the changes that have no number

    def next_page(self) -> list[Change]:
        """Blocks. A read-only store gives the changes with no number last, at an unmoved cursor."""
        catalog = self._engine.backend.catalog
        exists = catalog.exists
        store = catalog.store_id if exists else self._store
        if self._number and (store != self._store or not exists):
            raise InvalidOptions("the cursor is of another store; begin with none to get every conversation")
        self._store = store
        erased = [(id, 0, 0) for id in self._number_erasures()] if exists else []
        unnumbered = erased + [(h.id, h.key, h.position) for h in cataloguing.catch_up(self._engine)]
        if numbered := catalog.changes(self._number, _PAGE) if exists else []:
            self._number = numbered[-1].number
            return [self._change(row.id, row.position, row.number) for row in numbered if row.id]
        told, self._told = self._told, set(unnumbered)
        return [self._change(id, at, self._number) for id, key, at in unnumbered if (id, key, at) not in told]

    def _number_erasures(self) -> list[str]:
        """Gives those that it could not."""
        catalog = self._engine.backend.catalog
        erased = catalog.unnumbered_erasures()
        try:
            for id in erased:
                catalog.number_erasures(id)
        except TurnlogError as error:
            if not cataloguing.cannot_write(error):
                raise
            return erased
        return []

    def _change(self, id: str, position: int, number: int) -> Change:
        return Change(id, position, not position, f"{self._store}-{number}")
