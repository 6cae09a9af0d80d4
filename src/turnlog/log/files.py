"""Taking files out of a body, so that each is stored once, and putting them back byte for byte.

A file is a long run of base64 that ends a JSON string, which is how every format spells one. It is stored
decoded, so it is the same file in any alphabet, with or without padding, line breaks or a `data:` prefix.

What stays is the body's skeleton: the same JSON, with a short stub where each file was. It is stored with a
list of the files after it, between two NULs. The SQL views stop at the first NUL, so they show the
skeleton. A JSON parser refuses the whole, so no reader can take a stub for the file.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from turnlog import values

MIN_CHARACTERS = 4096  # of base64, which is 3 KB of file
STUB = "turnlogFile"  # then five digits, which together are valid base64
_MAX_FILES = 100_000  # in one body; any more stay where they are

_PROBE = MIN_CHARACTERS // 2
_is_base64 = re.compile(rb"[\w+/\\-]{256}").match
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class Spelling(Struct, frozen=True, array_like=True):
    """How one body wrote a file's bytes. Padding is left in the skeleton."""

    url_safe: bool
    width: int  # of a line, or 0 where there is only one
    line_break: str  # as JSON escapes it

    def write(self, data: bytes) -> bytes:
        text = b2a_base64(data, newline=False).rstrip(b"=")
        if self.url_safe:
            text = text.translate(_TO_URL_SAFE)
        if not self.width:
            return text
        lines = [text[start : start + self.width] for start in range(0, len(text), self.width)]
        return self.line_break.encode().join(lines)


class Place(Struct, frozen=True, array_like=True):
    """Where in a skeleton a file's stub is."""

    offset: int
    id: str
    spelling: Spelling


_decode_places = msgspec.json.Decoder(list[Place]).decode


class Skeleton(Struct, frozen=True):
    text: bytes
    places: list[Place]

    @staticmethod
    def of(body: bytes, keep: Callable[[bytes], str]) -> "Skeleton":
        """Take the files out of a body. `keep` is given each one's bytes, and gives its id."""
        text, done = bytearray(), 0
        places: list[Place] = []
        for number, (start, end, spelling, data) in zip(range(_MAX_FILES), _files_in(body), strict=False):
            text += body[done:start]
            places.append(Place(len(text), keep(data), spelling))
            text += stub(number).encode()
            done = end
        return Skeleton(bytes(text) + body[done:] if places else body, places)

    @staticmethod
    def parse(stored: bytes) -> "Skeleton":
        """Raises `msgspec.DecodeError` for a list of files that is damaged."""
        if not stored.endswith(b"\0"):
            return Skeleton(stored, [])
        text, _, places = stored[:-1].partition(b"\0")
        return Skeleton(text, _decode_places(places))

    def stored(self) -> bytes:
        return b"%b\0%b\0" % (self.text, values.encode(self.places)) if self.places else self.text

    def filled(self, fetch: Callable[[str], bytes], only_in: str | None = None) -> bytes:
        """The body with its files back: all of them, or those whose stubs are in the text `only_in`."""
        pieces: list[bytes] = []
        done = 0
        for number, place in enumerate(self.places):
            if only_in is None or stub(number) in only_in:
                pieces += (self.text[done : place.offset], place.spelling.write(fetch(place.id)))
                done = place.offset + len(stub(number))
        return b"".join([*pieces, self.text[done:]])


def stub(number: int) -> str:
    return f"{STUB}{number:05}"


def _files_in(body: bytes) -> Iterator[tuple[int, int, Spelling, bytes]]:
    """Each file's start, end, spelling and bytes. Prose costs one failed match for every few kilobytes."""
    probe = done = 0
    while (probe := probe + _PROBE) < len(body):
        if not _is_base64(body, probe):
            continue
        start = max(body.rfind(b'"', done, probe), body.rfind(b",", done, probe)) + 1
        probe = done = body.find(b'"', probe) % (len(body) + 1)
        if start and done - start >= MIN_CHARACTERS and (found := _read(body[start:done])):
            length, spelling, data = found
            yield start, start + length, spelling, data


def _read(text: bytes) -> tuple[int, Spelling, bytes] | None:
    """How much of this text is base64, its spelling and its bytes, if they give exactly that text back."""
    width = max(text.find(b"\\", 0, 256), 0)
    line_break = "" if not width else r"\r\n" if text.startswith(rb"\r", width) else r"\n"
    spelling = Spelling(b"-" in text or b"_" in text, width, line_break)
    letters = text.replace(line_break.encode(), b"") if width else text
    letters = letters.rstrip(b"=\\")
    if spelling.url_safe:
        letters = letters.translate(_TO_STANDARD)
    # A last group of letters that no encoder would have written stays in the skeleton.
    for kept in (letters + b"=" * (-len(letters) % 4), letters[: len(letters) // 4 * 4]):
        try:
            data = a2b_base64(kept, strict_mode=True)
        except ValueError:
            continue
        if text.startswith(written := spelling.write(data)):
            return len(written), spelling, data
    return None
