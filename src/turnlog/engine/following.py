"""Following a conversation from any process: when to read, and how little."""

import math
import time
from collections.abc import AsyncGenerator, Iterator
from itertools import islice

from turnlog import checks
from turnlog.engine.handle import Handle
from turnlog.engine.jobs import Job
from turnlog.engine.reading import snapshot
from turnlog.engine.watcher import Watch
from turnlog.errors import TurnlogError
from turnlog.log.events import Manifest, Record, Span
from turnlog.log.rows import PROGRESS
from turnlog.log.spans import Source, forwards
from turnlog.projections.feed import Feed
from turnlog.projections.notes import Notes
from turnlog.projections.reader import Log
from turnlog.projections.records import InFlight
from turnlog.projections.replacements import shown
from turnlog.projections.updates import Update
from turnlog.projections.views import Cursor

__all__ = ["Update", "follow"]

_LONGEST_WAIT = 60.0  # seconds; a thread cannot be told to wait for an infinite time
_AT_ONCE = 256  # updates held in memory, however far behind the reader is


def follow(chat: Handle, cursor: str | int, timeout: float | None) -> AsyncGenerator[Update, None]:
    patience = math.inf if timeout is None else checks.seconds("timeout", timeout)
    return _updates(chat, _Follower(chat, Cursor.parse(cursor)), patience)


async def _updates(chat: Handle, follower: "_Follower", patience: float) -> AsyncGenerator[Update, None]:
    quiet = 0.0
    try:
        while True:
            began = time.monotonic()
            # It is made before the read, so that a commit during the read is not slept through.
            woken = follower.watch.woken = Job()
            if updates := await chat.runtime.run(follower.poll):
                for update in updates:
                    yield update
                quiet = 0.0
            elif quiet >= patience:
                return
            else:
                pause = min(follower.pause, patience - quiet)
                await chat.runtime.wait(woken, pause)
                quiet += max(time.monotonic() - began, 0 if woken.done else pause)
    finally:
        chat.engine.watcher.remove(follower.watch)


class _Follower:
    """One reader's place. `poll` blocks."""

    _log: Log
    _shown: Source  # the log with no text that has since been replaced, however far back the reader is

    def __init__(self, chat: Handle, cursor: Cursor) -> None:
        self.watch = Watch(chat.id)
        self._chat, self._cursor = chat, cursor
        self._feed: Feed | None = None
        self._checkpoint, self._manifest = 0, Manifest(())
        self._in_flight = InFlight()
        self._expiry = math.inf  # a lease runs out with no commit, so then the live rows are read again
        self._backlog: Iterator[Update] = iter(())

    @property
    def pause(self) -> float:
        """How long it may wait to be woken."""
        return min(max(self._expiry - time.monotonic(), 0.001), _LONGEST_WAIT)

    def read(self, *spans: Span) -> list[Record]:
        return self._shown.read(*spans)

    def manifest(self, at: int) -> tuple[Record | None, Manifest]:
        return self._log.manifest(at)

    def poll(self) -> list[Update]:
        if updates := list(islice(self._backlog, _AT_ONCE)):
            return updates
        if self._feed is None:
            self._feed = self._begin()
        elif not self._refresh(self._feed):
            return []
        leases = [left for left in self._in_flight.leases.values() if left > 0]
        self._expiry = time.monotonic() + min(leases, default=math.inf)
        self._chat.engine.watcher.saw(self.watch, self._log.head, is_busy=bool(leases))
        self._backlog = self._catch_up(self._feed)
        return list(islice(self._backlog, _AT_ONCE))

    def _read_anew(self) -> None:
        self._log, self._in_flight = snapshot(self._chat)
        if self._log.head.checkpoint != self._checkpoint:
            self._checkpoint, self._manifest = (
                self._log.head.checkpoint,
                self._log.manifest(self._log.head.position)[1],
            )
        self._shown = shown(self._log, self._manifest)

    def _begin(self) -> Feed:
        chat = self._chat
        chat.engine.watcher.add(self.watch)
        self._read_anew()
        at = self._log.check(self._cursor.position)
        running = (
            chat.engine.open_work(self._log) if at == self._log.head.position else self._log.state(at)
        ).work
        return Feed(
            self, lambda at: self._log.manifest(at)[1], lambda at: Notes(self._log, at), self._cursor, running
        )

    def _refresh(self, feed: Feed) -> bool:
        """Read what has changed, if anything has."""
        known, log = self._log.head, self._chat.log()
        if log.head == known and time.monotonic() < self._expiry:
            return False
        if log.head.hash == known.hash and self._in_flight.deltas:
            # Only the new end of a stream is read, or a long one would cost the square of its length.
            for work in feed.running:
                first = self._in_flight.last_rows.get(work, PROGRESS)
                log.with_live(self._in_flight, log.backend.live_from(log.head, work, first))
            if self._chat.log().head.hash == known.hash:
                self._log = log
                return True
        self._read_anew()
        if known.key not in (0, self._log.head.key):
            raise TurnlogError("NOT_FOUND", f"conversation {known.id!r} was erased while it was followed")
        return True

    def _catch_up(self, feed: Feed) -> Iterator[Update]:
        yield from feed.events(forwards(self, feed.position + 1, self._log.head.position), self._in_flight)
        yield from feed.live(self._in_flight)
