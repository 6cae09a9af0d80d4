"""A compaction attempt: when one begins, and how its compactor is run and watched."""

from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from turnlog.commands import compacting, live_rows
from turnlog.commands.batch import Batch
from turnlog.commands.settling import (
    check_claim,
    ownership_error,
)
from turnlog.commands.tools import pending
from turnlog.compaction import backoff
from turnlog.compaction.contract import Compacted, Compaction
from turnlog.compaction.plan import Plan, held_back
from turnlog.compaction.results import accepted
from turnlog.engine.compactor_context import StoredContext
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.engine.leases import warn
from turnlog.engine.runtime import Resolve
from turnlog.engine.work import NestedWork, Parent
from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.log.events import CompactionHeader, Trigger, TurnHeader
from turnlog.log.lifecycle import Claim, status_for_exception
from turnlog.projections.records import Progress
from turnlog.projections.state import State
from turnlog.values import Json

T = TypeVar("T")

_compacting: ContextVar[bool] = ContextVar("turnlog_compacting", default=False)


async def manual(chat: Handle) -> bool:
    if _compacting.get():
        raise TurnlogError(
            "COMPACTION_REENTERED", "compact() was called from a compactor; return a result instead"
        )
    if chat.compaction is None:
        return False
    attempt = Attempt(Parent.outside_turns(chat), chat.compaction)
    return await chat.runtime.run(attempt.consider, "manual", None) and await attempt.run()


async def automatic(
    parent: Parent, overhead: tuple[int, int] | None, *, after: bool, request: Json | None = None
) -> None:
    """Compact if the policy says so. A failure is recorded and logged, and the turn goes on."""
    config = parent.chat.compaction
    if config is None or (after and "after_turn" not in config.triggers):
        return
    attempt = Attempt(parent, config, request)
    if await parent.chat.runtime.run(attempt.consider, "after_turn" if after else None, overhead):
        await attempt.run()


class Attempt(NestedWork[CompactionHeader], Tracked):
    def __init__(
        self, parent: Parent, config: Compaction, request: Json | None = None, refusal: str | None = None
    ) -> None:
        """`request` has the next request's fields. A rebuild gives the `refusal`, which its log lacks."""
        super().__init__(parent)
        self._request, self._refusal = request or {}, refusal
        self.conversation = parent.chat.id
        self._config = config
        self._job: Job[Compacted] = Job()
        self._saved = Progress()
        self._saving: Job[bool] | None = None
        self._stopped = False

    def consider(
        self,
        trigger: Trigger | None,
        overhead: tuple[int, int] | None,
        implied_turn: TurnHeader | None = None,
    ) -> bool:
        """Whether to make the attempt. With no trigger, it is before a call. This blocks.

        A rebuild gives `implied_turn` for a log that has no turn events, so that its request is held back.
        """
        log = self._chat.log()
        state = self._state = self._chat.engine.state(log)
        if implied_turn and not state.turn:
            state = replace(state, turn=implied_turn)
        if trigger is None:
            later = state.call and state.turn and state.call.turn == state.turn.seq
            trigger = "before_call" if later else "before_turn"
        forced = trigger == "manual" or state.overflow
        if not forced and trigger not in self._config.triggers:
            return False
        self._plan = plan = Plan(
            state.messages, state.usage(overhead), trigger, partial(held_back, state, trigger)
        )
        self._context = StoredContext(
            self._parent, plan, trigger, forced, state, self._check_wanted, self._request
        )
        if state.overflow and self._refusal:
            self._context.refusal = self._refusal
        try:
            plan.use(self._config.estimator)
            self._context.usage = plan.usage
            if not forced and (self._is_resting() or not self._ask_policy()):
                return False
            plan.load_dropped = partial(compacting.unsummarised, log, state)
            plan.dropped_spans = state.manifest.dropped
            has_work = self._config.has_work if trigger == "manual" else None
            return bool(plan.given) and (has_work is None or has_work(plan, self._context))
        except Exception as error:  # the user's policy or estimator
            self._job.fail(error)
            return forced or not self._is_resting()

    def _is_resting(self) -> bool:
        state = self._state
        return backoff.is_resting(state.attempt, self._context.trigger, state.count, self._plan.usage.total)

    def _ask_policy(self) -> bool:
        policy = self._config.should_compact
        answer: object = policy(self._plan, self._context) if policy else True
        if isinstance(answer, Coroutine):
            answer.close()
            raise InvalidOptions("should_compact returned a coroutine; make the policy synchronous")
        return bool(answer)

    async def run(self) -> bool:
        runtime, plan, context = self._chat.runtime, self._plan, self._context
        await self._begin(
            lambda batch: compacting.start(batch, self._parent.fence(batch), context.trigger, plan)
        )
        try:
            if not self._job.done:
                await runtime.supervise(self._job, self._compact, self._context.cancelled.set)
            if self._stopped:
                raise await runtime.run(lambda: ownership_error(self._chat.log(), self._started))
            result = self._job.result()
            await self._end(
                lambda batch: compacting.apply(
                    batch, self._started, self._state, plan, result, context.report
                )
            )
        except BaseException as error:
            if self._ended:
                raise
            self._context.cancelled.set()
            status, failure = status_for_exception(error)
            with self._leaving(error):
                await self._end(
                    lambda batch: compacting.fail(batch, self._started, plan, status, failure, context.report)
                )
            if self._context.trigger == "manual" or not isinstance(error, Exception):
                if failure and failure.code == "LEASE_LOST":  # a redaction ends an attempt at once
                    compacting.check_fresh(self._state, await runtime.run(self._chat.state))
                raise
            if status == "error":
                warn("compaction %s of conversation %r failed; the turn goes on", self.id, self._chat.id)
            # If the turn was cancelled or lost too, its next write says so.
            return False
        return True

    def _compact(self, resolve: Resolve | None) -> Compacted:
        """Runs on the compactor's own thread."""
        _compacting.set(True)
        context = self._context
        context.on_loop = resolve
        returned: object = self._config.compact(self._plan, context)
        if isinstance(returned, Awaitable):
            returned = context.resolve(_inside_compactor(returned))
        result = accepted(returned, self._plan, self._chat.format)
        for _ in range(result.model_calls - context.model_calls):
            self._parent.count_call()
        return result

    def _check_wanted(self, batch: Batch) -> CompactionHeader:
        check_claim(batch, self._claimed)
        compacting.check_fresh(self._state, batch.state)
        return self._started

    # For the heartbeat

    @property
    def progress(self) -> Progress:
        return self._context.progress

    def tick(self) -> None:
        if self._saving is None or self._saving.done:
            shown = self.progress
            news = None if shown == self._saved else shown
            save = partial(live_rows.save_progress, attempt=self._started, progress=news)
            self._saving = self._chat.start(save, partial(self._progress_saved, shown), needs_context=False)

    def release(self) -> None:
        self._job.fail(TurnlogError("STORE_CLOSED", "the store was closed while the compactor ran"))
        self._context.cancelled.set()

    def stop(self) -> None:
        self._stopped = True
        self._job.fail(TurnlogError("CANCELLED", "the compaction was ended from elsewhere"))
        self._context.cancelled.set()

    def _progress_saved(self, shown: Progress, is_over: bool, state: State) -> None:
        self._saved = shown
        if is_over and not self._job.done:
            self.stop()

    def _began(self, claim: Claim[CompactionHeader], state: State) -> None:
        super()._began(claim, state)
        self.position, self._context.id = claim.work.seq, claim.work.id
        self._chat.engine.heartbeat.keep(self)

    def _finished(self) -> None:
        super()._finished()
        self._chat.engine.heartbeat.drop(self)


async def _inside_compactor(awaitable: Awaitable[T]) -> T:
    _compacting.set(True)
    return await awaitable


async def compact_if_due(chat: Handle) -> bool:
    """Ask the policy, as a turn would before and after it runs."""
    log = await chat.runtime.run(chat.log)
    before = await chat.runtime.run(chat.engine.state, log)
    # A turn asks for itself, and a call that waits for approval must not be summarised as interrupted.
    if chat.compaction is None or before.turn:
        return False
    if await chat.runtime.run(pending, log, before):
        return False
    for after in (True, False):
        await automatic(Parent.outside_turns(chat), None, after=after)
        attempt = (await chat.runtime.run(chat.state)).attempt
        if attempt and attempt.seq > before.position:
            return attempt.status == "complete"
    return False
