"""JSON values on their way in: what is accepted, its limits, and the bytes that are stored."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from turnlog.errors import TurnlogError, shown

Json = dict[str, Any]

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200
MAX_VALUES = 4_000_000  # keys too: an empty list is three bytes of JSON, and twenty times that in memory
MAX_DIGITS = 4299  # with a sign, the longest whole number that Python reads back
_TOO_LARGE = 10**MAX_DIGITS
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)

# Fields that SDK helpers add to what the provider sent. A provider refuses them in a request.
_SDK_ONLY = {"parsed", "parsed_arguments", "parsed_output", "snapshot", "sdk_http_response"}
_SDK_ONLY |= {"automatic_function_calling_history"}

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
copy = msgspec.to_builtins  # new containers around the same strings, which is all that a copy needs


def freeze(value: object, what: str = "the message") -> tuple[bytes, Any]:
    """Return a value's compact JSON and a private copy of it, or refuse what JSON cannot hold."""
    try:
        data = encode(value)
        check_count(data, what)
        private = decode(data) if len(data) <= MAX_BYTES else value
        # The encoder turns NaN into null, bytes into base64 and so on: only a round trip proves plain JSON.
        exact = private == value
    except (TypeError, ValueError, RecursionError, OverflowError):
        exact = False
    if not exact or (len(data) > 2 * MAX_DEPTH and _too_deep(private, MAX_DEPTH)):
        private = plain(value, what)
        data = encode(private)
        check_count(data, what)
    if len(data) > MAX_BYTES:
        raise TurnlogError(
            "LIMIT_EXCEEDED",
            f"{what} is {len(data):,} bytes of JSON and the limit is {MAX_BYTES:,}; "
            "store large files elsewhere and refer to them",
        )
    return data, private


def check_count(data: bytes, what: str) -> None:
    """Refuse JSON, or the start of it, that holds too many values. It builds none of them."""
    if len(data) <= MAX_VALUES or _marks(data) <= MAX_VALUES:
        return
    if _marks(_STRING.sub(b"0", data, MAX_VALUES + 1)) > MAX_VALUES:
        raise TurnlogError(
            "LIMIT_EXCEEDED",
            f"{what} holds more than {MAX_VALUES:,} JSON values; split it, or give large data as text",
        )


def _marks(data: bytes) -> int:
    """One of these comes before every value and key, and nothing follows an empty bracket."""
    return sum(map(data.count, b"[{,:")) - data.count(b"[]") - data.count(b"{}")


def plain(value: object, what: str = "the message", depth: int = 0) -> Any:
    """Copy a value as plain JSON: SDK objects become dicts, tuples lists, and broken text whole."""
    if depth > MAX_DEPTH:
        raise TurnlogError(
            "LIMIT_EXCEEDED", f"{what} is nested more than {MAX_DEPTH} levels deep; flatten it"
        )
    if isinstance(value, str):
        return whole(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if abs(value) >= _TOO_LARGE:
            raise TurnlogError(
                "LIMIT_EXCEEDED", f"{what} holds a number of more than {MAX_DIGITS:,} digits; give it as text"
            )
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TurnlogError(
                    "INVALID_MESSAGE", f"{what} has the key {shown(key)}; JSON keys are strings"
                )
        return {whole(key): plain(item, what, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, what, depth + 1) for item in value]
    if hasattr(value, "model_dump") and not isinstance(value, type):
        try:
            dumped = _dumped(value)
        except (TypeError, ValueError) as error:
            raise TurnlogError(
                "INVALID_MESSAGE", f"{what} holds a {type(value).__name__} that has no JSON form: {error}"
            ) from error
        return plain(dumped, what, depth)
    found = repr(value) if isinstance(value, float | type) else f"a value of type {type(value).__name__}"
    raise TurnlogError(
        "INVALID_MESSAGE", f"{what} holds {found}, which JSON cannot hold; convert it to plain data"
    )


def _dumped(model: Any) -> object:
    """A pydantic model as JSON. A provider SDK's comes out as it was on the wire, less what the SDK added."""
    if hasattr(model, "to_json_dict"):  # google-genai, whose own JSON mode changes the base64 alphabet
        return copy(model.model_dump(by_alias=True, exclude_none=True, exclude=_SDK_ONLY, warnings=False))
    if hasattr(model, "to_dict") and hasattr(model, "to_json"):  # openai, anthropic and their kin
        fields = _wire_names(model.__class__)
        found = {
            fields[name]: value
            for name, value in vars(model).items()
            if name in fields and name in model.model_fields_set
        }
        extra = {name: value for name, value in (model.model_extra or {}).items() if name not in _SDK_ONLY}
        return {name: _dated(value) for name, value in (found | extra).items()}
    return model.model_dump(mode="json", by_alias=True, warnings=False)


@lru_cache(maxsize=1024)
def _wire_names(model: Any) -> dict[str, str]:
    return {name: info.alias or name for name, info in model.model_fields.items() if name not in _SDK_ONLY}


def _dated(value: object) -> object:
    return copy(value) if hasattr(value, "isoformat") else value


def whole(text: str) -> str:
    """Replace each half of a surrogate pair that stands alone with U+FFFD."""
    if type(text) is str and text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _too_deep(value: object, room: int) -> bool:
    if type(value) is dict:
        value = value.values()
    elif type(value) is not list:
        return False
    for item in value:  # noqa: SIM110 (a generator costs twice as much, on every append)
        if room == 0 or (type(item) is not str and _too_deep(item, room - 1)):
            return True
    return False
