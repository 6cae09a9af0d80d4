"""What the classes in `sync/` need to run asynchronous methods to their end on the calling thread."""

from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import TypeVar

from turnlog.api.store import AsyncStore
from turnlog.engine.runtime import Runtime, drive

T = TypeVar("T")


class BlockingStore(AsyncStore):
    """The store behind a `Store`. Its coroutines block and never suspend, so they need no event loop."""

    def _make_runtime(self) -> Runtime:
        return Runtime(self._engine)

    def opened(self) -> AsyncStore:
        return drive(self.__aenter__())


def iterate(items: AsyncIterator[T]) -> Generator[T, None, None]:
    """An asynchronous generator as a plain one. Closing this closes that."""
    try:
        while True:
            yield drive(anext(items))  # type: ignore[arg-type]
    except StopAsyncIteration:
        return
    finally:
        drive(items.aclose())  # type: ignore[attr-defined]


@contextmanager
def enter(block: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """An asynchronous context manager as a plain one."""
    value = drive(block.__aenter__())
    try:
        yield value
    except BaseException as error:
        if not drive(block.__aexit__(type(error), error, error.__traceback__)):
            raise
    else:
        drive(block.__aexit__(None, None, None))
