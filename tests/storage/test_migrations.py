"""Stores that the released code wrote, opened by this code."""

import os
import signal
import sqlite3
from pathlib import Path

import pytest

from tests import released
from tests.faults.support import Child
from tests.scripted import refused, user
from tests.storage.test_files import PDF, stored_sizes, with_files
from tests.tampering import Tables
from turnlog import Store
from turnlog.storage.postgres import schema as postgres_schema
from turnlog.storage.postgres.wire import Connection
from turnlog.storage.sqlite import schema as sqlite_schema

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

EXPORT = Path(__file__).parents[1] / "fixtures/format-1.jsonl"
OPEN = "(store := Store(target)) and 'opened'"
APPEND = "store.conversation('old').append({'role': 'user', 'content': 'from the release'})"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def release(source, target):
    """The released code, once it has filled and closed a store at `target`."""
    with released.running(source, target) as evaluate:
        assert evaluate(OPEN) == "opened"
        assert evaluate(f"store.restore(open({str(EXPORT)!r}, 'rb')).events") > 100
        evaluate("store.close()")
        yield evaluate


def rows(target):
    return Tables(target).run("SELECT * FROM {events} ORDER BY hash")


def add_migration(monkeypatch, *statements):
    monkeypatch.setitem(sqlite_schema.MIGRATIONS, "later", statements)
    monkeypatch.setitem(postgres_schema.MIGRATIONS, "later", ";".join(statements))


def test_no_event_is_rewritten_and_the_release_then_refuses_the_store(release, target):
    before, heads = rows(target), release("Store(target).verify().heads")
    with Store(target) as store:
        report = store.verify()
        assert report.ok and report.heads == heads
    assert rows(target) == before
    assert release(OPEN) == release("Store(target, readonly=True)") == "FORMAT_TOO_NEW"


def test_a_reader_does_not_migrate(release, target):
    with Store(target, readonly=True) as store:
        assert store.verify().ok and store.search("shipped")
    assert release(OPEN) == "opened"


def test_a_process_of_the_release_that_has_the_store_open_damages_nothing(release, target):
    release(OPEN)
    assert release(APPEND) == 1
    with Store(target) as store:
        chat = store.conversation("old")
        chat.append(user("from this code"))
        assert release(APPEND) == 3
        with chat.turn("a question"):
            position = chat.enqueue("a kind that the release lacks")
            assert release(APPEND) == "STORE_DAMAGED"
            assert chat.events()[-1].seq == position
        assert store.verify().ok


def test_many_processes_apply_a_migration_once(release, target, monkeypatch):
    add_migration(monkeypatch, "CREATE TABLE later (n int)", "INSERT INTO later VALUES (1)")
    gate, opener = os.pipe()

    def write(tell):
        os.read(gate, 1)
        with Store(target) as store:
            tell(store.conversation("shared").append(user("here")))

    children = [Child(write) for _ in range(6)]
    os.write(opener, bytes(6))
    assert sorted(child.wait()[0] for child in children) == [1, 2, 3, 4, 5, 6]
    os.close(gate)
    os.close(opener)
    assert Tables(target).run("SELECT n FROM later") == [(1,)]


def test_a_kill_before_the_commit_leaves_the_store_as_it_was(release, target, monkeypatch):
    add_migration(monkeypatch, "CREATE TABLE later (n int)", "INSERT INTO later VALUES (1)")
    before = rows(target)

    def die_at_commit(tell):
        def check(sql):
            if sql == "COMMIT":
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(*args, **kwargs):
            connection = connect(*args, **kwargs)
            connection.set_trace_callback(check)
            return connection

        connect, script = sqlite3.connect, Connection.script
        sqlite3.connect = traced
        Connection.script = lambda self, sql: check(sql) or script(self, sql)
        Store(target)

    Child(die_at_commit).wait(-signal.SIGKILL)
    assert release("Store(target).verify().ok") is True
    with Store(target) as store:
        assert store.verify().ok
    assert rows(target) == before
    assert Tables(target).run("SELECT n FROM later") == [(1,)]


def test_a_migration_that_fails_changes_nothing(release, target, monkeypatch):
    add_migration(monkeypatch, "DELETE FROM " + ("turnlog_events" if "://" in target else "events"), "NO SQL")
    before = rows(target)
    with refused("STORAGE_FAILED"):
        Store(target)
    assert rows(target) == before and release(OPEN) == "opened"


def test_a_migration_reaches_a_store_of_the_same_format_and_then_bars_writers_without_it(target, monkeypatch):
    Store(target).close()
    with monkeypatch.context() as patch:
        add_migration(patch, "CREATE TABLE later (n int)")
        Store(target).close()
    assert Tables(target).run("SELECT n FROM later") == []
    with refused("FORMAT_TOO_NEW", "later"):
        Store(target)


def test_a_role_that_may_not_migrate_is_told_who_must(postgres, source):
    target = postgres.schema()
    with released.running(source, target) as release:
        release(OPEN)
    [(schema,)] = Tables(target).run("SELECT current_schema()")
    Tables(target).run(
        f"""CREATE ROLE {schema}_worker; GRANT USAGE ON SCHEMA {schema} TO {schema}_worker;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}_worker"""
    )
    as_worker = f"{target}%20-crole%3D{schema}_worker"
    with refused("STORAGE_FAILED", "open it once as the owner"):
        Store(as_worker)
    Store(target).close()
    with Store(as_worker) as store:
        assert store.conversation("c").append(user("hello")) == 1


def test_a_process_of_the_release_neither_misreads_nor_strands_a_file(release, target):
    release(OPEN)
    with Store(target) as store:
        chat = store.conversation("filed")
        chat.append([with_files(PDF), user("And then?")])
        old = "store.conversation('filed')"
        assert release(f"{old}.context().render()") == release(f"{old}.fork('copy')") == "STORE_DAMAGED"
        release("store.search('parcel')")
        assert "filed" in [hit.conversation for hit in store.search("parcel")]
        release(f"{old}.redact({chat.history()[0].id!r})")
        assert bool(stored_sizes(target)) == (chat.history()[0].text != "[redacted]")
        release("store.erase(conversation='filed')")
        assert bool(stored_sizes(target)) == bool(chat.position())
        assert store.verify().ok


def test_a_store_of_the_release_is_encrypted_whole_and_the_release_is_shut_out(release, target):
    release(OPEN)
    heads = release("store.verify().heads")
    with Store(target, readonly=True) as plain:
        export = b"".join(plain.export(everything=True))
    with Store(target, encryption_key=bytes(32)) as store:
        assert release(APPEND) == "STORAGE_FAILED"
        assert store.verify().heads == heads and store.verify().ok and store.search("shipped")
        assert b"".join(store.export(everything=True)) == export
