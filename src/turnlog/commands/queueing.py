"""Messages that arrive while a turn runs, and wait so that the context tells what happened.

A waiting message is a `queued` event. It joins the context as a `message` event that names it: an appended
one when the reply that never saw it has ended, an enqueued one when the next call opens, and any that are
left when the turn ends. None overtakes another. A queue exists only inside an open turn.
"""

from collections.abc import Collection, Iterable
from itertools import takewhile

from turnlog.commands.batch import Batch
from turnlog.log.events import CallHeader, QueuedHeader
from turnlog.log.messages import Message
from turnlog.projections.state import State


def is_replying(state: State) -> bool:
    return any(type(work) is CallHeader and work.purpose == "reply" for work in state.work.values())


def deliver(batch: Batch, queued: Iterable[Message]) -> None:
    """Add these waiting messages to the context."""
    turn = batch.state.turn.seq if batch.state.turn else 0
    for message in queued:
        batch.add_message(message, turn=turn, ref=message.id)


def before_call(batch: Batch) -> None:
    """Deliver the whole queue, unless a parallel call is still replying without having seen it."""
    if not is_replying(batch.state):
        deliver(batch, batch.state.queued)


def after_reply(batch: Batch) -> None:
    """Deliver what was appended while the model replied, up to the first message that waits for a call."""
    state = batch.state
    if state.queued and not is_replying(state):
        deliver(batch, takewhile(_was_appended, state.queued))


def withdraw(batch: Batch, positions: Collection[int]) -> None:
    """Keep the messages that this batch erases from being delivered by it."""
    batch.state.queued = tuple(message for message in batch.state.queued if message.position not in positions)


def _was_appended(message: Message) -> bool:
    return isinstance(message.header, QueuedHeader) and message.header.appended
