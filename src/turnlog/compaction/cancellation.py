"""How a compactor learns that its attempt was cancelled."""

import threading
from collections.abc import Generator
from typing import Any

from turnlog.errors import InvalidOptions, TurnlogError


class Cancelled:
    """Whether an attempt was cancelled. Test it anywhere, `wait()` on a thread, or `await` it on a loop."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self.set = self._event.set
        self.is_set = self._event.is_set

    def __bool__(self) -> bool:
        return self.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the attempt is cancelled or `timeout` seconds have passed, and say whether it was."""
        if timeout is None and is_on_a_loop():
            raise InvalidOptions("`wait()` would block the event loop for good; use `await ctx.cancelled`")
        return self._event.wait(timeout)

    def check(self) -> None:
        """Raise CANCELLED if it was."""
        if self:
            raise TurnlogError("CANCELLED", "the compaction was cancelled; the context is as it was")

    def __await__(self) -> Generator[Any, None, None]:
        import anyio

        while not self:
            yield from anyio.sleep(0.02).__await__()


def is_on_a_loop() -> bool:
    import anyio

    try:
        anyio.get_current_task()
    except anyio.NoEventLoopError:
        return False
    return True
