"""One transaction for the commits of many conversations, in a few statements however many they are.

Moving heads and appending say `OR ROLLBACK`. SQLite would otherwise journal each statement, in a temporary
file, so that it could undo that one alone.
"""

import re
import sqlite3
import time
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import astuple

from turnlog import values
from turnlog.log.rows import Commit, Head
from turnlog.storage.sqlite import index

_AT_ONCE = 128  # rows to a statement

_CREATE = """INSERT OR ROLLBACK INTO conversations VALUES (?, nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING"""
_MOVE = "UPDATE OR ROLLBACK conversations SET (revision, position, hash, checkpoint, details, updated) ="
_MOVE_ONE = f"{_MOVE} (?2, ?3, ?4, ?5, ?6, ?7) WHERE key = ?1 AND revision = ?2 - 1"
# What is between a statement's braces is repeated for each row, joined by what follows the bar.
_MOVE_MANY = f"""{_MOVE} (column2, column3, column4, column5, column6, column7)
    FROM (VALUES {{(?, ?, ?, ?, ?, ?, ?)|,}}) WHERE key = column1 AND revision = column2 - 1"""
_APPEND = "INSERT OR ROLLBACK INTO events VALUES {(?, ?, CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))|,}"
_SETTLE = "DELETE FROM live WHERE {conversation = ? AND work = ?| OR }"
_KEEP = "REPLACE INTO live VALUES {(?, ?, ?, ?, ?)|,}"
_ERASE = "UPDATE events SET salt = NULL, body = NULL WHERE slot IN (SELECT ? + value FROM json_each(?))"


def apply(connection: sqlite3.Connection, commits: Sequence[Commit]) -> list[int]:
    """Gives each commit's conversation key, or 0 where its head had moved. The caller holds the lock."""
    connection.execute("BEGIN IMMEDIATE")
    keys = _move_heads(connection, [commit.head for commit in commits])
    events: list[object] = []
    settled: list[object] = []
    kept: list[object] = []
    for commit, key in zip(commits, keys, strict=True):
        if not key:
            continue
        for row in commit.rows:  # `sqlite3` binds a bytearray at once, but seeks an adapter for bytes
            salt, body = row.salt and bytearray(row.salt), row.body and bytearray(row.body)
            events += (key << 32 | row.seq, row.label, bytearray(row.header), bytearray(row.hash), salt, body)
        for work in commit.settled:
            settled += (key, work)
        for live in commit.live:
            kept += (key, live.work, live.n, time.time() + live.lease, live.data)
        if commit.erased:
            connection.execute(_ERASE, (key << 32, values.encode(commit.erased).decode()))
            index.forget_events(connection, key, commit.erased)
    _for_all(connection, _APPEND, events)
    _for_all(connection, _SETTLE, settled)
    _for_all(connection, _KEEP, kept)
    connection.execute("COMMIT")
    return keys


def _move_heads(connection: sqlite3.Connection, heads: list[Head]) -> list[int]:
    known = [head for head in heads if head.key]
    if len(known) > 1:
        if _for_all(connection, _MOVE_MANY, [cell for head in known for cell in _moving(head)]) == len(known):
            return [head.key or _move_head(connection, head) for head in heads]
        connection.execute("ROLLBACK")  # one has been overtaken, and the count does not say which
        connection.execute("BEGIN IMMEDIATE")
    return [_move_head(connection, head) for head in heads]


def _move_head(connection: sqlite3.Connection, head: Head) -> int:
    cursor = connection.execute(*(_MOVE_ONE, _moving(head)) if head.key else (_CREATE, astuple(head)))
    return (head.key or cursor.lastrowid or 0) if cursor.rowcount else 0


def _moving(head: Head) -> tuple[object, ...]:
    return head.key, head.revision, head.position, head.hash, head.checkpoint, head.details, head.updated


def _for_all(connection: sqlite3.Connection, statement: str, cells: list[object]) -> int:
    """Run a statement for all these rows, given cell by cell. Gives how many rows it changed."""
    changed = 0
    if cells:
        width = statement.count("?")
        for start in range(0, len(cells), width * _AT_ONCE):
            some = cells[start : start + width * _AT_ONCE]
            changed += connection.execute(_repeated(statement, len(some) // width), some).rowcount
    return changed


@lru_cache(4 * _AT_ONCE)
def _repeated(statement: str, rows: int) -> str:
    before, row, joint, after = re.split("[{|}]", statement)
    return before + joint.join([row] * rows) + after
