"""Back ends: rows of bytes behind one small contract, with no chat logic."""

import re

from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.storage.contract import Backend

_KINDS = "give a file path or a postgresql:// URL"


def open_backend(target: str | Backend, *, readonly: bool) -> Backend:
    """Open the back end that a path or URL names; one that is already open is used as it is.

    No error repeats the target, which may hold a password.
    """
    if isinstance(target, Backend):
        return target
    if target.startswith(("postgresql://", "postgres://")):
        try:
            from turnlog.storage.postgres import PostgresBackend
        except ImportError as error:
            raise TurnlogError(
                "MISSING_DEPENDENCY",
                f"a postgresql:// store needs psycopg and its pool ({error}); install turnlog[postgres]",
            ) from error
        return PostgresBackend(target, readonly=readonly)
    if re.match(r"\s*(postgres(ql)?:/|(host|hostaddr|port|dbname|user|password|service)\s*=)", target):
        raise InvalidOptions("the target looks like a PostgreSQL address; write it as a postgresql:// URL")
    if "://" in target:
        scheme = re.match(r"([\w+.:-]+)://", target)
        raise InvalidOptions(f"{scheme[0] if scheme else 'this URL'} is not a kind of store; {_KINDS}")
    from turnlog.storage.sqlite import SQLiteBackend

    return SQLiteBackend(target, readonly=readonly)
