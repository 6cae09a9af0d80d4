"""The search index on PostgreSQL: a `tsvector` for each message, under a GIN index."""

from collections.abc import Iterator, Sequence

from turnlog.storage.index import Entry, Gap, Index, Match
from turnlog.storage.postgres.connections import Connections
from turnlog.storage.postgres.wire import BIGINT, TEXT, array

# A tsvector holds under 1 MB, so a longer entry is split into parts. The parts get a marker term that no
# message has, and match on a query's first term alone.
_PART_BYTES = 500_000
_SPLIT = "SPLIT"
_SCOPE = "($1::text IS NULL OR c.owner = $1) AND ($2::text IS NULL OR c.id = $2)"


class PostgresIndex(Index):
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._run = connections.run

    def gaps(self, owner: str | None, conversation: str | None) -> list[Gap]:
        sql = f"SELECT id, key, indexed, position FROM turnlog_conversations c WHERE behind AND {_SCOPE}"
        return [Gap(*row) for row in self._run(sql, owner, conversation, reuse_plan=False)]

    def fill(self, filled: Sequence[tuple[Gap, Sequence[Entry]]]) -> None:
        for gap, entries in filled:
            rows = [row for entry in entries for row in _parts(entry)]
            kinds = (BIGINT, BIGINT, BIGINT, TEXT)
            columns = [array(kind, [row[n] for row in rows]) for n, kind in enumerate(kinds)]
            self._connections.call("turnlog_add_terms", gap.id, gap.key, gap.after, gap.last, *columns)

    def find(
        self, terms: Sequence[str], owner: str | None, conversation: str | None, limit: int
    ) -> list[Match]:
        query = " & ".join(f"'{term}'" for term in terms) + f" | '{_SPLIT}' & '{terms[0]}'"
        found = self._run(
            f"""SELECT DISTINCT s.time, c.id, s.position, c.key FROM turnlog_search s
                JOIN turnlog_conversations c ON c.id = s.conversation AND c.key = s.key
                WHERE {_SCOPE}
                AND s.terms @@ ('(' || $3 || ')' || coalesce(' & OWNER' || hashtext($1), ''))::tsquery
                ORDER BY s.time DESC, c.id DESC, s.position DESC LIMIT $4""",
            *(owner, conversation, query, limit),
            reuse_plan=False,
        )
        return [Match(*row) for row in found]

    def clear(self) -> None:
        """One conversation at a time, so that no writer waits for the whole."""
        self._connections.check_writable()
        for id, key in self._run("SELECT id, key FROM turnlog_conversations"):
            self._connections.call("turnlog_unindex", id, key)


def _parts(entry: Entry) -> Iterator[tuple[int, int, int, bytes]]:
    terms = " ".join(entry.terms).encode() + b" "
    mark = b" " + _SPLIT.encode() if len(terms) > _PART_BYTES else b""
    start = 0
    while start < len(terms):
        end = terms.rindex(b" ", start, start + _PART_BYTES)
        yield entry.position, start, entry.time, terms[start:end] + mark
        start = end + 1
