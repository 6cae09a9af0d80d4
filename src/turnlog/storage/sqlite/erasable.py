"""How text is kept in SQLite, so that erasing it leaves no copy and costs only what it erases.

`secure_delete` zeroes a row where it stands. But when SQLite rebalances a table or an index, it can leave old
copies of rows in the unused part of a page, and nothing short of rewriting the table removes those. It
rebalances after a delete, after a row grows, and after an insert anywhere but at the end. So ordinary tables
and indexes hold only numbers, names that the app chose, and salted or keyed digests. Text is kept in one of
three ways.

- `events` and `search_buckets` are never rebalanced. Rows are added at the end, and are then only blanked or
  overwritten at the same length. To change an event's row use `replace_event`, never UPDATE or DELETE. A
  blank row, and the room beside it, stays until a vacuum.
- A table that stays small, such as `live`, is used freely, and an erasure clears it with `rewrite_table`.
- A file lies wholly in overflow pages, which never move: see `files.py`.

`purging.py` has the last step of an erasure, which empties the write-ahead log.
"""

import sqlite3

_EVENT_COLUMNS = ("slot", "label", "header", "hash", "salt", "body")
_READ = """SELECT slot, CAST(label AS BLOB), CAST(header AS BLOB), CAST(hash AS BLOB), CAST(salt AS BLOB),
    CAST(body AS BLOB) FROM events WHERE slot = ?"""
_ADD = """INSERT INTO events
    VALUES (:slot, CAST(:label AS TEXT), CAST(:header AS TEXT), :hash, :salt,
        iif(substr(:body, -1) = x'00', :body, CAST(:body AS TEXT)))"""
# A blank row still needs a slot of its own, so it gets one below zero, where no conversation looks.
_BLANK = """UPDATE events SET label = NULL, header = '', hash = x'', salt = NULL, body = NULL,
    slot = (SELECT min(min(slot), 0) - 1 FROM events) - (slot & 4294967295) WHERE """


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
    connection.execute("DELETE FROM search_buckets WHERE postings ISNULL")
