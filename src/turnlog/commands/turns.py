"""Starting, pausing and resuming a turn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from turnlog.commands import appending, queueing
from turnlog.commands.batch import Batch
from turnlog.commands.rewinding import rewind
from turnlog.commands.settling import TurnIsRunning, close_open_turn, recover, status_of
from turnlog.compaction.plan import request_of
from turnlog.errors import DuplicateTurn, InvalidOptions
from turnlog.log import lifecycle
from turnlog.log.branches import begins_turn
from turnlog.log.events import MessageHeader, PauseHeader, QueuedHeader, ResumeHeader, TurnHeader
from turnlog.log.lifecycle import Claim
from turnlog.log.messages import Message
from turnlog.projections.fallback import less_excluded
from turnlog.projections.reader import Log
from turnlog.projections.stored import stored_messages

Opening = Callable[[Batch], Claim[TurnHeader]]  # `start` or `resume`, with its arguments
Joining = Callable[[Batch], bool]  # `join`, with its arguments


def starting(inputs: Sequence[Message], key: str | None, replaces: str | None) -> Opening:
    return partial(start, inputs=inputs, key=key, replaces=replaces)


def joining(inputs: Sequence[Message], key: str | None) -> Joining:
    return partial(join, inputs=inputs, key=key)


def resuming(turn_id: str) -> Opening:
    return partial(resume, turn_id=turn_id)


def start(
    batch: Batch, inputs: Sequence[Message], key: str | None = None, replaces: str | None = None
) -> Claim[TurnHeader]:
    """Open a turn with these messages. One that `replaces` another and has none asks the same again."""
    batch.sync = False  # the turn's first call, or its end, syncs it
    if key is not None and (first := appending.keyed(batch, key)):
        if (
            not isinstance(first, TurnHeader)
            or first.replaces != replaces
            or not appending.same_messages(batch, first.seq + 1, first.inputs, inputs)
        ):
            raise appending.key_conflict(key, first)
        status = status_of(batch.log, first)
        if status == "running" and not lifecycle.is_paused(batch.state) and _has_expired(batch.log, first):
            status = "error"
        raise DuplicateTurn(key, first.id, status)
    header = TurnHeader(status="running", key=key, inputs=len(inputs), replaces=replaces)
    reused: list[Message] = []
    waiting: list[Message] = []
    if replaces is None:
        close_open_turn(batch)
    else:
        request = _request_of(batch, replaces)
        if not inputs and batch.state.turn and batch.state.turn.id == replaces:
            waiting = [message for message in batch.state.queued if _is_users(message.header)]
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
    queueing.deliver(batch, waiting)
    return Claim(header, header)


def join(batch: Batch, inputs: Sequence[Message], key: str | None) -> bool:
    """Queue a request for the running turn. `False` if there is none, so that it needs a turn of its own."""
    if key is not None and (first := appending.keyed(batch, key)):
        if not isinstance(first, QueuedHeader):
            return False
    else:
        recover(batch)
        if not batch.state.turn or lifecycle.is_paused(batch.state):
            return False
    appending.append(batch, inputs, key, None, enqueue=True)
    return True


def _has_expired(log: Log, turn: TurnHeader) -> bool:
    """A turn that has ended since the log was read has no lease either, and has not expired."""
    return log.in_flight().expired(turn.seq) and log.backend.head(log.head.id) == log.head


def _request_of(batch: Batch, turn_id: str) -> tuple[int, ...]:
    header = batch.log.find(turn_id, "turn", "message").header
    if isinstance(header, TurnHeader):
        return tuple(dict.fromkeys((*request_of(header), *_delivered_in(batch.log, header))))
    if isinstance(header, MessageHeader) and not begins_turn(header):
        raise InvalidOptions(f"replace is {turn_id!r}, a message that begins no turn; give a turn's id")
    return (header.seq,)


def _delivered_in(log: Log, turn: TurnHeader) -> Iterator[int]:
    """The positions of the user's messages that joined a turn from its queue."""
    for record in log.records(turn.seq):
        header = record.header
        if isinstance(header, TurnHeader):
            return
        if type(header) is MessageHeader and header.turn == turn.seq and header.ref and _is_users(header):
            yield header.seq


def _is_users(header: MessageHeader) -> bool:
    return header.role == "user" and not header.results


def pause(batch: Batch, turn: TurnHeader) -> None:
    lifecycle.check_pause(batch.state, turn)
    batch.add(PauseHeader(turn=turn.seq))
    batch.settled.append(turn.seq)  # this deletes its lease


def resume(batch: Batch, turn_id: str) -> Claim[TurnHeader]:
    turn = batch.log.find(turn_id, "turn").header
    assert isinstance(turn, TurnHeader)
    # This comes before `recover`, to which a turn that has paused since the log was read looks expired.
    is_held = lifecycle.is_running(batch.state, turn) and not lifecycle.is_paused(batch.state)
    if is_held and not _has_expired(batch.log, turn):
        raise TurnIsRunning(turn.id)
    recover(batch)
    lifecycle.check_resume(batch.state, turn)
    batch.sync = False
    return Claim(turn, batch.add(ResumeHeader(turn=turn.seq)))
