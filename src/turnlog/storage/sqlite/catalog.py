"""The catalog on SQLite. `catalog_tables.py` has its tables."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import astuple

from turnlog.log.rows import LEASE, Head
from turnlog.storage.catalog import TALLY, Catalog, Entry, Numbered
from turnlog.storage.sqlite.catalog_tables import NEXT_NUMBER
from turnlog.storage.sqlite.connections import Connections

_HEAD = ", ".join(f"c.{name}" for name in Head.__struct_fields__)
_ADD_TALLY = f"REPLACE INTO tallies (key, {TALLY}) VALUES (?{', ?' * len(TALLY.split())})"
_FILE_UNDER_LABELS = """REPLACE INTO labelled_tallies SELECT term, list, time, t.key, position
    FROM labels l CROSS JOIN tallies t ON t.key = l.key WHERE l.key = ? AND position > ?"""


class SQLiteCatalog(Catalog):
    prefix = ""
    join = "CROSS JOIN"

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def _has_tables(self) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = 'catalog'"))

    def behind(self) -> list[tuple[Head, int]]:
        found = self._rows(f"SELECT past, {_HEAD} FROM uncatalogued u {self._conversation_of('u')}")
        return [(Head(*row), past) for past, *row in found]

    def fill(self, entries: Sequence[Entry], *, force: bool = False) -> None:
        stores: list[Callable[[sqlite3.Connection], None]] = [
            partial(_store, entry, self.terms(entry), force) for entry in entries
        ]

        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            for store in stores:
                store(connection)
            connection.execute("COMMIT")

        self._connections.exclusively(transaction)

    def changes(self, after: int, limit: int) -> list[Numbered]:
        found = self._rows(
            f"""SELECT number, ifnull(erased_id, id), f.position FROM changes f
                LEFT JOIN conversations c USING (key) WHERE number > {after} ORDER BY number LIMIT {limit}"""
        )
        return [Numbered(*row) for row in found]

    def expired(self) -> list[str]:
        found = self._rows(
            f"""SELECT DISTINCT c.id FROM live CROSS JOIN conversations c ON c.key = live.conversation
                WHERE n = {LEASE} AND expires <= {time.time()}"""
        )
        return [id for (id,) in found]

    def _rows(self, sql: str, *texts: str) -> list[Any]:
        return self._connections.use(lambda db: db.execute(sql.replace("$", "?"), texts).fetchall())

    def _same(self, one: str, other: str) -> str:
        return f"{other}.key = {one}.key"


def _store(entry: Entry, terms: list[tuple[int, int]], force: bool, db: sqlite3.Connection) -> None:
    key, last = entry.head.key, entry.head.position
    found = db.execute(
        """SELECT c.position, ifnull(f.position, 0) FROM conversations c
           LEFT JOIN changes f USING (key) WHERE key = ?""",
        (key,),
    ).fetchall()
    if not found:
        return
    [(newest, stored)] = found
    if force or stored < last:
        if not entry.after:
            db.execute("DELETE FROM tallies WHERE key = ?", (key,))
        if not entry.labelled_after:
            db.execute("DELETE FROM labelled_tallies WHERE key = ?", (key,))
        db.execute("DELETE FROM labels WHERE key = ?", (key,))
        db.executemany(
            "INSERT INTO labels VALUES (?, ?, ?, ?)", [(key, *t, entry.head.updated) for t in terms]
        )
        db.executemany(_ADD_TALLY, [(key, *astuple(tally)) for tally in entry.tallies])
        db.execute(_FILE_UNDER_LABELS, (key, entry.labelled_after))
        if stored != last:
            db.execute(f"REPLACE INTO changes VALUES ({NEXT_NUMBER}, ?, ?, NULL)", (key, last))
        stored = last
    if stored < newest:
        db.execute("REPLACE INTO uncatalogued VALUES (?, ?)", (key, stored))
    else:
        db.execute("DELETE FROM uncatalogued WHERE key = ?", (key,))
