"""Bringing the catalog up to date from the logs. `storage/catalog.py` says what it is. All of this blocks."""

from collections.abc import Iterable

from turnlog.engine.commit_loop import Engine
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.projections.details import details
from turnlog.projections.reader import Log
from turnlog.projections.tallies import tallies, unless_damaged
from turnlog.storage.catalog import Entry
from turnlog.storage.contract import Backend

_BATCH = 2_000  # tallies that are stored together; on SQLite, writers wait for that long
_ENTRY_COST = 10  # what a conversation itself counts for in a batch


def catch_up(engine: Engine) -> list[Head]:
    """Gives the conversations that are still behind because the store cannot be written. Their rows in the
    catalog must be passed over, and their logs read instead.
    """
    backend = engine.backend
    if not backend.catalog.exists:
        return [head for head, _ in backend.heads()][::-1]
    behind = backend.catalog.behind()
    backend.check_key()  # a key that comes later still files all of these again
    if not engine.readonly:
        try:
            _fill(backend, behind, force=False)
            return []
        except TurnlogError as error:
            if not cannot_write(error):
                raise
    return [head for head, _ in behind]


def cannot_write(error: TurnlogError) -> bool:
    """A standby, a role that may only read and a full disk can all still be read."""
    return error.code in ("READ_ONLY", "STORAGE_FAILED")


def reset(backend: Backend) -> None:
    """Build each conversation's rows again, while readers go on using the rest."""
    _fill(backend, [(head, 0) for head, _ in reversed(backend.heads())], force=True)


def entry(backend: Backend, head: Head, after: int = 0) -> Entry:
    log = Log(backend, head)
    after, found = tallies(log, after)
    return Entry(head, after, labels_of(log), found)


def labels_of(log: Log) -> dict[str, str]:
    with unless_damaged():
        return details(log).labels
    return {}


def _fill(backend: Backend, behind: Iterable[tuple[Head, int]], *, force: bool) -> None:
    batch: list[Entry] = []
    size = 0
    for head, after in behind:
        batch.append(entry(backend, head, after))
        size += _ENTRY_COST + len(batch[-1].tallies)
        if size >= _BATCH:
            backend.catalog.fill(batch, force=force)
            batch, size = [], 0
    if batch:
        backend.catalog.fill(batch, force=force)
