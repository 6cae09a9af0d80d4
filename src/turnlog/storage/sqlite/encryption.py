"""The data key on SQLite, and replacing bodies with their encrypted forms. The caller holds the lock."""

import sqlite3

from turnlog.log.cipher import ENCRYPTED
from turnlog.log.rows import Commit
from turnlog.storage.sqlite import erasable, files

# A process that opened the store before it had a key would otherwise go on writing plain text.
_REFUSE_PLAIN = [
    f"""CREATE TRIGGER {table}_encrypted BEFORE INSERT ON {table}
    WHEN substr(CAST(new.{column} AS BLOB), 1, {len(ENCRYPTED)}) NOT IN (x'', x'{ENCRYPTED.hex()}') BEGIN
        SELECT RAISE(ROLLBACK, 'the store is now encrypted; open it again with its key');
    END"""
    for table, column in (("events", "body"), ("live", "data"))
]


def data_key(connection: sqlite3.Connection) -> bytes | None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'secrets'").fetchall():
        return None  # a store of format 1 that is only read
    found: list[tuple[bytes | None]] = connection.execute("SELECT data_key FROM secrets").fetchall()
    return found[0][0]


def swap_data_key(connection: sqlite3.Connection, old: bytes | None, new: bytes) -> None:
    connection.execute("BEGIN IMMEDIATE")
    swapped = connection.execute("UPDATE secrets SET data_key = ? WHERE data_key IS ?", (new, old)).rowcount
    for trigger in _REFUSE_PLAIN if swapped and old is None else ():
        connection.execute(trigger)
    connection.execute("COMMIT")


def replace_bodies(connection: sqlite3.Connection, commit: Commit) -> bool:
    head = commit.head
    connection.execute("BEGIN IMMEDIATE")
    revisions = connection.execute("SELECT revision FROM conversations WHERE key = ?", (head.key,)).fetchall()
    if head.id and revisions != [(head.revision,)]:
        return False
    files.release(connection, head.key, [row.seq for row in commit.rows])
    files.keep(connection, head.key, commit.files)
    for row in commit.rows:
        erasable.replace_event(connection, head.key << 32 | row.seq, salt=row.salt, body=row.body)
    connection.execute("COMMIT")
    return True
