"""What both back ends know about migrations, which bring a store's tables up to date as it opens.

To change the tables, add one entry to the end of `MIGRATIONS` in each back end's `schema.py`. Never change an
entry that has been released. A store records the names that it has had. All that are pending run in one
transaction, under a lock, so a kill or a rival process finds the store either as it was or up to date.

A store that is opened with `readonly=True` is not migrated, so a read must cope without a later table.
"""

from collections.abc import Collection

from turnlog.errors import TurnlogError
from turnlog.log.events import FORMAT_VERSION


def check_version(store: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise TurnlogError(
            "FORMAT_TOO_NEW",
            f"{store} has format version {version} and this release reads up to {FORMAT_VERSION}; "
            "upgrade turnlog",
        )


def needs_migrating(store: str, version: int, applied: Collection[str], known: Collection[str]) -> bool:
    """Whether a writer must migrate the store. It may not write to tables that a later release changed."""
    if unknown := [name for name in applied if name not in known]:
        raise TurnlogError(
            "FORMAT_TOO_NEW",
            f"{store} has had the migration {unknown[0]!r}, which this release lacks; upgrade turnlog",
        )
    return version < FORMAT_VERSION or len(applied) < len(known)
