"""Back ends: rows of bytes behind one small contract, with no chat logic."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.storage.contract import Backend

_KINDS = "give a file path or a postgresql:// URL"
_POSTGRES = ("postgresql://", "postgres://")


def open_backend(target: str | Backend, *, readonly: bool) -> Backend:
    """Open the back end that a path or URL names; one that is already open is used as it is.

    No error repeats the target, which may hold a password.
    """
    if isinstance(target, Backend):
        return target
    if target.startswith(_POSTGRES):
        with _needing_psycopg():
            from turnlog.storage.postgres import PostgresBackend
        return PostgresBackend(target, readonly=readonly)
    if re.match(r"\s*(postgres(ql)?:/|(host|hostaddr|port|dbname|user|password|service)\s*=)", target):
        raise InvalidOptions("the target looks like a PostgreSQL address; write it as a postgresql:// URL")
    if "://" in target:
        scheme = re.match(r"([\w+.:-]+)://", target)
        raise InvalidOptions(f"{scheme[0] if scheme else 'this URL'} is not a kind of store; {_KINDS}")
    from turnlog.storage.sqlite import SQLiteBackend

    return SQLiteBackend(target, readonly=readonly)


def distribute(url: str, shards: int | None = None) -> dict[str, int]:
    """Shard a PostgreSQL store over a Citus cluster. Gives the number of shards on each worker."""
    if not url.startswith(_POSTGRES):
        raise InvalidOptions("only a PostgreSQL store can be distributed; give a postgresql:// URL")
    with _needing_psycopg():
        from turnlog.storage.postgres import distributing
    return distributing.distribute(url, shards)


@contextmanager
def _needing_psycopg() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise TurnlogError(
            "MISSING_DEPENDENCY",
            f"a postgresql:// store needs psycopg and its pool ({error}); install turnlog[postgres]",
        ) from error
