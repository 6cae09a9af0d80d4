"""The keys that a user gives. No error repeats one."""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from types import EllipsisType

from turnlog.errors import InvalidOptions

KEY_BYTES = 32

Keys = bytes | str | Sequence[bytes | str]


def checked(given: Keys | EllipsisType) -> list[bytes]:
    """`None` and an empty list are refused, so that a missing setting never leaves a store unencrypted."""
    if given is ...:
        return []
    return [_key(key) for key in (given if isinstance(given, list | tuple) and given else [given])]


def _key(given: object) -> bytes:
    if isinstance(given, bytes) and len(given) == KEY_BYTES:
        return given
    if isinstance(given, bytes | str):
        with suppress(ValueError):
            text = (given if isinstance(given, str) else given.decode()).strip()
            is_hex = len(text) == 2 * KEY_BYTES
            key = bytes.fromhex(text) if is_hex else b64decode(text.rstrip("=") + "=", "-_", validate=True)
            if len(key) == KEY_BYTES:
                return key
    raise InvalidOptions(
        f"an encryption key must be {KEY_BYTES} random bytes, or their hex or base64; "
        "make one with `openssl rand -hex 32`"
    )
