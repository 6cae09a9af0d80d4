"""The data key on PostgreSQL, and replacing bodies with their encrypted forms."""

from turnlog.log.cipher import ENCRYPTED

_FUNCTION = "LANGUAGE plpgsql SET enable_seqscan = off SET synchronous_commit = on"
# A process that opened the store before it had a key would otherwise go on writing plain text.
_REFUSE_PLAIN = "".join(
    f"""
        ALTER TABLE turnlog_{table} ADD CONSTRAINT store_is_now_encrypted_so_open_it_with_its_key CHECK (
            substr({column}, 1, {len(ENCRYPTED)}) IN (''::bytea, decode('{ENCRYPTED.hex()}', 'hex'))
        ) NOT VALID;"""
    for table, column in (("events", "body"), ("live", "data"))
)

FUNCTIONS = f"""
CREATE FUNCTION turnlog_swap_data_key(_old bytea, _new bytea) RETURNS void {_FUNCTION} AS $$
BEGIN
    UPDATE turnlog_format SET data_key = _new WHERE data_key IS NOT DISTINCT FROM _old;
    IF FOUND AND _old IS NULL THEN{_REFUSE_PLAIN}
    END IF;
END $$;

-- It gives the key, or 0 if the head has moved. A log that the list has lost has the revision 0.
CREATE FUNCTION turnlog_replace_bodies(
    _id text, _key bigint, _revision bigint, _positions bigint[], _salts bytea[], _bodies bytea[]
) RETURNS bigint {_FUNCTION} AS $$
BEGIN
    PERFORM FROM turnlog_conversations WHERE id = _id AND key = _key AND revision = _revision FOR UPDATE;
    IF NOT FOUND AND _revision <> 0 THEN
        RETURN 0;
    END IF;
    UPDATE turnlog_events SET salt = given.salt, body = given.body
    FROM unnest(_positions, _salts, _bodies) AS given (place, salt, body)
    WHERE conversation = _id AND key = _key AND position = given.place;
    RETURN _key;
END $$;
"""
# Through JSON, because a store of format 1 that is only read has no such column.
READ_DATA_KEY = "SELECT (to_jsonb(f) ->> 'data_key')::bytea FROM turnlog_format f"
