"""The background thread that tends work in flight: it renews leases and saves streamed text."""

import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from turnlog.errors import TurnlogError
from turnlog.projections.records import Progress

TICK = 0.08  # seconds; with a follower's poll, streamed text is seen elsewhere within a quarter of a second
_IDLE_TICKS = 25


class Tracked(ABC):
    """Work in flight that this process owns."""

    conversation: str
    position: int  # of its `running` event

    @property
    @abstractmethod
    def id(self) -> str:
        """Of that event. A position is not enough: the conversation may be erased, and its id used again."""

    @property
    def progress(self) -> Progress | None:
        """A compaction's newest progress, which this process shows without waiting for it to be saved."""
        return None

    @abstractmethod
    def tick(self) -> None:
        """Start whatever write is due, without waiting for it."""

    def save(self) -> None:
        """Write what it has buffered, now."""
        return

    def release(self) -> None:
        """The store is closing."""
        self.save()

    def stop(self) -> None:
        """Someone else has settled it."""
        return


class Heartbeat:
    def __init__(self, lease: float) -> None:
        self._interval = min(TICK, lease / 4)
        # Weak, so that the lease of a handle that was dropped unsettled runs out.
        self._kept: weakref.WeakValueDictionary[int, Tracked] = weakref.WeakValueDictionary()
        self._adopted: set[Tracked] = set()
        self._lock = threading.Lock()  # never needed to leave a block, which a forked child may do
        self._running = False

    def keep(self, work: Tracked) -> None:
        with self._lock:
            self._kept[id(work)] = work
            if not self._running:
                threading.Thread(target=self._run, name="turnlog-heartbeat", daemon=True).start()
                self._running = True

    def adopt(self, work: Tracked) -> None:
        """Keep work that no handle holds."""
        self._adopted.add(work)
        self.keep(work)

    def drop(self, work: Tracked) -> None:
        self._kept.pop(id(work), None)
        self._adopted.discard(work)

    def of(self, conversation: str | None = None) -> list[Tracked]:
        alive = (reference() for reference in self._kept.valuerefs())
        return [work for work in alive if work and conversation in (None, work.conversation)]

    def close(self, give_up: Callable[[], object]) -> None:
        """Release all work. `give_up` is told if storage fails, as each further write would wait too."""
        for work in sorted(self.of(), key=lambda work: -work.position):  # text is saved before its lease ends
            self.drop(work)
            try:
                work.release()
            except TurnlogError as error:
                if error.code == "STORAGE_FAILED":
                    give_up()

    def _run(self) -> None:
        idle = 0
        while True:
            time.sleep(self._interval)
            idle = 0 if self._tick_all() else idle + 1
            with self._lock:
                if idle > _IDLE_TICKS and not self._kept:
                    self._running = False
                    return

    def _tick_all(self) -> bool:
        kept = self.of()
        for work in kept:
            # It is tried again, and the owner's own next write reports the cause.
            with suppress(TurnlogError):
                work.tick()
        return bool(kept)
