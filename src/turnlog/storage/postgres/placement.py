"""Which schema a store is in: the first of the search path, and never a later one."""

import re
from functools import cache

from turnlog.errors import TurnlogError
from turnlog.storage.postgres.citus import DELEGATED
from turnlog.storage.postgres.wire import Connection

_ENTRY = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')
_OWN_SCHEMA = "$user"

# It narrows the search path and gives the key back. Citus hands a call to a worker only if it has no FROM and
# no volatile argument. A stable argument is worked out on the worker, which is where the path is needed.
WITHIN = """
CREATE FUNCTION turnlog_within(_schema text, _key bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    _schema := pg_catalog.set_config('search_path', _schema, true);
    RETURN _key;
END $$;
"""


def first_schema(connection: Connection, store: str) -> str:
    """The schema's name, quoted for SQL.

    PostgreSQL passes over a schema that is missing or forbidden, which would open the store of the next one.
    Only the role's own may be missing, since the default path begins with it.
    """
    [(path, role)] = connection.run("SELECT current_setting('search_path'), current_user::text")
    names = [
        quoted.replace('""', '"') or bare.encode().lower().decode() for quoted, bare in _ENTRY.findall(path)
    ]
    named = next((name for name in names if name != _OWN_SCHEMA), "")
    own = role if names[:1] == [_OWN_SCHEMA] else named
    found = connection.run(
        "SELECT quote_ident(current_schema()) WHERE current_schema() IN ($1::text::name, $2::text::name)",
        [named.encode(), own.encode()],
    )
    if not found:
        raise TurnlogError(
            "NOT_FOUND",
            f"the search path of {store} is {path!r}, and begins with no schema that this role can use; "
            "create that schema, or grant USAGE on it",
        )
    return str(found[0][0])


def qualified(sql: str, schema: str) -> str:
    """A statement with the schema before each of the store's tables and functions."""
    return sql.replace("turnlog_", f"{schema}.turnlog_")


@cache
def calling(function: str, count: int, outer: str = "", more: int = 0, *, delegates: bool = True) -> str:
    """A statement that calls one of the store's functions with `count` values, and takes the schema last.

    The function's own statements go by the search path, so that is narrowed until the transaction ends.
    An `outer` function is given the result, and then `more` values.
    """
    *values, schema = [f"${n}" for n in range(1, count + more + 2)]
    source = f" FROM set_config('search_path', {schema}, true)"
    if delegates and function in DELEGATED:
        values[1], source = f"turnlog_within({schema}, $2)", ""
    call = f"{function}({', '.join(values[:count])})"
    call = f"{outer}({', '.join([call, *values[count:]])})" if outer else call
    return f"SELECT {call}{source}"
