"""Files on SQLite, and which events use them. The caller of each write has a transaction open.

As SQLite rebalances a table it moves the first part of each row, at most a page's worth, and can leave copies
that `secure_delete` never reaches. The rest of a row is in overflow pages, which do not move and are zeroed
as they are freed. So a page of padding comes before each file, and deleting the row leaves none of its bytes.
"""

import sqlite3
from collections.abc import Sequence

from turnlog import values
from turnlog.log.rows import StoredFile

TABLES = (
    "CREATE TABLE files (id TEXT NOT NULL UNIQUE, padding BLOB NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE file_uses (slot INTEGER, file TEXT, PRIMARY KEY (slot, file)) WITHOUT ROWID",
    "CREATE INDEX file_users ON file_uses (file)",
    "CREATE TABLE secrets (file_salt BLOB NOT NULL, data_key BLOB)",
    "INSERT INTO secrets VALUES (randomblob(32), NULL)",
)
READ = "SELECT CAST(data AS BLOB) FROM files WHERE id = ?"


def keep(connection: sqlite3.Connection, key: int, files: Sequence[StoredFile]) -> None:
    for file in files:
        if not connection.execute("SELECT 1 FROM files WHERE id = ?", (file.id,)).fetchall():
            sql = "INSERT INTO files SELECT ?, zeroblob(page_size), ? FROM pragma_page_size"
            connection.execute(sql, (file.id, file.data))
        uses = [(key << 32 | position, file.id) for position in file.positions]
        connection.executemany("INSERT INTO file_uses VALUES (?, ?)", uses)


def release(connection: sqlite3.Connection, key: int, positions: Sequence[int] | None = None) -> None:
    """Delete the files that only these events use. With no `positions`, that is a whole conversation's."""
    slots, given = "BETWEEN ?1 AND ?1 + ?2", (key << 32, str(2**32 - 1))
    if positions is not None:
        slots, given = (
            "IN (SELECT ?1 + value FROM json_each(?2))",
            (key << 32, values.encode(positions).decode()),
        )
    used = connection.execute(f"SELECT DISTINCT file FROM file_uses WHERE slot {slots}", given).fetchall()
    if used:
        connection.execute(f"DELETE FROM file_uses WHERE slot {slots}", given)
        connection.executemany(
            "DELETE FROM files WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM file_uses WHERE file = ?1)", used
        )
