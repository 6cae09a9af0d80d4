"""What every operation on one conversation starts from."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from turnlog.commands.batch import Batch
from turnlog.compaction.contract import Compaction
from turnlog.engine.commit_loop import Write
from turnlog.engine.jobs import Job
from turnlog.engine.runtime import Runtime
from turnlog.projections.reader import Log
from turnlog.projections.state import State

T = TypeVar("T")


class Handle:
    def __init__(
        self, runtime: Runtime, id: str, owner: str | None, format: str, compaction: Compaction | None
    ) -> None:
        self.runtime = runtime
        self.engine = runtime.engine
        self.id = id
        self.owner = owner
        self.format = format
        self.compaction = compaction
        self._seen: State | None = None

    def saw(self, state: State) -> None:
        """Keep the state after a commit while it has a queue, since the cache may drop it at any time."""
        self._seen = state if state.queued else None

    def latest_state(self) -> State | None:
        """The newest state that can be had without blocking an event loop."""
        if self.runtime.may_block:
            return self.state()
        cached = self.engine.cache.get(self.id)
        return cached[1] if cached else self._seen

    def write(self, decide: Callable[[Batch], T]) -> Awaitable[T]:
        return self.runtime.write(self.id, self.owner, decide)

    def start(self, decide: Callable[[Batch], T]) -> Job[T]:
        """Begin a write and do not wait for it."""
        job: Job[T] = Job()
        self.runtime.start(Write(self.id, self.owner, decide, job))
        return job

    # These block, so a coroutine reaches them through `runtime.run`.

    def log(self) -> Log:
        return self.engine.log(self.id, self.owner)

    def state(self, at: int | None = None) -> State:
        return self.engine.state(self.log(), at)

    def write_unbatched(self, decide: Callable[[Batch], T]) -> T:
        return self.engine.write_unbatched(self.id, self.owner, decide)
