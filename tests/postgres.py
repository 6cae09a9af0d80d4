"""PostgreSQL and PgBouncer on loopback, started from the installed binaries.

`TURNLOG_TEST_POSTGRES` names a running server to use instead, by a superuser's URL.
"""

import ctypes
import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psycopg

from tests.shared_data import missing
from turnlog.storage.postgres import citus

_PR_SET_PDEATHSIG = 1


def program(name):
    """A program's path. Debian keeps the server's off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders), "/usr/sbin"]))
    return found or missing(f"the program {name}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def sql(url, statement, *parameters):
    """Run one statement, and give its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


class _Daemon:
    """A program with a folder and a port of its own. Neither server runs as root."""

    def __init__(self, password):
        self.password = password
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="turnlog-postgres-"))
        self._process = None
        self._options = {"cwd": self.folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])

    def url(self, database="postgres"):
        return f"postgresql://turnlog:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        log = self.folder / "log"
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: None
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGQUIT),  # it ends with a killed test run
                **self._options,
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return sql(self.url(), "SELECT 1")
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self._command[0]} did not start:\n{log.read_text()}") from None
                time.sleep(0.03)

    def stop(self, how=signal.SIGQUIT):
        """SIGQUIT is a crash, from which PostgreSQL recovers; SIGINT is its orderly shutdown."""
        if self._process:
            self._process.send_signal(how)
            self._process.wait(60)

    def __enter__(self):
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


class _Places:
    """Where a test can make a store."""

    _prefix = "test"
    _numbers = itertools.count()

    def name(self):
        """A name that nothing on the server has."""
        return f"{self._prefix}_{next(self._numbers)}"

    def schema(self):
        """The URL of a new, empty schema."""
        name = self.name()
        sql(self.url(), f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def local_schema(self):
        """One that is never distributed, for a test that uses triggers or looks at one server's locks."""
        return f"{self.url(self.database())}?options=-csearch_path%3Dpublic"

    def database(self, options=""):
        """The name of a new, empty database."""
        name = self.name()
        sql(self.url(), f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return name


class Server(_Daemon, _Places):
    """`with Server(fsync="off") as server:` runs a new cluster with those settings."""

    def __init__(self, **settings):
        self._initdb, postgres = program("initdb"), program("postgres")
        super().__init__(secrets.token_hex(8))
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        } | settings
        self._command = [postgres, "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def _prepare(self):
        (self.folder / "password").write_text(self.password)
        options = ["--username=turnlog", "--pwfile=password", "--auth=md5", "--encoding=UTF8", "--locale=C"]
        command = [self._initdb, *options, "--no-sync", "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)


class Existing(_Places):
    """A running server. On a Citus coordinator, each store is distributed as it is made or migrated.

    What was made on it is dropped at the end.
    """

    def __init__(self, url):
        self._url = urlsplit(url)
        self.port, self.password = self._url.port, self._url.password
        self._prefix = f"test_{secrets.token_hex(3)}"
        self._undo = ExitStack()

    def url(self, database=None):
        return self._url._replace(path=f"/{database}" if database else self._url.path).geturl()

    def __enter__(self):
        self._undo.enter_context(mock.patch.object(citus, "is_distributed", is_citus))
        return self

    def __exit__(self, *exception):
        self._undo.close()
        ours = f"^@ '{self._prefix}_'"
        for (statement,) in sql(
            self.url(),
            f"""SELECT 'DROP SCHEMA ' || quote_ident(nspname) || ' CASCADE'
            FROM pg_namespace WHERE nspname {ours}
            UNION ALL SELECT 'DROP DATABASE ' || datname || ' (FORCE)' FROM pg_database WHERE datname {ours}
            UNION ALL SELECT 'DROP ROLE ' || rolname FROM pg_roles WHERE rolname {ours}""",
        ):
            sql(self.url(), statement)


def is_citus(connection):
    return bool(connection.run(citus.IS_INSTALLED))


def is_on_citus(target):
    return "://" in str(target) and bool(sql(target, citus.IS_INSTALLED))


def any_server(**settings):
    """The server that `TURNLOG_TEST_POSTGRES` names, or else a new one with these settings."""
    url = os.environ.get("TURNLOG_TEST_POSTGRES")
    return Existing(url) if url else Server(**settings)


class Bouncer(_Daemon):
    """PgBouncer in transaction mode, which hands each transaction to the next of three sessions."""

    def __init__(self, server):
        self._command = [program("pgbouncer"), "pgbouncer.ini"]
        super().__init__(server.password)
        self._server = server

    def _prepare(self):
        (self.folder / "users").write_text(f'"turnlog" "{self.password}"\n')
        lines = [
            *("[databases]", f"* = host=127.0.0.1 port={self._server.port}"),
            *("[pgbouncer]", "listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="),
            *("auth_type = md5", "auth_file = users", "pool_mode = transaction"),
            *("default_pool_size = 3", "min_pool_size = 3", "server_round_robin = 1"),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def stop(self, how=signal.SIGKILL):
        super().stop(how)
