"""How a synchronous compactor waits for something asynchronous when there is no store to do it."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from turnlog.compaction.cancellation import Cancelled, is_on_a_loop
from turnlog.errors import InvalidOptions

T = TypeVar("T")


def on_a_new_loop(awaitable: Awaitable[T], cancelled: Cancelled) -> T:
    """Wait on this thread, which must have no event loop of its own."""
    if is_on_a_loop():
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise InvalidOptions(
            "the summariser is async, and waiting for it would block the running event loop; "
            "use `await compactor.arun(messages)`, or await it in an async compactor"
        )
    return anyio.run(_until_cancelled, awaitable, cancelled)


async def _until_cancelled(awaitable: Awaitable[T], cancelled: Cancelled) -> T:
    async def watch() -> None:
        await cancelled
        group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            result = await awaitable
            group.cancel_scope.cancel()
    except ExceptionGroup as raised:
        raise raised.exceptions[0] from raised.exceptions[0].__cause__
    cancelled.check()
    return result


async def on_a_thread(work: Callable[[BlockingPortal], T], cancelled: Cancelled) -> T:
    """Run `work` on a thread. What it sends through the portal runs on this loop, and ends with this task."""
    try:
        async with BlockingPortal() as portal:
            try:
                result = await anyio.to_thread.run_sync(work, portal, abandon_on_cancel=True)
            finally:
                cancelled.set()
    except ExceptionGroup as raised:
        raise raised.exceptions[0] from raised.exceptions[0].__cause__
    return result
