"""A PostgreSQL store whose connections and server fail."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.postgres import Server, sql
from tests.scripted import exchange, refused, user
from tests.storage.relay import Relay
from turnlog import Store
from turnlog.log.rows import Commit, Head, Live
from turnlog.storage import open_backend
from turnlog.storage.postgres import connections, retries, watchdog


@pytest.fixture
def direct(postgres):
    return postgres.schema()


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres.port)) as relay:
        yield relay


@pytest.fixture
def target(postgres, direct, relay):
    return direct.replace(f":{postgres.port}/", f":{relay.port}/") + "&sslmode=disable"


def texts(chat):
    return [message.text for message in chat.history()]


@pytest.mark.parametrize("first", [[], ["first"]], ids=["creating", "appending"])
@pytest.mark.parametrize("rival", [[], ["rival"]], ids=["alone", "overtaken"])
@pytest.mark.parametrize("deliver", [False, True], ids=["request lost", "reply lost"])
def test_a_cut_commit_is_stored_once(store, chat, relay, direct, first, rival, deliver):
    for text in first:
        chat.append([user(text)])
    with Store(direct) as other:
        relay.cut(
            b"once", deliver=deliver, then=lambda: [other.conversation("c").append([user(t)]) for t in rival]
        )
        position = chat.append([user("once")])
    chat.append([user("last")])
    middle = ["once", *rival] if deliver else [*rival, "once"]
    assert relay.cuts == 1
    assert texts(chat) == [*first, *middle, "last"] and texts(chat)[position - 1] == "once"
    assert store.verify().ok


@pytest.mark.parametrize("deliver", [False, True], ids=["request lost", "reply lost"])
def test_a_cut_commit_of_live_rows_is_told_from_a_rival_s(chat, target, relay, deliver):
    chat.append([user("Hi")])
    with closing(open_backend(target, readonly=False)) as backend:
        head = backend.head("c")
        moved = Head(head.id, head.key, head.revision + 1, head.position, head.hash)
        relay.cut(b"streamed", deliver=deliver, then=lambda: chat.append([user("rival")]))
        assert backend.commit([Commit(moved, live=[Live(1, 1, b"streamed")])]) == [head.key * deliver]
        assert (relay.cuts, len(backend.live(head))) == (1, deliver)


def test_a_cut_erasure_still_reports_what_it_removed(store, relay):
    store.conversation("doomed", owner="u").append([user("Hi")])
    relay.cut(b"doomed", deliver=True)
    assert (store.erase(owner="u"), relay.cuts) == (["doomed"], 1)


def test_a_commit_that_cannot_be_resolved_says_so_and_its_key_settles_it(chat, relay, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(connections, "PATIENCE", 0.1)
        relay.cut(b"once", deliver=True, then=lambda: setattr(relay, "down", True))
        with refused("STORAGE_FAILED", "may or may not be stored"):
            chat.append([user("once")], key="k")
    relay.down = False
    assert chat.append([user("once")], key="k") == 1
    assert texts(chat) == ["once"]


def test_a_frozen_server_is_given_up_on(target, relay, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE", 0.1)
    monkeypatch.setattr(watchdog, "SLOW", 0.2)
    with Store(target + "&connect_timeout=2") as store:
        chat = store.conversation("c")
        chat.append([user("before")])
        relay.flowing.clear()
        with refused("STORAGE_FAILED"):
            chat.append([user("once")], key="k")
        relay.flowing.set()
        monkeypatch.undo()
        chat.append([user("once")], key="k")
        assert texts(chat) == ["before", "once"]


def test_a_slow_statement_on_a_live_server_is_not_cut(direct, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE", 0.1)
    monkeypatch.setattr(watchdog, "SLOW", 0.5)
    with Store(direct) as store, psycopg.connect(direct) as holder:
        holder.execute("LOCK turnlog_conversations")
        threading.Timer(1.2, holder.rollback).start()
        assert store.conversation("c").append([user("Hi")]) == 1


def test_closing_waits_for_an_absent_server_once_and_not_for_each_lease(target, relay, monkeypatch):
    tried, run = [], connections.Connections.run

    def counting(self, sql, *values, **options):
        tried.extend(value for value in values if isinstance(value, str) and value.startswith("chat"))
        return run(self, sql, *values, **options)

    monkeypatch.setattr(connections.Connections, "run", counting)
    store = Store(target)
    turns = [store.conversation(f"chat{n}").turn("Hi").__enter__() for n in range(6)]
    monkeypatch.setattr(connections, "PATIENCE", 0.1)
    tried.clear()
    relay.down = True
    relay.cut(b"c", deliver=False)
    store.close()
    assert len(set(tried)) == 1 < len(turns)


def test_stale_connections_are_replaced_unseen(direct):
    with Store(direct + "&application_name=stale") as store:
        chat = store.conversation("c")
        for n in range(3):
            exchange(chat, f"q{n}", f"a{n}")
            assert sql(
                direct,
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'stale'",
            )
        assert texts(chat) == ["q0", "a0", "q1", "a1", "q2", "a2"]


def test_a_watcher_outlives_its_connection(direct):
    woken = threading.Semaphore(0)
    listeners = "FROM pg_stat_activity WHERE application_name = 'watcher' AND query = 'LISTEN turnlog'"
    with closing(open_backend(direct + "&application_name=watcher", readonly=False)) as backend:
        backend.watch("c", woken.release)
        assert woken.acquire(timeout=30)
        assert sql(direct, f"SELECT pg_terminate_backend(pid) {listeners}") == [(True,)]
        assert woken.acquire(timeout=30) and woken.acquire(timeout=30)  # as it is lost, and as it is back
        with Store(direct) as writer:
            writer.conversation("c").append([user("Hi")])
        assert woken.acquire(timeout=30)


def test_a_statement_that_crashes_the_server_is_not_sent_again_and_again():
    with Server(fsync="off") as server, Store(server.url()) as store:
        sql(
            server.url(),
            """CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               EXECUTE format('COPY (SELECT) TO PROGRAM %L', 'kill -9 ' || pg_backend_pid()); END $$;
               CREATE TRIGGER crash BEFORE INSERT ON turnlog_events
               FOR EACH ROW WHEN (NEW.conversation = 'fatal') EXECUTE FUNCTION crash()""",
        )
        with refused("STORAGE_FAILED", "not sent again"):
            store.conversation("fatal").append([user("Hi")])
        assert store.conversation("c").append([user("Hi")]) == 1
        assert (server.folder / "log").read_text().count("terminated by signal 9") == retries.MOST_SENDS


_WRITER = """
import sys, threading
from turnlog import Store

url, name = sys.argv[1:]
stop = threading.Event()
threading.Thread(target=lambda: (sys.stdin.read(), stop.set()), daemon=True).start()
with Store(url) as store:
    n = 0
    while not stop.is_set():
        store.conversation("shared").append([{"role": "user", "content": f"{name} {n}"}])
        with store.conversation(name).turn(f"{name} {n}") as turn, turn.call(model="m") as call:
            call.complete({"role": "assistant", "content": "ok"})
        n += 1
print(n)
"""


def test_eight_processes_lose_and_repeat_nothing_through_restarts():
    def wait_for_progress():
        def positions():
            if sql(url, "SELECT to_regclass('turnlog_format')") == [(None,)]:
                return {}
            return dict(sql(url, "SELECT id, position FROM turnlog_conversations"))

        before = positions()
        while not all(positions().get(name, 0) > before.get(name, 0) + 12 for name in writers):
            assert all(writer.poll() is None for writer in writers.values())
            time.sleep(0.05)

    with Server(fsync="off", synchronous_commit="off") as server, ExitStack() as stack:
        url, writers = server.url(), {}
        for name in "abcdefgh":
            command = [sys.executable, "-c", _WRITER, url, name]
            writers[name] = stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1))
        for how in (signal.SIGQUIT, signal.SIGINT):
            wait_for_progress()
            server.stop(how)
            server.start()
        wait_for_progress()
        counts = {name: int(writer.communicate()[0]) for name, writer in writers.items()}
        with Store(url, readonly=True) as store:
            shared = texts(store.conversation("shared"))
            for name, count in counts.items():
                said = [f"{name} {n}" for n in range(count)]
                assert [text for text in shared if text[0] == name] == said
                assert texts(store.conversation(name)) == [text for asked in said for text in (asked, "ok")]
            assert store.verify().ok
