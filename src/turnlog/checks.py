"""Checks of the plain arguments that callers give."""

import sys
from collections.abc import Callable, Mapping

from turnlog.errors import InvalidOptions, LimitExceeded, shown

MAX_NAME_BYTES = 1024
MAX_LABELS = 50
_YEAR_9999 = 253_370_764_800  # in seconds since 1970; a `datetime` goes little further


def name(what: str, value: object) -> str:
    """An id, an owner or a key: text that every back end can index."""
    if not isinstance(value, str) or not value:
        raise InvalidOptions(f"{what} is {shown(value)}, and must be text that is not empty")
    try:
        encoded = value.encode()
        fits = len(encoded) <= MAX_NAME_BYTES and "\0" not in value
    except UnicodeEncodeError:
        fits = False
    if not fits:
        raise InvalidOptions(
            f"{what} is {shown(value)}, and must be valid Unicode of at most {MAX_NAME_BYTES} bytes, no NUL"
        )
    return encoded.decode()  # a plain `str`, also for a subclass or an enum


def optional_name(what: str, value: object) -> str | None:
    return None if value is None else name(what, value)


def labels(given: object) -> dict[str, str | None]:
    """Labels to set or to select by. `None` stands for the lack of one."""
    if not isinstance(given, Mapping):
        raise InvalidOptions(f"labels is {shown(given)}, and must be a dict such as {{'tenant': 'acme'}}")
    if len(given) > MAX_LABELS:
        raise LimitExceeded(
            "LIMIT_EXCEEDED", f"there are {len(given):,} labels, and the limit is {MAX_LABELS}"
        )
    return {label(key): optional_name(f"the label {shown(key)}", value) for key, value in given.items()}


def label(value: object) -> str:
    """A label's name. On the command line, `=` parts it from its value, and `,` from the next name."""
    checked = name("a label's name", value)
    if "=" in checked or "," in checked:
        raise InvalidOptions(f"a label's name is {shown(value)}, and must hold no '=' or ','")
    return checked


def optional_function(what: str, value: object, argument: str) -> None:
    if value is not None and not callable(value):
        raise InvalidOptions(f"{what} is {shown(value)}, and must be a function of {argument}")


def count(what: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    if type(value) is not int or not least <= value <= most:
        raise InvalidOptions(f"{what} is {shown(value)}, and must be a whole number of at least {least}")
    return value


def seconds(what: str, value: object, least: float = 0.0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
        raise InvalidOptions(f"{what} is {shown(value)}, and must be a number of seconds of at least {least}")
    return float(min(value, sys.float_info.max))


def clock(given: Callable[[], float]) -> Callable[[], float]:
    """A caller's clock, as one whose every reading is checked, since a bad time would be stored for good."""

    def read() -> float:
        now = given() if callable(given) else None
        if not isinstance(now, int | float) or not 0 <= now < _YEAR_9999:
            raise InvalidOptions(
                f"clock is {shown(given)}, and must be a function that gives the seconds since 1970"
            )
        return now

    return read
