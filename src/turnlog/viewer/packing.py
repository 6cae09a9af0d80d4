"""The small forms in which the page is given its data."""

import re
from datetime import datetime

from turnlog.log.files import STUB
from turnlog.values import Json

_STUB = re.compile(STUB + r"\d{5}=*")


class Texts:
    """Each text once. What refers to one has its number, and 0 is the empty text."""

    def __init__(self) -> None:
        self.numbers = {"": 0}

    def __call__(self, text: str | None) -> int:
        shown = _STUB.sub("[file data left out]", text) if text and STUB in text else text or ""
        return self.numbers.setdefault(shown, len(self.numbers))


def some(**fields: object) -> Json:
    """The fields that say something, with times in milliseconds."""
    return {
        name: int(value.timestamp() * 1000) if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value
    }


def unusual(status: str) -> str | None:
    return None if status == "complete" else status
