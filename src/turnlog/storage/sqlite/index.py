"""The search index on SQLite: what is still to index, and in whose scope. `postings.py` keeps the terms."""

import sqlite3
from collections.abc import Sequence

from turnlog.storage.index import Entry, Gap, Index, Match
from turnlog.storage.sqlite import postings
from turnlog.storage.sqlite.connections import Connections

# A format-1 store that is only read still has its FTS5 table.
_HAS_FTS = "SELECT 1 FROM sqlite_master WHERE name = 'search'"
_FIND_IN_FTS = """SELECT s.time, c.id, s.rowid - (c.key << 32), c.key
    FROM search s CROSS JOIN conversations c ON c.key = s.rowid >> 32
    WHERE search MATCH ?1 AND (?2 ISNULL OR c.owner = ?2) AND (?3 ISNULL OR c.id = ?3)
    ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT ?4"""


class SQLiteIndex(Index):
    def __init__(self, connections: Connections, *, readonly: bool) -> None:
        self._readonly = readonly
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
                        ((gap.key << 32) + e.position, e.time, [*e.terms, *_owner_terms(owner)])
                        for e in entries
                        if e.position > past
                    ]
                    if gap.last < position:
                        sql = "UPDATE unindexed SET past = ? WHERE conversation = ?"
                        connection.execute(sql, (gap.last, gap.key))
                    else:
                        connection.execute("DELETE FROM unindexed WHERE conversation = ?", (gap.key,))
            postings.add(connection, rows)
            connection.execute("COMMIT")

        self._connections.exclusively(transaction)

    def find(
        self, terms: Sequence[str], owner: str | None, conversation: str | None, limit: int
    ) -> list[Match]:
        wanted = [*terms, *_owner_terms(owner)]

        def look(connection: sqlite3.Connection) -> list[postings.Found]:
            if self._readonly and connection.execute(_HAS_FTS).fetchall():
                query = " AND ".join(f'"{term}"' for term in wanted)
                return connection.execute(_FIND_IN_FTS, (query, owner, conversation, limit)).fetchall()
            return postings.find(connection, wanted, owner, conversation, limit)

        return [Match(*row) for row in self._connections.use(look)]

    def clear(self) -> None:
        """The tables are made anew, since a damaged one cannot be emptied."""
        anew = [*(f"DROP TABLE IF EXISTS {name}" for name in postings.TABLES), *postings.CREATE_TABLES]
        self._connections.exclusively(
            lambda connection: connection.executescript(
                f"""BEGIN IMMEDIATE; {"; ".join(anew)};
                    DELETE FROM unindexed; INSERT INTO unindexed SELECT key, owner, 0 FROM conversations;
                    COMMIT"""
            )
        )


def _owner_terms(owner: str | None) -> list[str]:
    """A term for the owner, which no message has. With it, other owners' entries are skipped unread."""
    return [] if owner is None else ["§" + owner.encode().hex()]


def forget_events(connection: sqlite3.Connection, key: int, positions: Sequence[int]) -> None:
    postings.erase(connection, [(key << 32 | position,) * 2 for position in positions])


def forget_conversation(connection: sqlite3.Connection, key: int) -> None:
    postings.erase(connection, [(key << 32, (key + 1 << 32) - 1)])
    connection.execute("DELETE FROM search_segments WHERE conversation = ?", (key,))
    connection.execute("DELETE FROM unindexed WHERE conversation = ?", (key,))
