"""The runtime of `AsyncStore`, on asyncio and trio."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

import anyio
import anyio.lowlevel
from anyio.from_thread import BlockingPortal

from turnlog.engine.commit_loop import Write
from turnlog.engine.jobs import Job, wake_last
from turnlog.engine.runtime import Resolve, Runtime

T = TypeVar("T")
P = ParamSpec("P")


class AsyncRuntime(Runtime):
    may_block = False

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        self.engine.check_open()
        job: Job[T] = Job()
        finished = _mailbox().expect(job)
        self._submit("run", contextvars.copy_context().run, job.run, partial(work, *args, **kwargs))
        await finished
        return job.result()

    async def write(self, write: Write[T]) -> T:
        job, mailbox = write.job, _mailbox()
        finished = mailbox.expect(job)
        if self.engine.shares_commits:
            self.engine.enqueue(write)
            mailbox.defer(self._start_draining)  # so that every task that is ready joins this commit
        else:
            self.start(write)
        await finished
        return job.result()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def wait(self, job: Job[Any], seconds: float) -> None:
        finished = anyio.Event()
        job.wake = partial(_mailbox().post, finished.set)
        if not job.done:
            with anyio.move_on_after(seconds):
                await finished.wait()

    async def supervise(
        self, job: Job[T], work: Callable[[Resolve | None], T], on_cancel: Callable[[], None]
    ) -> None:
        finished = anyio.Event()
        job.wake = partial(_mailbox().post, finished.set)
        async with BlockingPortal() as portal:
            self._spawn(job, partial(work, lambda awaitable: portal.call(_awaiting, awaitable).result()))
            try:
                if not job.done:
                    await finished.wait()
            except BaseException:
                on_cancel()
                raise
            await portal.stop(cancel_remaining=True)


async def _awaiting(awaitable: Awaitable[T]) -> Job[T]:
    """An exit that the awaitable raises goes to the waiting thread, and not up through the portal."""
    job: Job[T] = Job()
    try:
        job.finish(await awaitable)
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        job.fail(error)
    return job


class _Stubborn(asyncio.Future[None]):
    """A future that refuses cancellation, so that its task is cancelled only after it is done.

    A cancel scope's shield does not hold against `Task.cancel`.
    """

    def cancel(self, msg: Any = None) -> bool:
        return False


class _Mailbox:
    """Wakes tasks from other threads. All that arrive together cost the loop one wake-up."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self._is_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
        self._call_soon = loop.call_soon_threadsafe if self._is_asyncio else loop.run_sync_soon
        self._posted: deque[Callable[[], object]] = deque()
        self._is_due = False
        self._deferred: set[Callable[[], object]] = set()

    def expect(self, job: Job[Any]) -> Awaitable[None]:
        """What to await for a job's end. It outlasts a cancellation, and raises it afterwards."""
        if self._is_asyncio:
            future = _Stubborn(loop=self.loop)
            job.wake = partial(self.post, partial(future.set_result, None))
            return future
        wait = _Shielded()
        job.wake = partial(self.post, wait.event.set)
        return wait

    def post(self, wake: Callable[[], object]) -> None:
        self._posted.append(wake)
        if not self._is_due:
            self._is_due = True
            wake_last(self._ring)

    def defer(self, work: Callable[[], object]) -> None:
        """From the loop: do this once, after the tasks that are ready have run."""
        if not self._deferred:
            (self.loop.call_soon if self._is_asyncio else self._call_soon)(self._run_deferred)
        self._deferred.add(work)

    def _run_deferred(self) -> None:
        while self._deferred:
            self._deferred.pop()()

    def _ring(self) -> None:
        with suppress(RuntimeError):  # the loop has ended, and its tasks with it
            self._call_soon(self._deliver)

    def _deliver(self) -> None:
        self._is_due = False
        while self._posted:
            self._posted.popleft()()


class _Shielded:
    def __init__(self) -> None:
        self.event = anyio.Event()

    def __await__(self) -> Any:
        with anyio.CancelScope(shield=True):
            yield from self.event.wait().__await__()
        yield from anyio.lowlevel.checkpoint_if_cancelled().__await__()


_local = threading.local()


def _mailbox() -> _Mailbox:
    try:
        loop: Any = asyncio.get_running_loop()
    except RuntimeError:
        loop = anyio.lowlevel.current_token().native_token
    mailbox: _Mailbox | None = getattr(_local, "mailbox", None)
    if mailbox is None or mailbox.loop is not loop:
        mailbox = _local.mailbox = _Mailbox(loop)
    return mailbox
