"""JSON from files of any size, a line or a value at a time, with the place of whatever is wrong."""

import codecs
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import msgspec

from turnlog.errors import Code, TurnlogError
from turnlog.values import MAX_VALUES, check_count

MAX_RECORD_BYTES = 96 * 1024 * 1024  # of a line, or of one value of a JSON array

_BLOCK = 256 * 1024
_MAX_READ = 8 * 1024 * 1024  # so that little is parsed before its values have been counted
_SPACE = re.compile(r"[ \t\r\n\ufeff]*").match
_scan = json.JSONDecoder().raw_decode


class Damage(TurnlogError):
    """What is wrong with one line of a file. The file's name is added by whoever opened it."""

    def __init__(self, line: int, cause: str, code: Code = "INVALID_FILE") -> None:
        super().__init__(code, cause)
        self.line = line


class Value(NamedTuple):
    value: Any
    line: int  # where it begins
    array: int  # which of the file's top-level arrays holds it, from 1; 0 if it stands alone


def _too_large(line: int) -> Damage:
    cause = f"one record is over the limit of {MAX_RECORD_BYTES:,} bytes; split it or take large files out"
    return Damage(line, cause, "LIMIT_EXCEEDED")


def _check_count(data: bytes, line: int) -> None:
    try:
        check_count(data, "one record")
    except TurnlogError as error:
        raise Damage(line, error.message, error.code) from None


def _unreadable(line: int, error: Exception) -> Damage:
    if isinstance(error, RecursionError):
        return Damage(line, "the JSON is nested too deeply to read; flatten it", "LIMIT_EXCEEDED")
    if isinstance(error, UnicodeDecodeError):
        return Damage(line, f"the text is not valid {error.encoding.upper()}; save the file as UTF-8")
    cause = error.msg.removesuffix(" at").removesuffix(" starting") if hasattr(error, "msg") else error
    return Damage(line, f"this is not valid JSON ({cause})")


def _encoding(file: IO[bytes]) -> str:
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return encoding


@contextmanager
def as_utf8(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file, or a copy of it, in the one encoding whose lines can be found without decoding them."""
    encoding = _encoding(file)
    if encoding.startswith("utf-8"):
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(codecs.EncodedFile(file, "utf-8", encoding, "replace"), copy)
        yield copy


def lines(file: IO[bytes]) -> Iterator[tuple[int, int, bytes | None]]:
    """The number, offset and bytes of each UTF-8 line that is not blank; `None` for one too long."""
    file.seek(0)
    number = offset = 0
    while line := file.readline(_BLOCK):
        number, size = number + 1, len(line)
        if size == _BLOCK:  # measured before it is held, so that a line past the limit costs no memory
            while line and not line.endswith(b"\n"):
                size += len(line := file.readline(_BLOCK))
            if size <= MAX_RECORD_BYTES:
                file.seek(offset)
                line = file.read(size)
        if size > MAX_RECORD_BYTES:
            yield number, offset, None
        elif not line.isspace():
            yield number, offset, line
        offset += size


def decode(line: bytes | None, number: int, decoder: "msgspec.json.Decoder[Any]") -> Any:
    """A line as the decoder's type. Raises `Damage`."""
    if line is None:
        raise _too_large(number)
    _check_count(line, number)
    try:
        return decoder.decode(line)
    except (ValueError, RecursionError):
        pass
    # The standard parser takes a byte order mark, and the halves of surrogate pairs that JavaScript writes.
    try:
        return msgspec.convert(json.loads(line), decoder.type)
    except msgspec.ValidationError as error:
        raise Damage(number, f"the record has the wrong shape ({error})") from None
    except (ValueError, RecursionError) as error:
        raise _unreadable(number, error) from None


def values(file: IO[bytes]) -> Iterator[Value]:
    """Every JSON value of a file. Of a top-level array, its items one at a time. Raises `Damage`."""
    text = _Text(file)
    arrays = 0
    while first := text.peek():
        if first != "[":
            yield text.value(0)
            continue
        arrays += 1
        text.skip()
        mark = "," if text.peek() != "]" else text.skip()
        while mark == ",":
            yield text.value(arrays)
            if text.peek() not in (",", "]"):
                raise Damage(text.line, "this is not valid JSON (Expecting ',' or ']')")
            mark = text.skip()


class _Text:
    """A window that slides over a file's text."""

    def __init__(self, file: IO[bytes]) -> None:
        self.line = 1
        self._file = file
        self._decode = codecs.getincrementaldecoder(_encoding(file))().decode
        self._text, self._at = "", 0
        self._fault: UnicodeDecodeError | None = None

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            space = _SPACE(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def skip(self) -> str:
        self._at += 1
        return self._text[self._at - 1]

    def value(self, array: int) -> Value:
        self.peek()
        while True:
            try:
                value, end = _scan(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                line = self.line + self._text.count("\n", self._at, min(error.pos, len(self._text) - 1))
                if not (may_be_cut and self._read()):
                    # Past the end of a line that was cut short, the fault seems to be in the next one.
                    start = self._text[max(error.pos - 1, 0) : error.pos + 1]
                    raise _unreadable(line - (start == "\n{" and line > self.line), error) from None
            except (ValueError, RecursionError) as error:
                raise _unreadable(self.line, error) from None
            else:
                line = self.line
                self._count(end)
                self._advance(end)
                return Value(value, line, array)

    def _count(self, end: int) -> None:
        if end - self._at > MAX_VALUES:
            _check_count(self._text[self._at : end].encode(), self.line)

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        """Widen the window. It doubles at first, so that a long value is parsed only a few times."""
        held = len(self._text) - self._at
        if self._fault:
            raise _unreadable(self.line + self._text.count("\n", self._at), self._fault)
        if held > MAX_RECORD_BYTES:
            raise _too_large(self.line)
        self._count(len(self._text))
        data = self._file.read(max(4 * _BLOCK, min(held, _MAX_READ, MAX_RECORD_BYTES + 1 - held)))
        try:
            more = self._decode(data, not data)
        except UnicodeDecodeError as error:  # raised once all that comes before it has been used
            self._fault, more = error, error.object[: error.start].decode(error.encoding, "replace")
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(data or self._fault)
