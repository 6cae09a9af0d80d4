"""Compressed files: the zip of an export, and a log that was packed with Zstandard."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import zstandard

from turnlog import TurnlogError
from turnlog.importers.source import Opener

# How files begin. The unsupported are gzip, bzip2 and xz.
ZIP, ZSTANDARD, UNSUPPORTED = b"PK", b"\x28\xb5\x2f\xfd", (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
MAX_EXPANSION = 200  # exports come to about 10, and deflate can reach 1,000

_IN_EXPORT = re.compile(r"(^|/)conversations(-\d+)?\.json$").search
_ZIP_ALLOWANCE = 16 * 1024 * 1024  # what any zip may expand to
_LOG_ALLOWANCE = 256 * 1024 * 1024  # a log repeats itself far more than an export does
_FEED = 1024  # this many bytes of Zstandard expand to 32 MiB at most


def _check_expansion(packed: int, expanded: int, allowance: int) -> None:
    if expanded > max(allowance, MAX_EXPANSION * packed):
        raise TurnlogError(
            "LIMIT_EXCEEDED",
            f"{packed:,} bytes expand to {expanded:,} or more, and the limit is {MAX_EXPANSION} times; "
            "if you trust the file, unpack it and import that",
        )


def export_members(opener: Opener, size: int) -> tuple[list[zipfile.ZipInfo], int]:
    """The files of an export's zip that hold its conversations, and how many other files it has."""
    with opener() as file, zipfile.ZipFile(file) as archive:
        files = [member for member in archive.infolist() if not member.filename.endswith("/")]
    members = [member for member in files if _IN_EXPORT(member.filename)]
    # `zipfile` gives no more of a member than its stated size.
    packed = min(size, sum(member.compress_size for member in members))
    _check_expansion(packed, sum(member.file_size for member in members), _ZIP_ALLOWANCE)
    for member in members:
        # The other methods are unpacked a whole block at a time, whatever that comes to.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise TurnlogError("INVALID_FILE", "the zip is encrypted or not deflated; unpack it first")
    return members, len(files) - len(members)


@contextmanager
def open_member(opener: Opener, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with opener() as file, zipfile.ZipFile(file) as archive, archive.open(member) as opened:
        yield opened


@contextmanager
def open_zstandard(opener: Opener, size: int) -> Iterator[IO[bytes]]:
    """An unpacked copy, as readers go back and forth in a log."""
    with tempfile.TemporaryFile() as copy:
        with opener() as file:
            file.seek(0)
            try:
                for block in _unpacked(file):
                    copy.write(block)
                    _check_expansion(size, copy.tell(), _LOG_ALLOWANCE)
            except zstandard.ZstdError as error:
                raise TurnlogError("INVALID_FILE", f"the Zstandard file is damaged ({error})") from None
        copy.seek(0)
        yield copy


def _unpacked(file: IO[bytes]) -> Iterator[bytes]:
    """Decompress frame by frame, because the library's file reader does not notice a truncated frame."""
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    while data := frame.unused_data or file.read(_FEED):
        if frame.eof:
            frame = decompressor.decompressobj()
        yield frame.decompress(data)
    if not frame.eof:
        raise zstandard.ZstdError("it was cut short")
