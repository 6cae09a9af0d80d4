"""A background thread that starts when there is work for it, and ends when there is none."""

import threading
from collections.abc import Callable
from contextlib import suppress


class OnDemandThread:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def ensure_running(self, step: Callable[[], object], is_needed: Callable[[], object]) -> None:
        """Have the thread call `step` again and again, until `is_needed` gives false after one.

        Make `is_needed` true before calling this. Then a thread that was about to end either sees the new
        work or is replaced. `is_needed` must not wait for a lock.
        """
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(
                    target=self._run, args=(step, is_needed), name=self._name, daemon=True
                )
                with suppress(RuntimeError):  # the interpreter is ending, which must not fail the caller
                    thread.start()
                    self._thread = thread

    def join(self, timeout: float) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def _run(self, step: Callable[[], object], is_needed: Callable[[], object]) -> None:
        try:
            while True:
                step()
                with self._lock:
                    if not is_needed():
                        self._thread = None
                        return
        except BaseException:
            with self._lock:
                self._thread = None  # so that the next demand starts another
            raise
