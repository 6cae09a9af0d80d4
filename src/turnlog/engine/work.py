"""What turns, calls and tool runs share: they begin once, end once, and are fenced in between."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from msgspec import Struct

from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.commands.settling import (
    is_outermost,
    is_running,
    ownership_error,
    recover,
    settle,
    status_for_exception,
)
from turnlog.engine.handle import Handle
from turnlog.engine.leases import Lease, PendingSettlement, warn
from turnlog.errors import TurnlogError
from turnlog.log.events import Failure, Status, WorkHeader
from turnlog.projections.state import State

W = TypeVar("W", bound=WorkHeader)


class Parent(Struct, frozen=True):
    """What work needs of the turn that it runs in."""

    chat: Handle
    fence: Callable[[Batch], int]  # gives the turn's position, if this process still owns it
    count_call: Callable[[], None]

    @staticmethod
    def outside_turns(chat: Handle) -> "Parent":
        def fence(batch: Batch) -> int:
            recover(batch)
            return 0

        return Parent(chat, fence, lambda: None)

    def deliver_queue(self, batch: Batch) -> None:
        self.fence(batch)
        queueing.before_call(batch)


class Work(Generic[W]):
    def __init__(self, chat: Handle) -> None:
        self._chat = chat
        self._header: W | None = None
        self._ended = False
        self._began_after = 0  # the log's position then
        self._lease: Lease | None = None

    @property
    def id(self) -> str:
        """The id of this work in the log and the transcript. It has one once its block is entered."""
        return self._started.id

    @property
    def _started(self) -> W:
        return self._check_begun()

    def _check_begun(self) -> W:
        if self._header is None:
            raise TurnlogError("INVALID_TRANSITION", "this work has not begun; use it in a `with` statement")
        return self._header

    def _check_new(self) -> None:
        if self._header is not None:
            raise TurnlogError("INVALID_TRANSITION", f"{self._header.kind} {self.id} cannot be entered twice")

    def _check_open(self) -> None:
        started = self._started
        if self._ended:
            raise TurnlogError(
                "INVALID_TRANSITION",
                f"{started.kind} {started.id} has ended or been paused; a final status is final",
            )

    def _owns(self, state: State) -> bool:
        return is_running(state, self._started)

    def _check_owned(self, batch: Batch) -> None:
        if not self._owns(batch.state):
            raise ownership_error(batch.log, self._started)

    def _began(self, header: W) -> None:
        """Called as the `running` event commits."""
        self._header = header
        if is_outermost(header):
            self._lease = Lease(self._chat, header, self._holder)
            self._chat.engine.heartbeat.keep(self._lease)

    @property
    def _holder(self) -> int:
        """The position at which this handle took a turn; 0 for other work."""
        return 0

    def _finished(self) -> None:
        """Called once this handle will write no more."""
        self._ended = True
        if self._lease:
            self._chat.engine.heartbeat.drop(self._lease)

    async def _begin(self, decide: Callable[[Batch], W]) -> None:
        self._check_new()
        decided: list[W] = []  # the last decision, unless it was a refusal

        def begin(batch: Batch) -> None:
            decided.clear()
            self._began_after = batch.position
            decided.append(header := decide(batch))
            if is_outermost(header):
                batch.lease(header.seq, self._chat.engine.lease)
            batch.on_commit.append(lambda: self._began(header))
            batch.on_commit.append(lambda: self._chat.saw(batch.state))

        try:
            await self._chat.write(begin)
        except BaseException as error:
            if decided:  # it may be in the log, and no block will be left to settle it
                self._header = decided[0]
                with self._leaving(error):
                    if not isinstance(error, Exception):  # storage that has just failed is not waited for
                        await self._abandon(*status_for_exception(error))
            raise

    async def _end(self, decide: Callable[[Batch], None]) -> None:
        def end(batch: Batch) -> None:
            self._check_owned(batch)
            decide(batch)
            batch.on_commit.append(self._finished)
            batch.on_commit.append(lambda: self._chat.saw(batch.state))

        await self._chat.write(end)

    async def _abandon(self, status: Status, failure: Failure | None) -> None:
        await self._end(lambda batch: self._settle(batch, status, failure))

    def _settle(self, batch: Batch, status: Status, failure: Failure | None) -> None:
        settle(batch, self._started, status, failure)

    @contextmanager
    def _leaving(self, error: BaseException | None) -> Iterator[None]:
        """Settling must not hide the exception that is leaving the block."""
        try:
            yield
        except BaseException as failed:
            if error is None or not isinstance(failed, TurnlogError):
                error = error or failed
                raise
            if failed.code not in ("CANCELLED", "LEASE_LOST"):
                warn("%s %s could not be settled now; it will be later", self._started.kind, self.id)
        finally:
            unsettled = not self._ended
            self._finished()
            if unsettled and self._chat.engine.is_open:
                self._settle_later(*status_for_exception(error))

    def _settle_later(self, status: Status, failure: Failure | None) -> None:
        def decide(batch: Batch) -> bool:
            if self._owns(batch.state):
                self._settle(batch, status, failure)
            return batch.position > self._began_after  # until then, a commit that was cut off may yet arrive

        leftover = PendingSettlement(self._chat, self._started, decide)
        with suppress(TurnlogError):
            leftover.tick()
        self._chat.engine.heartbeat.adopt(leftover)


class Step(Work[W]):
    """A call, a tool run or a compaction attempt."""

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent.chat)
        self._parent = parent
