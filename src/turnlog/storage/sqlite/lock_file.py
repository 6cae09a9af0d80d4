"""The lock that processes take around each write to one store."""

import os
import time
import weakref

_POLL = 0.0002
_YIELDS = 500  # tries before the first sleep, as most commits end sooner than a sleeper would wake
# Windows has no `sched_yield`, and there a sleep of no time does the same. On Linux it would be a real sleep.
_yield = getattr(os, "sched_yield", lambda: time.sleep(0))


class LockFile:
    """The file stays open, since `filelock.FileLock` would open it for each write, at 70 times the cost."""

    def __init__(self, store: str) -> None:
        import filelock  # slow to import, and a reader does not need it

        self._lock, self._unlock = filelock.lock_descriptor, filelock.unlock_descriptor
        self._descriptor = os.open(store + "-lock", os.O_CREAT | os.O_RDONLY, os.stat(store).st_mode & 0o666)
        self.close = weakref.finalize(self, os.close, self._descriptor)  # also if the store is never closed
        self.close.atexit = False  # a program's own exit handlers may still write

    def acquire(self, patience: float) -> bool:
        """Polls, because a blocking lock has no time limit and its holder may be stopped."""
        waited, yields = 0.0, _YIELDS
        while not self._lock(self._descriptor, blocking=False):
            if waited >= patience:
                return False
            if yields := max(yields - 1, 0):
                _yield()
            else:
                time.sleep(pause := _POLL + waited / 100)
                waited += pause
        return True

    def release(self) -> None:
        """Harmless if the lock is not held."""
        self._unlock(self._descriptor)
