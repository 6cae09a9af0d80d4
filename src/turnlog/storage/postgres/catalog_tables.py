"""The catalog's tables, and the functions that change them.

The feed needs no transaction ids and no snapshot, so it holds where conversations lie on several nodes. A
commit or an erasure touches only its own conversation's rows. `turnlog_changes` is the one table that belongs
on a single node. Only readers write to it, under a lock that no writer takes and that is held until they have
committed, so its numbers become visible in order.
"""

from turnlog.storage.catalog import TALLY
from turnlog.storage.postgres.grants import granted_like_events

_OWN = "conversation = _id AND key = _key"
_FUNCTION = "LANGUAGE plpgsql SET enable_seqscan = off"
# A reader's commit does not wait for the disk, since what a crash loses is made again. A number is never
# below the clock, so none is used twice after such a crash, a failover or a return to a backup.
# On Citus it does wait, or a worker could keep its mark of a change whose number the coordinator had lost.
_NUMBER = f"""
CREATE FUNCTION turnlog_number(_id text, _key bigint, _position bigint) RETURNS void {_FUNCTION} AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('turnlog_number'), hashtext(current_schema()));
    INSERT INTO turnlog_changes
    SELECT _id, _key, _position, greatest(max(number) + 1, date_part('epoch', clock_timestamp()) * 1e6)
    FROM turnlog_changes
    ON CONFLICT (conversation, key) DO UPDATE SET position = excluded.position, number = excluded.number;
END $$;

CREATE FUNCTION turnlog_number_erasures(_id text) RETURNS void {_FUNCTION} AS $$
DECLARE
    _key bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('turnlog_catalog'), hashtext(_id));
    PERFORM set_config('synchronous_commit', CASE count(*) WHEN 0 THEN 'off' ELSE 'on' END, true)
    FROM pg_extension WHERE extname = 'citus';
    FOR _key IN DELETE FROM turnlog_erased WHERE conversation = _id RETURNING key LOOP
        PERFORM turnlog_number(_id, _key, 0);
    END LOOP;
END $$;
"""

# The first lock on the conversation's row keeps out only an erasure. Neither is waited for: a conversation
# whose row a writer holds stays marked as behind, and the next reader clears the mark.
_FILL = f"""
CREATE FUNCTION turnlog_fill(
    _id text, _key bigint, _after bigint, _labelled_after bigint, _last bigint, _updated bigint,
    _names bigint[], _terms bigint[], _tallies text, _force bigint
) RETURNS void {_FUNCTION} AS $$
DECLARE
    _stored bigint;
BEGIN
    PERFORM turnlog_number_erasures(_id);  -- an earlier conversation with this id comes first in the feed
    IF _force = 1 THEN
        UPDATE turnlog_conversations SET catalogued = 0 WHERE id = _id AND key = _key;
    END IF;
    PERFORM FROM turnlog_conversations WHERE id = _id AND key = _key FOR KEY SHARE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT coalesce(max(position), 0) INTO _stored FROM turnlog_changes WHERE {_OWN};
    IF _force = 1 OR _stored < _last THEN
        IF _after = 0 THEN
            DELETE FROM turnlog_tallies WHERE {_OWN};
        END IF;
        IF _labelled_after = 0 THEN
            DELETE FROM turnlog_labelled_tallies WHERE {_OWN};
        END IF;
        DELETE FROM turnlog_labels WHERE {_OWN};
        INSERT INTO turnlog_labels SELECT _id, _key, *, _updated FROM unnest(_names, _terms);
        INSERT INTO turnlog_tallies (conversation, key, {TALLY})
        SELECT _id, _key, {TALLY} FROM json_populate_recordset(NULL::turnlog_tallies, _tallies::json)
        ON CONFLICT (conversation, key, position, list) DO UPDATE
        SET ({TALLY}) = (excluded.{TALLY.replace(", ", ", excluded.")});
        INSERT INTO turnlog_labelled_tallies
        SELECT _id, _key, position, list, term, time FROM turnlog_tallies, unnest(_terms) AS term
        WHERE {_OWN} AND position > _labelled_after ON CONFLICT DO NOTHING;
        IF _stored <> _last THEN
            PERFORM turnlog_number(_id, _key, _last);
        END IF;
        _stored := _last;
    END IF;
    PERFORM FROM turnlog_conversations WHERE id = _id AND key = _key FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE turnlog_conversations SET catalogued = _stored WHERE id = _id AND key = _key;
    END IF;
END $$;

CREATE FUNCTION turnlog_erase(_id text, _key bigint, _revision bigint) RETURNS boolean {_FUNCTION} AS $$
BEGIN
    IF NOT turnlog_delete(_id, _key, _revision) THEN
        RETURN false;
    END IF;
    DELETE FROM turnlog_tallies WHERE {_OWN};
    DELETE FROM turnlog_labels WHERE {_OWN};
    DELETE FROM turnlog_labelled_tallies WHERE {_OWN};
    INSERT INTO turnlog_erased VALUES (_id, _key) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;
"""

_TABLES = """
ALTER TABLE turnlog_conversations ADD catalogued bigint NOT NULL DEFAULT 0,
    ADD uncatalogued boolean GENERATED ALWAYS AS (catalogued < position) STORED;
CREATE INDEX turnlog_conversations_uncatalogued ON turnlog_conversations (key) WHERE uncatalogued;

CREATE TABLE turnlog_catalog (salt bytea PRIMARY KEY);
INSERT INTO turnlog_catalog VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

CREATE TABLE turnlog_tallies (
    conversation text COLLATE "C", key bigint, position bigint, list bigint, time bigint, id text, kind text,
    status text, model text COLLATE "C", purpose text, calls bigint, input_tokens bigint,
    output_tokens bigint, cached_tokens bigint, cache_write_tokens bigint, reasoning_tokens bigint,
    PRIMARY KEY (conversation, key, position, list)
);
CREATE INDEX turnlog_tallies_newest ON turnlog_tallies (list, time, key, position);

CREATE TABLE turnlog_labels (
    conversation text COLLATE "C", key bigint, name bigint, term bigint, updated bigint,
    PRIMARY KEY (conversation, key, name)
);
CREATE INDEX turnlog_labels_newest ON turnlog_labels (term, updated, conversation);

CREATE TABLE turnlog_labelled_tallies (
    conversation text COLLATE "C", key bigint, position bigint, list bigint, term bigint, time bigint,
    PRIMARY KEY (conversation, key, position, list, term)
);
CREATE INDEX turnlog_labelled_tallies_newest ON turnlog_labelled_tallies (term, list, time, key, position);

CREATE TABLE turnlog_erased (conversation text COLLATE "C", key bigint, PRIMARY KEY (conversation, key));

CREATE TABLE turnlog_changes (
    conversation text COLLATE "C", key bigint, position bigint NOT NULL, number bigint NOT NULL UNIQUE,
    PRIMARY KEY (conversation, key)
);
"""


TABLES = (
    _TABLES
    + _NUMBER
    + _FILL
    + granted_like_events(
        *(
            f"turnlog_{name}"
            for name in ("catalog", "tallies", "labels", "labelled_tallies", "erased", "changes")
        )
    )
)
