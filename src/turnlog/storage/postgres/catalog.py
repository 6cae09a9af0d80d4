"""The catalog on PostgreSQL. `catalog_tables.py` has its tables."""

from collections.abc import Sequence
from typing import Any

from turnlog import values
from turnlog.log.rows import LEASE, Head
from turnlog.storage.catalog import Catalog, Entry, Numbered
from turnlog.storage.postgres.connections import Connections
from turnlog.storage.postgres.wire import BIGINT, array

_HEAD = ", ".join(Head.__struct_fields__)


class PostgresCatalog(Catalog):
    prefix = "turnlog_"
    join = "JOIN"
    fence = "OFFSET 0"  # it would take each time for a group of its own, and sort where it should hash

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._run = connections.run

    def _has_tables(self) -> bool:
        sql = "SELECT 1 FROM turnlog_format f WHERE to_jsonb(f) -> 'migrations' ? 'catalog'"
        return bool(self._run(sql))

    def behind(self) -> list[tuple[Head, int]]:
        found = self._run(
            f"SELECT catalogued, {_HEAD} FROM turnlog_conversations WHERE uncatalogued ORDER BY created, id"
        )
        return [(Head(*row), past) for past, *row in found]

    def fill(self, entries: Sequence[Entry], *, force: bool = False) -> None:
        for entry in entries:
            head, terms = entry.head, self.terms(entry)
            self._connections.call(
                "turnlog_fill",
                *(head.id, head.key, entry.after, entry.labelled_after, head.position, head.updated),
                *(array(BIGINT, [pair[n] for pair in terms]) for n in (0, 1)),
                *(values.encode(entry.tallies), int(force)),
            )

    def unnumbered_erasures(self) -> list[str]:
        return [id for (id,) in self._run("SELECT DISTINCT conversation FROM turnlog_erased")]

    def number_erasures(self, id: str) -> None:
        self._connections.call("turnlog_number_erasures", id)

    def changes(self, after: int, limit: int) -> list[Numbered]:
        sql = (
            "SELECT number, conversation, position FROM turnlog_changes WHERE number > $1 ORDER BY 1 LIMIT $2"
        )
        return [Numbered(*row) for row in self._run(sql, after, limit)]

    def expired(self) -> list[str]:
        found = self._run(
            f"""SELECT DISTINCT conversation FROM turnlog_live
                WHERE n = {LEASE} AND expires <= date_part('epoch', now())"""
        )
        return [id for (id,) in found]

    def _rows(self, sql: str, *texts: str) -> list[Any]:
        return self._run(sql, *texts, reuse_plan=False)

    def _same(self, one: str, other: str) -> str:
        """An erasure takes all of an id's rows at once. Comparing keys too would mislead the planner."""
        return f"{other}.{'id' if other == 'c' else 'conversation'} = {one}.conversation"
