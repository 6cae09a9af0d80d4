"""Recognising erased text in a body that does not name its source."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.log.events import Details, MessageHeader, Record
from turnlog.log.messages import Part
from turnlog.projections.stored import as_message

# Shorter text, such as "ok", turns up by chance. Text with a digit, such as a PIN, does so less often.
_SHORTEST = 8
_SHORTEST_WITH_DIGIT = 4
_NOT_TEXT = ("model", "role", "type")  # the fields that hold a provider's own words
_DAMAGE = (TurnlogError, msgspec.DecodeError, UnicodeDecodeError)  # a damaged body must still be erasable


class Traces(Struct):
    """The text that a redaction erases. It is held in memory only."""

    texts: set[str] = set()  # looked for in requests, outcomes, titles and data
    data_texts: set[str] = set()  # the app's own words, which are looked for only in its data
    titles: list[str] = []
    data: list[object] = []

    def copy(self) -> "Traces":
        return Traces({*self.texts}, {*self.data_texts}, [*self.titles], [*self.data])

    def add_texts(self, texts: Iterable[str]) -> None:
        self.texts.update(_spellings(texts))

    def add_update(self, details: Details, before: Details) -> None:
        """Take in what an update set, and not what it carried over from the one before."""
        if (details.title, details.data) == (before.title, before.data):
            before = Details()
        if details.title not in (None, before.title):
            self.titles.append(str(details.title))
            self.add_texts(self.titles[-1:])
        if details.data not in (None, before.data):
            self.data.append(details.data)
            self.data_texts.update(_spellings(strings(details.data)))

    def are_in(self, value: object) -> bool:
        """Whether a JSON value quotes any of the texts whole."""
        return _quotes("\0".join(strings(value)), self.texts)

    def removed_from(self, details: Details) -> Details:
        """What is left of a title and data."""
        title = None if details.title in self.titles or self.are_in(details.title) else details.title
        data = None if details.data in self.data else _pruned(details.data, self.texts | self.data_texts)
        return replace(details, title=title, data=data)


def is_distinctive(text: str) -> bool:
    return len(text) >= _SHORTEST or (len(text) >= _SHORTEST_WITH_DIGIT and any(map(str.isdigit, text)))


def _spellings(texts: Iterable[str]) -> Iterator[str]:
    """Each distinctive text as it is, and as it reads after `json.dumps` or `repr`."""
    for text in filter(is_distinctive, map(str.strip, texts)):
        yield text
        for quoted in (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)):
            yield quoted[1:-1]


def _quotes(text: str, quotes: Iterable[str]) -> bool:
    """A short quote counts only where it stands alone: "2024" is not in "12024" or "2024-05-01"."""
    return any(
        len(quote) >= _SHORTEST or re.search(rf"(?<![\w-]){re.escape(quote)}(?![\w-])", text, re.ASCII)
        for quote in quotes
        if quote in text
    )


def _pruned(value: object, quotes: set[str]) -> object:
    """A JSON value less the keys and strings that hold a quote."""

    def stays(item: object) -> bool:
        return not (isinstance(item, str) and _quotes(item, quotes))

    if isinstance(value, dict):
        return {key: _pruned(item, quotes) for key, item in value.items() if stays(key) and stays(item)}
    if isinstance(value, list):
        return [_pruned(item, quotes) for item in value if stays(item)]
    return value if stays(value) else None


def strings(value: object) -> Iterator[str]:
    """The text in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not (key in _NOT_TEXT and isinstance(item, str)):
                yield from strings(item)


def value_of(record: Record) -> object:
    """A body as JSON, or `None` if it cannot be read."""
    with suppress(*_DAMAGE):
        return values.decode(record.body)
    return None


def details_of(record: Record) -> Details:
    with suppress(*_DAMAGE):
        return msgspec.json.decode(record.body, type=Details)
    return Details()


def parts_of(record: Record) -> tuple[Part, ...]:
    """The parts of a message or of its placeholder. An item of a request need not be a message."""
    with suppress(*_DAMAGE):
        if isinstance(record.header, MessageHeader):
            return as_message(record.header, record.body).parts
    return ()


def texts_of(parts: Iterable[Part]) -> Iterator[str]:
    """What a quotation of these parts would hold. Other calls of a tool may well have the same arguments."""
    for part in parts:
        if part.kind != "tool_call":
            yield from filter(None, (part.text, part.data, part.url))
            yield from texts_of(part.files)
