"""Pydantic AI's messages as stored messages, and back, at a cost that follows what has changed."""

import dataclasses
import operator
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, Final, Generic, TypeVar

import msgspec
from pydantic import BaseModel

from turnlog import Message
from turnlog.formats.pydantic_ai import NO_TIME, SHOWN
from turnlog.integrations import needs_extra
from turnlog.values import Json

with needs_extra("pydantic-ai"):
    from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

T = TypeVar("T")

FORMAT: Final = "pydantic-ai"

_KEPT_BYTES = 8 * 2**20  # of stored messages whose objects wait for their conversation's next run
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def dump(messages: list[ModelMessage]) -> list[Json]:
    """The messages as JSON. What JSON cannot hold, as in a tool's metadata, becomes text."""
    bodies: list[Json] = ModelMessagesTypeAdapter.dump_python(messages, mode="json", fallback=str)
    return bodies


class _Pair:
    """A message of the framework's, with its JSON and the stored messages that it is made of."""

    __slots__ = ("body", "known", "message", "now", "pieces", "sent", "then")

    def __init__(self, message: ModelMessage, body: Json) -> None:
        self.message, self.body = message, body
        self.sent: Message | Json = body  # a stored message is quicker to find in the context
        self.pieces: list[Message] = []
        self.known: dict[Hashable, tuple[Message, list[Json]]] = {}
        # Hooks and callers may change a message in place, so its attributes are kept beside a copy of them.
        self.now: list[Json] = []
        self.then: list[Json] = []
        self._watch(message, set())

    def _watch(self, value: Any, seen: set[int]) -> Any:
        """A copy of the value's lists and dicts. The objects in it are watched."""
        if isinstance(value, list | tuple):
            items = [self._watch(item, seen) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: v if type(v) in _PLAIN else self._watch(v, seen) for key, v in value.items()}
        is_record = dataclasses.is_dataclass(type(value)) or isinstance(value, BaseModel)
        if is_record and id(value) not in seen and hasattr(value, "__dict__"):
            seen.add(id(value))
            self.then.append(self._watch(vars(value), seen))
            self.now.append(vars(value))
        return value


def _changed(pairs: Collection[_Pair]) -> list[_Pair]:
    """The pairs whose messages were changed in place."""
    with suppress(ValueError):  # an array has no truth value
        if [pair.now for pair in pairs] == [pair.then for pair in pairs]:
            return []
        return [pair for pair in pairs if pair.now != pair.then]
    return list(pairs)


class _Loaded:
    """A context as the framework's objects. The next one mostly extends it."""

    def __init__(self) -> None:
        self.pairs: dict[int, _Pair] = {}  # in order, by the `id` of the framework's message
        self.messages: list[ModelMessage] = []
        self.sent: list[Message | Json] = []
        self.pieces: list[Message] = []
        self.known: dict[Hashable, tuple[Message, list[Json]]] = {}
        self.size = 1000  # bytes, roughly

    def brought_to(self, stored: list[Message]) -> "_Loaded":
        changed = set(_changed(self.pairs.values()))
        if not changed and stored[: len(self.pieces)] == self.pieces:
            self._add(_read(stored[len(self.pieces) :]))
            return self
        usable = {pair.pieces[0].wire: pair for pair in self.pairs.values() if pair not in changed}
        loaded, start, at = _Loaded(), 0, 0
        while at < len(stored):
            pair = usable.pop(stored[at].wire, None)
            if pair and pair.pieces == stored[at : at + len(pair.pieces)]:
                loaded._add([*_read(stored[start:at]), pair] if start < at else [pair])
                start = at = at + len(pair.pieces)
            else:
                at += 1
        loaded._add(_read(stored[start:]))
        return loaded

    def _add(self, pairs: list[_Pair]) -> None:
        for pair in pairs:
            self.pairs[id(pair.message)] = pair
            self.messages.append(pair.message)
            self.sent.append(pair.sent)
            self.pieces += pair.pieces
            self.known.update(pair.known)
            self.size += sum([1000 + len(piece.wire) for piece in pair.pieces])


class _Converted(Generic[T]):
    """What a list of messages was last converted to, so that only its new end is converted next time."""

    def __init__(self, messages: Sequence[ModelMessage] = (), result: Sequence[T] = ()) -> None:
        self._messages, self._result = messages, result

    def forget(self, changed: ModelMessage) -> None:
        if id(changed) in map(id, self._messages):
            self._messages = self._result = ()

    def of(
        self, messages: Sequence[ModelMessage], convert: Callable[[Sequence[ModelMessage]], list[T]]
    ) -> list[T]:
        if len(messages) < len(self._messages) or not all(map(operator.is_, messages, self._messages)):
            self._messages = self._result = ()
        result = [*self._result, *convert(messages[len(self._messages) :])]
        # A run's last messages are the ones that still change, so they are never counted as done.
        if not self._messages:
            self._messages, self._result = messages[:-2], convert(messages[:-2])
        return result


class Converter:
    """Converts one run's history.

    A request is stored in pieces: its system prompts, which compaction holds back, and each group of parts
    that it gained at one time. The framework joins requests that follow each other, so a piece is known
    again by its first part.
    """

    def __init__(self, conversation: str) -> None:
        self._conversation = conversation
        self._loaded = _shelf.take(conversation)
        self._stored: _Converted[Message] = _Converted()
        self._sent: _Converted[Message | Json] = _Converted()
        self._pairs: dict[int, _Pair] = {}  # by the `id` of the framework's message
        self._known: dict[Hashable, tuple[Message, list[Json]]] = {}  # each piece with its parts, by `_key`
        self.apart: set[str] = set()  # the tool calls whose results are pieces of their own

    def close(self) -> None:
        _shelf.put(self._conversation, self._loaded)
        self._loaded, self._pairs, self._known = _Loaded(), {}, {}
        self._stored, self._sent = _Converted(), _Converted()

    def load(self, stored: list[Message]) -> list[ModelMessage]:
        """The framework's objects for these messages. Those of the last run are used again."""
        loaded = self._loaded = self._loaded.brought_to(stored)
        self._pairs = loaded.pairs.copy()
        self._known.update(loaded.known)
        self._stored = _Converted(loaded.messages[:], loaded.pieces[:])
        self._sent = _Converted(loaded.messages[:], loaded.sent[:])
        return loaded.messages[:]

    def keep_only(self, messages: Sequence[ModelMessage]) -> None:
        """Forget other objects, such as those that a processor has replaced with copies."""
        if len(self._pairs) > 2 * len(messages):
            self._pairs = {key: self._pairs[key] for key in map(id, messages) if key in self._pairs}

    def notice_changes(self, messages: Sequence[ModelMessage] | None = None) -> None:
        """Have the messages that were changed in place converted again: these, or all."""
        for pair in _changed(self._pairs.values() if messages is None else self._paired(messages)):
            self._pairs.pop(id(pair.message), None)
            self._stored.forget(pair.message)
            self._sent.forget(pair.message)

    def sent(self, messages: Sequence[ModelMessage]) -> list[Message | Json]:
        """The messages as a receipt has them."""
        return self._sent.of(messages, lambda new: [pair.sent for pair in self._paired(new)])

    def stored(self, messages: Sequence[ModelMessage]) -> list[Message]:
        return self._stored.of(messages, self._pieces)

    def _pieces(self, messages: Sequence[ModelMessage]) -> list[Message]:
        return [piece for pair in self._paired(messages) for piece in pair.pieces or self._split(pair)]

    def reply(self, message: ModelMessage, shown: str | None) -> Message:
        """A reply to store. `shown` is what the caller got in place of its text, if that differs."""
        self.notice_changes([message])
        [pair] = self._paired([message])
        self._stored.forget(message)
        parts = pair.body["parts"]
        pair.pieces = [Message.of({**pair.body, "parts": _showing(parts, shown)}, FORMAT)]
        self._known[_key(pair.body, parts)] = pair.pieces[0], parts
        return pair.pieces[0]

    def _paired(self, messages: Sequence[ModelMessage]) -> list[_Pair]:
        pairs = self._pairs
        with suppress(KeyError):
            return list(map(pairs.__getitem__, map(id, messages)))
        new = [message for message in messages if id(message) not in pairs]
        pairs.update(zip(map(id, new), map(_Pair, new, dump(new)), strict=True))
        return self._paired(messages)

    def _split(self, pair: _Pair) -> list[Message]:
        pair.pieces = [self._piece(pair.body, parts) for parts in self._grouped(pair.body)]
        return pair.pieces

    def _grouped(self, body: Json) -> list[list[Json]]:
        """The parts of each piece."""
        parts = body["parts"]
        if body["kind"] == "response":
            return [parts]
        if not parts:
            return [] if body["state"] == "interrupted" else [parts]
        pieces: list[list[Json]] = []
        room = 0  # for more parts in the last piece
        for part in parts:
            known, is_apart = self._known.get(_key(body, [part])), part.get("tool_call_id") in self.apart
            ends_prompts = len(pieces) == 1 and _is_system(pieces[0]) and not _is_system([part])
            if known or is_apart or ends_prompts or not room:
                pieces.append([])
                room = 1 if is_apart else len(known[1]) if known else len(parts)
            pieces[-1].append(part)
            room -= 1
        return pieces

    def _piece(self, body: Json, parts: list[Json]) -> Message:
        key = _key(body, parts)
        piece, before = self._known.get(key, (None, None))
        if piece is None or before != parts:
            # What was withheld from the caller stays so, whatever a processor makes of it.
            is_withheld = piece is not None and any(SHOWN in part for part in piece.body["parts"])
            shown = piece.text if piece and is_withheld else None
            piece = Message.of({**body, "parts": _showing(parts, shown)}, FORMAT)
            self._known[key] = piece, parts
        return piece


def _read(stored: list[Message]) -> list[_Pair]:
    """The framework's objects for stored messages. The pieces of one request become one again."""
    bodies: list[Json] = []
    groups: list[list[tuple[Message, list[Json]]]] = []
    for piece in stored:
        body = piece.body
        for part in body["parts"]:
            part.pop(SHOWN, None)
        is_piece = bodies and body["kind"] == "request" and body.get("timestamp")
        if is_piece and {**bodies[-1], "parts": []} == {**body, "parts": []}:
            bodies[-1]["parts"] = bodies[-1]["parts"] + body["parts"]
            groups[-1].append((piece, body["parts"]))
        else:
            bodies.append(body)
            groups.append([(piece, body["parts"])])
    # By way of bytes, so that the objects share nothing with the bodies.
    pairs = list(map(_Pair, ModelMessagesTypeAdapter.validate_json(msgspec.json.encode(bodies)), bodies))
    for pair, group in zip(pairs, groups, strict=True):
        pair.pieces = [piece for piece, _ in group]
        if len(group) == 1 and SHOWN.encode() not in pair.pieces[0].wire:
            pair.sent = pair.pieces[0]
        pair.known = {_key(pair.body, parts): (piece, parts) for piece, parts in group}
    return pairs


def _key(body: Json, parts: list[Json]) -> Hashable:
    """What a piece is known by after it has been copied, rewritten or joined to another."""
    first = parts[0] if parts and body["kind"] == "request" else body
    if (time := first.get("timestamp")) in (None, NO_TIME):
        return body["kind"], repr(parts if first is body else first)
    return first.get("part_kind"), time, first.get("tool_call_id"), first.get("dynamic_ref")


def _is_system(parts: list[Json]) -> bool:
    return all(part["part_kind"] == "system-prompt" for part in parts)


def _showing(parts: list[Json], shown: str | None) -> list[Json]:
    if shown is None:
        return parts
    texts = iter([shown])
    return [{**part, SHOWN: next(texts, "")} if part["part_kind"] == "text" else part for part in parts]


class _Shelf:
    """The objects of recent runs. They are found by their stored bytes, so none can be out of date."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[str, _Loaded] = {}  # the oldest first
        self._size = 0

    def take(self, conversation: str) -> _Loaded:
        with self._lock:
            return self._remove(conversation)

    def put(self, conversation: str, loaded: _Loaded) -> None:
        with self._lock:
            self._remove(conversation)
            self._runs[conversation] = loaded
            self._size += loaded.size
            while self._size > _KEPT_BYTES:
                self._remove(next(iter(self._runs)))

    def _remove(self, conversation: str) -> _Loaded:
        if (loaded := self._runs.pop(conversation, None)) is None:
            return _Loaded()
        self._size -= loaded.size
        return loaded


_shelf = _Shelf()
