"""A request's bytes, and the parts in which they are stored.

A body is its fields and then its history, as compact JSON. One that was written in any other way also has a
**layout**: the text between its values. So each value is still stored once, however the body was spelled.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnlog import values


class Slot(Struct, frozen=True, omit_defaults=True):
    """A place in a layout: for a field, or else for the next `count` items of the history (0: the rest)."""

    field: str | None = None
    separator: str = ""
    count: int = 0


Layout = list[str | Slot]
Parts = tuple[Layout, dict[str, Raw], list[bytes] | None]  # of a body: its layout, fields and history

split_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_split_items = msgspec.json.Decoder(list[Raw]).decode
_STAND_IN = b'"the history goes here"'

# An export has one event on each line, so line breaks between values are stored as other white space.
_STORED = {b"\t": b"\t  ", b"\n": b"\t \t", b"\r": b"\t\t "}
_SENT = {stored: sent for sent, stored in _STORED.items()}
_BREAK, _STORED_BREAK = re.compile(rb"[\t\n\r]"), re.compile(rb"\t..")


def compact_body(objects: Iterable[bytes], history: str | None, items: Sequence[bytes]) -> bytes:
    """The members of these JSON objects, and then the history, as one object. It copies each byte once."""
    members = [stored[1:-1] for stored in objects]
    if history is None or not items:
        return b"{%b}" % b",".join([*members, b"%b:[]" % values.encode(history)] if history else members)
    pieces = [*members, *items]
    pieces[len(members)] = b"%b:[%b" % (values.encode(history), items[0])
    pieces[0] = b"{" + pieces[0]
    pieces[-1] += b"]}"
    return b",".join(pieces)


def laid_out(layout: Layout, fields: Mapping[str, Raw], items: Sequence[bytes]) -> bytes:
    """The body that `take_apart` was given."""
    rest, pieces = iter(items), []
    for piece in layout:
        if isinstance(piece, str):
            pieces.append(piece.encode())
        elif piece.field is not None:
            pieces.append(_as_sent(bytes(fields[piece.field])))
        else:
            pieces.append(piece.separator.encode().join(map(_as_sent, islice(rest, piece.count or None))))
    return b"".join(pieces)


def take_apart(body: bytes, history: str) -> Parts:
    """A body's layout, fields and history, each as it is stored. The history is `None` if it is no list."""
    # The history is nearly all of a body. If it is compact, it is read once and the rest without it.
    items = _history_of(body, history)
    compact = b",".join(items)
    start = body.find(b"[%b" % compact[:64]) + 1
    if items and start and body.startswith(compact, start):
        rest = body[:start] + _STAND_IN + body[start + len(compact) :]
        with suppress(msgspec.DecodeError):
            layout, fields, left = _taken_apart(rest, history)
            if left == [_STAND_IN] and rest.count(_STAND_IN) == 1 and Slot(separator=",") in layout:
                return layout, fields, _on_their_lines(items, compact)
    return _taken_apart(body, history)


def _history_of(body: bytes, history: str) -> list[bytes]:
    try:
        return list(map(bytes, _history_decoder(history).decode(body).items))
    except msgspec.ValidationError:
        return []


@cache
def _history_decoder(history: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Body", [("items", list[Raw])], rename={"items": history}))


def _taken_apart(body: bytes, history: str) -> Parts:
    layout: Layout = []
    fields, items, at = {}, None, 0
    for name, raw in split_fields(body).items():
        value = bytes(raw)
        is_history = name == history and value.startswith(b"[")
        start = body.find(value[:64], at)  # a search for the whole of a long history is slow
        if start >= 0 and not body.startswith(value, start):
            start = body.find(value, at)  # of a key that comes twice, the value may lie behind, in the layout
        if is_history:
            items = [bytes(item) for item in _split_items(value)]
        else:
            fields[name] = Raw(_on_one_line(value))
        if start >= 0:
            layout.append(body[at:start].decode())
            layout += _history_layout(value, items or []) if is_history else [Slot(name)]
            at = start + len(value)
    layout.append(body[at:].decode())
    return layout, fields, items and _on_their_lines(items, body)


def _on_their_lines(items: list[bytes], within: bytes) -> list[bytes]:
    return list(map(_on_one_line, items)) if any(space in within for space in _STORED) else items


def _history_layout(history: bytes, items: list[bytes]) -> Layout:
    """Items that are evenly spaced take one slot, so that the layout stays the same as the history grows."""
    if history == b"[%b]" % b",".join(items) and items:
        return ["[", Slot(separator=","), "]"]
    gaps, at = [], 0
    for item in items:
        start = history.index(item, at or 1)
        gaps.append(history[at:start].decode())
        at = start + len(item)
    if len(separators := set(gaps[1:])) == 1:
        return [gaps[0], Slot(separator=separators.pop()), history[at:].decode()]
    return [*(piece for gap in gaps for piece in (gap, Slot(count=1))), history[at:].decode()]


def _on_one_line(value: bytes) -> bytes:
    return _BREAK.sub(lambda found: _STORED[found[0]], value)


def _as_sent(value: bytes) -> bytes:
    return _STORED_BREAK.sub(lambda found: _SENT[found[0]], value)
