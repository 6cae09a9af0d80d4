"""Which tool call a result answers. Requests, the transcript, tool runs and redaction all ask here.

A call's key is its id, or its tool's name if the provider gave it no id. Calls of one model step that have
the same key are told apart by their slot, which counts them from 1. A call whose key is unique has slot 0.

1. A result that was stored with a slot answers the call in that slot, because its tool ran for that call.
2. Any other result answers the first open call with its key.
3. Failing that, it answers the first open call of the same tool, provided that one of the two has no id.
   Gemini pairs by name, so a call and its result need not both have an id.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from turnlog.log.messages import Part

_SLOTTED_ID = re.compile(r"(.+)#(\d{1,9})")


class OpenCalls:
    """The calls of one model step, numbered from 0, and which of them have no result yet.

    Matching all of a step's results takes time in proportion to their number.
    """

    def __init__(self, calls: Iterable[Part] = ()) -> None:
        self._count = 0
        self._open: dict[int, None] = {}  # an ordered set
        self._slots: defaultdict[str, list[int]] = defaultdict(list)
        # An answered call stays in these queues until a search finds it at the front.
        self._by_key: defaultdict[str, deque[int]] = defaultdict(deque)
        self._named_with_id: defaultdict[str, deque[int]] = defaultdict(deque)
        self._named_without_id: defaultdict[str, deque[int]] = defaultdict(deque)
        self._erased: deque[int] = deque()  # an erased call has kept only its key
        for call in calls:
            self.add(call)

    def __contains__(self, index: int) -> bool:
        return index in self._open

    def __iter__(self) -> Iterator[int]:
        return iter(self._open)

    def add(self, call: Part) -> None:
        index, key = self._count, call.call_key
        self._count += 1
        self._open[index] = None
        self._slots[key].append(index)
        self._by_key[key].append(index)
        if call.name is None:
            self._erased.append(index)
        else:
            (self._named_with_id if call.id else self._named_without_id)[call.name].append(index)

    def close(self, index: int) -> None:
        self._open.pop(index, None)

    def answer(self, result: Part, slot: int = 0) -> int | None:
        """Close the call that a result answers, and return its index."""
        index = self.with_key(result.call_key, slot)
        if index is None:
            index = self._with_name(result)
        if index is not None:
            self.close(index)
        return index

    def with_key(self, key: str, slot: int = 0) -> int | None:
        """The call in a slot, even if it has a result already, or else the first open call with the key."""
        same_key = self._slots.get(key, ())
        return same_key[slot - 1] if 0 < slot <= len(same_key) else self._first_open(self._by_key.get(key))

    def _with_name(self, result: Part) -> int | None:
        name = result.name or result.call_key  # an erased result has kept only its key, which may be a name
        queues = [self._named_without_id.get(name)]
        if not (result.id and result.name):
            queues.append(self._named_with_id.get(name))
        if result.id is None:
            queues.append(self._erased)
        return min([index for index in map(self._first_open, queues) if index is not None], default=None)

    def _first_open(self, queue: deque[int] | None) -> int | None:
        while queue and queue[0] not in self._open:
            queue.popleft()
        return queue[0] if queue else None


def can_answer(result: Part, call: Part) -> bool:
    """Whether the result would answer the call, if no other call were open."""
    return OpenCalls([call]).answer(result) is not None


def slots(keys: Sequence[str]) -> list[int]:
    """The slot of each call of a step, given their keys."""
    counts, seen = Counter(keys), Counter[str]()
    found = []
    for key in keys:
        seen[key] += 1
        found.append(seen[key] if counts[key] > 1 else 0)
    return found


def public_ids(keys: Sequence[str]) -> list[str]:
    """The id that an app knows each call of a step by: its key, then `#` and its slot if it has one."""
    return [f"{key}#{slot}" if slot else key for key, slot in zip(keys, slots(keys), strict=True)]


def key_and_slot(public_id: str) -> tuple[str, int]:
    """The reverse of `public_ids`."""
    match = _SLOTTED_ID.fullmatch(public_id)
    return (match[1], int(match[2])) if match else (public_id, 0)
