"""Telling what a PostgreSQL schema holds, and bringing its tables up to date."""

import re

from psycopg import errors

from turnlog.errors import TurnlogError
from turnlog.log.events import FORMAT_VERSION
from turnlog.storage.migrations import check_version, needs_migrating
from turnlog.storage.postgres import citus
from turnlog.storage.postgres.placement import qualified
from turnlog.storage.postgres.schema import FORMAT_1, MIGRATIONS
from turnlog.storage.postgres.wire import TEXT, Connection, array

_NAME_TAKEN = (
    errors.UniqueViolation,
    errors.DuplicateTable,
    errors.DuplicateObject,
    errors.DuplicateFunction,
)
# Each statement must see what a rival has committed, and a client that stops must not keep the lock.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_advisory_xact_lock(hashtext('turnlog_migrate'), hashtext(current_schema()))"""
# Not `to_regclass`, whose cached answer may be from before the wait for the lock.
_HAS_TABLE = (
    "SELECT 1 FROM pg_class WHERE relname = 'turnlog_format' AND relnamespace = $1::text::regnamespace"
)
# Through JSON, because format 1 has no column `migrations`.
_FORMAT = """SELECT version, ARRAY(SELECT jsonb_array_elements_text(to_jsonb(f) -> 'migrations'))
    FROM turnlog_format f ORDER BY version DESC LIMIT 1"""
# Citus passes a statement on to its workers only if it came alone. A semicolon ends one, except in a
# function's body, a text or a comment.
_STATEMENT = re.compile(r"(?:\$\$.*?\$\$|'[^']*'|--[^\n]*|[^;])+", re.DOTALL)


def prepare(connection: Connection, schema: str, store: str, *, readonly: bool) -> None:
    """Check the store in this schema. A writer also creates it, or applies what is pending."""
    version, applied = _format(connection, schema, store)
    if readonly:
        if not version:
            raise TurnlogError("NOT_A_STORE", f"{store} holds no turnlog store; check the URL")
    elif needs_migrating(store, version, applied, MIGRATIONS):
        try:
            _migrate(connection, schema, store)
        except _NAME_TAKEN:
            if version:
                raise
            connection.script("ROLLBACK")
            if not _format(connection, schema, store)[0]:
                raise TurnlogError(
                    "NOT_A_STORE",
                    f"{store} holds no turnlog store, but other turnlog_ tables; use a new schema",
                ) from None
            _migrate(connection, schema, store)  # a release of format 1, which takes no lock, created it
        except errors.InsufficientPrivilege:
            if not version:
                raise
            raise TurnlogError(
                "STORAGE_FAILED",
                f"{store} needs a migration that this role may not run; "
                "open it once as the owner of its tables",
            ) from None


def _format(connection: Connection, schema: str, store: str) -> tuple[int, list[str]]:
    """The format version, which is 0 where there is no store, and the migrations that have been applied."""
    found = connection.run(_HAS_TABLE, [schema.encode()]) and connection.run(qualified(_FORMAT, schema))
    if not found:
        return 0, []
    [(version, applied)] = found
    check_version(store, version)
    return version, applied or list(FORMAT_1)


def begin(connection: Connection, schema: str) -> None:
    """Begin a transaction that is the only one to change this store's tables."""
    connection.script(_BEGIN)
    connection.script(f"SET LOCAL search_path = {schema}")
    if connection.run(citus.IS_INSTALLED):
        connection.script(citus.BEFORE_CHANGING_TABLES)


def _migrate(connection: Connection, schema: str, store: str) -> None:
    begin(connection, schema)
    version, applied = _format(connection, schema, store)  # another process may have migrated it meanwhile
    if needs_migrating(store, version, applied, MIGRATIONS):
        pending = ";".join(script for name, script in MIGRATIONS.items() if name not in applied)
        for statement in filter(str.strip, _STATEMENT.findall(pending)):
            connection.script(statement)
        record = f"UPDATE turnlog_format SET version = {FORMAT_VERSION}, migrations = $1"
        connection.run(record, [array(TEXT, list(MIGRATIONS))])
        if citus.is_distributed(connection):
            citus.shard(connection, schema)
    connection.script("COMMIT")
