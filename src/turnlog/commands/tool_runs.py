"""A run of a tool: starting it, and storing its result."""

from turnlog import formats
from turnlog.commands.batch import Batch
from turnlog.commands.noting import child_id
from turnlog.commands.settling import final, outcome_body
from turnlog.errors import TurnlogError, shown
from turnlog.log.events import ChildHeader, Failure, MessageHeader, Outcome, Status, ToolHeader
from turnlog.log.lifecycle import Claim
from turnlog.log.messages import Message
from turnlog.projections.last_step import OpenCall
from turnlog.projections.memo import Memo


class ToolRun(Claim[ToolHeader], frozen=True):
    wanted: OpenCall


def start(batch: Batch, memo: Memo, turn: int, call_id: str) -> ToolRun:
    """Start running a tool call that has no result and that nobody is running."""
    busy = {(work.call_id, work.slot) for work in batch.state.work.values() if isinstance(work, ToolHeader)}
    for wanted in memo.unanswered(batch.log, batch.state, call_id) if isinstance(call_id, str) else ():
        if (wanted.part.call_key, wanted.slot) not in busy:
            run = batch.add(
                ToolHeader(status="running", turn=turn, call_id=wanted.part.call_key, slot=wanted.slot)
            )
            return ToolRun(run, run, wanted)
    raise TurnlogError(
        "UNKNOWN_TOOL_CALL",
        f"{shown(call_id)} is not an open tool call of the model's last step: it was never "
        "made, has been run or was redacted; take one from `call.tool_calls` or `turn.pending()`",
    )


def child_link(batch: Batch, run: ToolHeader, wanted: OpenCall) -> ChildHeader:
    """The link to a run's sub-agent. Where no part of the transcript shows the call, its turn does."""
    log, key = batch.log.without_files(), wanted.part.call_key
    caller = log.record(wanted.position).header if wanted.position else None
    if not (isinstance(caller, MessageHeader) and caller.calls.count(key) > wanted.nth):
        return ChildHeader(target=run.turn, conversation=child_id(log.head.id, run.id), work=run.seq)
    number = [n for n, other in enumerate(caller.calls) if other == key][wanted.nth]
    id = child_id(log.head.id, f"{caller.id}.{number}")
    return ChildHeader(target=caller.seq, conversation=id, call_id=key, nth=wanted.nth, work=run.seq)


def result_message(wanted: OpenCall, output: object, status: Status) -> Message:
    """A tool's output as the message that answers its call."""
    if not isinstance(output, Message):
        return formats.tool_result(wanted.part, output, error=status == "error", format=wanted.format)
    if output.header.results != (wanted.part.call_key,):
        raise TurnlogError("INVALID_MESSAGE", f"the message must answer {wanted.id!r} and no other call")
    return output


def finish(batch: Batch, run: ToolHeader, result: Message, status: Status, failure: Failure | None) -> None:
    batch.add_message(result, status=status, turn=run.turn, work=run.seq, slot=run.slot)
    batch.add(final(run, status), outcome_body(Outcome(failure)))
    batch.sync = False  # the next call, or the turn's end, syncs it
