"""Connections to one PostgreSQL database: opening it safely, the pool, and trying again.

Every operation is one statement in a transaction of its own, and may be sent again. So no connection is
held between operations, a pooler may give each to another session, and none needs checking before use.
"""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Protocol

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from turnlog.errors import Code, TurnlogError
from turnlog.storage.postgres import migrating, retries
from turnlog.storage.postgres.address import Address
from turnlog.storage.postgres.placement import calling, first_schema, qualified
from turnlog.storage.postgres.watchdog import Watchdog
from turnlog.storage.postgres.wire import Connection, Value, encode

PATIENCE = 30.0  # seconds that an operation waits for a server that has gone away
_MAX_STATEMENT = 1_000_000_000  # bytes; the server hangs up on a message of 1 GiB
_CODES: dict[str | None, Code] = {
    "25006": "READ_ONLY",
    "55P03": "BUSY",
    "XX001": "STORE_DAMAGED",
    "XX002": "STORE_DAMAGED",
}


class Prepare(Protocol):
    def __call__(self, connection: Connection, schema: str, store: str, *, readonly: bool) -> None: ...


class Connections:
    def __init__(self, url: str, *, readonly: bool, prepare: Prepare = migrating.prepare) -> None:
        self._address = Address(url)
        self.name = self._address.name
        self._readonly = readonly
        self._process = os.getpid()
        self._watchdog = Watchdog(partial(Connection.connect, **self._address.options))
        self._outage = retries.Outage()
        self.can_listen = self._open(prepare)
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=self._address.options,
            configure=Connection.greet,
            min_size=1,
            max_size=self._address.pool_size,
            reconnect_timeout=0.25,  # its own pauses double without end; `run` keeps asking instead
            open=True,
        )
        _pools.add(self._pool)

    def connect(self) -> Connection:
        """A connection outside the pool. Raises psycopg's errors."""
        return Connection.connect(**self._address.options)

    def run(
        self,
        sql: str,
        *values: Value,
        reuse_plan: bool = True,
        on_lost_reply: Callable[[], object] | None = None,
        patience: float | None = None,
    ) -> list[Any]:
        """The rows of one statement. `on_lost_reply` is told of each unanswered try, which may apply."""
        if self._process != os.getpid():
            raise TurnlogError("STORE_CLOSED", f"{self.name} was opened before a fork; open a new store")
        sql, parameters = qualified(sql, self._schema), list(map(encode, values))
        if (size := sum(map(len, filter(None, parameters)))) > _MAX_STATEMENT:
            raise TurnlogError(
                "LIMIT_EXCEEDED",
                f"a commit of {size:,} bytes is over the limit of {_MAX_STATEMENT:,}; write it in parts",
            )
        began, tries = time.monotonic(), None
        while True:
            connection, sent = None, False
            try:
                connection = self._pool.getconn(0.5)
                self._watchdog.watch(connection)
                if (
                    tries
                ):  # the pool's other connections may be stale too, which is not this statement's fault
                    connection.script("SELECT")
                sent = True
                return connection.run(sql, parameters, reuse_plan)
            except PoolClosed:
                failure = TurnlogError("STORE_CLOSED", f"the store {self.name} is closed; open a new one")
                break
            except psycopg.Error as error:
                tries = tries or retries.Tries(self._outage, began, patience or PATIENCE)
                hung_up = connection is not None and connection.closed
                if sent and on_lost_reply and retries.may_have_run(error, hung_up):
                    on_lost_reply()
                if not (isinstance(error, PoolTimeout) or tries.failed(error, sent=sent, hung_up=hung_up)):
                    failure = self._failure(error)
                    break
            finally:
                if connection is not None:
                    self._watchdog.unwatch(connection)
                    self._pool.putconn(connection)
            if given_up := tries.pause():
                failure = TurnlogError("STORAGE_FAILED", f"{self.name} {given_up}")
                break
        raise failure

    def call(
        self,
        function: str,
        *values: Value,
        then: tuple[str, tuple[Value, ...]] | None = None,
        on_lost_reply: Callable[[], object] | None = None,
    ) -> Any:
        """The result of one of the store's functions, all of which write.

        `then` is another function and its values. It takes that result first, in the same transaction.
        """
        self.check_writable()
        outer, more = then or ("", ())
        sql = calling(function, len(values), outer, len(more), delegates=self._delegates)
        return self.run(sql, *values, *more, self._schema, on_lost_reply=on_lost_reply)[0][0]

    def check_writable(self) -> None:
        if self._readonly:
            raise TurnlogError("READ_ONLY", f"{self.name} was opened with readonly=True; open it without")

    def close(self) -> None:
        if self._process == os.getpid():
            self._pool.close()

    def _open(self, prepare: Prepare) -> bool:
        """Check the store, and create or migrate it. Gives whether LISTEN works here."""
        try:
            with closing(self.connect()) as connection:  # closing undoes a migration that was interrupted
                connection.greet()
                self._find_schema(connection)
                prepare(connection, self._schema, self.name, readonly=self._readonly)
                # A worker of Citus would not know that the session may only read.
                self._delegates = connection.run("SHOW transaction_read_only") == [("off",)]
                return connection.direct and connection.run("SELECT pg_is_in_recovery()") == [(False,)]
        except psycopg.Error as error:
            failure = self._failure(error)
        raise failure

    def _find_schema(self, connection: Connection) -> None:
        encoding = connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise TurnlogError(
                "NOT_A_STORE",
                f"{self.name} has the encoding {encoding}, which cannot hold all text; "
                "use a database created with ENCODING 'UTF8'",
            )
        self._schema = first_schema(connection, self.name)

    def _failure(self, error: psycopg.Error) -> TurnlogError:
        """Raise this outside the `except` block, unchained: psycopg's error holds the password."""
        reason = retries.reason(error)
        if 'FATAL: database "' in reason and "does not exist" in reason:  # libpq gives no SQLSTATE here
            return TurnlogError(
                "NOT_FOUND", f"there is no database at {self.name}; check the URL, or create it"
            )
        code = _CODES.get(error.sqlstate, "STORAGE_FAILED")
        return TurnlogError(code, f"cannot use {self.name} as a turnlog store: {reason}")


# Collecting a pool takes locks that its threads may have held at a fork, so a child never collects one.
_pools: "weakref.WeakSet[object]" = weakref.WeakSet()
_inherited: list[object] = []
if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_pools))
