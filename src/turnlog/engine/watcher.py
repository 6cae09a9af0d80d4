"""One thread that wakes all of a store's followers, so that a follower with nothing to hear costs nothing.

It asks the back end whether anything at all may have changed, and only then reads the revisions of the
followed conversations, in one statement. Where the back end announces commits itself, this only makes up
for lost announcements, and so looks less often.
"""

import threading
import time
from collections.abc import Callable, Iterable

from turnlog.engine.jobs import Job, together
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.storage.contract import Backend
from turnlog.threads import OnDemandThread

POLL = 0.05  # seconds; a writer saves its text every `heartbeat.TICK`
_ANNOUNCED_POLL = 0.1  # for conversations with running work, where commits are announced
ANNOUNCED_IDLE_POLL = 1.0


class Watch:
    """One follower's interest in a conversation. `woken` is finished when there may be news."""

    def __init__(self, conversation: str) -> None:
        self.conversation = conversation
        self.woken: Job[None] = Job()
        self.seen: tuple[int, int] | None = None  # the key and the revision that it has read
        self.end_announcements: Callable[[], None] | None = None

    def wake(self) -> None:
        if not (woken := self.woken).done:
            woken.finish(None)


class Watcher:
    def __init__(self, backend: Callable[[], Backend]) -> None:
        self._backend = backend
        self._watches: set[Watch] = set()
        self._busy: set[Watch] = set()  # those whose conversations have running work
        self._thread = OnDemandThread("turnlog-watcher")
        self._closed = threading.Event()
        self._is_announced = False
        self._last_full_look = 0.0

    def add(self, watch: Watch) -> None:
        """Call this before the follower's first read, so that no commit falls between the two."""
        watch.end_announcements = self._backend().watch(watch.conversation, watch.wake)
        self._is_announced = watch.end_announcements is not None
        self._watches.add(watch)
        self._thread.ensure_running(self._look, lambda: self._watches and not self._closed.is_set())

    def saw(self, watch: Watch, head: Head, *, is_busy: bool) -> None:
        watch.seen = head.key, head.revision
        (self._busy.add if is_busy else self._busy.discard)(watch)

    def remove(self, watch: Watch) -> None:
        self._watches.discard(watch)
        self._busy.discard(watch)
        if watch.end_announcements:
            watch.end_announcements()

    def close(self) -> None:
        """Wake every follower, to find the store closed."""
        self._closed.set()
        _wake(self._watches.copy())

    def _look(self) -> None:
        if self._closed.wait(_ANNOUNCED_POLL if self._is_announced else POLL):
            return
        try:
            if watches := self._due():
                now = self._backend().revisions(list({watch.conversation for watch in watches}))
                _wake([watch for watch in watches if watch.seen != now.get(watch.conversation, (0, 0))])
        except TurnlogError:
            _wake(self._watches.copy())  # each follower's own read reports the cause

    def _due(self) -> set[Watch]:
        if self._is_announced and time.monotonic() < self._last_full_look + ANNOUNCED_IDLE_POLL:
            return self._busy.copy()
        self._last_full_look = time.monotonic()
        return self._watches.copy() if self._backend().may_have_changed() else set()


def _wake(watches: Iterable[Watch]) -> None:
    def wake_each() -> None:
        for watch in watches:
            watch.wake()

    together(wake_each)
