"""One transaction for the commits of many conversations, in a few statements however many they are.

Moving heads and appending say `OR ROLLBACK`. SQLite would otherwise journal each statement, in a temporary
file, so that it could undo that one alone.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import astuple

from turnlog.log.rows import Commit, Head
from turnlog.storage.sqlite import erasable, files, index

_AT_ONCE = 128  # rows to a statement

_EVENT = "(?, ?, CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))"
_PACKED_EVENT = "(?, ?, CAST(? AS TEXT), ?, ?, ?)"
_CREATE = """INSERT OR ROLLBACK INTO conversations VALUES (?, nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING"""
_MOVE = "UPDATE OR ROLLBACK conversations SET (revision, position, hash, checkpoint, details, updated) ="
_MOVE_ONE = f"{_MOVE} (?2, ?3, ?4, ?5, ?6, ?7) WHERE key = ?1 AND revision = ?2 - 1"


def apply(connection: sqlite3.Connection, commits: Sequence[Commit]) -> list[int]:
    """Gives each commit's conversation key, or 0 where its head had moved. The caller holds the lock."""
    connection.execute("BEGIN IMMEDIATE")
    keys = _move_heads(connection, [commit.head for commit in commits])
    events: list[object] = []
    packed: list[object] = []  # those whose bodies hold NULs, at which a dump would cut a text short
    settled: list[object] = []
    kept: list[object] = []
    for commit, key in zip(commits, keys, strict=True):
        if not key:
            continue
        for row in commit.rows:  # `sqlite3` binds a bytearray at once, but seeks an adapter for bytes
            salt, body = row.salt and bytearray(row.salt), row.body and bytearray(row.body)
            cells = packed if body and not body[-1] else events
            cells += (
                key << 32 | row.seq,
                row.lookup,
                bytearray(row.header),
                bytearray(row.hash),
                salt,
                body,
            )
        for work in commit.settled:
            settled += (key, work)
        for live in commit.live:
            kept += (key, live.work, live.n, time.time() + live.lease, live.data)
        if commit.files:
            files.keep(connection, key, commit.files)
        if commit.erased:
            files.release(connection, key, commit.erased)
            for position in commit.erased:
                erasable.replace_event(connection, key << 32 | position, salt=None, body=None)
            index.forget_events(connection, key, commit.erased)
    for rows, cells in chain(_in_groups(events, _EVENT), _in_groups(packed, _PACKED_EVENT)):
        connection.execute("INSERT OR ROLLBACK INTO events VALUES " + ", ".join(rows), cells)
    for rows, cells in _in_groups(settled, "conversation = ? AND work = ?"):
        connection.execute("DELETE FROM live WHERE " + " OR ".join(rows), cells)
    for rows, cells in _in_groups(kept, "(?, ?, ?, ?, ?)"):
        connection.execute("REPLACE INTO live VALUES " + ", ".join(rows), cells)
    connection.execute("COMMIT")
    return keys


def _move_heads(connection: sqlite3.Connection, heads: list[Head]) -> list[int]:
    known = [head for head in heads if head.key]
    if len(known) > 1:
        if _move_together(connection, known) == len(known):
            return [head.key or _move_head(connection, head) for head in heads]
        connection.execute("ROLLBACK")  # another writer moved a head first, and the count does not say which
        connection.execute("BEGIN IMMEDIATE")
    return [_move_head(connection, head) for head in heads]


def _move_together(connection: sqlite3.Connection, heads: list[Head]) -> int:
    """Gives how many of the heads were moved."""
    moved = 0
    for rows, cells in _in_groups(
        [cell for head in heads for cell in _moving(head)], "(?, ?, ?, ?, ?, ?, ?)"
    ):
        statement = f"""{_MOVE} (column2, column3, column4, column5, column6, column7)
            FROM (VALUES {", ".join(rows)}) WHERE key = column1 AND revision = column2 - 1"""
        moved += connection.execute(statement, cells).rowcount
    return moved


def _move_head(connection: sqlite3.Connection, head: Head) -> int:
    cursor = connection.execute(*(_MOVE_ONE, _moving(head)) if head.key else (_CREATE, astuple(head)))
    return (head.key or cursor.lastrowid or 0) if cursor.rowcount else 0


def _moving(head: Head) -> tuple[object, ...]:
    return head.key, head.revision, head.position, head.hash, head.checkpoint, head.details, head.updated


def _in_groups(cells: list[object], row: str) -> Iterator[tuple[list[str], list[object]]]:
    """Split the cells of many rows among statements. Each gets `row` once for each row, and their cells."""
    width = row.count("?")
    for start in range(0, len(cells), width * _AT_ONCE):
        group = cells[start : start + width * _AT_ONCE]
        yield [row] * (len(group) // width), group
