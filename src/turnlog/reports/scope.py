"""Where a report finds its tallies: in the catalog, and in logs that a read-only store cannot add to it."""

from collections.abc import Iterator

from turnlog.engine import cataloguing
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import admitted
from turnlog.projections.selection import Selection
from turnlog.projections.tallies import Tally
from turnlog.storage.catalog import Entry


class Scope:
    """Making one brings the catalog up to date, and blocks."""

    def __init__(self, engine: Engine, selection: Selection) -> None:
        self.backend, self.selection = engine.backend, selection
        self._behind = cataloguing.catch_up(engine)  # first, since a catalog may come to exist meanwhile
        self.catalog = self.backend.catalog if self.backend.catalog.exists else None
        self.skip = [head.key for head in self._behind]  # what the catalog says of these is outdated

    def uncatalogued(self, list_: int) -> Iterator[tuple[Entry, Tally]]:
        for head in self._behind:
            if admitted(self.backend, self.selection, head):
                entry = cataloguing.entry(self.backend, head)
                yield from (
                    (entry, t) for t in entry.tallies if t.list == list_ and self.selection.covers(t.time)
                )
