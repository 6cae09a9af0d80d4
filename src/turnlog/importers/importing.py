"""An import: find and check the files, then store each conversation under an id that is its own."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from typing import Self

from msgspec import Struct, field

from turnlog import Store, TurnlogError
from turnlog.importers import codex_files, files
from turnlog.importers.layouts import EXPORT, FORMATS, LAYOUTS
from turnlog.importers.reading import as_utf8
from turnlog.importers.source import File, Found, Problem, Source
from turnlog.ingest.entries import ImportedParent, Ingested

Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

_OF_ONE_CONVERSATION = ("BUSY", "INVALID_MESSAGE", "LIMIT_EXCEEDED")


class Imported(Struct, frozen=True):
    """A conversation that a file held, and what was new in it."""

    id: str
    file: str
    layout: str
    events: int = 0
    messages: int = 0
    compactions: int = 0
    branches: int = 0


class ImportReport(Struct):
    conversations: list[Imported] = []
    skipped: Counter[str] = field(default_factory=Counter)  # what is no part of a conversation, by kind
    problems: list[Problem] = []  # what is damaged, or may hold content and was not imported
    files: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems


def import_files(
    store: Store, paths: Paths, *, format: str | None = None, owner: str | None = None
) -> ImportReport:
    """Store the conversations in files and folders. What the store already has is passed over."""
    with Import(paths, format=format) as found:
        return found.into(store, owner=owner)


class Import:
    """Files that have been found and checked, before any store is opened. A fault in them raises here."""

    def __init__(self, paths: Paths, *, format: str | None = None) -> None:
        if format is not None and format not in FORMATS:
            raise TurnlogError(
                "UNKNOWN_FORMAT", f"{format!r} is not a format; use one of {', '.join(FORMATS)}"
            )
        self._problems: list[Problem] = []
        given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        with ExitStack() as cleanup:
            finder = files.Finder(format, cleanup, self._unusable)
            self._files = [file for path in given for file in finder.find(path)]
            self._files.sort(key=_import_order)
            self._skipped, self._format = finder.skipped, finder.format
            if not self._files:
                why = self._problems[0] if self._problems else "it is empty, or holds no conversations"
                raise TurnlogError("INVALID_FILE", f"nothing to import from {', '.join(given)}: {why}")
            self._cleanup = cleanup.pop_all()
        self.size = sum(file.size for file in self._files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def into(
        self, store: Store, *, owner: str | None = None, progress: Callable[[int], object] | None = None
    ) -> ImportReport:
        """Store them. `progress` is called with each further number of bytes read, out of `size`."""
        if owner is not None and any(file.layout == EXPORT for file in self._files):
            raise TurnlogError("INVALID_OPTIONS", "an export names its own owners; import it with no owner")
        report = ImportReport([], self._skipped.copy(), list(self._problems), len(self._files))
        run = _Run(store, owner, report, progress or (lambda amount: None))
        for file in self._files:
            run.take(file, self._format, self._files)
        return report

    def _unusable(self, path: str, error: TurnlogError) -> None:
        self._problems.append(Problem.of(path, error))


def _import_order(file: File) -> tuple[bool, str]:
    """Claude Code's sub-agents follow their sessions, whose ids in the store are then known."""
    return file.layout == "claude-code" and file.stem.startswith("agent-"), codex_files.import_order(file)


class _Run:
    def __init__(
        self, store: Store, owner: str | None, report: ImportReport, progress: Callable[[int], object]
    ) -> None:
        self._store, self._owner, self._report, self._progress = store, owner, report, progress
        self._claimed: set[str] = set()
        self._stored_as: dict[str, str] = {}  # by the id that a file gave
        self._unclaimed: dict[str, int] = {}  # for an id, the first of its numbers that may be free

    def take(self, file: File, format: str | None, others: list[File]) -> None:
        done = 0
        source = None
        try:
            with files.file_errors(), file.open() as opened:
                source = Source(opened, file.name, file.stem, format, others)
                if file.layout == EXPORT:
                    self._restore(file, source)
                else:
                    for found in LAYOUTS[file.layout].read(source):
                        self._ingest(file, source, found)
                        read = max(done, min(opened.tell(), file.size))
                        self._progress(read - done)
                        done = read
        except TurnlogError as error:
            if error.code not in ("INVALID_FILE", "NOT_FOUND", "LIMIT_EXCEEDED"):
                raise
            self._report.problems.append(Problem.of(file.name, error))
        if source:
            self._report.skipped += source.skipped
            self._report.problems += sorted(source.problems, key=lambda problem: problem.line)
        self._progress(file.size - done)

    def _restore(self, file: File, source: Source) -> None:
        with as_utf8(source.file) as lines:
            restored = self._store.restore(lines)
        for id, events in restored.conversations.items():
            self._report.conversations.append(Imported(id, file.name, EXPORT, events))
        for lost in restored.damaged:
            source.damaged(0, TurnlogError("STORE_DAMAGED", f"the exported store was damaged: {lost}"))
        if restored.skipped:
            source.skipped["events past a break in their chain"] += restored.skipped

    def _ingest(self, file: File, source: Source, found: Found) -> None:
        """Where an id belongs to another conversation, this one takes it with `~2`, `~3` and so on."""
        parent = [ImportedParent(self._stored_as.get(found.parent, found.parent))] if found.parent else []
        for id in self._candidates(found):
            problems, skipped = len(source.problems), source.skipped.copy()
            try:
                added = self._store.conversation(
                    id, owner=... if self._owner is None else self._owner
                ).ingest(chain(parent, found.entries))
            except TurnlogError as error:
                if error.code in _OF_ONE_CONVERSATION:
                    source.damaged(0, TurnlogError(error.code, f"conversation {id}: {error.message}"))
                    return
                if error.code not in ("CONVERSATION_EXISTS", "WRONG_OWNER"):
                    raise
                source.problems, source.skipped = source.problems[:problems], skipped
            else:
                self._stored_as[found.id] = id
                self._note(file, id, added)
                return

    def _candidates(self, found: Found) -> Iterable[str]:
        """The ids to try, in order. Conversations that only share a file name never get the same id."""
        if found.named and found.id in self._claimed:
            yield found.id
        number = self._unclaimed.get(found.id, 1)
        while True:
            id = f"{found.id}~{number}" if number > 1 else found.id
            if id not in self._claimed:
                yield id
            elif number == self._unclaimed.get(found.id, 1):
                self._unclaimed[found.id] = number + 1
            number += 1

    def _note(self, file: File, id: str, added: Ingested) -> None:
        if added.withheld:
            self._report.skipped["summaries that may quote redacted text"] += added.withheld
        if added.known or added.events:
            self._claimed.add(id)
            counts = added.events, added.messages, added.compactions, added.branches
            self._report.conversations.append(Imported(id, file.name, file.layout, *counts))
