"""The views of `sqlite/views.py`, for people who query the database. turnlog itself never reads them."""

from turnlog.storage.postgres.grants import granted_like_events

# PostgreSQL's text cannot hold NUL, and one in any message would fail a whole query, so it shows as U+FFFD.
# A body is read up to the list of its files, and one that is encrypted shows as NULL.
_JSON = r"""
CREATE FUNCTION turnlog_json(bytea) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN substr($1, 1, 1) = '{' THEN regexp_replace(
        convert_from(substr($1, 1, position('\x00'::bytea IN $1 || '\x00'::bytea) - 1), 'UTF8'),
        '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g'
    )::json END
$$;
"""
_EVENTS = """SELECT conversation, position, h->>'id' AS id, to_timestamp((h->>'time')::bigint / 1e6) AS time,
    coalesce(h->>'status', 'complete') AS status, {}
FROM turnlog_events, turnlog_json(header) AS h WHERE h->>'kind' = '{}'"""
_ENDED = " AND h->>'status' IS DISTINCT FROM 'running'"
_ERROR = "turnlog_json(body)->'error'->>'code' AS error"
# An import stores a message again, under the same ref, when it has grown or what it follows has.
_LATEST = """SELECT DISTINCT ON (conversation, ref) conversation, position, id, time, status, role, format,
    tokens, body FROM ({}) AS message ORDER BY conversation, ref, position DESC"""


def _numbers(of: str, *names: str) -> str:
    return ", ".join(f"({of}->>'{name}')::bigint AS {name}" for name in names)


# A header leaves out what is the default.
_SELECTS = {
    "turnlog_messages": _LATEST.format(
        _EVENTS.format(
            f"""coalesce(h->>'role', 'user') AS role, coalesce(h->>'format', 'openai-chat') AS format,
            {_numbers("h", "tokens")}, coalesce('ref ' || (h->>'ref'), position::text) AS ref,
            CASE WHEN h->>'wrapped' = 'true' THEN turnlog_json(body)->'message' ELSE turnlog_json(body) END
            AS body""",
            "message",
        )
    ),
    "turnlog_calls": _EVENTS.format(
        f"""coalesce(h->>'purpose', 'reply') AS purpose,
        {_numbers("h->'usage'", "input_tokens", "cached_tokens", "output_tokens")},
        h->>'stop_reason' AS stop_reason, {_ERROR}""",
        "call",
    )
    + _ENDED,
    "turnlog_compactions": _EVENTS.format(
        f"""coalesce(h->>'trigger', 'manual') AS trigger, h->>'strategy' AS strategy,
        {_numbers("h", "tokens_before", "tokens_after")},
        turnlog_json(body)->>'summary' AS summary, {_ERROR}""",
        "compaction",
    )
    + _ENDED,
}

VIEWS = (
    _JSON
    + "".join(f"CREATE VIEW {name} AS {select};\n" for name, select in _SELECTS.items())
    + granted_like_events(*_SELECTS)
)
