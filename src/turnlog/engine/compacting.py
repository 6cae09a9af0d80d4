"""A compaction attempt: when one begins, how it is watched, and the one event that applies it."""

from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.commands.settling import (
    final,
    is_running,
    outcome_body,
    ownership_error,
    settle,
    status_for_exception,
)
from turnlog.commands.tools import pending
from turnlog.compaction import backoff
from turnlog.compaction.contract import Compacted, Compaction
from turnlog.compaction.plan import Plan, held_back
from turnlog.compaction.results import accepted
from turnlog.engine import compacting
from turnlog.engine.compactor_context import StoredContext
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.engine.leases import warn
from turnlog.engine.runtime import Resolve
from turnlog.engine.work import Parent, Step
from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.log.derivation import original_of, sources_of
from turnlog.log.events import CallHeader, CompactionHeader, Failure, Outcome, Status, Trigger
from turnlog.log.messages import Message
from turnlog.log.rows import PROGRESS, Live
from turnlog.log.spans import pick
from turnlog.projections.fallback import less_excluded
from turnlog.projections.reader import Log
from turnlog.projections.records import Progress
from turnlog.projections.state import State
from turnlog.projections.stored import messages_in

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


async def automatic(parent: Parent, overhead: tuple[int, int] | None, *, after: bool) -> None:
    """Compact if the policy says so. A failure is recorded and logged, and the turn goes on."""
    config = parent.chat.compaction
    if config is None or (after and "after_turn" not in config.triggers):
        return
    attempt = Attempt(parent, config)
    if await parent.chat.runtime.run(attempt.consider, "after_turn" if after else None, overhead):
        await attempt.run()


class Attempt(Step[CompactionHeader], Tracked):
    def __init__(self, parent: Parent, config: Compaction) -> None:
        super().__init__(parent)
        self.conversation = parent.chat.id
        self._config = config
        self._job: Job[Compacted] = Job()
        self._saved = Progress()
        self._saving: Job[None] | None = None
        self._stopped = False

    def consider(self, trigger: Trigger | None, overhead: tuple[int, int] | None) -> bool:
        """Whether to make the attempt. With no trigger, it is before a call. Blocks."""
        log = self._chat.log()
        state = self._state = self._chat.engine.state(log)
        if trigger is None:
            later = state.call and state.turn and state.call.turn == state.turn.seq
            trigger = "before_call" if later else "before_turn"
        forced = trigger == "manual" or state.overflow
        if not forced and trigger not in self._config.triggers:
            return False
        self._plan = plan = Plan(
            state.messages, state.usage(overhead), trigger, partial(held_back, state, trigger)
        )
        self._context = StoredContext(self._parent, plan, trigger, forced, state.position, self._check_wanted)
        try:
            plan.use(self._config.estimator)
            self._context.usage = plan.usage
            if not forced and (self._is_resting() or not self._ask_policy()):
                return False
        except Exception as error:  # the user's policy or estimator
            self._job.fail(error)
            return forced or not self._is_resting()
        plan.load_dropped = partial(_owed, log, state)
        return bool(plan.given)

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
        runtime = self._chat.runtime
        await self._begin(self._start)
        try:
            if not self._job.done:
                await runtime.supervise(self._job, self._compact, self._context.cancelled.set)
            if self._stopped:
                raise await runtime.run(lambda: ownership_error(self._chat.log(), self._started))
            result = self._job.result()
            await self._end(lambda batch: self._apply(batch, result))
        except BaseException as error:
            if self._ended:
                raise
            self._context.cancelled.set()
            status, failure = status_for_exception(error)
            with self._leaving(error):
                await self._end(lambda batch: self._fail(batch, status, failure))
            if self._context.trigger == "manual" or not isinstance(error, Exception):
                if failure and failure.code == "LEASE_LOST":  # a redaction ends an attempt at once
                    self._check_fresh(await runtime.run(self._chat.state))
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

    # Events

    def _start(self, batch: Batch) -> CompactionHeader:
        turn = self._parent.fence(batch)
        header = CompactionHeader(
            status="running", turn=turn, trigger=self._context.trigger, tokens_before=self._plan.usage.total
        )
        return batch.add(header)

    def _check_wanted(self, batch: Batch) -> CompactionHeader:
        self._check_owned(batch)
        self._check_fresh(batch.state)
        return self._started

    def _check_fresh(self, state: State) -> None:
        if state.changed != self._state.changed:
            raise TurnlogError(
                "COMPACTION_STALE",
                f"event {state.changed} changed the context while the compactor ran; compact again",
            )

    def _apply(self, batch: Batch, result: Compacted) -> None:
        self._check_fresh(batch.state)
        plan = self._plan
        everything = sources_of(plan.offered)
        merged = [
            m
            if m.position
            else batch.add_derived(m, sources_of(m.sources) or everything, original=original_of(m))
            for m in plan.merge(result.messages)
        ]
        gained = result.fits and result.tokens_after < result.tokens_before
        longest = None if result.fits else backoff.until_room(result.messages, result.tokens_after)
        header = final(
            self._started,
            "complete",
            sources=everything,
            strategy=result.strategy,
            tokens_before=result.tokens_before,
            tokens_after=result.tokens_after,
            fits=result.fits,
            model_calls=max(result.model_calls, self._context.model_calls),
            usage=result.usage or self._context.spent,
            **({} if gained else self._setback(batch.state, longest)),
        )
        for work in list(batch.state.work.values()):
            if isinstance(work, CallHeader) and work.parent == self.position:
                settle(batch, work, "cancelled", None)
        changes: dict[str, Any] = {}
        # A compactor that has not read what is owed has not paid it.
        if plan.read_dropped is not None or result.dropped:
            changes["dropped"] = sources_of(result.dropped)
        if [m.position for m in merged] == [m.position for m in plan.context]:
            changes["prefix_changed_at"] = batch.state.prefix_changed_at
        summary = self.progress.summary if result.summary is None else result.summary
        body = outcome_body(Outcome(result.error, summary, result.options))
        batch.add_manifest(header, merged + batch.state.messages[self._state.length :], body, **changes)

    def _fail(self, batch: Batch, status: Status, failure: Failure | None) -> None:
        counts = failure and failure.code != "COMPACTION_STALE"
        settle(
            batch,
            self._started,
            status,
            failure,
            sources=sources_of([*self._plan.context, *self._plan.offered]),
            tokens_before=self._plan.usage.total,
            model_calls=self._context.model_calls,
            usage=self._context.spent,
            **(self._setback(batch.state) if counts else {}),
        )

    def _setback(self, state: State, most: int | None = None) -> dict[str, int]:
        return backoff.setback(state.attempt, self._context.trigger, state.count, most)

    # For the heartbeat

    @property
    def progress(self) -> Progress:
        return self._context.progress

    def tick(self) -> None:
        if self._saving is None or self._saving.done:
            self._saving = self._chat.start(self._save)

    def release(self) -> None:
        self._job.fail(TurnlogError("STORE_CLOSED", "the store was closed while the compactor ran"))
        self._context.cancelled.set()

    def stop(self) -> None:
        self._stopped = True
        self._job.fail(TurnlogError("CANCELLED", "the compaction was ended from elsewhere"))
        self._context.cancelled.set()

    def _save(self, batch: Batch) -> None:
        shown = self.progress
        if not is_running(batch.state, self._started):
            if not self._job.done and (batch.position >= self.position or not batch.log.head.key):
                self.stop()
        elif shown != self._saved:
            batch.live.append(Live(self.position, PROGRESS, values.encode(shown)))
            batch.on_commit.append(lambda: setattr(self, "_saved", shown))

    def _began(self, header: CompactionHeader) -> None:
        super()._began(header)
        self.position, self._context.id = header.seq, header.id
        self._chat.engine.heartbeat.keep(self)

    def _finished(self) -> None:
        super()._finished()
        self._chat.engine.heartbeat.drop(self)


def _owed(log: Log, state: State) -> list[Message]:
    """What was dropped for want of a summary, oldest first, less any that a redaction brought back."""
    dropped = messages_in(pick(log, state.manifest.dropped))
    present = set(map(original_of, state.messages))
    owed = [message for message in dropped if original_of(message) not in present]
    return less_excluded(log, sorted(owed, key=original_of), state.manifest.excluded)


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
        await compacting.automatic(Parent.outside_turns(chat), None, after=after)
        attempt = (await chat.runtime.run(chat.state)).attempt
        if attempt and attempt.seq > before.position:
            return attempt.status == "complete"
    return False
