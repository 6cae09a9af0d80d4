"""Sharding a store's tables over the workers of a Citus cluster.

A table is sharded by the first column of its primary key, and all that a conversation has lies on one worker.
The coordinator hands each call of a function in `DELEGATED` to that worker, where it is a local transaction.
"""

from turnlog.storage.postgres.wire import TEXT, Connection, array

ON_COORDINATOR = ["turnlog_catalog", "turnlog_changes", "turnlog_format"]
# Each takes the conversation's `_id` and `_key` first, and uses no table that is on the coordinator.
DELEGATED = ["turnlog_add_terms", "turnlog_commit", "turnlog_erase", "turnlog_unindex"]
IS_INSTALLED = "SELECT 1 FROM pg_extension WHERE extname = 'citus'"
# Citus changes functions and tables in one transaction only if it has a single connection to each worker.
# Two such transactions deadlock over its metadata, even for different stores, so they take turns.
BEFORE_CHANGING_TABLES = """SET LOCAL citus.multi_shard_modify_mode = 'sequential';
    SELECT pg_advisory_xact_lock(hashtext('turnlog_citus'))"""
# The commits across workers that some node has yet to make visible.
HALF_COMMITTED = """SELECT unnest(string_to_array(result, ' ')) FROM run_command_on_all_nodes($$
    SELECT string_agg(gid, ' ') FROM pg_prepared_xacts WHERE database = current_database() AND gid ^@ 'citus_'
$$) WHERE success"""

_FIRST = "turnlog_conversations"  # the other tables are placed beside it
_IS_DISTRIBUTED = f"SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass('{_FIRST}')"
_UNSHARDED = f"""SELECT relname::text, attname::text FROM pg_class c
    JOIN pg_index ON indrelid = c.oid AND indisprimary
    JOIN pg_attribute ON attrelid = c.oid AND attnum = indkey[0]
    WHERE relnamespace = quote_ident(current_schema())::regnamespace AND relname ^@ 'turnlog_'
    AND relname <> ALL ($1::text[]) AND c.oid NOT IN (SELECT logicalrelid FROM pg_dist_partition)
    ORDER BY relname <> '{_FIRST}', relname"""
_FUNCTIONS = """SELECT proname::text, oid::regprocedure::text FROM pg_proc
    WHERE pronamespace = quote_ident(current_schema())::regnamespace AND proname ^@ 'turnlog_' ORDER BY 1"""
_PLACEMENT = f"""SELECT nodename || ':' || nodeport, count(*) FROM pg_dist_shard
    JOIN pg_dist_shard_placement USING (shardid) WHERE logicalrelid = '{_FIRST}'::regclass
    GROUP BY 1 ORDER BY 1"""


def is_distributed(connection: Connection) -> bool:
    return bool(connection.run(IS_INSTALLED) and connection.run(_IS_DISTRIBUTED))


def shard(connection: Connection, schema: str) -> None:
    """Distribute whatever of the store is not yet. It runs in a transaction, with the store's search path."""
    connection.script("SET LOCAL citus.shard_replication_factor = 1")  # or no call would be delegated
    tables = connection.run(_UNSHARDED, [array(TEXT, ON_COORDINATOR)])
    if tables:  # all at the start, so that a deadlock with a reader cannot undo a long copy
        connection.script(f"LOCK {', '.join(table for table, _ in tables)}")
    for table, column in tables:
        beside = "none" if table == _FIRST else _FIRST
        connection.script(
            f"SELECT create_distributed_table('{table}', '{column}', colocate_with => '{beside}')"
        )
    # The coordinator keeps the rows that it has copied, and no erasure would reach them there.
    for table, _ in tables:
        connection.script(f"SELECT truncate_local_data_after_distributing_table('{table}')")
    for name, function in connection.run(_FUNCTIONS):
        delegated = f", '_id', colocate_with => '{_FIRST}'" if name in DELEGATED else ""
        connection.script(f"SELECT create_distributed_function('{function}'{delegated})")
        # A process of format 1 sends no search path with its calls, and must not reach another store on the
        # worker. The change also has the sessions that are open plan their calls again.
        if delegated:
            connection.script(f"ALTER FUNCTION {function} SET search_path = {schema}")


def placement(connection: Connection) -> dict[str, int]:
    """How many shards each worker holds."""
    return dict(connection.run(_PLACEMENT))
