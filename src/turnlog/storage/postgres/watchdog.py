"""Hanging up on a server that is frozen: its kernel keeps the sockets alive, so libpq would wait for ever.

A statement may rightly take long, as behind a lock. So a slow one is cut only if a new connection gets no
answer either. Its caller then sees a lost connection, and deals with it as with any other.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from selectors import EVENT_READ, DefaultSelector

import psycopg
from psycopg.errors import ConnectionTimeout

from turnlog.storage.postgres.wire import Connection
from turnlog.threads import OnDemandThread

SLOW = 10.0  # seconds before the server is asked for a sign of life, and that it has to give one


class Watchdog:
    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._busy: dict[Connection, float] = {}  # each with the time at which its statement was sent
        self._lock = threading.Lock()
        self._thread = OnDemandThread("turnlog-watchdog")

    def watch(self, connection: Connection) -> None:
        with self._lock:
            self._busy[connection] = time.monotonic()
        self._thread.ensure_running(self._check, lambda: self._busy)

    def unwatch(self, connection: Connection) -> None:
        with self._lock:
            self._busy.pop(connection, None)

    def _check(self) -> None:
        time.sleep(SLOW / 5)
        with self._lock:
            slow = [item for item in self._busy.items() if time.monotonic() - item[1] > SLOW]
        if slow and self._is_frozen():
            with self._lock:
                for connection, since in slow:
                    if self._busy.get(connection) == since:
                        _hang_up(connection)

    def _is_frozen(self) -> bool:
        """A refusal is an answer too. A pooler lets a client in by itself, so a statement is sent as well."""
        try:
            with closing(self._connect()) as probe, DefaultSelector() as selector:
                probe.pgconn.send_query(b"SELECT")
                selector.register(probe.fileno(), EVENT_READ)
                return not selector.select(SLOW)
        except psycopg.Error as error:
            return isinstance(error, ConnectionTimeout)


def _hang_up(connection: Connection) -> None:
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)
