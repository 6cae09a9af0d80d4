"""Telling what a SQLite file holds, and bringing its tables up to date."""

import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnlog.errors import TurnlogError
from turnlog.log.events import FORMAT_VERSION
from turnlog.storage.migrations import check_version, needs_migrating
from turnlog.storage.sqlite.schema import MIGRATIONS

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = 0x544C4F47  # "TLOG"
_APPLIED = "SELECT name FROM _sqlite_migrations WHERE migration_set = 'turnlog'"


def format_version(connection: sqlite3.Connection, store: str) -> int:
    """0 for an empty file. Refuses another program's file, and a later release's."""
    # In this order, because one commit makes all three: a store that has tables has its id and version too.
    queries = ("SELECT count(*) FROM sqlite_master", "PRAGMA application_id", "PRAGMA user_version")
    tables, application, version = [connection.execute(sql).fetchall()[0][0] for sql in queries]
    if application != APPLICATION_ID and (application or tables):
        raise TurnlogError(
            "NOT_A_STORE", f"{store} is another program's database; give turnlog a file of its own"
        )
    check_version(store, version)
    return max(int(version), 1) if tables else 0


def is_behind(connection: sqlite3.Connection, store: str) -> bool:
    version = format_version(connection, store)
    applied = [name for (name,) in connection.execute(_APPLIED).fetchall()] if version else []
    return needs_migrating(store, version, applied, MIGRATIONS)


def migrate(connection: sqlite3.Connection, store: str) -> None:
    """Apply all that is pending, in one transaction. The caller holds the write lock."""
    from sqlite_utils import Database, Migrations  # slow to import, and most opens do not need it

    migrations = Migrations("turnlog")
    for name, statements in MIGRATIONS.items():
        migrations(name=name)(_running(statements))
    if not format_version(connection, store):
        connection.execute("PRAGMA page_size=8192")  # messages waste less of a larger page
        connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("BEGIN IMMEDIATE")
    if is_behind(connection, store):  # another process may have migrated it while this one waited
        migrations.apply(Database(connection, execute_plugins=False))
        connection.execute(f"PRAGMA application_id={APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version={FORMAT_VERSION}")
    connection.execute("COMMIT")


def _running(statements: tuple[str, ...]) -> Callable[["Database"], None]:
    def run(db: "Database") -> None:
        for statement in statements:
            db.execute(statement)

    return run
