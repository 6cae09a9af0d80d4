"""A request on its way out, in the parts that a receipt lists. Its history is decoded only on demand."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from turnlog import formats, values
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.base import Format, Rendering
from turnlog.log import bodies
from turnlog.log.events import DerivedHeader, MessageHeader
from turnlog.log.messages import Message, body_of, shared_bodies
from turnlog.values import Json

_sorted = msgspec.json.Encoder(order="sorted").encode


class Outgoing:
    def __init__(self, format: Format, fields: Json, items: Sequence[Message] | None) -> None:
        self.format = format
        self.fields = fields
        self.items = items  # `None` if the request's history is not a list
        self._written: Outgoing | None = None

    @property
    def written(self) -> "Outgoing":
        """This request as it was before a client changed its fields."""
        return self._written or self

    def as_sent(self, fields: Json) -> "Outgoing":
        """This request with the fields that its client gives it."""
        if fields == self.fields:
            return self
        sent = Outgoing(self.format, fields, self.items)
        sent._written = self
        return sent

    @staticmethod
    def rendered(
        format: Format, rendering: Rendering, fields: Json, last: Sequence[Message] = ()
    ) -> "Outgoing":
        """`last` is how the request before began. A system prompt that is the same is not parsed again."""
        fields = dict(format.request(rendering, fields))
        known = {m.wire: m for m in last if type(m.header) is MessageHeader and not (m.position or m.sources)}
        preamble = [
            known.get(values.encode(body)) or formats.parse(body, format.name)
            for body in fields.pop(format.history_field, ())
        ]
        return Outgoing(format, fields, [*preamble, *rendering.items] if preamble else rendering.items)

    @cached_property
    def decoded(self) -> Json:
        """The request, on the messages' own bodies: copy it before it goes to a caller."""
        if self.items is None:
            return self.fields
        return {**self.fields, self.format.history_field: shared_bodies(self.items)}

    @cached_property
    def groups(self) -> list[tuple[tuple[str, ...], bytes]]:
        """The fields as JSON objects, with the names in each. Each large field has its own."""
        rest, groups = dict(self._stored_fields()), []
        for names in (*large_fields(self.format), None):
            if group := {name: rest.pop(name) for name in sorted(names or rest) if name in rest}:
                groups.append((tuple(group), values.encode(group)))
        return groups

    @property
    def body(self) -> bytes:
        history = None if self.items is None else self.format.history_field
        wires = [item.wire for item in self.items or ()]
        return bodies.compact_body([stored for _, stored in self.groups], history, wires)

    def changed_to(self, request: object) -> "Outgoing":
        """A private copy of a caller's request. History items that are as in this one are shared with it."""
        if isinstance(request, bytes):
            return Spelled.of(request, self)
        request, field = checked_request(request), self.format.history_field
        history = request.get(field)
        if not isinstance(history, list):
            return Outgoing(self.format, values.freeze(request, "the request")[1], None)
        fields = {name: value for name, value in request.items() if name != field}
        items = self.items or ()
        changed: list[Message] = []
        index = 0  # of the item that is expected next; the caller may have added or left out some
        for item in history:
            expected, is_message = index < len(items), type(item) is Message
            if expected and (item.wire == items[index].wire if is_message else item == body_of(items[index])):
                changed.append(items[index])
            else:
                changed.append(self.item(item.wire if is_message else values.freeze(item)[0], index))
                index = self._index_of.get(changed[-1].wire, index)
            index += 1
        return Outgoing(self.format, values.freeze(fields, "the request")[1], changed)

    def item(self, wire: bytes, index: int) -> Message:
        """The item that has these bytes, or else a new one that is marked as the caller's."""
        if self.items and index < len(self.items) and self.items[index].wire == wire:
            return self.items[index]  # the history may hold these bytes twice
        if self.items and wire in self._index_of:
            return self.items[self._index_of[wire]]
        return Message(DerivedHeader(format=self.format.name, edited=True), wire)

    @cached_property
    def _index_of(self) -> dict[bytes, int]:
        return {item.wire: index for index, item in enumerate(self.items or ())}

    def item_like(self, body: object, index: int) -> Message | None:
        """The item that says the same, in whatever order."""
        if self.items and index < len(self.items) and body_of(self.items[index]) == body:
            return self.items[index]
        return self._by_value.get(_sorted(body))

    @cached_property
    def _by_value(self) -> dict[bytes, Message]:
        items = self.items or ()
        return dict(zip(map(_sorted, shared_bodies(items)), items, strict=True))

    def _stored_fields(self) -> Mapping[str, Any]:
        return self.fields


class Spelled(Outgoing):
    """A request that was given as bytes, which are kept exactly."""

    layout: bodies.Layout
    _given: bytes
    _raw_fields: Mapping[str, Any]

    @staticmethod
    def of(body: bytes, known: Outgoing) -> "Spelled":
        values.check_count(body, "the request")
        try:
            layout, raw, wires = bodies.take_apart(body, known.format.history_field)
            fields = values.freeze(values.decode(values.encode(raw)), "the request")[1]
            items = None if wires is None else [_respelled(wire, at, known) for at, wire in enumerate(wires)]
        except (ValueError, RecursionError, msgspec.DecodeError):
            # Python's own encoder can write half of a surrogate pair, which only its own decoder reads.
            plain = known.changed_to(_loaded(body))
            layout, raw, fields = [body.decode()], plain.fields, plain.fields
            items = None if plain.items is None else list(plain.items)
        spelled = Spelled(known.format, fields, items)
        spelled.layout, spelled._given, spelled._raw_fields = layout, body, raw
        return spelled

    @property
    def body(self) -> bytes:
        return self._given

    @property
    def is_layout_bare(self) -> bool:
        """Whether the layout holds the fields' names and nothing else that anyone wrote."""
        text = "".join([piece for piece in self.layout if isinstance(piece, str)])
        names = {*self.fields, self.format.history_field}
        return all(word in names for word in text.split('"')[1::2])

    def _stored_fields(self) -> Mapping[str, Any]:
        return self._raw_fields


def _respelled(wire: bytes, index: int, known: Outgoing) -> Message:
    """An item as it was sent. If it only spells a known item differently, it is derived from that one."""
    item = known.item(wire, index)
    if not is_callers(item) or not (same := known.item_like(values.freeze(values.decode(wire))[1], index)):
        return item
    return Message(
        DerivedHeader(role=same.role, format=same.format),
        wire,
        None,
        (same,) if same.position else same.sources,
    )


def _loaded(body: bytes) -> object:
    try:
        return json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise TurnlogError("INVALID_MESSAGE", f"the request's bytes are not JSON in UTF-8: {error}") from None


def is_callers(item: Message) -> bool:
    """Whether the caller wrote this item into the request, so that no message of the context is behind it."""
    return isinstance(item.header, DerivedHeader) and item.header.edited


def has_callers(items: Sequence[Message]) -> bool:
    return any(is_callers(item) for item in items if not item.header.n)  # only originals are numbered


def large_fields(format: Format) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the system prompt, and of the tools."""
    return tuple({"system", *format.system_fields}), ("tools",)


def checked_request(request: object) -> Json:
    if not isinstance(request, dict):
        raise InvalidOptions(f"the request is {shown(request)}, and must be a dict: the body that is sent")
    return request


def fields_of(request: object) -> Json:
    """A caller's request as a dict, of which only the system prompt and the tools need to be there."""
    if not isinstance(request, bytes):
        return request if isinstance(request, dict) else {}
    try:
        raw = bodies.split_fields(request)
        return {name: values.decode(raw[name]) for name in raw.keys() - {"messages", "input", "contents"}}
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}  # recording it says what is wrong
