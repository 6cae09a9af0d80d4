"""The storage contract on SQLite.

Each `sqlite3` call gives up the interpreter lock, which is slow to win back beside a busy thread. So reads
are joined in SQL into one value, and rows are written many to a statement.
"""

import io
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple, replace

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.log.events import Span
from turnlog.log.rows import LARGE, LARGE_BYTES, Block, Commit, Head, Live, Row
from turnlog.storage.contract import Backend
from turnlog.storage.sqlite import encryption, erasable, files, index, purging
from turnlog.storage.sqlite.catalog import SQLiteCatalog
from turnlog.storage.sqlite.commits import apply
from turnlog.storage.sqlite.connections import Connections

_HEAD = ", ".join(f"c.{name}" for name in Head.__struct_fields__)
# The bodies are joined with nothing between them, and parted again by their sizes, so they may be any bytes.
_BLOCK = f"""CAST(group_concat(header, char(10)) AS BLOB),
            CAST(group_concat(iif(length(CAST(body AS BLOB)) > {LARGE_BYTES}, NULL, body), '') AS BLOB),
            json_group_array(ifnull(length(CAST(body AS BLOB)), 0))"""
_READ_ONE = f"SELECT {_BLOCK} FROM events WHERE slot BETWEEN ? AND ?"
_READ_MANY = f"""SELECT {_BLOCK} FROM json_each(?2) AS span CROSS JOIN events
    WHERE slot BETWEEN ?1 + json_extract(span.value, '$[0]') AND ?1 + json_extract(span.value, '$[1]')"""


class SQLiteBackend(Backend):
    shares_commits = True
    _version: object = None

    def __init__(self, path: str, *, readonly: bool) -> None:
        self._connections = Connections(path, readonly=readonly)
        self.catalog = SQLiteCatalog(self._connections)
        self.index = index.SQLiteIndex(self._connections, readonly=readonly)
        if self._connections.migrated:
            with suppress(TurnlogError):  # on a full disk the store still opens, and an erasure tries again
                self._connections.exclusively(purging.finish_upgrade)

    def _all(self, sql: str, *parameters: object) -> list[Any]:
        return self._connections.use(lambda connection: connection.execute(sql, parameters).fetchall())

    def head(self, id: str) -> Head | None:
        found = self._all(f"SELECT {_HEAD} FROM conversations c WHERE id = ?", id)
        return Head(*found[0]) if found else None

    def read(self, head: Head, spans: Sequence[Span]) -> Block:
        base = head.key << 32
        if len(spans) == 1:
            [(headers, bodies, sizes)] = self._all(_READ_ONE, base + spans[0][0], base + spans[0][1])
        else:
            [(headers, bodies, sizes)] = self._all(_READ_MANY, base, values.encode(spans).decode())
        take = io.BytesIO(bodies).read
        return Block(headers or b"", [LARGE if n > LARGE_BYTES else take(n) for n in values.decode(sizes)])

    def rows(self, head: Head, first: int, last: int) -> list[Row]:
        found = self._all(
            """SELECT slot - ?1, label, CAST(header AS BLOB), CAST(hash AS BLOB), CAST(salt AS BLOB),
               CAST(body AS BLOB) FROM events WHERE slot BETWEEN ?1 + ?2 AND ?1 + ?3""",
            *(head.key << 32, first, last),
        )
        return [Row(*row) for row in found]

    def file(self, id: str) -> bytes | None:
        return next((data for (data,) in self._all(files.READ, id)), None)

    def file_salt(self) -> bytes:
        return bytes(self._all("SELECT file_salt FROM secrets")[0][0])

    def look_up(self, head: Head, lookup: str, at: int) -> int:
        found = self._all(
            """SELECT slot - (?1 << 32) FROM events INDEXED BY events_labelled
               WHERE slot >> 32 = ?1 AND label = ?2 AND slot <= (?1 << 32) + ?3 ORDER BY slot DESC LIMIT 1""",
            *(head.key, lookup, at),
        )
        return found[0][0] if found else 0

    def live(self, head: Head) -> list[Live]:
        found = self._all(
            "SELECT work, n, data, expires - ? FROM live WHERE conversation = ? ORDER BY work, n",
            *(time.time(), head.key),
        )
        return [Live(*row) for row in found]

    def live_from(self, head: Head, work: int, first: int) -> list[Live]:
        found = self._all(
            """SELECT work, n, data, expires - ? FROM live
               WHERE conversation = ? AND work = ? AND n >= ? ORDER BY n""",
            *(time.time(), head.key, work, first),
        )
        return [Live(*row) for row in found]

    def commit(self, commits: Sequence[Commit]) -> list[int]:
        sync = any(commit.sync for commit in commits)
        return self._connections.exclusively(lambda connection: apply(connection, commits), sync=sync)

    def heads(
        self,
        *,
        owner: str | None = None,
        family: str | None = None,
        ids: Sequence[str] | None = None,
        before: tuple[int, str] | None = None,
        limit: int | None = None,
    ) -> list[tuple[Head, bytes | None]]:
        filters = {
            "owner = ?1": owner,
            "family = ?2": family,
            "(updated, id) < (?3, ?4)": before,
            "id IN (SELECT value FROM json_each(?5))": ids,
        }
        found = self._all(
            f"""SELECT {_HEAD}, CAST(e.body AS BLOB) FROM conversations c
                LEFT JOIN events e ON c.details AND e.slot = (c.key << 32) + c.details
                WHERE {" AND ".join(sql for sql, value in filters.items() if value is not None) or 1}
                ORDER BY updated DESC, id DESC LIMIT ?6""",
            *(
                owner,
                family,
                *(before or (0, "")),
                values.encode(ids).decode(),
                -1 if limit is None else limit,
            ),
        )
        return [(Head(*row[:-1]), row[-1]) for row in found]

    def delete(self, head: Head) -> bool:
        def transaction(connection: sqlite3.Connection) -> bool:
            connection.execute("BEGIN IMMEDIATE")
            guarded = "DELETE FROM conversations WHERE key = ? AND revision = ?"
            if not connection.execute(guarded, (head.key, head.revision)).rowcount:
                return False
            files.release(connection, head.key)
            erasable.erase_events(connection, head.key)
            connection.execute("DELETE FROM live WHERE conversation = ?", (head.key,))
            index.forget_conversation(connection, head.key)
            connection.execute("COMMIT")
            return True

        return self._connections.exclusively(transaction)

    def next_log(self, after: int) -> tuple[Head, int] | None:
        [(key, last, *row)] = self._all(
            f"""SELECT k, (SELECT max(slot) - (k << 32) FROM events WHERE slot < k + 1 << 32), {_HEAD}
                FROM (SELECT min(k) AS k FROM (SELECT min(key) AS k FROM conversations WHERE key > ?1
                      UNION ALL SELECT min(slot) >> 32 FROM events WHERE slot >= ?1 + 1 << 32))
                LEFT JOIN conversations c ON c.key = k""",
            after,
        )
        return (Head(*row) if row[1] else Head("", key), max(last or 0, 0)) if key else None

    def integrity_errors(self) -> list[str]:
        tables = self._all("SELECT quote(name) FROM sqlite_master WHERE type = 'table' AND rootpage")
        found = [self._all(f"PRAGMA integrity_check({table})")[0][0] for (table,) in tables]
        return [" ".join(fault.split())[:200] for fault in found if fault != "ok"]

    def repair_head(self, head: Head, lookups: Mapping[int, str | None]) -> bool:
        def transaction(connection: sqlite3.Connection) -> bool:
            connection.execute("BEGIN IMMEDIATE")
            base = head.key << 32
            last, taken, revision = connection.execute(
                """SELECT (SELECT max(slot) FROM events WHERE slot < ?1 + 1 << 32),
                   (SELECT 1 FROM conversations WHERE id = ?2 AND key != ?1),
                   (SELECT CAST(revision AS INTEGER) FROM conversations WHERE key = ?1)""",
                (head.key, head.id),
            ).fetchone()
            if taken or last != base + head.position:
                return False
            # A lost row's revision is not known, and a cached head must never match the new one.
            row = astuple(replace(head, revision=max((revision or 0) + 1, time.time_ns() // 1000)))
            connection.execute(f"REPLACE INTO conversations VALUES ({', '.join('?' * len(row))})", row)
            for position, lookup in lookups.items():
                erasable.replace_event(connection, base + position, label=lookup)
            connection.execute("COMMIT")
            return True

        return self._connections.exclusively(transaction)

    def purge_erased(self) -> None:
        purging.purge(self._connections)

    def vacuum(self) -> int:
        return purging.vacuum(self._connections)

    def revisions(self, ids: Sequence[str]) -> Mapping[str, tuple[int, int]]:
        [(found,)] = self._all(
            """SELECT json_group_array(json_array(c.id, c.key, revision))
               FROM json_each(?) AS asked CROSS JOIN conversations c ON c.id = asked.value""",
            values.encode(ids).decode(),
        )
        return {id: (key, revision) for id, key, revision in values.decode(found)}

    def may_have_changed(self) -> bool:
        def version(connection: sqlite3.Connection) -> object:
            # Each connection has a `data_version` of its own, which counts only the others' commits.
            return connection, connection.execute("PRAGMA data_version").fetchall(), connection.total_changes

        earlier, self._version = self._version, self._connections.use(version)
        return earlier != self._version

    def data_key(self) -> bytes | None:
        return self._connections.use(encryption.data_key)

    def swap_data_key(self, old: bytes | None, new: bytes) -> None:
        self._connections.exclusively(lambda connection: encryption.swap_data_key(connection, old, new))

    def replace_bodies(self, commit: Commit) -> bool:
        # The sync of the data key, once all is encrypted, covers these.
        return self._connections.exclusively(lambda db: encryption.replace_bodies(db, commit), sync=False)

    def close(self) -> None:
        self._connections.close()
