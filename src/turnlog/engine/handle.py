"""What every operation on one conversation starts from."""

from collections.abc import Awaitable
from typing import TypeVar

from turnlog.commands import hosted_calls
from turnlog.commands.batch import Batch
from turnlog.compaction.contract import Compaction
from turnlog.engine.commit_loop import Command, Then, Write
from turnlog.engine.jobs import Job
from turnlog.engine.runtime import Runtime
from turnlog.formats.profiles import Profile
from turnlog.projections.context import Context
from turnlog.projections.memo import Memo, SentRequest
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.values import Json

T = TypeVar("T")


class Handle:
    def __init__(
        self,
        runtime: Runtime,
        id: str,
        owner: str | None,
        format: str,
        compaction: Compaction | None,
        profile: Profile | None = None,
    ) -> None:
        self.runtime = runtime
        self.engine = runtime.engine
        self.id = id
        self.owner = owner
        self.format = format
        self.compaction = compaction
        self.profile = profile

    def latest_work(self) -> State | None:
        """The newest view of the running work and the queue that needs no event loop to wait."""
        if self.runtime.may_block:
            return self.engine.open_work(self.log())
        cached = self.engine.cache.get(self.id, needs_context=False)
        return cached[1] if cached else None

    def write(self, command: Command[T], then: Then[T] | None = None) -> Awaitable[T]:
        return self.runtime.write(Write(self.id, self.owner, command, then))

    def start(
        self, command: Command[T], then: Then[T] | None = None, *, needs_context: bool = True
    ) -> Job[T]:
        """Begin a write and do not wait for it."""
        write = Write(self.id, self.owner, command, then, needs_context=needs_context)
        self.runtime.start(write)
        return write.job

    # These block, so a coroutine reaches them through `runtime.run`.

    def log(self) -> Log:
        return self.engine.log(self.id, self.owner)

    def state(self, at: int | None = None) -> State:
        return self.engine.state(self.log(), at)

    def context(self, at: int | None = None) -> Context:
        log = self.log()
        state = self.engine.state(log, at)
        is_current = state.position == log.head.position
        return Context(
            state, self.format, self.engine.cache.memo(log.head) if is_current else None, self.profile
        )

    def write_unbatched(self, command: Command[T], then: Then[T] | None = None) -> T:
        return self.engine.write_unbatched(self.id, self.owner, command, then)

    def record(self, request: Json, format: str, framework: str | None) -> str:
        """Store the receipt of a request that a host sends itself. Gives the call's id."""

        def record(batch: Batch) -> tuple[Memo, tuple[str, SentRequest]]:
            memo = self.engine.cache.memo(batch.log.head)
            return memo, hosted_calls.record(batch, memo, request, format, framework)

        memo, (call_id, sent) = self.write_unbatched(record)
        memo.last_sent = sent
        return call_id
