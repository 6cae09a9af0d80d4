"""Views for people who query the file with `sqlite-utils` or Datasette. turnlog itself never reads them.

Every connection parses them as it opens, so they are short.
"""

import re

_EVENTS = """SELECT c.id conversation, slot & 4294967295 position, header->>'id' id,
datetime((header->>'time') / 1000000, 'unixepoch') time, ifnull(header->>'status', 'complete') status, {}
FROM conversations c JOIN events ON slot BETWEEN key << 32 AND (key + 1 << 32) - 1
WHERE header->>'kind' = '{}'"""
_ENDED = " AND status != 'running'"
# An import stores a message again, under the same ref, when it has grown or what it follows has.
_LATEST = """SELECT conversation, max(position) position, id, time, status, role, format, tokens, body
FROM ({}) GROUP BY conversation, ifnull(ref, position)"""

# A header leaves out what is the default.
_SELECTS = {
    "messages": _LATEST.format(
        _EVENTS.format(
            """ifnull(header->>'role', 'user') role, ifnull(header->>'format', 'openai-chat') format,
header->>'tokens' tokens, iif(header->>'wrapped', body->>'message', body) body, header->>'ref' ref""",
            "message",
        )
    ),
    "calls": _EVENTS.format(
        """ifnull(header->>'purpose', 'reply') purpose, header->>'usage.input_tokens' input_tokens,
header->>'usage.cached_tokens' cached_tokens, header->>'usage.output_tokens' output_tokens,
header->>'stop_reason' stop_reason, body->>'error.code' error""",
        "call",
    )
    + _ENDED,
    "compactions": _EVENTS.format(
        """ifnull(header->>'trigger', 'manual') trigger, header->>'strategy' strategy,
header->>'tokens_before' tokens_before, header->>'tokens_after' tokens_after, body->>'summary' summary,
body->>'error.code' error""",
        "compaction",
    )
    + _ENDED,
}

# SQLite before 3.38 cannot parse `->>`, and would refuse the whole file for it.
VIEWS = tuple(
    f"CREATE VIEW {name} AS " + re.sub(r"(\w+)->>'([\w.]+)'", r"json_extract(\1, '$.\2')", select)
    for name, select in _SELECTS.items()
)

# A body with files, or one that is encrypted, is a blob. As text it ends at its first NUL, and is then JSON.
_AS_TEXT = "(SELECT slot, header, substr(CAST(body AS TEXT), 1) body FROM events)"
VIEWS_OF_PACKED_BODIES = (
    *(f"DROP VIEW IF EXISTS {name}" for name in _SELECTS),
    *(view.replace("JOIN events", f"JOIN {_AS_TEXT}") for view in VIEWS),
)
