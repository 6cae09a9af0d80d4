"""Many similar lists of numbers, packed so that the page's size does not grow with their total length."""

from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import ne

_Packed = tuple[int, int, list[tuple[int, int]]]  # an earlier list, how much of it to keep, ranges to add


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many leading items are the same in both."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length
    return next(compress(count(), map(ne, one, other)))


class PackedLists:
    """`unpack` in the page's `data.js` reads them back. Number 0 is the empty list."""

    def __init__(self) -> None:
        self.packed: list[_Packed] = [(0, 0, [])]
        self._last: dict[Hashable, tuple[int, list[int]]] = {}

    def add(self, series: Hashable, items: list[int]) -> int:
        """Store a list as its difference from the last one of its series, and give its number."""
        number, last = self._last.get(series, (0, []))
        if not items or items == last:
            return number if items else 0
        shared = shared_length(last, items)
        ranges: list[tuple[int, int]] = []
        for item in items[shared:]:
            start = ranges.pop()[0] if ranges and ranges[-1][1] == item else item
            ranges.append((start, item + 1))
        self._last[series] = len(self.packed), items
        self.packed.append((number if shared else 0, shared, ranges))
        return len(self.packed) - 1
