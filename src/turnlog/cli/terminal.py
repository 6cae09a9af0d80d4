"""Printing that escapes control characters in stored text, and hides passwords."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import takewhile
from operator import eq

import click
import msgspec

# Control characters but tab and newline, those that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(://[^:/\s]*:)\S*(?=@)|(password=)[^&\s]+", re.IGNORECASE)
# Within one argument it is plain where a password ends, even if it has a space.
_TYPED_PASSWORD = re.compile(r"(://[^:/]*:)(.+)@|(password=)([^&]+)", re.IGNORECASE | re.DOTALL)


def safe(text: object) -> str:
    """The text with its control characters escaped, so that a terminal does not act on them."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def one_line(text: object, limit: int = 200) -> str:
    """`safe`, with each run of white space as one space, cut to `limit` characters."""
    line = " ".join(safe(str(text)[: 8 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def without_password(text: str, typed: Iterable[str] = ()) -> str:
    """The text with each URL's password as `***`. It may quote the arguments that were `typed`."""
    for argument in typed:
        for found in _TYPED_PASSWORD.finditer(argument):
            lead, password = filter(None, found.groups())
            first, *quotes = text.split(lead)
            text = f"{lead}***".join([first, *(_after(password, quote) for quote in quotes)])
    return _PASSWORD.sub(r"\1\2***", text)


def _after(password: str, quote: str) -> str:
    """What follows the password, which a message may have escaped or cut short."""
    forms = password, repr(password)[1:-1]
    shown = max(sum(takewhile(bool, map(eq, quote, form))) for form in forms)
    return quote[shown:]


def complain(code: str, message: str, typed: Iterable[str] = ()) -> None:
    """An error or a warning, as one line on standard error."""
    click.echo(f"turnlog: {code}: {one_line(without_password(message, typed), 2_000)}", err=True)


def write(data: bytes) -> None:
    """Put bytes on standard output as they are, whatever its encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def print_json(value: object) -> None:
    """Print a value, msgspec structs included, as indented JSON in which no control character is raw."""
    write(escaped(msgspec.json.format(msgspec.json.encode(value))) + b"\n")


def escaped(json: bytes) -> bytes:
    """The same JSON, with terminal controls and Unicode line separators escaped."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.decode()).encode()


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else one_line(value, 2_000)


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, where that is a terminal. Gives the function that moves it on by so much."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True, highlight=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
