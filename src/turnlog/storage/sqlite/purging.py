"""The last step of an erasure, and the vacuum that gives its room back. `erasable.py` has the rest."""

import sqlite3
import time
from functools import partial

from turnlog.errors import TurnlogError
from turnlog.storage.sqlite import connections as connecting
from turnlog.storage.sqlite import postings
from turnlog.storage.sqlite.connections import Connections
from turnlog.storage.sqlite.erasable import drop_blanks, rewrite_table

_LONGEST_HOLD = 64  # milliseconds for which writers are held back, so that short reads can end
_LONGEST_PAUSE = 0.25


def purge(connections: Connections) -> None:
    """Clear the live rows' pages and the write-ahead log of what has been erased."""
    connections.exclusively(finish_upgrade)
    connections.exclusively(_rewrite_live, sync=False)
    _empty_log(connections)


def vacuum(connections: Connections) -> int:
    """Gives the bytes by which the file shrank."""

    def shrink(connection: sqlite3.Connection) -> int:
        before = _size(connection)
        _rewrite_file(connection)
        return max(before - _size(connection), 0)

    freed = connections.exclusively(shrink)
    _empty_log(connections)
    return freed


def finish_upgrade(connection: sqlite3.Connection) -> None:
    """Rewrite the file once, if an earlier release may have left stray copies of text in its pages."""
    if connection.execute("SELECT 1 FROM vacuum_due").fetchall():
        _rewrite_file(connection)
        _checkpoint(connection, hold=0)


def _rewrite_file(connection: sqlite3.Connection) -> None:
    # A vacuum cannot be part of a transaction, so `vacuum_due` remembers one that is cut short.
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("INSERT INTO vacuum_due VALUES (1)")
    postings.seal(connection)
    drop_blanks(connection)
    connection.execute("COMMIT")
    connection.execute("VACUUM")
    connection.execute("DELETE FROM vacuum_due")


def _size(connection: sqlite3.Connection) -> int:
    [(size,)] = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return int(size)


def _rewrite_live(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    rewrite_table(connection, "live")
    connection.execute("COMMIT")


def _empty_log(connections: Connections) -> None:
    """A reader keeps the log's old pages. This waits for it without the write lock, so that writers go on."""
    began, hold, copied = time.monotonic(), 4, None
    while True:
        earlier, (busy, copied) = copied, connections.exclusively(partial(_checkpoint, hold=hold))
        if not busy:
            return
        if (waited := time.monotonic() - began) > connecting.PATIENCE:
            raise TurnlogError(
                "BUSY",
                f"the text is erased, but a reader keeps old pages in {connections.name}-wal; "
                "close that reader and erase again",
            )
        # With no progress, one long read is in the way, and holding writers back would not end it.
        hold = 0 if copied == earlier else min(max(hold * 2, 4), _LONGEST_HOLD)
        time.sleep(min(0.002 + waited / 2, _LONGEST_PAUSE))


def _checkpoint(connection: sqlite3.Connection, hold: int) -> tuple[bool, int]:
    """Try to empty the log. Gives whether a reader was in the way, and how many pages are copied from it."""
    try:
        connection.execute(f"PRAGMA busy_timeout={hold}")
        [(busy, _, copied)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.execute(f"PRAGMA busy_timeout={connecting.PATIENCE * 1000:.0f}")
    return bool(busy), copied
