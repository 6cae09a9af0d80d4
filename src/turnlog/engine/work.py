"""What turns, calls and tool runs share: they begin once, end once, and check their claim in between."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.commands.settling import check_claim, recover, settle
from turnlog.engine import scopes
from turnlog.engine.commit_loop import Command, Write
from turnlog.engine.handle import Handle
from turnlog.engine.leases import Lease, PendingSettlement, warn
from turnlog.engine.sender import PendingCall, hidden
from turnlog.errors import TurnlogError
from turnlog.log.events import Failure, Status, WorkHeader
from turnlog.log.lifecycle import Claim, holds, is_outermost, status_for_exception
from turnlog.log.messages import Message
from turnlog.projections.state import State

W = TypeVar("W", bound=WorkHeader)
C = TypeVar("C", bound=Claim[Any])
T = TypeVar("T")


class Parent(Struct, frozen=True):
    """What work needs of the turn that it runs in."""

    chat: Handle
    fence: Callable[[Batch], int]  # gives the turn's position, or refuses if this worker has lost the turn
    count_call: Callable[[], None]
    pending: PendingCall | None = None
    note_refusal: Callable[[BaseException], None] = lambda error: None  # of a call, for its size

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
    """A worker's handle on one piece of work. `log/lifecycle.py` has the rules."""

    def __init__(self, chat: Handle) -> None:
        self._chat = chat
        self._claim: Claim[W] | None = None
        self._ended = False
        self._in_doubt_after = 0  # the log's position when a start was decided that may not have committed
        self._lease: Lease | None = None
        self._credentials: frozenset[str] = (
            frozenset()
        )  # of the requests that recorded clients sent inside it
        self._queued_at_end: tuple[Message, ...] = ()

    @property
    def id(self) -> str:
        """The id of this work in the log and the transcript. It has one once its block is entered."""
        return self._started.id

    @property
    def _claimed(self) -> Claim[W]:
        if self._claim is None:
            raise TurnlogError("INVALID_TRANSITION", "this work has not begun; use it in a `with` statement")
        return self._claim

    @property
    def _started(self) -> W:
        return (self._claim or self._claimed).work

    def _check_begun(self) -> W:
        return self._started

    def _check_new(self) -> None:
        if self._claim is not None:
            raise TurnlogError(
                "INVALID_TRANSITION", f"{self._started.kind} {self.id} cannot be entered twice"
            )

    def _check_open(self) -> None:
        started = self._started
        if self._ended:
            raise TurnlogError(
                "INVALID_TRANSITION",
                f"{started.kind} {started.id} has ended or been paused; a final status is final",
            )

    def _began(self, claim: Claim[W], state: State) -> None:
        """Called as the `running` event commits."""
        self._claim = claim
        if is_outermost(claim.work):
            self._lease = Lease(self._chat, claim)
            self._chat.engine.heartbeat.keep(self._lease)

    def _finished(self) -> None:
        """Called once this handle will write no more."""
        self._ended = True
        if self._lease:
            self._chat.engine.heartbeat.drop(self._lease)

    async def _begin(self, start: Command[C]) -> C:
        """Commit the command that starts the work, with a lease if the work needs one."""
        self._check_new()
        chat = self._chat

        def start_with_lease(batch: Batch) -> C:
            claim = start(batch)
            if is_outermost(claim.work):
                batch.lease(claim.work.seq, chat.engine.lease)
            return claim

        write: Write[C] = Write(chat.id, chat.owner, start_with_lease, self._began)
        try:
            claim = await chat.runtime.write(write)
        except BaseException as error:
            if decision := write.decision:  # it may be in the log, and no block will be left to settle it
                self._claim, self._in_doubt_after = decision.value, decision.batch.log.head.position
                with self._leaving(error):
                    if not isinstance(error, Exception):  # storage that has just failed is not waited for
                        await self._abandon(*status_for_exception(error))
            raise
        scopes.enter(self)
        return claim

    async def _end(self, end: Command[T], then: Callable[[T], object] | None = None) -> None:
        """Commit the command that ends or pauses the work, if the claim still holds."""

        def end_if_held(batch: Batch) -> T:
            check_claim(batch, self._claimed)
            return end(batch)

        def ended(value: T, state: State) -> None:
            if then:
                then(value)
            self._finished()

        await self._chat.write(end_if_held, ended)

    async def _abandon(self, status: Status, failure: Failure | None) -> None:
        failure = self._without_credentials(failure)
        await self._end(lambda batch: self._settle(batch, status, failure), self._keep_queued)

    def _without_credentials(self, failure: Failure | None) -> Failure | None:
        return failure and replace(failure, message=hidden(failure.message, self._credentials))

    def _keep_queued(self, queued: tuple[Message, ...]) -> None:
        self._queued_at_end = queued

    def _settle(self, batch: Batch, status: Status, failure: Failure | None) -> tuple[Message, ...]:
        """The command that ends the work with no result. It gives the messages that were queued."""
        return settle(batch, self._started, status, failure)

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
        failure = self._without_credentials(failure)

        def settle_if_held(batch: Batch) -> bool:
            if holds(batch.state, self._claimed):
                self._settle(batch, status, failure)
            return batch.position > self._in_doubt_after

        pending = PendingSettlement(self._chat, self._started, settle_if_held)
        with suppress(TurnlogError):
            pending.tick()
        self._chat.engine.heartbeat.adopt(pending)


class NestedWork(Work[W]):
    """A call, a tool run or a compaction attempt."""

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent.chat)
        self._parent = parent
