"""Ending work: by its owner, by a cancellation, or by the next writer once its lease has run out."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnlog import formats, values
from turnlog.errors import TurnlogError
from turnlog.events import (
    CallHeader,
    CompactionHeader,
    Delta,
    Failure,
    Outcome,
    Spans,
    Status,
    TurnHeader,
    WorkHeader,
)
from turnlog.messages import Part
from turnlog.projections.records import InFlight, blocks
from turnlog.projections.source import forwards
from turnlog.projections.state import State
from turnlog.projections.turns import INTERRUPTED
from turnlog.store.core.batch import Batch, sources_of
from turnlog.store.core.handle import Handle
from turnlog.store.core.jobs import Job
from turnlog.store.core.keeper import TICK, Kept
from turnlog.store.core.log import Log
from turnlog.store.work import queueing

_MAX_ERROR_TEXT = 20_000


def ending(error: BaseException | None) -> tuple[Status, Failure | None]:
    """How work ends when its block is left with this exception."""
    if error is None:
        return "complete", None
    if _is_cancellation(error):
        return "cancelled", None
    code = error.code if isinstance(error, TurnlogError) else type(error).__name__
    text = ""
    with suppress(Exception):  # a broken `__str__` must not leave the work running
        text = str(error)
    return "error", Failure(code, values.whole(text[:_MAX_ERROR_TEXT]))


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return error.code == "CANCELLED" if isinstance(error, TurnlogError) else not isinstance(error, Exception)


def final(started: WorkHeader, status: Status, **fields: Any) -> Any:
    """The final event of work."""
    if isinstance(started, CallHeader):
        fields.update(format=started.format, purpose=started.purpose, job=started.job)
    elif isinstance(started, CompactionHeader):
        fields.update(trigger=started.trigger)
    return type(started)(id=started.id, start=started.seq, turn=started.turn, status=status, **fields)


def outcome_body(outcome: Outcome) -> bytes:
    body = values.encode(outcome)
    return b"" if body == b"{}" else body


def settle(batch: Batch, started: WorkHeader, status: Status, error: Failure | None, **fields: Any) -> None:
    """End work, after all that runs inside it, keeping whatever it had streamed."""
    inside = [
        work
        for work in batch.state.work.values()
        if started.seq in (work.turn, getattr(work, "parent", 0)) and work is not started
    ]
    streams = any(isinstance(work, CallHeader | CompactionHeader) for work in (*inside, started))
    in_flight = batch.log.in_flight() if streams else InFlight()
    for work in reversed(inside):
        _end(batch, work, "cancelled" if status == "complete" else status, error, in_flight)
    if any(getattr(work, "trigger", "") == "after_turn" for work in inside):
        status, error = "complete", None  # it had been answered
    _end(batch, started, status, error, in_flight, **fields)


def cut_call(
    batch: Batch, call: CallHeader, status: Status, error: Failure | None, deltas: list[Delta], **fields: Any
) -> None:
    """End a call that has no whole reply. Its text joins the context; the rest is for the transcript only."""
    streamed = blocks(deltas) if call.purpose == "reply" else []
    if text := "".join([delta.text for delta in streamed if delta.kind == "text"]):
        for message in formats.compose("assistant", [Part("text", text)], call.format):
            batch.add_message(message, status=status, turn=call.turn, work=call.seq)
    unsent = tuple(delta for delta in streamed if delta.kind != "text")
    header = final(call, status, sources=_quotable(batch.state, error), **fields)
    batch.add(header, outcome_body(Outcome(error, unsent=unsent)))
    queueing.after_reply(batch)


def _end(
    batch: Batch, work: WorkHeader, status: Status, error: Failure | None, in_flight: InFlight, **fields: Any
) -> None:
    if isinstance(work, CallHeader):
        cut_call(batch, work, status, error, in_flight.deltas.get(work.seq, []), **fields)
        return
    if isinstance(work, CompactionHeader) and (last := batch.state.attempt):
        fields = {"setbacks": last.setbacks, "retry_at": last.retry_at, **fields}
    unanswered = batch.state.queued if isinstance(work, TurnHeader) else ()
    if isinstance(work, TurnHeader):
        fields["sources"] = _quotable(batch.state, error)
    batch.add(final(work, status, **fields), outcome_body(Outcome(error)))
    if unanswered:
        queueing.deliver(batch, unanswered)


def _quotable(state: State, error: Failure | None) -> Spans:
    """What an error is erased with. A provider's refusal may quote any message of the request."""
    return sources_of(state.messages) if error and error.message and error != INTERRUPTED else ()


def leased(state: State) -> list[WorkHeader]:
    """The running work that has an owner of its own: a turn that is not paused, and work outside turns."""
    return [
        work
        for work in state.work.values()
        if is_outermost(work) and (work is not state.turn or state.holder)
    ]


def is_outermost(work: WorkHeader) -> bool:
    """Whether work runs inside no other, and so needs a lease of its own."""
    return not work.turn and not getattr(work, "parent", 0)


def recover(batch: Batch) -> None:
    """Settle the work whose lease has run out."""
    if batch.state.work and (owned := leased(batch.state)):
        in_flight = batch.log.in_flight()
        for work in owned:
            if in_flight.expired(work.seq):
                settle(batch, work, "error", INTERRUPTED)


def is_running(state: State, work: WorkHeader) -> bool:
    running = state.work.get(work.seq)
    return running is not None and running.id == work.id


def status_of(log: Log, work: WorkHeader) -> Status:
    for record in forwards(log, work.seq + 1, log.head.position, 32):
        if isinstance(record.header, WorkHeader) and record.header.id == work.id:
            return record.header.status
    return "running"


def lost(log: Log, work: WorkHeader) -> TurnlogError:
    """The error for an owner that finds its work settled by someone else."""
    # Only a cancellation during its `after_turn` compaction completes a turn behind its owner's back.
    if status_of(log, work) in ("cancelled", "complete"):
        return TurnlogError("CANCELLED", f"{work.kind} {work.id} was cancelled; leave its `with` block")
    return TurnlogError(
        "LEASE_LOST",
        f"{work.kind} {work.id} no longer belongs to this worker: its lease ran out, "
        "or it was ended or erased; start a new turn",
    )


def cancel(chat: Handle, turn_id: str) -> bool:
    """Cancel a turn or a compaction attempt, whichever process owns it. Blocks."""
    chat.engine.check_writable()
    log = chat.log()
    target = log.find(turn_id, "turn", "compaction", "message").header
    running = {work.id: work for work in chat.engine.state(log).work.values()}
    mine = [work for work in chat.engine.keeper.of(chat.id) if work.id in running]
    for work in mine:
        work.save()
    streaming = [w for w in running.values() if isinstance(w, CallHeader) and w.turn == target.seq]
    if streaming and not any(work.position == target.seq for work in mine):
        time.sleep(2.5 * TICK)  # so that text which the owner has shown, and not yet saved, is kept

    def decide(batch: Batch) -> set[str]:
        recover(batch)
        before = {work.id for work in batch.state.work.values()}
        if work := batch.state.work.get(target.seq):
            settle(batch, work, "cancelled", None)
        return before - {work.id for work in batch.state.work.values()}

    ended = chat.write_apart(decide)
    for work in chat.engine.keeper.of(chat.id):
        if work.id in ended:
            work.stop()
    return bool(ended)


class Lease(Kept):
    """Renews the lease of a turn, a manual compaction or a side call, for as long as this process owns it."""

    def __init__(self, chat: Handle, work: WorkHeader, holder: int = 0) -> None:
        self.conversation, self.position = chat.id, work.seq
        self._chat, self._work, self._holder = chat, work, holder
        self._renewed = time.monotonic()
        self._renewing: Job[None] | None = None

    @property
    def id(self) -> str:
        return self._work.id

    def _is_held(self, state: State) -> bool:
        return is_running(state, self._work) and self._holder in (0, state.holder)

    def tend(self) -> None:
        due = time.monotonic() - self._renewed >= self._chat.engine.lease / 4 > 0
        if due and (self._renewing is None or self._renewing.done):
            self._renewing = self._chat.start(self._renew)

    def release(self) -> None:
        self._chat.write_apart(self._renew)  # the lease of a store that is closing is 0

    def _renew(self, batch: Batch) -> None:
        if self._is_held(batch.state):
            batch.lease(self.position, self._chat.engine.lease)
            batch.on_commit.append(lambda: setattr(self, "_renewed", time.monotonic()))
        elif batch.position >= max(self.position, self._holder):
            self._chat.engine.keeper.drop(self)


class Leftover(Kept):
    """Work that its owner could not settle, or that may have begun though its owner got an error.

    It is settled in the background, so that the conversation need not wait for a lease to run out.
    `settle` tells whether that is the end of it.
    """

    def __init__(self, chat: Handle, work: WorkHeader, settle: Callable[[Batch], bool]) -> None:
        self.conversation, self.position = chat.id, work.seq
        self._chat, self._work, self._settle = chat, work, settle
        self._since = self._due = time.monotonic()
        self._trying: Job[bool] | None = None

    @property
    def id(self) -> str:
        return self._work.id

    def tend(self) -> None:
        now = time.monotonic()
        if now < self._due or (self._trying and not self._trying.done):
            return
        over = False
        with suppress(Exception):
            over = self._trying is not None and self._trying.result()
        if over or now - self._since > self._chat.engine.lease > 0:
            self._chat.engine.keeper.drop(self)
        else:
            self._due = now + min((now - self._since) / 4, 1)
            self._trying = self._chat.start(self._settle)

    def release(self) -> None:
        self._chat.write_apart(self._settle)


def warn(text: str, *args: object) -> None:
    import logging

    logging.getLogger("turnlog").warning(text, *args, exc_info=sys.exc_info()[1])
