"""Files on PostgreSQL, and which events use them.

A file is shared between conversations, so it is sharded by its own id and counts its users. The lock on its
row orders a writer that adds a user and an erasure that takes the last one away.

`turnlog_change_files` takes the result of the commit that it goes with, so the two are one statement and one
transaction. A commit that neither has a file nor erases a body touches none of these tables.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from turnlog.errors import TurnlogError
from turnlog.log.rows import Commit
from turnlog.storage.postgres import citus, retries
from turnlog.storage.postgres.grants import granted_like_events
from turnlog.storage.postgres.wire import BIGINT, BYTEA, TEXT, Value, array

_FUNCTION = "LANGUAGE plpgsql SET enable_seqscan = off"

TABLES = f"""
CREATE TABLE turnlog_files (id text COLLATE "C" PRIMARY KEY, users bigint NOT NULL, data bytea NOT NULL);
ALTER TABLE turnlog_files ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0,
    ALTER id SET STATISTICS 0;

CREATE TABLE turnlog_file_uses (
    conversation text COLLATE "C",
    key bigint,
    position bigint,
    file text COLLATE "C",
    PRIMARY KEY (conversation, key, position, file)
);
ALTER TABLE turnlog_file_uses ALTER file SET STATISTICS 0;

ALTER TABLE turnlog_format ADD file_salt bytea, ADD data_key bytea;
UPDATE turnlog_format SET file_salt = uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid());

{granted_like_events("turnlog_files", "turnlog_file_uses")}
-- With no `_positions`, it releases the files of the whole conversation.
CREATE FUNCTION turnlog_release_files(_id text, _key bigint, _positions bigint[])
RETURNS void {_FUNCTION} AS $$
DECLARE
    _file text;
    _users bigint;
BEGIN
    FOR _file, _users IN
        WITH gone AS (
            DELETE FROM turnlog_file_uses WHERE conversation = _id AND key = _key
            AND (_positions IS NULL OR position = ANY (_positions)) RETURNING file
        ) SELECT file, count(*) FROM gone GROUP BY file ORDER BY file
    LOOP
        UPDATE turnlog_files SET users = users - _users WHERE id = _file;
        DELETE FROM turnlog_files WHERE id = _file AND users <= 0;
    END LOOP;
END $$;

-- A process of format 1 may still have the store open. Its erasures take their files too. It may index no
-- more, since it would pass over a message with a file for good.
ALTER FUNCTION turnlog_index RENAME TO turnlog_add_terms;
ALTER FUNCTION turnlog_delete RENAME TO turnlog_delete_log;
CREATE FUNCTION turnlog_delete(_id text, _key bigint, _revision bigint) RETURNS boolean {_FUNCTION} AS $$
BEGIN
    IF NOT turnlog_delete_log(_id, _key, _revision) THEN
        RETURN false;
    END IF;
    PERFORM turnlog_release_files(_id, _key, NULL);
    RETURN true;
END $$;

CREATE FUNCTION turnlog_change_files(
    _key bigint, _id text, _released bigint[],
    _files text[], _users bigint[], _data bytea[], _positions bigint[], _used text[]
) RETURNS bigint {_FUNCTION} AS $$
BEGIN
    IF _key <> 0 AND _released IS NOT NULL THEN
        PERFORM turnlog_release_files(_id, _key, _released);
    END IF;
    IF _key <> 0 AND _files IS NOT NULL THEN
        INSERT INTO turnlog_files AS kept SELECT * FROM unnest(_files, _users, _data)
        ON CONFLICT (id) DO UPDATE SET users = kept.users + excluded.users;
        INSERT INTO turnlog_file_uses SELECT _id, _key, * FROM unnest(_positions, _used);
    END IF;
    RETURN _key;
END $$;
"""
_READ = "SELECT data FROM turnlog_files WHERE id = $1"

Then = tuple[str, tuple[Value, ...]]  # a function, and what it takes after the result of another


def read(run: Callable[..., list[Any]], id: str) -> bytes | None:
    """On Citus a commit can be seen on its conversation's worker before it is seen on its file's. So a file
    counts as missing only once the commits that were under way have ended.
    """
    found = run(_READ, id)
    if not found and run(citus.IS_INSTALLED):
        deadline = time.monotonic() + retries.WORKER_PATIENCE
        under_way = set(run(citus.HALF_COMMITTED))
        while under_way := under_way and under_way.intersection(run(citus.HALF_COMMITTED)):
            if time.monotonic() > deadline:
                raise TurnlogError(
                    "STORAGE_FAILED",
                    "a file cannot be read until Citus has recovered a commit across workers; try again",
                )
            time.sleep(0.02)
        found = run(_READ, id)
    return found[0][0] if found else None


def after_commit(commit: Commit, replaced: Sequence[int] = ()) -> Then | None:
    """The events at `replaced` give up the files that they had."""
    if not (commit.files or replaced):
        return None
    files = sorted(commit.files, key=lambda file: file.id)  # so that all writers lock them in one order
    return "turnlog_change_files", (
        commit.head.id,
        array(BIGINT, replaced),
        array(TEXT, [file.id for file in files]),
        array(BIGINT, [len(file.positions) for file in files]),
        array(BYTEA, [file.data for file in files]),
        array(BIGINT, [position for file in files for position in file.positions]),
        array(TEXT, [file.id for file in files for _ in file.positions]),
    )
