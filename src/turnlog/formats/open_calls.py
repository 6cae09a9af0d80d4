"""Which of a step's calls a result answers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from turnlog.log.messages import Part

_Places = dict[object, list[int]]  # each list has its first place last, and loses answered ones lazily


class Waiting:
    """The calls that have no result yet, by their places in the step. `None` stands for an answered call."""

    def __init__(self, calls: Iterable[Part | None]) -> None:
        self._calls = {place: call for place, call in enumerate(calls) if call}
        self._by_key: _Places = {}
        for place, call in reversed(self._calls.items()):
            self._by_key.setdefault(call.key, []).append(place)

    def __contains__(self, place: int) -> bool:
        return place in self._calls

    def __iter__(self) -> Iterator[int]:
        return iter(self._calls)

    def find(self, result: Part) -> int | None:
        """The place of the first call that a result answers."""
        if (place := self._first(self._by_key, result.key)) is not None:
            return place
        # Gemini pairs by name, so one side may lack the other's id. An erased part has only its key.
        kinds: list[object] = [(result.name or result.id, False)]
        if not (result.id and result.name):
            kinds.append((result.name or result.id, True))
        if result.id is None:
            kinds.append(None)
        firsts = [self._first(self._by_name, kind) for kind in kinds]
        return min([place for place in firsts if place is not None], default=None)

    def answer(self, place: int) -> None:
        self._calls.pop(place, None)

    @cached_property
    def _by_name(self) -> _Places:
        """By name and whether the call has an id; under `None`, the erased ones."""
        places: _Places = {}
        for place, call in reversed(self._calls.items()):
            places.setdefault(None if call.name is None else (call.name, bool(call.id)), []).append(place)
        return places

    def _first(self, index: _Places, key: object) -> int | None:
        places = index.get(key)
        while places and places[-1] not in self._calls:
            places.pop()
        return places[-1] if places else None


def answered(calls: Sequence[Part | None], result: Part) -> int | None:
    """`Waiting.find`, for a single result."""
    return Waiting(calls).find(result)
