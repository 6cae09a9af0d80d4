"""The search index on SQLite: an FTS5 table whose rowid is the event's slot."""

import sqlite3
from collections.abc import Sequence

from turnlog import values
from turnlog.storage.index import Entry, Gap, Index, Match
from turnlog.storage.sqlite.connections import Connections
from turnlog.storage.sqlite.schema import SEARCH_TABLE

# Rowids rise, or FTS5 writes a new segment for each row that is out of order.
_FILL = """INSERT OR REPLACE INTO search (rowid, terms, time)
    SELECT slot, json_extract(entry.value, '$[2]'), json_extract(entry.value, '$[1]')
    FROM json_each(?) AS entry CROSS JOIN events ON slot = json_extract(entry.value, '$[0]')
    WHERE body NOT NULL ORDER BY slot"""


class SQLiteIndex(Index):
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def gaps(self, owner: str | None, conversation: str | None) -> list[Gap]:
        tables = "unindexed u CROSS JOIN conversations c ON c.key = u.conversation"
        if conversation is not None:
            tables = "conversations c CROSS JOIN unindexed u ON c.key = u.conversation AND c.id = :id"
        owned = "" if owner is None else "WHERE u.owner = :owner"
        sql = f"SELECT id, key, past, position FROM {tables} {owned}"
        scope = {"owner": owner, "id": conversation}
        return [Gap(*row) for row in self._connections.use(lambda db: db.execute(sql, scope).fetchall())]

    def fill(self, filled: Sequence[tuple[Gap, Sequence[Entry]]]) -> None:
        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            rows = []
            for gap, entries in filled:
                for owner, past, position in connection.execute(
                    """SELECT c.owner, past, position FROM unindexed JOIN conversations c
                       ON key = conversation WHERE key = ? AND past BETWEEN ? AND ? - 1""",
                    (gap.key, gap.after, gap.last),
                ).fetchall():
                    rows += [
                        ((gap.key << 32) + e.position, e.time, " ".join([*e.terms, *_owner_terms(owner)]))
                        for e in entries
                        if e.position > past
                    ]
                    if gap.last < position:
                        sql = "UPDATE unindexed SET past = ? WHERE conversation = ?"
                        connection.execute(sql, (gap.last, gap.key))
                    else:
                        connection.execute("DELETE FROM unindexed WHERE conversation = ?", (gap.key,))
            connection.execute(_FILL, (values.encode(rows).decode(),))
            connection.execute("COMMIT")

        self._connections.exclusively(transaction)

    def find(
        self, terms: Sequence[str], owner: str | None, conversation: str | None, limit: int
    ) -> list[Match]:
        tables = "search s CROSS JOIN conversations c ON c.key = s.rowid >> 32"
        if conversation is not None:
            tables = """conversations c CROSS JOIN search s
                ON c.id = :id AND s.rowid BETWEEN c.key << 32 AND (c.key + 1 << 32) - 1"""
        sql = f"""SELECT s.time, c.id, s.rowid - (c.key << 32) AS position, c.key FROM {tables}
            WHERE search MATCH :query AND (:owner ISNULL OR c.owner = :owner)
            ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT :limit"""
        query = " AND ".join(f'"{term}"' for term in (*terms, *_owner_terms(owner)))
        given = {"query": query, "owner": owner, "id": conversation, "limit": limit}
        return [Match(*row) for row in self._connections.use(lambda db: db.execute(sql, given).fetchall())]

    def clear(self) -> None:
        """The table is made anew, since a damaged one cannot be emptied."""
        self._connections.exclusively(
            lambda connection: connection.executescript(
                f"""BEGIN IMMEDIATE; DROP TABLE IF EXISTS search; {SEARCH_TABLE};
                    DELETE FROM unindexed; INSERT INTO unindexed SELECT key, owner, 0 FROM conversations;
                    COMMIT"""
            )
        )


def _owner_terms(owner: str | None) -> list[str]:
    """A term for the owner, which no message has. With it, FTS5 skips other owners' entries unread."""
    return [] if owner is None else ["§" + owner.encode().hex()]


def forget_events(connection: sqlite3.Connection, key: int, positions: Sequence[int]) -> None:
    connection.executemany("DELETE FROM search WHERE rowid = ?", [((key << 32) + n,) for n in positions])


def forget_conversation(connection: sqlite3.Connection, key: int) -> None:
    connection.execute("DELETE FROM search WHERE rowid BETWEEN ?1 << 32 AND (?1 + 1 << 32) - 1", (key,))
    connection.execute("DELETE FROM unindexed WHERE conversation = ?", (key,))


def purge(connection: sqlite3.Connection) -> None:
    """Drop the terms of forgotten entries, which FTS5 keeps, and even writes again to mark them deleted."""
    connection.execute("INSERT INTO search (search) VALUES ('rebuild')")
