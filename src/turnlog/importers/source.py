"""What every reader of a layout is given, and what it gives."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import IO, Any

from msgspec import Struct, field

from turnlog.errors import TurnlogError
from turnlog.ingest.entries import Entry

_MAX_LISTED = 100  # problems of one file
_MAX_ID = 200
_TEXT_FIELDS = ("body", "content", "input", "message", "output", "prompt", "result", "summary", "text")
_PLACES = ("cwd", "gitBranch")  # every record of a log has these, and they may hold spaces
_PROSE = re.compile(r"\s|[^\x00-\x7f]").search
_EPOCH_TEXT = re.compile(r"\s*\d{9,}(\.\d*)?\s*").fullmatch
_MILLISECONDS = 10**11  # as seconds, this would be in the year 5138

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class File(Struct, frozen=True):
    """A file that has been found and recognised."""

    name: str
    stem: str
    size: int
    layout: str
    open: Opener


class Problem(Struct, frozen=True):
    """Something that could not be imported. `line` is 0 where it concerns the whole file."""

    file: str
    line: int
    code: str
    message: str

    @staticmethod
    def of(file: str, error: TurnlogError) -> "Problem":
        return Problem(file, getattr(error, "line", 0), error.code, error.message)

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


class Source(Struct):
    """An open file, and what was not imported from it."""

    file: IO[bytes]
    name: str  # for messages
    stem: str  # for the ids of conversations that have none
    format: str | None = None  # of plain messages, where the user has named it
    others: Sequence[File] = ()  # all the files of the import, as one log may go on from another
    skipped: Counter[str] = field(default_factory=Counter)
    problems: list[Problem] = []

    def skip(self, what: str) -> None:
        self.skipped[what[:80]] += 1

    def unknown(self, line: int, what: str, value: object) -> None:
        """Skip something of a kind that is not known. If it may hold content, that kind is a problem."""
        self.skip(what)
        if any(_is_content(name, text) for name, text in strings(value)):
            cause = f"{what[:80]} may hold content, and this version of turnlog cannot import them"
            if not any(problem.message == cause for problem in self.problems):
                self.damaged(line, TurnlogError("INVALID_FILE", cause))

    def time(self, value: object) -> datetime | None:
        """A `moment`. One that cannot be read is counted."""
        time = moment(value)
        if value and time is None:
            self.skip("times that cannot be read")
        return time

    def damaged(self, line: int, error: TurnlogError) -> None:
        if len(self.problems) < _MAX_LISTED:
            self.problems.append(Problem(self.name, line, error.code, error.message))
        else:
            self.skip("further damaged lines")


class Found(Struct, frozen=True):
    """A conversation in a file. `entries` starts afresh each time that it is iterated."""

    id: str
    entries: Iterable[Entry]
    named: bool = True  # the id is its own, and not made from the file's name
    parent: str | None = None  # of a sub-agent: the id of the conversation that it worked for


def strings(value: object) -> Iterator[tuple[str, str]]:
    """Every string within a value, with the name of the nearest field that holds it."""
    pending = [("", value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [(name, item) for item in value if item]


def _is_content(name: str, text: str) -> bool:
    """Whether a string may be the text of a message, unlike an id, a time or a setting."""
    return bool(text) and name not in _PLACES and (name.lower().endswith(_TEXT_FIELDS) or bool(_PROSE(text)))


def at(value: Any, *names: str) -> Any:
    """A nested field; `None` where any step of the way is missing."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def usable_id(value: object) -> str | None:
    """An id as a file gives it, in a form that a store takes and a terminal shows."""
    if type(value) not in (str, int):
        return None
    return "".join([c if c.isprintable() else "_" for c in str(value)[:_MAX_ID]]) or None


def moment(value: Any) -> datetime | None:
    """A time from ISO 8601 text (UTC, where it names no zone) or seconds or milliseconds since 1970."""
    try:
        value = float(value) if isinstance(value, str) and _EPOCH_TEXT(value) else value
        value = value / 1000 if isinstance(value, int | float) and value > _MILLISECONDS else value
        time = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None
    return time if 1970 <= time.year < 9999 else None  # programs write the calendar's ends for "no time"
