"""A request that a program built itself, as references to the stored messages that it spells."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from turnlog import values
from turnlog.commands.aligning import Known, is_erased, is_placeholder
from turnlog.commands.outgoing import Outgoing, Spelled
from turnlog.errors import TurnlogError
from turnlog.formats.base import Format
from turnlog.log import bodies
from turnlog.log.derivation import sole_source
from turnlog.log.events import DerivedHeader, Header, MessageHeader
from turnlog.log.messages import Message
from turnlog.projections import receipts
from turnlog.projections.memo import Memo, SpelledHistory
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.values import Json


class Built(Protocol):
    """A request as a program has built it."""

    format: Format
    body: bytes
    fields: Json
    parts: bodies.Parts | None  # `None` if the body cannot be taken apart


def spelled(log: Log, state: State, memo: Memo, built: Built, stored: Sequence[Message]) -> Spelled:
    """The request, with its history as items that stand for some of the `stored` messages, where they do."""
    format, body, fields = built.format, built.body, built.fields
    if built.parts is None:
        return Spelled.of(body, Outgoing(format, {}, stored))
    layout, raw, wires = built.parts
    items = None if wires is None else _items(log, state, memo, format, wires, stored)
    request = Spelled(format, fields, items)
    request.layout, request._given, request._raw_fields = layout, body, raw
    return request


def _items(
    log: Log, state: State, memo: Memo, format: Format, wires: list[bytes], stored: Sequence[Message]
) -> list[Message]:
    last = memo.last_spelled
    has_grown = wires[: len(last.wires)] == last.wires and 0 < last.reach <= len(stored)
    if not (has_grown and stored[last.reach - 1].position == last.position):
        last = SpelledHistory([], [], 0, 0)
    new, rest = wires[len(last.wires) :], stored[last.reach :]
    given = [_read(format, wire) for wire in new]
    found = iter(Known(log, rest).find(filter(None, given)))
    forms = {} if last.reach else _forms_last_sent(log, state)
    items, position = list(last.items), last.position
    for wire, message in zip(new, given, strict=True):
        if not (message and (same := next(found))):
            items.append(Message(DerivedHeader(format=format.name, edited=True), wire))
            continue
        position = same.position
        if is_erased(same) and not is_placeholder(message):
            items.append(_erased(log, same))
        elif same.wire == wire and not is_erased(same):
            items.append(same)
        else:
            form = Message(DerivedHeader(role=same.role, format=format.name), wire, None, (same,))
            items.append(forms.get((same.position, wire), form))
    count = last.reach + next((at for at, m in enumerate(rest, 1) if m.position == position), 0)
    memo.last_spelled = SpelledHistory(wires, items, count, position)
    return items


def _read(format: Format, wire: bytes) -> Message | None:
    with suppress(TurnlogError):
        return format.parse(values.decode(wire), checked=False)
    return None


def _forms_last_sent(log: Log, state: State) -> dict[tuple[int, bytes], Message]:
    """The spellings that the last call stored, by message and bytes. They outlast a change of context."""
    if state.call is None:
        return {}
    history = receipts.resolve(log, log.receipt(state.call.seq))[1]
    return {
        (sole_source(record.header), record.body): Message(record.header, record.body)
        for record in history
        if isinstance(record.header, DerivedHeader)
    }


def _erased(log: Log, placeholder: Message) -> Message:
    """An item that lists the erased event itself, so that nothing is stored and a replay says why."""
    header: Header = placeholder.header
    while not header.digest:  # a summary that was never stored, since it may quote this
        header = log.record(header.sources[0][0]).header
    assert isinstance(header, MessageHeader)
    return Message(replace(header, flags=0), placeholder.wire)
