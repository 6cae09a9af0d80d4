"""How an operation waits.

Each operation is written once, as a coroutine that awaits only a `Runtime`. Under `AsyncStore` the
runtime hands blocking work to threads. Under `Store` it does the work on the spot and never suspends, so
`drive` runs the coroutine to its end with no event loop.
"""

import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from turnlog.engine.commit_loop import Engine, Write
from turnlog.engine.jobs import Job
from turnlog.errors import TurnlogError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
P = ParamSpec("P")
Resolve = Callable[[Awaitable[Any]], Any]
Pool = Literal["run", "write"]

_THREADS = 16


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends to its end, with no event loop, and give its result."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        value: T = finished.value
        return value
    raise AssertionError("a blocking runtime never suspends")


class Runtime:
    """The blocking runtime, and the threads that both runtimes use."""

    may_block = True

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # Quick writes have threads of their own, so that slow reads cannot keep a lease from being renewed.
        self._pools: dict[Pool, ThreadPoolExecutor] = {}
        self._drain_is_due = False

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do blocking work. Once it has begun it ends, and only then is a cancellation raised."""
        return work(*args, **kwargs)

    async def write(self, write: Write[T]) -> T:
        """Commit a quick write. Like `run`, it is never cut short."""
        return self.engine.commit(write)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, job: Job[Any], seconds: float) -> None:
        """Sleep until the job is done, or for at most so long."""
        finished = threading.Event()
        job.wake = finished.set
        if not job.done:
            finished.wait(seconds)

    async def supervise(
        self, job: Job[T], work: Callable[[Resolve | None], T], on_cancel: Callable[[], None]
    ) -> None:
        """Run a user's code on a thread of its own, until the job is finished by it or by anyone else.

        `work` is given the way to await something on the caller's event loop, if there is one.
        `on_cancel` is called when the caller's task is cancelled, before what is being awaited must end.
        """
        finished = threading.Event()
        job.wake = finished.set
        self._spawn(job, partial(work, None))
        if not job.done:
            finished.wait()

    def start(self, write: Write[Any]) -> None:
        """Begin a write from any thread. Its job tells how it went."""
        engine = self.engine
        if not engine.shares_commits:
            engine.check_writable()
            self._submit("write", write.job.run, partial(engine.commit_alone, write))
            return
        engine.enqueue(write)
        self._start_draining()

    def _start_draining(self) -> None:
        if not self._drain_is_due:
            self._drain_is_due = True
            try:
                self._submit("write", self._drain)
            except TurnlogError:  # no thread is to be had, and what is queued must still end
                self._drain()

    def close(self) -> None:
        if self.engine.is_open:  # in a forked child, a pool's lock may be held for good
            self.engine.close()
            for pool in list(self._pools.values()):
                pool.shutdown(wait=False)

    def _drain(self) -> None:
        self._drain_is_due = False  # before the queue is looked at, so that no write is left behind
        self.engine.drain()

    def _spawn(self, job: Job[T], work: Callable[[], T]) -> None:
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(job.run, work), name="turnlog-compactor", daemon=True).start()

    def _submit(self, pool: Pool, work: Callable[..., object], *args: object) -> None:
        try:
            if pool not in self._pools:
                from concurrent.futures import ThreadPoolExecutor

                self._pools.setdefault(pool, ThreadPoolExecutor(_THREADS, "turnlog"))
            self._pools[pool].submit(work, *args)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise TurnlogError("STORAGE_FAILED", f"the store can start no more work: {error}") from None
            work(*args)  # pools end with the main thread, while other threads may still have turns to finish
