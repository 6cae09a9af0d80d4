"""Connections to one SQLite file: opening it safely, lending connections, and the write lock.

SQLite before 3.51.3 can lose a commit when a checkpoint races another connection's write
(sqlite.org/wal.html#walresetbug). Checkpoints run inside commits, so one lock among all threads and
processes around every write closes the race.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from turnlog.errors import TurnlogError
from turnlog.storage.sqlite import migrating
from turnlog.storage.sqlite.lock_file import LockFile

T = TypeVar("T")

PATIENCE = 60.0  # seconds that a write waits for the lock
_POLL = 0.0002
# A short write-ahead log is soon written over in place, which syncs in half the time of one that grows.
_SETTINGS = """PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA wal_autocheckpoint=250;
    PRAGMA secure_delete=ON"""
_CODES = {
    sqlite3.SQLITE_NOTADB: "NOT_A_STORE",
    sqlite3.SQLITE_CORRUPT: "STORE_DAMAGED",
    sqlite3.SQLITE_READONLY: "READ_ONLY",
    sqlite3.SQLITE_BUSY: "BUSY",
}
_open: "weakref.WeakSet[Connections]" = weakref.WeakSet()


class Connections:
    def __init__(self, path: str, *, readonly: bool) -> None:
        self.name = path
        self._path = None if path == ":memory:" else os.path.realpath(path)
        self._readonly = readonly
        self._idle: list[sqlite3.Connection] = []
        self._unsynced: set[sqlite3.Connection] = set()
        self._lent: set[object] = set()  # a token for each `use` that is under way
        self._pool = threading.Lock()
        self._writing = threading.RLock()
        self._lock_file: LockFile | None = None
        self._closed = False
        self.migrated = False  # by this object, as it opened
        self._immutable = False  # a connection then assumes that the file never changes, so none is reused
        with _forking:
            _open.add(self)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on a connection that nothing else is using."""
        if self._path is None:  # a database in memory has one connection
            with self._writing:
                return self._lend(work)
        return self._lend(work)

    def exclusively(self, work: Callable[[sqlite3.Connection], T], *, sync: bool = True) -> T:
        """Run `work` while no other thread or process writes. Any later sync covers a commit without one."""

        def locked(connection: sqlite3.Connection) -> T:
            # `_unsynced` is updated in the order in which an interruption cannot leave syncing off unnoticed.
            if not sync:
                self._unsynced.add(connection)
                connection.execute("PRAGMA synchronous=NORMAL")
            elif connection in self._unsynced:
                connection.execute("PRAGMA synchronous=FULL")
                self._unsynced.discard(connection)
            try:
                self._lock()
                return work(connection)
            finally:
                try:
                    if connection.in_transaction:
                        connection.rollback()
                finally:
                    if self._lock_file is not None:
                        self._lock_file.release()

        with self._writing:
            return self._lend(locked)

    def close(self) -> None:
        with self._writing:
            self._closed = True
            with self._pool:
                self._release()

    def _lend(self, work: Callable[[sqlite3.Connection], T]) -> T:
        connection, token = None, object()
        try:
            with self._pool:
                if self._closed:
                    raise TurnlogError("STORE_CLOSED", f"the store {self.name} is closed; open a new one")
                self._lent.add(token)
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            return work(connection)
        except UnicodeDecodeError as error:  # SQLite's own message quotes a schema that is no longer text
            raise TurnlogError("STORE_DAMAGED", f"the schema of {self.name} is damaged") from error
        except (sqlite3.Error, OSError) as error:
            code = _CODES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "STORAGE_FAILED")
            raise TurnlogError(code, f"cannot use {self.name} as a turnlog store: {error}") from error  # type: ignore[arg-type]
        finally:
            try:
                if connection is not None and self._immutable:
                    connection.close()
                elif connection is not None:
                    self._idle.append(connection)
            finally:  # even under a KeyboardInterrupt, or the next fork would wait for good
                self._lent.discard(token)
            if self._closed:
                self._release()

    def _connect(self) -> sqlite3.Connection:
        uri = ":memory:"
        if self._path is not None:
            escaped = self._path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
            uri = f"file:{escaped}?{self._mode(self._path)}"
        connection = sqlite3.connect(
            uri, timeout=PATIENCE, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.executescript(f"{_SETTINGS}; PRAGMA query_only={self._readonly}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _mode(self, path: str) -> str:
        """How to open the file, so that a reader leaves it and its folder as they were."""
        if not self._readonly:
            return "mode=rw"
        if os.path.exists(path + "-wal"):
            return "mode=ro"  # a writable connection would checkpoint as it closes
        if os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK):
            return "mode=rw"  # only a writable connection removes the -wal and -shm files that it made
        self._immutable = True
        return "immutable=1"  # those files would otherwise stay, and writers could not write to them

    def _prepare(self) -> None:
        if self._path is not None and not os.path.isfile(self._path):
            self._create(self._path)
        if self._path is not None and not self._readonly and not os.access(self._path, os.W_OK):
            raise TurnlogError(
                "READ_ONLY", f"{self.name} may not be written; change its permissions, or pass readonly=True"
            )
        if self.use(self._needs_migrating):
            self.exclusively(lambda connection: migrating.migrate(connection, self.name))
            self.migrated = True

    def _create(self, path: str) -> None:
        if os.path.isdir(path):
            raise TurnlogError("NOT_A_STORE", f"{self.name!r} is a folder; give the path of a store file")
        if self._readonly:
            raise TurnlogError("NOT_FOUND", f"there is no store at {self.name}; check the path")
        try:
            # Closing this descriptor would drop any lock that another thread had just taken on the file.
            with _creating, suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise TurnlogError("STORAGE_FAILED", f"cannot create {self.name}: {error.strerror}") from error

    def _needs_migrating(self, connection: sqlite3.Connection) -> bool:
        with _creating:
            if not self._readonly:
                return migrating.is_behind(connection, self.name)
            if not migrating.format_version(connection, self.name):
                raise TurnlogError("NOT_A_STORE", f"{self.name} is empty, not a turnlog store")
            return False

    def _lock(self) -> None:
        if self._path is None:
            return
        if self._lock_file is None:
            self._lock_file = LockFile(self._path)
        if not self._lock_file.acquire(PATIENCE):
            raise TurnlogError(
                "BUSY",
                f"another process has held the write lock of {self.name} for {PATIENCE:.0f} s; try again",
            )

    def _release(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
        if self._lock_file is not None and not self._lent:
            lock_file, self._lock_file = self._lock_file, None
            lock_file.close()


# A child that inherits a connection believes it holds file locks that are only its parent's, even for stores
# that it opens afresh, and can lose commits. So no connection is open across a fork.
_creating = threading.Lock()
_paused: list[Connections] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for connections in list(_open):
        connections._writing.acquire()
        connections._pool.acquire()
        _paused.append(connections)
        while connections._lent:
            time.sleep(_POLL)
        if connections._path is not None:
            connections._release()
    _creating.acquire()


def _after_fork() -> None:
    _creating.release()
    while _paused:
        connections = _paused.pop()
        connections._pool.release()
        connections._writing.release()
    _forking.release()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
