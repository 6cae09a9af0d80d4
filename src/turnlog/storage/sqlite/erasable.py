"""How text is kept in SQLite, so that erasing it leaves no copy and costs only what it erases.

`secure_delete` zeroes a row where it stands. But when SQLite rebalances a table or an index, it can leave old
copies of rows in the unused part of a page, and nothing short of rewriting the table removes those. It
rebalances after a delete, after a row grows, and after an insert anywhere but at the end. So text is never in
an index, and a table that holds text is of one of two kinds. `files.py` has a third way, for large rows.

A table that grows with the store is never rebalanced. Rows are added at its end, and are then only blanked or
overwritten at the same length. These are `events`, `search_buckets`, and `texts` for everything else.

    id = add_text(connection, data)    # keep `id` in an ordinary table, and join `texts` to read `data`
    erase_texts(connection, [id])      # in the transaction that deletes your own row

Ordinary tables and indexes hold numbers, names that the app chose, and salted or keyed digests. To change a
text, erase it and add another. To change an event's row, use `replace_event`, never UPDATE or DELETE.

A table that stays small, such as `live`, is used freely, and `rewrite_table` clears its pages at an erasure.

The pages of a large text are used again at once. A blank row, and the room beside it, stays until a vacuum.
`purging.py` has the last step of an erasure, which empties the write-ahead log.
"""

import sqlite3
from collections.abc import Iterable

from turnlog import values

TEXTS_TABLE = "CREATE TABLE texts (id INTEGER PRIMARY KEY, data)"

_EVENT_COLUMNS = ("slot", "label", "header", "hash", "salt", "body")
_READ = """SELECT slot, CAST(label AS BLOB), CAST(header AS BLOB), CAST(hash AS BLOB), CAST(salt AS BLOB),
    CAST(body AS BLOB) FROM events WHERE slot = ?"""
_ADD = """INSERT INTO events
    VALUES (:slot, CAST(:label AS TEXT), CAST(:header AS TEXT), :hash, :salt,
        iif(substr(:body, -1) = x'00', :body, CAST(:body AS TEXT)))"""
# A blank row still needs a slot of its own, so it gets one below zero, where no conversation looks.
_BLANK = """UPDATE events SET label = NULL, header = '', hash = x'', salt = NULL, body = NULL,
    slot = (SELECT min(min(slot), 0) - 1 FROM events) - (slot & 4294967295) WHERE """


def add_text(connection: sqlite3.Connection, data: bytes | str) -> int:
    """Gives the id of the new row in `texts`."""
    return connection.execute("INSERT INTO texts (data) VALUES (?)", (data,)).lastrowid or 0


def erase_texts(connection: sqlite3.Connection, ids: Iterable[int]) -> None:
    sql = "UPDATE texts SET data = NULL WHERE id IN (SELECT value FROM json_each(?))"
    connection.execute(sql, (values.encode(list(ids)).decode(),))


def erase_events(connection: sqlite3.Connection, key: int) -> None:
    """Blank every row of a conversation."""
    connection.execute(_BLANK + "slot BETWEEN ?1 << 32 AND (?1 + 1 << 32) - 1", (key,))


def replace_event(connection: sqlite3.Connection, slot: int, **columns: object) -> None:
    """Set columns of an event. Its row is blanked, and added again as it should be."""
    row = connection.execute(_READ, (slot,)).fetchone()
    if row is not None:
        connection.execute(_BLANK + "slot = ?", (slot,))
        connection.execute(_ADD, dict(zip(_EVENT_COLUMNS, row, strict=True)) | columns)


def rewrite_table(connection: sqlite3.Connection, table: str) -> None:
    """Write a small table afresh, so that its pages hold nothing but its present rows."""
    rows = connection.execute(f"SELECT * FROM {table}").fetchall()
    connection.execute(f"DELETE FROM {table}")  # with no WHERE, this zeroes every page
    if rows:
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def drop_blanks(connection: sqlite3.Connection) -> None:
    """Delete the blank rows. This rebalances their tables, so a vacuum must follow."""
    connection.execute("DELETE FROM events WHERE slot < 0")
    connection.execute("DELETE FROM texts WHERE data ISNULL")
    connection.execute("DELETE FROM search_buckets WHERE postings ISNULL")
