"""From the paths that a user names to the files to read, each with its layout."""

import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

from turnlog import TurnlogError, formats
from turnlog.importers import archives
from turnlog.importers.layouts import LAYOUTS, PLAIN, Unknown, recognise
from turnlog.importers.source import File, Opener, Problem, Source, usable_id

_JSON = (".json", ".jsonl", ".ndjson")
_SUFFIXES = (".zip", *(json + packed for json in _JSON for packed in ("", ".zst", ".gz", ".bz2", ".xz")))


def _located(name: str, error: TurnlogError) -> TurnlogError:
    """The error, led by its file and line."""
    return TurnlogError(error.code, str(Problem.of(name, error)))


@contextmanager
def file_errors() -> Iterator[None]:
    """Give a code to what the file system or a zip raises."""
    try:
        yield
    except FileNotFoundError:
        raise TurnlogError("NOT_FOUND", "there is no such file or folder; check the path") from None
    except OSError as error:
        raise TurnlogError("INVALID_FILE", f"it cannot be read ({error.strerror or error})") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise TurnlogError("INVALID_FILE", f"the zip is damaged ({error}); download it again") from None


class Finder:
    """Finds and recognises files. What it cannot use in a folder goes to `unusable`, and the rest goes on."""

    def __init__(self, format: str | None, cleanup: ExitStack, unusable: Callable[[str, TurnlogError], None]):
        self.skipped: Counter[str] = Counter()
        self.format = format if format in formats.NAMES else None  # of plain messages
        self._layout = PLAIN if self.format else format
        self._cleanup, self._unusable = cleanup, unusable
        self._seen: set[str] = set()

    def find(self, path: str) -> list[File]:
        if os.path.isdir(path):
            return self._folder(path)
        try:
            return self._file(path, "stdin" if path == "-" else _stem(path))
        except TurnlogError as error:
            raise _located(path, error) from None

    def _folder(self, folder: str) -> list[File]:
        def unreadable(error: OSError) -> None:
            cause = TurnlogError("INVALID_FILE", f"it cannot be read ({error.strerror})")
            self._unusable(error.filename, cause)

        found: list[File] = []
        for parent, folders, names in os.walk(folder, onerror=unreadable):
            folders[:] = sorted(name for name in folders if name != "__MACOSX")
            for name in sorted(names):
                path = os.path.join(parent, name)
                if not (name.lower().endswith(_SUFFIXES) and os.path.isfile(path)) or name.startswith("._"):
                    self.skipped["files of other kinds"] += 1
                    continue
                try:
                    found += self._file(path, _stem(name))
                except Unknown:
                    self.skipped["files with no conversations"] += 1
                except TurnlogError as error:
                    self._unusable(path, error)
        return found

    def _file(self, path: str, stem: str) -> list[File]:
        if (real := os.path.realpath(path)) in self._seen:
            return []
        self._seen.add(real)
        stem = usable_id(stem) or "conversation"
        with file_errors():
            opener = partial(_open, path) if path != "-" and os.path.isfile(path) else self._spooled(path)
            with opener() as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                start = file.read(8)
            if not size:  # Claude Code leaves many
                self.skipped["empty files"] += 1
                return []
            if start.startswith(archives.ZIP):
                return self._zip(path, stem, size, opener)
            if start.startswith(archives.UNSUPPORTED):
                raise TurnlogError(
                    "INVALID_FILE", "its kind of compression is not supported; unpack it first"
                )
            if start.startswith(archives.ZSTANDARD):
                opener = partial(archives.open_zstandard, opener, size)
            return [self._recognised(path, stem, size, opener)]

    def _zip(self, path: str, stem: str, size: int, opener: Opener) -> list[File]:
        members, others = archives.export_members(opener, size)
        if not members:
            raise Unknown(
                "INVALID_FILE", "the zip has no conversations.json; unpack it and import the folder"
            )
        self.skipped += Counter({"other files of an export's zip": others})
        found = []
        for member in members:
            name, open_member = f"{path}/{member.filename}", partial(archives.open_member, opener, member)
            try:
                found.append(self._recognised(name, stem, member.file_size, open_member))
            except TurnlogError as error:
                if len(members) == 1:
                    raise
                self._unusable(name, error)
        return found

    def _recognised(self, name: str, stem: str, size: int, opener: Opener) -> File:
        with opener() as file:
            layout = self._layout or recognise(file)
            if layout == PLAIN:  # it is stored whole or not at all
                deque(LAYOUTS[PLAIN].read(Source(file, name, stem, self.format)), maxlen=0)
        return File(name, stem, size, layout, opener)

    def _spooled(self, path: str) -> Opener:
        """A pipe can be read only once, and a file is checked before any of it is stored."""
        copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with nullcontext(sys.stdin.buffer) if path == "-" else _open(path) as pipe:
            shutil.copyfileobj(pipe, copy)
        return lambda: nullcontext(copy)


def _stem(path: str) -> str:
    return Path(path.removesuffix(".zst")).stem


def _open(path: str) -> IO[bytes]:
    return open(path, "rb", buffering=64 * 1024)
