"""Making a store a distributed one, which `turnlog distribute` does."""

from psycopg import errors

from turnlog.errors import InvalidOptions
from turnlog.storage.postgres import citus, migrating
from turnlog.storage.postgres.connections import Connections
from turnlog.storage.postgres.wire import Connection

_DEADLOCKS = 10  # with those who use the store, before it gives up


def distribute(url: str, shards: int | None = None) -> dict[str, int]:
    """Shard the store, which is created if need be. Gives the number of shards on each worker."""
    placed: dict[str, int] = {}

    def prepare(connection: Connection, schema: str, store: str, *, readonly: bool) -> None:
        if not connection.run(citus.IS_INSTALLED):
            raise InvalidOptions(
                f"{store} has no Citus; run CREATE EXTENSION citus there, and add its workers"
            )
        migrating.prepare(connection, schema, store, readonly=readonly)
        for left in reversed(range(_DEADLOCKS)):
            try:
                return placed.update(_distribute(connection, schema, store, shards))
            except errors.DeadlockDetected:
                if not left:
                    raise
                connection.script("ROLLBACK")

    Connections(url, readonly=False, prepare=prepare).close()
    return placed


def _distribute(connection: Connection, schema: str, store: str, shards: int | None) -> dict[str, int]:
    migrating.begin(connection, schema)
    if shards:
        connection.script(f"SET LOCAL citus.shard_count = {shards:d}")
    citus.shard(connection, schema)
    placed = citus.placement(connection)
    if shards not in (None, sum(placed.values())):
        raise InvalidOptions(f"{store} already has {sum(placed.values())} shards; leave the number out")
    connection.script("COMMIT")
    return placed
