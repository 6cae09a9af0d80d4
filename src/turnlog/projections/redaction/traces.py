"""What a copy of erased text would look like, in a body that does not name its source."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from unicodedata import east_asian_width

import msgspec
from msgspec import Struct

from turnlog import formats, values
from turnlog.errors import TurnlogError
from turnlog.log.events import Details, MessageHeader, Record
from turnlog.log.messages import Part
from turnlog.projections.stored import as_message

# Shorter text, such as "ok", turns up by chance. Text with a digit, such as a PIN, does so less often.
SHORTEST = 8
_SHORTEST_WITH_DIGIT = 4
_SHORTEST_UNMISTAKABLE = 24
_CODE = re.compile(r"\d{4}|\w@\w|[a-z]\d+[a-z]+\d", re.IGNORECASE)
_COMMON_NUMBER = re.compile(r"\b(?:(?:19|20)\d\d|\d\d?00+)\b")  # a year, or a round number
_SPACED_NUMBER = re.compile(r"\+?\d[\d -]{6,40}")
_DECORATION = " \n\"'`*#.“”"  # what an app strips from a model's title
_NOT_TEXT = ("model", "role", "type")  # the fields that hold a provider's own words
_DAMAGE = (TurnlogError, msgspec.DecodeError, UnicodeDecodeError)  # a damaged body must still be erasable


class Traces(Struct):
    """The text that a redaction erases. It is held in memory only.

    Each trace has the time from which a match is a copy. That is 0 where no match can be chance.
    """

    texts: dict[str, int] = {}  # looked for inside the strings of requests, outcomes, titles and data
    wholes: dict[str, int] = {}  # texts of any length, which may be a whole title or a number
    dumps: dict[str, int] = {}  # texts that are JSON, as they may be written out again, less white space
    documents: list[tuple[object, int]] = []  # the same, decoded
    data_texts: set[str] = set()  # the app's own words, which are looked for only in its data
    titles: list[str] = []
    data: list[object] = []

    def copy(self) -> "Traces":
        return Traces(*(field.copy() for field in msgspec.structs.astuple(self)))

    def add_texts(self, texts: Iterable[str], time: int) -> None:
        """Take in texts that first existed at `time`."""
        for text in filter(None, map(str.strip, texts)):
            since = 0 if is_unmistakable(text) else time
            digits = re.sub(r"\D", "", text) if _SPACED_NUMBER.fullmatch(text) else text
            _note(self.wholes, (text, digits), since)
            _note(self.texts, _spellings([text]), since)
            if is_distinctive(text) and (document := document_in(text)):
                self.documents.append((document, since))
                _note(self.dumps, map(squeezed, _dumps(document)), since)

    def add_answers(self, texts: Iterable[str], time: int) -> None:
        """Take in a side call's reply, which an app trims or takes apart before it stores it."""
        for text in texts:
            self.add_texts((text, text.strip(_DECORATION), *strings(document_in(text.strip()))), time)

    def add_update(self, details: Details, before: Details, time: int) -> None:
        """Take in what an update set, and not what it carried over from the one before."""
        if details == before:
            before = Details()
        if details.title not in (None, before.title):
            self.titles.append(str(details.title))
            self.add_texts(self.titles[-1:], time)
        if details.data not in (None, before.data):
            self.data.append(details.data)
            self.data_texts.update(_spellings(strings(details.data)))


def _note(traces: dict[str, int], texts: Iterable[str], since: int) -> None:
    for text in texts:
        traces[text] = min(since, traces.get(text, since))


def _length(text: str) -> int:
    """The length of a short text. A Chinese, Japanese or Korean character says more, and counts twice."""
    return len(text) + sum(east_asian_width(char) == "W" for char in text[:_SHORTEST_UNMISTAKABLE])


def is_distinctive(text: str) -> bool:
    """Whether text that holds this, and was stored after it, is likely to be a copy."""
    return _length(text) >= SHORTEST or (len(text) >= _SHORTEST_WITH_DIGIT and any(map(str.isdigit, text)))


def is_unmistakable(text: str) -> bool:
    """Whether this is too long, or too like a code or an address, to have been stored earlier by chance."""
    return (
        _length(text) >= _SHORTEST_UNMISTAKABLE
        or sum(map(str.isdigit, text)) >= SHORTEST
        or bool(_CODE.search(_COMMON_NUMBER.sub("", text)))
    )


def _spellings(texts: Iterable[str]) -> Iterator[str]:
    """Each distinctive text as it is, and as it reads after `json.dumps` or `repr`."""
    for text in filter(is_distinctive, map(str.strip, texts)):
        yield text
        for quoted in (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)):
            yield quoted[1:-1]


def document_in(text: str) -> object:
    """The object or list that a text spells in JSON, or `None`."""
    with suppress(*_DAMAGE, UnicodeEncodeError, RecursionError):
        return msgspec.json.decode(text) if text.startswith(("{", "[")) else None
    return None


def _dumps(document: object) -> Iterator[str]:
    with suppress(RecursionError):
        yield repr(document)
        for escape in (True, False):
            yield json.dumps(document, ensure_ascii=escape)
            yield json.dumps(document, ensure_ascii=escape, sort_keys=True)


def squeezed(text: str) -> str:
    return "".join(text.split())


def fields_of(value: dict[str, object]) -> Iterator[tuple[str, object]]:
    """The fields of a request or an outcome that may hold someone's text."""
    return ((key, item) for key, item in value.items() if not (key in _NOT_TEXT and isinstance(item, str)))


def strings(value: object) -> Iterator[str]:
    """The text in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, dict):
        for _, item in fields_of(value):
            yield from strings(item)


def reply_of(record: Record, format: str) -> Iterator[str]:
    """The text of the reply that a side call's outcome holds, and the arguments of its tool calls."""
    outcome = value_of(record)
    for body in (outcome.get("reply") or ()) if isinstance(outcome, dict) else ():
        with suppress(*_DAMAGE):
            yield from (part.text for part in formats.get(format).parse(body, checked=False).parts)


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
