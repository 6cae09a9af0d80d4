"""Ending work: by its owner, by a cancellation, or by the next writer once its lease has run out."""

from contextlib import suppress
from typing import Any

from turnlog import formats, values
from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.errors import Busy, TurnlogError, message_of
from turnlog.log.derivation import sources_of
from turnlog.log.events import (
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
from turnlog.log.messages import Part
from turnlog.log.spans import forwards
from turnlog.projections.reader import Log
from turnlog.projections.records import InFlight, blocks
from turnlog.projections.state import State
from turnlog.projections.turns import INTERRUPTED

_MAX_ERROR_TEXT = 20_000


def status_for_exception(error: BaseException | None) -> tuple[Status, Failure | None]:
    """How work ends when its block is left with this exception."""
    if error is None:
        return "complete", None
    if _is_cancellation(error):
        return "cancelled", None
    code = error.code if isinstance(error, TurnlogError) else type(error).__name__
    text = ""
    with suppress(Exception):  # a broken `__str__` must not leave the work running
        text = message_of(error)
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


def ownership_error(log: Log, work: WorkHeader) -> TurnlogError:
    """The error for an owner that finds its work settled by someone else."""
    # Only a cancellation during its `after_turn` compaction completes a turn behind its owner's back.
    if status_of(log, work) in ("cancelled", "complete"):
        return TurnlogError("CANCELLED", f"{work.kind} {work.id} was cancelled; leave its `with` block")
    return TurnlogError(
        "LEASE_LOST",
        f"{work.kind} {work.id} no longer belongs to this worker: its lease ran out, "
        "or it was ended or erased; start a new turn",
    )


class TurnIsRunning(Busy):
    def __init__(self, turn_id: str) -> None:
        super().__init__("BUSY", f"turn {turn_id} is still running; wait for it, or `cancel` it")


def close_open_turn(batch: Batch) -> None:
    """Leave no turn open: an expired one is settled, a paused one cancelled, and a live one refuses."""
    recover(batch)
    if turn := batch.state.turn:
        if batch.state.holder:
            raise TurnIsRunning(turn.id)
        settle(batch, turn, "cancelled", None)
