"""One statement on one connection, in PostgreSQL's binary format.

A psycopg cursor gives up the interpreter lock several times for each statement and builds arrays slowly.
Going straight to libpq gives it up once. Measured on a prepared statement with the arrays of four events, the
client spends 18 µs of CPU here and 52 µs through `Connection.execute`. Every integer here is a `bigint`.
"""

from collections.abc import Sequence
from itertools import count
from struct import Struct
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

Value = bytes | str | int | float | None

BYTEA, BIGINT, TEXT, FLOAT = 17, 20, 25, 701  # the types' fixed object ids

_length = Struct("!i").pack
_bigint = Struct("!q").pack
_float = Struct("!d").pack
_array = Struct("!5i").pack  # dimensions, may hold nulls, type, length, first index
_NULL = _length(-1)
_names = count()


def encode(value: Value) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    return _bigint(value) if isinstance(value, int) else _float(value)


def array(kind: int, items: Sequence[Value]) -> bytes | None:
    """An array of one type; NULL where there are no items."""
    if not items:
        return None
    pieces = [_array(1, 1, kind, len(items), 1)]
    for item in map(encode, items):
        pieces += (_NULL,) if item is None else (_length(len(item)), item)
    return b"".join(pieces)


class Connection(psycopg.Connection[Any]):
    direct = False  # no pooler lies between, so the session is this connection's alone

    def greet(self) -> None:
        """Tell a server from a pooler, which makes up the process id that it gives its clients."""
        self._statements: dict[str, bytes] = {}
        self._loader = Transformer(self)
        self.direct = self.run("SELECT pg_backend_pid()") == [(self.info.backend_pid,)]
        if self.direct:  # a kept plan must still be good when its table is no longer small
            self.script("SET enable_seqscan = off; SET jit = off")

    def run(self, sql: str, parameters: Sequence[Any] = (), reuse_plan: bool = False) -> list[Any]:
        formats = [Format.BINARY] * len(parameters)
        if reuse_plan and self.direct:
            result = self.pgconn.exec_prepared(self._prepare(sql), parameters, formats, Format.BINARY)
        else:
            result = self.pgconn.exec_params(sql.encode(), parameters, None, formats, Format.BINARY)
        self._loader.set_pgresult(_checked(result))
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        result.clear()
        return rows

    def script(self, sql: str) -> None:
        """Run several statements as one transaction."""
        _checked(self.pgconn.exec_(sql.encode()))

    def _prepare(self, sql: str) -> bytes:
        name = self._statements.get(sql)
        if name is None:
            name = b"turnlog_%d" % next(_names)  # never twice: an interrupt may leave one prepared, unlisted
            _checked(self.pgconn.prepare(name, sql.encode()))
            self._statements[sql] = name
        return name


def _checked(result: PGresult) -> PGresult:
    if result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
        raise error_from_result(result)
    return result
