"""Telling copies of erased text from what only reads the same."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.log.events import Details
from turnlog.projections.redaction.traces import SHORTEST, Traces, fields_of, squeezed

_Path = tuple[str, ...]  # the keys that lead to a value
_TITLE, _DATA, _BODY = ("title",), ("data",), ("body",)


class Copies:
    """Finds traces in the bodies of one log. Give it them oldest first, each with its time."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._first_stored: dict[tuple[_Path, str], int] = {}  # of the values that match a trace

    def are_in(self, value: object, time: int) -> bool:
        """Whether part of a request, a summary or an outcome holds a copy."""
        return any(self._is_copy(item, path, time) for item, path in _nested(value, _BODY))

    def removed_from(self, details: Details, time: int) -> Details:
        """What is left of a title and data."""
        is_erased = details.title in self._traces.titles or self._is_copy(details.title, _TITLE, time)
        data = None if details.data in self._traces.data else self._pruned(details.data, _DATA, time)
        return replace(details, title=None if is_erased else details.title, data=data)

    def _pruned(self, value: object, path: _Path, time: int) -> object:
        """Data less its copies. An object keeps every entry, so that the app can still read it."""
        if self._is_copy(value, path, time):
            return None
        if isinstance(value, list):
            return [self._pruned(item, path, time) for item in value if not self._is_copy(item, path, time)]
        if not isinstance(value, dict):
            return value
        left: dict[str, object] = {}
        for key, item in value.items():
            name = key
            if any(not since and _quotes(key, text) for text, since in self._traces.texts.items()):
                name = "[redacted]"  # the key is itself the unmistakable text
                while name in left or name in value:
                    name += "_"
            left[name] = self._pruned(item, (*path, key), time)
        return left

    def _is_copy(self, value: object, path: _Path, time: int) -> bool:
        """A value that is only carried over, as data is by each update, is as old as its first appearance."""
        since = min(self._matches(value, path), default=None)
        if not since:
            return since == 0
        return self._first_stored.setdefault((path, repr(value)), time) >= since

    def _matches(self, value: object, path: _Path) -> Iterator[int]:
        """For each trace that this value matches, the time from which that makes it a copy."""
        traces, in_data = self._traces, path[:1] == _DATA
        if isinstance(value, str):
            yield from (since for text, since in traces.texts.items() if _quotes(value, text))
            bare = squeezed(value) if traces.dumps else ""
            yield from (since for dump, since in traces.dumps.items() if dump in bare)
            if path == _TITLE and value.strip() in traces.wholes:
                yield traces.wholes[value.strip()]
            if in_data and any(_quotes(value, text) for text in traces.data_texts):
                yield 0
        elif isinstance(value, dict | list):
            yield from (since for document, since in traces.documents if document == value)
        elif type(value) in (int, float) and (digits := str(value)) in traces.wholes:
            is_long = len(digits) >= SHORTEST  # a request's short numbers are settings, such as `max_tokens`
            if is_long or (in_data and digits in traces.texts):
                yield traces.wholes[digits]


def _nested(value: object, path: _Path) -> Iterator[tuple[object, _Path]]:
    yield value, path
    if isinstance(value, list):
        for item in value:
            yield from _nested(item, path)
    elif isinstance(value, dict):
        for key, item in fields_of(value):
            yield from _nested(item, (*path, key))


def _quotes(text: str, quote: str) -> bool:
    """A short quote counts only where it stands alone: "2024" is not in "12024" or "2024-05-01"."""
    return quote in text and (
        len(quote) >= SHORTEST or bool(re.search(rf"(?<![\w-]){re.escape(quote)}(?![\w-])", text, re.ASCII))
    )
