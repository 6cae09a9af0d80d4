"""Reading an export. Every event is checked before it is handed on to be stored. It blocks."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from io import BufferedIOBase

import msgspec
from msgspec import Struct, field

from turnlog import checks, values
from turnlog.audit.salvage import UNEXPLAINED, Problem
from turnlog.engine.commit_loop import Engine
from turnlog.errors import Code, InvalidOptions, TurnlogError, shown
from turnlog.export.lines import DamageLine, EndLine, EventLine, HeadLine, Line, StartLine
from turnlog.export.merging import Merger
from turnlog.log.codec import Checked, Codec
from turnlog.log.events import FORMAT_VERSION, GENESIS
from turnlog.log.redactions import MissingBodies
from turnlog.log.rows import Row, lookup_of
from turnlog.projections.integrity import Ledger

_decode_line = msgspec.json.Decoder(Line).decode
_MAX_LINE = 4 * values.MAX_BYTES
_PIECE = 1024 * 1024


class Restored(Struct):
    """What `restore` did."""

    conversations: dict[str, int] = field(default_factory=dict)  # those of the export, and the events added
    known: int = 0  # events that were here already
    skipped: int = 0  # events that lie past a break in their chain
    damaged: list[Problem] = field(default_factory=list)  # what the exported store had lost

    @property
    def events(self) -> int:
        """How many were added."""
        return sum(self.conversations.values())


class _Refused(Exception):
    """What is wrong with the line in hand."""

    code: Code = "INVALID_FILE"


class _TooLong(_Refused):
    code = "LIMIT_EXCEEDED"


class _NotTheirs(_Refused):
    code = "WRONG_OWNER"


def restore(engine: Engine, lines: Iterable[bytes], owner: str | None) -> Restored:
    engine.check_writable()
    reader, number = _Reader(merger := Merger(engine), engine.backend.codec, owner), 0
    try:
        for number, line in enumerate(_split(lines), 1):  # noqa: B007 (the error names it)
            if line is None:
                raise _TooLong(f"it is over the limit of {_MAX_LINE:,} bytes")
            if line := line.removeprefix(BOM_UTF8).strip():
                reader.take(line)
        reader.finish()
    except _Refused as refused:
        merger.abandon()
        raise TurnlogError(
            refused.code,
            f"line {number} of the export: {refused}. The conversations before it are restored; "
            "export again, and restore that as it was written",
        ) from None
    except TurnlogError as error:
        if error.code == "FORMAT_TOO_NEW":
            merger.abandon()
        raise
    finally:
        merger.close()
    merger.finish()
    reader.result.conversations, reader.result.known = dict(merger.added), merger.known
    return reader.result


def _split(lines: Iterable[bytes]) -> Iterator[bytes | None]:
    """Each item is one line, or a block of whole lines as `export` gives them. `None` is one too long."""
    if isinstance(lines, BufferedIOBase):
        yield from iter(partial(_next_line, lines), b"")
        return
    given = [lines] if isinstance(lines, bytes) or not isinstance(lines, Iterable) else lines
    for item in given:
        if not isinstance(item, bytes):
            raise InvalidOptions(f"restore takes lines of bytes, not {shown(item)}; open the file with 'rb'")
        yield from (
            line if len(line) <= _MAX_LINE else None for line in item.removesuffix(b"\n").split(b"\n")
        )


def _next_line(file: BufferedIOBase) -> bytes | None:
    """It is read in pieces, so that no more than the limit is ever held."""
    pieces = [file.readline(_PIECE)]
    while pieces[-1] and not pieces[-1].endswith(b"\n"):
        if len(pieces) > _MAX_LINE // _PIECE:
            return None
        pieces.append(file.readline(_PIECE))
    return b"".join(pieces)


class _Log:
    """The conversation that is being read."""

    def __init__(self, id: str) -> None:
        self.id, self.ledger = id, Ledger(id)
        self.position, self.hash = 0, GENESIS
        self.missing = MissingBodies()
        self.damaged = self.broken = False


class _Reader:
    def __init__(self, merger: Merger, codec: Codec, owner: str | None) -> None:
        self.result = Restored()
        self._merger, self._codec, self._owner = merger, codec, owner
        self._log: _Log | None = None
        self._count: int | None = None  # of conversations in this export; `None` outside one
        self._ended = False

    def take(self, data: bytes) -> None:
        try:
            line = _decode_line(data)
        except msgspec.ValidationError as error:
            raise _Refused(f"it is not a line of a turnlog export ({error})") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _Refused(f"it is cut off, or not JSON in UTF-8 ({error})") from None
        if isinstance(line, StartLine):
            self._start(line)
        elif self._count is None:
            raise _Refused('an export begins with {"turnlog":"export"} and ends with {"turnlog":"end"}')
        elif isinstance(line, EventLine):
            self._event(self._open(line.conversation), line)
        elif isinstance(line, DamageLine):
            self.result.damaged.append(Problem(line.conversation, line.position, line.problem))
            if line.conversation:
                self._open(line.conversation).damaged = True
        elif isinstance(line, HeadLine):
            self._head(self._open(line.conversation), line)
            self._count += 1
        else:
            self._end(line)

    def finish(self) -> None:
        if self._count is not None or not self._ended:
            raise _Refused("the export is cut off here, before its last line")

    def _start(self, line: StartLine) -> None:
        if self._count is not None:
            raise _Refused("a new export begins, and the one before it is cut off")
        if line.version > FORMAT_VERSION:
            raise TurnlogError(
                "FORMAT_TOO_NEW",
                f"the export has format version {line.version} and this release reads up to "
                f"{FORMAT_VERSION}; upgrade turnlog",
            )
        self._count = 0

    def _end(self, line: EndLine) -> None:
        if self._log or line.conversations != self._count:
            raise _Refused(f"{line.conversations} conversations were exported, and {self._count} are here")
        self._count, self._ended = None, True

    def _open(self, id: str) -> _Log:
        if self._log is None:
            try:
                self._log = _Log(checks.name("the conversation's id", id))
            except InvalidOptions as error:
                raise _Refused(error) from None
        elif self._log.id != id:
            raise _Refused(f"conversation {self._log.id!r} is cut off after position {self._log.position}")
        return self._log

    def _event(self, log: _Log, line: EventLine) -> None:
        if not log.broken:
            event = _checked(self._codec, line, log)
            header, row = event.header, event.row
            if header and not (fault := event.fault or log.ledger.add(header)):
                if header.origin and self._owner not in (None, header.origin.owner):
                    raise _NotTheirs(f"conversation {log.id!r} does not belong to {self._owner!r}")
                log.missing.add(header, has_body=bool(row.body))
                row.lookup = lookup_of(header)
                self._merger.add(log.id, log.hash, header, row)
                log.position, log.hash = row.seq, row.hash
                return
            if not log.damaged:
                cause = ", so lines were removed or edited, or their keys sorted" if event.fault else ""
                raise _Refused(f"{Problem(log.id, row.seq, event.fault or fault)}{cause}")
        log.broken = True
        self.result.skipped += 1

    def _head(self, log: _Log, line: HeadLine) -> None:
        if not log.damaged:
            if (line.position, line.hash) != (log.position, log.hash.hex()):
                raise _Refused(f"{log.id!r} had {line.position} events, and those here are not the same")
            if log.missing.unexplained:
                raise _Refused(Problem(log.id, min(log.missing.unexplained), UNEXPLAINED))
        self._merger.end(log.id, log.position, log.missing.unexplained)
        self._log = None


def _checked(codec: Codec, line: EventLine, log: _Log) -> Checked:
    try:
        hash = bytes.fromhex(line.hash)
    except ValueError:
        hash = b""
    row = Row(log.position + 1, None, bytes(line.header), hash, line.salt, bytes(line.body) or None)
    event = codec.check(row, [log.hash])
    if event.fault:  # a tool such as jq may have spaced or escaped the same JSON in another way
        try:
            row.header = values.encode(values.decode(row.header))
            row.body = row.body and values.encode(values.decode(row.body))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return event
        return codec.check(row, [log.hash])
    return event
