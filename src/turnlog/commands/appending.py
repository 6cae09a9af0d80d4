"""Appending finished messages, and the keys that make a retry harmless."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from turnlog import formats
from turnlog.commands import queueing
from turnlog.commands.batch import Batch
from turnlog.commands.settling import recover
from turnlog.errors import TurnlogError
from turnlog.log.events import Header, MessageHeader, Record
from turnlog.log.messages import Flag, Message, Part
from turnlog.log.rows import idempotency_lookup
from turnlog.projections.stored import as_message


def parse_all(given: object, format: str) -> list[Message]:
    """Messages from one, or from a list of them."""
    if type(given) is not list:
        one = isinstance(given, Mapping | Message | str | bytes) or hasattr(given, "model_dump")
        given = [given] if one or not isinstance(given, Iterable) else given
    messages = []
    for index, item in enumerate(given):
        try:
            if type(item) is Message and item.header.flags & Flag.ERASED:
                messages.append(formats.parse(item.body, item.format))
            else:
                messages.append(formats.parse(item, format))
        except TurnlogError as error:
            raise TurnlogError(error.code, f"message {index}: {error.message}") from None
    return messages


def parse_input(given: object, format: str) -> list[Message]:
    """A turn's request: text, messages, or nothing."""
    if isinstance(given, str):
        return formats.compose("user", [Part("text", given)], format)
    return [] if given is None else parse_all(given, format)


def append(
    batch: Batch, messages: Sequence[Message], key: str | None, expected: int | None, *, enqueue: bool = False
) -> int:
    """Store messages. They wait for a reply that is under way or, with `enqueue`, for the next call."""
    if key is not None and (first := keyed(batch, key)):
        if not isinstance(first, MessageHeader) or not same_messages(batch, first.seq, first.batch, messages):
            raise key_conflict(key, first)
        return first.seq + first.batch - 1
    batch.expect(expected)
    if messages:
        recover(batch)
        turn = batch.state.turn.seq if batch.state.turn else 0
        waits = turn and (enqueue or queueing.is_replying(batch.state))
        add = partial(batch.add_queued, appended=not enqueue) if waits else batch.add_message
        for message in messages:
            add(message, turn=turn, key=key, batch=len(messages) if key else 0)
            key = None
    return batch.position


def keyed(batch: Batch, key: str) -> Header | None:
    """The event that first used a key."""
    log = batch.log
    position = log.head.key and log.backend.look_up(log.head, idempotency_lookup(key), log.head.position)
    return log.record(position).header if position else None


def same_messages(batch: Batch, first: int, count: int, messages: Sequence[Message]) -> bool:
    def same(record: Record, message: Message) -> bool:
        header = record.header
        return isinstance(header, MessageHeader) and (
            record.erased or as_message(header, record.body) == message
        )

    if count != len(messages):
        return False
    return not count or all(map(same, batch.log.read((first, first + count - 1)), messages))


def key_conflict(key: str, first: Header) -> TurnlogError:
    return TurnlogError(
        "KEY_CONFLICT",
        f"key {key!r} was used for other content at position {first.seq}; give each request a key of its own",
    )
