"""Writing the events that end work. `log/lifecycle.py` has the rules that they follow."""

from typing import Any

from turnlog import formats, values
from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.errors import Busy, TurnlogError
from turnlog.log import lifecycle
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
from turnlog.log.lifecycle import INTERRUPTED, Claim
from turnlog.log.messages import Message, Part
from turnlog.log.spans import forwards
from turnlog.projections.reader import Log
from turnlog.projections.records import InFlight, blocks
from turnlog.projections.state import State


def final(started: WorkHeader, status: Status, **fields: Any) -> Any:
    """The final event of work."""
    if isinstance(started, CallHeader):
        fields.update(format=started.format, purpose=started.purpose, job=started.job)
        fields["model"] = fields.get("model") or started.model
    elif isinstance(started, CompactionHeader):
        fields.update(trigger=started.trigger)
    return type(started)(id=started.id, start=started.seq, turn=started.turn, status=status, **fields)


def outcome_body(outcome: Outcome) -> bytes:
    body = values.encode(outcome)
    return b"" if body == b"{}" else body


def settle(
    batch: Batch, started: WorkHeader, status: Status, error: Failure | None, **fields: Any
) -> tuple[Message, ...]:
    """End work and all that runs inside it, keeping what was streamed. Gives the queued messages."""
    queued = batch.state.queued
    endings = lifecycle.endings(batch.state, started, status, error)
    streams = any(isinstance(ending.work, CallHeader | CompactionHeader) for ending in endings)
    in_flight = batch.log.in_flight() if streams else InFlight()
    for ending in endings:
        _end(batch, *ending, in_flight, **(fields if ending.work is started else {}))
    return queued


def cancel(batch: Batch, position: int) -> set[str]:
    """Cancel the work that began at a position, if it still runs. Gives the ids of all that this ends."""
    recover(batch)
    before = {work.id for work in batch.state.work.values()}
    if work := batch.state.work.get(position):
        settle(batch, work, "cancelled", None)
    return before - {work.id for work in batch.state.work.values()}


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


def recover(batch: Batch) -> None:
    """Settle the work whose lease has run out."""
    if batch.state.work and (leased := lifecycle.leased(batch.state)):
        in_flight = batch.log.in_flight()
        for work in leased:
            if in_flight.expired(work.seq):
                settle(batch, work, "error", INTERRUPTED)


def check_claim(batch: Batch, claim: Claim[Any]) -> None:
    """Refuse a write from a worker whose work has been ended, paused or taken over."""
    if not lifecycle.holds(batch.state, claim):
        raise ownership_error(batch.log, claim.work)


def status_of(log: Log, work: WorkHeader) -> Status:
    for record in forwards(log, work.seq + 1, log.head.position, 32):
        if isinstance(record.header, WorkHeader) and record.header.id == work.id:
            return record.header.status
    return "running"


def ownership_error(log: Log, work: WorkHeader) -> TurnlogError:
    """The error for a worker that finds its work settled by someone else."""
    # Only a cancellation during its `after_turn` compaction completes a turn behind its worker's back.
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
        if not lifecycle.is_paused(batch.state):
            raise TurnIsRunning(turn.id)
        settle(batch, turn, "cancelled", None)
