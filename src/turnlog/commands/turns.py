"""Starting and resuming a turn."""

from collections.abc import Callable, Sequence

from turnlog.commands import appending
from turnlog.commands.batch import Batch
from turnlog.commands.rewinding import rewind
from turnlog.commands.settling import close_open_turn, recover, status_of
from turnlog.compaction.plan import request_of
from turnlog.errors import DuplicateTurn, InvalidOptions, TurnlogError
from turnlog.log.branches import begins_turn
from turnlog.log.events import MessageHeader, ResumeHeader, TurnHeader
from turnlog.log.messages import Message
from turnlog.projections.fallback import less_excluded
from turnlog.projections.reader import Log
from turnlog.projections.stored import stored_messages

Taken = tuple[TurnHeader, TurnHeader | ResumeHeader]  # a turn, and the event by which its owner took it
Opening = Callable[[Batch], Taken]


def starting(inputs: Sequence[Message], key: str | None, replaces: str | None) -> Opening:
    def decide(batch: Batch) -> Taken:
        if key is not None and (first := appending.keyed(batch, key)):
            if (
                not isinstance(first, TurnHeader)
                or first.replaces != replaces
                or not appending.same_messages(batch, first.seq + 1, first.inputs, inputs)
            ):
                raise appending.key_conflict(key, first)
            status = status_of(batch.log, first)
            if status == "running" and batch.state.holder and _has_expired(batch.log, first):
                status = "error"
            raise DuplicateTurn(key, first.id, status)
        header = TurnHeader(status="running", key=key, inputs=len(inputs), replaces=replaces)
        reused: list[Message] = []
        if replaces is None:
            close_open_turn(batch)
        else:
            request = _request_of(batch, replaces)
            rewind(batch, replaces)
            header.reuses = () if inputs else request
            reused = stored_messages(batch.log, header.reuses)
        if reused:
            state = batch.state
            messages = state.messages + less_excluded(batch.log, reused, state.manifest.excluded)
            batch.add_manifest(header, messages, prefix_changed_at=state.prefix_changed_at)
        else:
            batch.add(header)
        for message in inputs:
            batch.add_message(message, turn=header.seq)
        return header, header

    return decide


def _has_expired(log: Log, turn: TurnHeader) -> bool:
    """A turn that has ended since the log was read has no lease either, and has not expired."""
    return log.in_flight().expired(turn.seq) and log.backend.head(log.head.id) == log.head


def _request_of(batch: Batch, turn_id: str) -> tuple[int, ...]:
    header = batch.log.find(turn_id, "turn", "message").header
    if isinstance(header, TurnHeader):
        return request_of(header)
    if isinstance(header, MessageHeader) and not begins_turn(header):
        raise InvalidOptions(f"replace is {turn_id!r}, a message that begins no turn; give a turn's id")
    return (header.seq,)


def resuming(turn_id: str) -> Opening:
    def decide(batch: Batch) -> Taken:
        header = batch.log.find(turn_id, "turn").header
        recover(batch)
        turn = batch.state.turn
        if turn is None or turn.seq != header.seq:
            raise TurnlogError(
                "INVALID_TRANSITION", f"turn {turn_id} has ended; only a paused turn can resume"
            )
        if batch.state.holder:
            raise TurnlogError("BUSY", f"turn {turn_id} is not paused: another worker is running it")
        return turn, batch.add(ResumeHeader(turn=turn.seq))

    return decide
