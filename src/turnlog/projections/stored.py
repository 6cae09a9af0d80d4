"""The messages that events hold."""

from collections.abc import Iterable

import msgspec

from turnlog import formats
from turnlog.log.events import MessageHeader, Record
from turnlog.log.messages import Message
from turnlog.log.spans import Source, pick, singly


class _Wrapped(msgspec.Struct):
    message: msgspec.Raw
    metadata: msgspec.Raw


def stored_body(message: Message) -> bytes:
    if message.wire_metadata is None:
        return message.wire
    return b'{"message":%b,"metadata":%b}' % (message.wire, message.wire_metadata)


def as_message(header: MessageHeader, body: bytes) -> Message:
    """The message that an event holds, or a placeholder if it was erased."""
    if not body:
        return formats.placeholder(header)
    if not header.wrapped:
        return Message(header, body)
    wrapped = msgspec.json.decode(body, type=_Wrapped)
    return Message(header, bytes(wrapped.message), bytes(wrapped.metadata))


def messages_in(records: Iterable[Record]) -> list[Message]:
    return [as_message(r.header, r.body) for r in records if isinstance(r.header, MessageHeader)]


def stored_messages(source: Source, positions: Iterable[int]) -> list[Message]:
    return messages_in(pick(source, singly(positions)))
