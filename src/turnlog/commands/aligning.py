"""Which stored message each message of a host's list is, or is a new version of.

Messages are compared by what they say. A host spells a reply in its own way, drops its thinking and moves
cache marks, and none of that makes it another message.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from turnlog.formats.edits import REDACTED
from turnlog.log.derivation import is_stamped_summary
from turnlog.log.events import MessageHeader
from turnlog.log.messages import Flag, Message, Part
from turnlog.log.spans import Source, pick, singly

_NEARBY = 100  # how many stored messages a rewritten one is compared with
_LONG = 2000  # from this length on, a list's most repeated messages do not begin a match


class Gap(NamedTuple):
    """Where two lists differ, and the messages after that which both have. The last gap has none."""

    old: list[Message]
    new: list[Message]
    same: list[Message]


def is_erased(message: Message) -> bool:
    return bool(message.header.flags & Flag.ERASED)


def is_placeholder(message: Message) -> bool:
    return REDACTED in (message.text, *(part.text for part in message.parts))


def is_unspoken(message: Message) -> bool:
    """Whether it is only reasoning or a provider's own step, which many hosts never keep."""
    return message.role == "assistant" and all(part.kind in ("thinking", "other") for part in message.parts)


def is_request(message: Message) -> bool:
    return message.role == "user" and not message.header.results


def meaning(message: Message) -> Hashable:
    parts = message.parts
    text = "".join([part.text for part in parts if part.kind == "text"]).strip()
    return message.role, text, tuple([_gist(part) for part in parts if part.kind not in ("text", "thinking")])


def _gist(part: Part) -> Hashable:
    text = "".join(part.text.split()) if part.kind == "tool_call" else part.text
    return part.kind, part.id or part.name, text, part.data, part.url, tuple(map(_gist, part.files))


def _outline(header: MessageHeader) -> Hashable:
    """All that is left to know an erased message by. A host may have dropped a reply's thinking."""
    return header.role, header.calls, header.results, 0 if header.role == "assistant" else header.tokens


class Known:
    """Stored messages, to be recognised in a host's list."""

    def __init__(self, source: Source, messages: Sequence[Message]) -> None:
        self.messages = list(messages)
        # A placeholder has a size of its own, so the stored headers are read.
        erased = pick(source, singly([message.position for message in messages if is_erased(message)]))
        self._outlines = {
            r.header.seq: _outline(r.header) for r in erased if isinstance(r.header, MessageHeader)
        }

    def _key(self, stored: Message) -> Hashable:
        return self._outlines.get(stored.position) or meaning(stored)

    def is_same(self, stored: Message, given: Message) -> bool:
        if is_erased(stored):
            return is_placeholder(given) or self._outlines[stored.position] == _outline(given.header)
        return stored.wire == given.wire or meaning(stored) == meaning(given)

    def leading(self, given: Sequence[Message]) -> int | None:
        """How many of these messages the stored ones are, if the list begins with all of those."""
        count = 0
        for stored in self.messages:
            if count < len(given) and self.is_same(stored, given[count]):
                count += 1
            elif not is_unspoken(stored):
                return None
        return count

    def in_order(self, given: Sequence[Message]) -> list[Message]:
        """The list, with each step's tool results in the order of the log, which has them as they came."""
        places = {message.header.results: at for at, message in enumerate(self.messages)}
        ordered: list[Message] = []
        for are_results, group in groupby(given, lambda message: bool(message.header.results)):
            step = list(group)
            if are_results:
                step.sort(key=lambda message: places.get(message.header.results, len(self.messages)))
            ordered += step
        return ordered

    def find(self, given: Iterable[Message]) -> list[Message | None]:
        """For each of these, the next stored message that it is, in order."""
        found: list[Message | None] = []
        for gap in self.gaps(list(given)):
            found += [*[None] * len(gap.new), *gap.same]
        return found

    def gaps(self, given: list[Message]) -> Iterator[Gap]:
        old = list(map(self._key, self.messages))
        said, outlines = set(old), set(self._outlines.values())

        def key(message: Message) -> Hashable:
            if message.position in self._outlines and is_erased(message):
                return self._key(message)
            own, outline = meaning(message), _outline(message.header)
            return outline if own not in said and outline in outlines else own

        new = list(map(key, given))
        old_at = new_at = 0
        for first, place, count in SequenceMatcher(None, old, new, len(new) > _LONG).get_matching_blocks():
            yield Gap(self.messages[old_at:first], given[new_at:place], self.messages[first : first + count])
            old_at, new_at = first + count, place + count


def inner_versions(old: Sequence[Message], new: Sequence[Message]) -> dict[int, Message]:
    """For the new messages of any gap but the last, by index: the stored ones that they rewrite."""
    if len(old) == len(new) and all(map(_may_become, old, new)):
        return dict(enumerate(old))
    found: dict[int, Message] = {}
    end = len(old)
    for index in reversed(range(len(new))):  # a host trims from the front, so the ends line up
        for at in reversed(range(max(0, end - _NEARBY), end)):
            is_prompt = old[at].role == "system"
            if _may_become(old[at], new[index]) and (is_prompt or _is_like(old[at], new[index])):
                found[index], end = old[at], at
                break
    if old and new and old[0].role == "system" and end and _may_become(old[0], new[0]):
        found.setdefault(0, old[0])
    return found


def last_versions(old: Sequence[Message], new: Sequence[Message], sent: int) -> dict[int, Message]:
    """The same for the last gap, where a message may simply be the next. No model got those after `sent`."""
    found: dict[int, Message] = {}
    asked = max((at for at, message in enumerate(old) if is_request(message)), default=-1)
    for index, (stored, given) in enumerate(zip(old, new, strict=False)):
        is_latest = index > asked or (
            index == len(old) - 1 and stored.position > sent and not is_erased(stored)
        )
        is_history = (len(new) > len(old) or is_erased(stored)) and _is_like(stored, given)
        if not (_may_become(stored, given) and (is_latest or is_history or stored.role == "system")):
            break
        found[index] = stored
    return found


def _may_become(stored: Message, given: Message) -> bool:
    is_same_kind = (stored.role, stored.header.results) == (given.role, given.header.results)
    return is_same_kind and not is_stamped_summary(stored.header)


def _is_like(stored: Message, given: Message) -> bool:
    old, new = stored.header, given.header
    if is_erased(stored) and is_placeholder(given):
        return True
    if old.results or old.calls:
        return (old.calls, old.results) == (new.calls, new.results)
    before, after = set(stored.text.split()), set(given.text.split())
    return 2 * len(before & after) >= max(len(before), len(after))
