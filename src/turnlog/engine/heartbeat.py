"""The background thread that tends work in flight: it renews leases and saves streamed text."""

import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from turnlog.errors import TurnlogError
from turnlog.projections.records import Progress
from turnlog.threads import OnDemandThread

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
        self._thread = OnDemandThread("turnlog-heartbeat")
        self._idle_ticks = 0  # in a row with no work

    def keep(self, work: Tracked) -> None:
        self._kept[id(work)] = work
        self._thread.ensure_running(self._beat, self._is_needed)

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

    def _is_needed(self) -> bool:
        return bool(self._kept) or self._idle_ticks <= _IDLE_TICKS

    def _beat(self) -> None:
        time.sleep(self._interval)
        self._idle_ticks = 0 if self._tick_all() else self._idle_ticks + 1

    def _tick_all(self) -> bool:
        kept = self.of()
        for work in kept:
            # It is tried again, and the owner's own next write reports the cause.
            with suppress(TurnlogError):
                work.tick()
        return bool(kept)
