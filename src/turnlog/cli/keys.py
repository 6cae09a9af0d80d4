"""Where the commands get encryption keys. Never from their arguments, which other users can see."""

import os
from codecs import BOM_UTF8
from pathlib import Path

from turnlog.encryption.keys import KEY_BYTES
from turnlog.errors import InvalidOptions

KEY, KEY_FILE = "TURNLOG_ENCRYPTION_KEY", "TURNLOG_ENCRYPTION_KEY_FILE"


def from_environment() -> list[bytes | str]:
    """The keys, the newest first. A variable that is set and empty gives a key that is then refused."""
    if KEY in os.environ and KEY_FILE in os.environ:
        raise InvalidOptions(f"{KEY} and {KEY_FILE} are both set; unset one")
    if KEY in os.environ:
        return [*os.environ[KEY].replace(",", " ").split()] or [""]
    if KEY_FILE not in os.environ:
        return []
    try:
        content = Path(os.environ[KEY_FILE]).read_bytes()
    except OSError as error:  # its own text has the path, which may be a key in the wrong variable
        raise InvalidOptions(f"the file that {KEY_FILE} names cannot be read: {error.strerror}") from None
    if len(content) == KEY_BYTES:
        return [content]
    return [*content.removeprefix(BOM_UTF8).split()] or [""]
