"""Waking the followers of a conversation, in this process and in others.

A transaction that sends NOTIFY holds a lock of the whole server until its commit is on disk, which would
queue the writers of all conversations. So commits send none. A thread announces them afterwards, many at a
time, in a transaction that writes nothing.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from zlib import crc32

import psycopg

from turnlog.errors import TurnlogError
from turnlog.storage.postgres.connections import Connections
from turnlog.storage.postgres.wire import TEXT, array
from turnlog.threads import OnDemandThread

_SPACING = 0.02  # seconds between announcements
_POLL = 0.1
_LINGER = 2.0  # seconds that a thread with nothing to do stays


def _topic(id: str) -> str:
    """Any user of the database may listen, so the id is not sent. A collision is a needless wake-up."""
    return f"{crc32(id.encode()):x}"


class Notifications:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._lock = threading.Lock()
        self._due = threading.Condition(self._lock)
        self._unsent: set[str] = set()
        self._watchers: dict[str, dict[object, Callable[[], object]]] = {}
        self._announcer = OnDemandThread("turnlog-announcer")
        self._listener = OnDemandThread("turnlog-listener")
        self._closed = threading.Event()

    def announce(self, id: str) -> None:
        with self._lock:
            self._unsent.add(id)
            self._due.notify()
        self._announcer.ensure_running(self._announce, lambda: self._unsent)

    def watch(self, id: str, wake: Callable[[], object]) -> Callable[[], None]:
        topic, ticket = _topic(id), object()
        with self._lock:
            self._watchers.setdefault(topic, {})[ticket] = wake
        self._listener.ensure_running(self._listen, self._is_watched)

        def unwatch() -> None:
            with self._lock:
                watchers = self._watchers.get(topic, {})
                if watchers.pop(ticket, None) and not watchers:
                    del self._watchers[topic]

        return unwatch

    def close(self) -> None:
        """Send what is still unsent, and tell the watchers, who will find the store closed."""
        with self._lock:
            self._closed.set()
            self._due.notify()
        self._announcer.join(1.0)
        self._listener.join(1.0)
        self._wake()

    def _announce(self) -> None:
        """Send announcements, until there has been none to send for a while."""
        while True:
            with self._lock:
                self._due.wait_for(lambda: self._unsent or self._closed.is_set(), _LINGER)
                ids, self._unsent = self._unsent, set()
            if not ids:
                return
            topics = array(TEXT, [_topic(id) for id in ids])
            with suppress(TurnlogError):  # followers also poll
                self._connections.run(
                    "SELECT count(pg_notify('turnlog', topic)) FROM unnest($1::text[]) AS topic",
                    topics,
                    patience=1.0,
                )
            self._closed.wait(_SPACING)

    def _is_watched(self) -> bool:
        return bool(self._watchers) and not self._closed.is_set()

    def _listen(self) -> None:
        """Listen on one connection, until it fails or nobody has watched for a while."""
        with suppress(psycopg.Error), self._connections.connect() as connection:
            connection.script("LISTEN turnlog")
            self._wake()  # for what was committed while nothing listened
            last_watched = time.monotonic()
            while not self._closed.is_set() and time.monotonic() - last_watched < _LINGER:
                for notification in connection.notifies(timeout=_POLL):
                    self._wake(notification.payload)
                if self._watchers:
                    last_watched = time.monotonic()
        if self._is_watched():
            self._wake()  # with no connection to listen on, watchers must look for themselves
            self._closed.wait(_POLL)

    def _wake(self, topic: str | None = None) -> None:
        with self._lock:
            groups = self._watchers.values() if topic is None else [self._watchers.get(topic, {})]
            wakes = [wake for watchers in groups for wake in watchers.values()]
        for wake in wakes:
            wake()
