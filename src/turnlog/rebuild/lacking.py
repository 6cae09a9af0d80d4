"""Calls that lacked a name: the recorded reply used one that a compaction had taken out of the context.

This judges every policy, so it shares no code with `AutoCompactor`'s index, and it ranks nothing.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from turnlog import words
from turnlog.log.events import CompactionHeader, RewindHeader
from turnlog.log.messages import Message
from turnlog.projections.reader import Log
from turnlog.projections.state import State

_CHARACTER = rf"[^\W{words.UNSPACED}]"
_WORD = re.compile(f"{_CHARACTER}+")
# A backslash before a lone letter is an escape, and no part of a path.
_JOINED = re.compile(rf"{_CHARACTER}++(?:(?:[./@:-]|\\(?!\w\b))++{_CHARACTER}++)*+")
# A path, address or dotted name; snake case; camel case; a code in capitals; an id or figure.
_NAME = re.compile(r"[./\\@]|[^\W_]_|_[^\W_]|[a-z][A-Z]|^[A-Z]{5,}$|\d")
_SHORTEST, _LONGEST = 4, 200


class LackedName(Struct, frozen=True):
    """A name that a reply used and its request did not hold."""

    name: str
    compaction: int  # the attempt that took it, counted from 1
    since: str  # the id of the first call after that attempt


class _Loss(NamedTuple):
    """One compaction, and through `earlier` those before it on its branch."""

    number: int
    since: str
    names: set[str]
    earlier: "_Loss | None"


def names_in(text: str) -> set[str]:
    found = {*_JOINED.findall(text), *_WORD.findall(text)}
    return {name for name in found if _SHORTEST <= len(name) <= _LONGEST and _NAME.search(name)}


def names_used(reply: Message) -> set[str]:
    """The names in the arguments of a reply's tool calls. An argument's own name comes from its tool."""
    if not reply.header.calls:
        return set()
    calls = [part for part in reply.parts if part.kind == "tool_call"]
    texts = [[part.text] if part.type else texts_in(part.arguments) for part in calls]
    return names_in("\n".join(text for of_call in texts for text in of_call))


def texts_in(json: object) -> Iterable[str]:
    """Every value in some JSON, as text."""
    pending = [json]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            yield str(value)


class Losses:
    """Follows one log, and knows which names its compactions have taken."""

    def __init__(self) -> None:
        self._attempts = 0
        self._positions = [0]  # where the last loss on the live branch changed
        self._losses: list[_Loss | None] = [None]  # and what it became
        self._read = 0
        self._taken: set[str] = set()  # on any branch
        self._names: dict[int, set[str]] = {}  # of what the last compaction left, by position
        self._texts: dict[int, str] = {}  # of the context's messages, by position

    def follow(self, log: Log, state: State, call: str) -> None:
        """Take in the events up to this state, from which `call` was made. This blocks."""
        if state.manifest_position <= self._read:
            return
        for record in log.records(self._read):
            header, last = record.header, self._losses[-1]
            if isinstance(header, RewindHeader):
                last = self._losses[bisect_right(self._positions, header.to) - 1]
            elif isinstance(header, CompactionHeader):
                self._attempts += not header.start
                if header.manifest:
                    last = _Loss(self._attempts, call, self._taken_at(log, header.seq), last)
            if last is not self._losses[-1]:
                self._positions.append(header.seq)
                self._losses.append(last)
            if header.seq == state.manifest_position:
                break
        self._read, self._texts = state.manifest_position, {}

    def lacked(self, used: set[str], state: State, opening: str) -> list[LackedName]:
        """Those of these names that were taken, and are in neither the context nor `opening`."""
        found = []
        for name in sorted(used & self._taken):
            loss = self._losses[-1]
            while loss and name not in loss.names:
                loss = loss.earlier
            if loss and not _holds(opening, name) and not self._is_in(state, name):
                found.append(LackedName(name, loss.number, loss.since))
        return found

    def _taken_at(self, log: Log, position: int) -> set[str]:
        before, after = log.state(position - 1).messages, log.state(position).messages
        known = self._names
        self._names = {m.position: known.get(m.position) or names_in(_text(m)) for m in after}
        gone = [message for message in before if message.position not in self._names]
        # Messages share most of their words, so those not yet read are read as one text.
        names = names_in("\n".join([_text(m) for m in gone if m.position not in known]))
        names = names.union(*(known.get(m.position, ()) for m in gone)).difference(*self._names.values())
        self._taken |= names
        return names

    def _is_in(self, state: State, name: str) -> bool:
        for message in state.messages:
            if message.position not in self._texts:
                self._texts[message.position] = _text(message)
            if _holds(self._texts[message.position], name):
                return True
        return False


def _text(message: Message) -> str:
    """What a model can read of a message. Old thinking is left out of requests, so it is left out here."""
    others = (part.text for part in message.parts if part.kind in ("compaction", "file", "other"))
    return "\n".join([words.searched_text(message), *others])


def _holds(text: str, name: str) -> bool:
    """Whether the text has the name as a whole, and not only inside a longer word or number."""
    start = text.find(name)
    while start >= 0:
        end = start + len(name)
        if not _WORD.search(text[max(start - 1, 0) : start] + text[end : end + 1]):
            return True
        start = text.find(name, start + 1)
    return False
