"""What a route is given, and what it gives."""

import re
import time
from collections.abc import Callable, Iterable
from datetime import date
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from turnlog.errors import InvalidOptions, shown


class Response(Struct, frozen=True):
    body: bytes
    media_type: str = "text/html; charset=utf-8"
    status: int = 200
    headers: dict[str, str] = {}


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), "application/json", status)


class Query(dict[str, str]):
    """An address's parameters. Those that were left blank are not in it."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(pairs)
        self.began = time.monotonic()

    def number(self, name: str) -> int:
        text = self.get(name, "0")
        if not (text.isascii() and text.isdecimal() and len(text) < 10):
            raise InvalidOptions(f"{name} is {shown(text)}, and must be a whole number")
        return int(text)

    def selection(self) -> dict[str, Any]:
        """The filters, as the keyword arguments of the store's methods."""
        return {name: read(self[name]) for name, read in FILTERS.items() if name in self}

    def address(self, route: str, **changes: object) -> str:
        """Of another page under the same filters."""
        kept = {name: self[name] for name in FILTERS if name in self} | changes
        return f"{route or './'}?{urlencode({name: value for name, value in kept.items() if value})}".rstrip(
            "?"
        )


def _labels(text: str) -> dict[str, str | None]:
    labels: dict[str, str | None] = {}
    # A value may hold a comma, so only one that comes before another name divides.
    for item in re.split(r",\s*(?=![^,=]+(?:,|$)|[^,=]+=)", text.strip()):
        name, _, value = item.partition("=")
        if not value and not name.startswith("!"):
            raise InvalidOptions(f"the label is {shown(item)}, and must be like tenant=acme, or !hold")
        labels[name if value else name[1:]] = value or None
    return labels


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InvalidOptions(f"the date is {shown(text)}, and must be like 2026-01-31") from None


FILTERS: dict[str, Callable[[str], object]] = {"owner": str, "labels": _labels, "since": _day, "until": _day}
