"""Opening a PostgreSQL store, and what it promises while all goes well."""

import logging
import os
import re
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from freezegun import freeze_time

from tests.postgres import Bouncer, free_port, sql
from tests.scripted import assistant, chunk, exchange, refused, sent, shown, summarising, user
from turnlog import Store, TurnlogError
from turnlog.storage import open_backend


@pytest.fixture
def target(postgres, request):
    return postgres.local_schema() if hasattr(request, "param") else postgres.schema()


on_one_server = pytest.mark.parametrize("target", ["local"], indirect=True)


def tables(url):
    return sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")


def test_a_reader_creates_nothing(postgres, target):
    with refused("NOT_A_STORE"):
        Store(target, readonly=True)
    assert tables(target) == []
    with refused("NOT_FOUND"):
        Store(postgres.url("absent"), readonly=True)


def test_a_reader_needs_no_right_to_write(store, chat, target):
    chat.append([user("apple")])
    unwritable = target + "%20-cdefault_transaction_read_only%3Don"
    with Store(unwritable, readonly=True) as reader:
        assert len(reader.search("apple")) == 1 and reader.verify().ok
    with Store(unwritable) as writer, refused("READ_ONLY"):
        writer.conversation("c").append([user("pear")])


def test_what_is_not_a_store_is_left_alone(postgres, target):
    sql(target, "CREATE TABLE turnlog_events (mine int)")
    with refused("NOT_A_STORE"):
        Store(target)
    assert tables(target) == [("turnlog_events",)]
    with refused("NOT_A_STORE", "LATIN1"):
        Store(postgres.url(postgres.database("ENCODING 'LATIN1'")))


def test_a_newer_format_is_refused(store, target):
    sql(target, "UPDATE turnlog_format SET version = 99")
    with refused("FORMAT_TOO_NEW", "99"):
        Store(target)


def test_without_psycopg_the_extra_is_named():
    script = "import sys, turnlog; sys.modules['psycopg'] = None; turnlog.Store('postgresql:///x')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TurnlogError" in done.stderr and "install turnlog[postgres]" in done.stderr


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://turnlog:hunter2@127.0.0.1:{port}/postgres", "STORAGE_FAILED"),
        ("postgres://127.0.0.1:{closed}/postgres?password=hunter2", "STORAGE_FAILED"),
        ("postgresql://turnlog:x@hunter2@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("postgresql://turnlog:hunter2/x@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("postgresql://turnlog:hunter2%zz@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("postgresql://turnlog:hunter2%ff@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("postgresql://127.0.0.1:{port}/postgres?password=x&hunter2", "INVALID_OPTIONS"),
        ("postgresql://turnlog:hunter2@127.0.0.1:{port}/postgres?pool_size=0", "INVALID_OPTIONS"),
        ("postgresql+psycopg://turnlog:hunter2@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("postgresql:/turnlog:hunter2@127.0.0.1:{port}/postgres", "INVALID_OPTIONS"),
        ("host=127.0.0.1 password=hunter2", "INVALID_OPTIONS"),
    ],
)
def test_no_error_or_log_has_the_password(postgres, caplog, url, code):
    caplog.set_level(logging.DEBUG)
    with refused(code) as raised:
        Store(url.format(port=postgres.port, closed=free_port()))
    assert raised.value.__cause__ is raised.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_nor_has_a_store_in_use(postgres, target, caplog):
    caplog.set_level(logging.DEBUG)
    with Store(target) as store:
        chat = store.conversation("c")
        exchange(chat, "Hi", "Hello")
        sql(target, "DROP TABLE turnlog_events CASCADE")
        with refused("STORAGE_FAILED", "turnlog_events") as raised:
            chat.events()
        assert postgres.password not in f"{store!r} {chat!r} {raised.value!r} {caplog.text}"


def test_a_worker_needs_only_the_rights_that_the_manual_grants(postgres, store, target):
    [(schema,)] = sql(target, "SELECT current_schema()")
    sql(
        target,
        f"""CREATE ROLE worker LOGIN PASSWORD '{postgres.password}'; GRANT USAGE ON SCHEMA {schema} TO worker;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO worker""",
    )
    with Store(target.replace("//turnlog:", "//worker:")) as worker:
        exchange(worker.conversation("c"), "Hi", "Hello")
        worker.reindex()
        assert worker.search("hello") and worker.erase(conversation="c")


def test_the_manual_s_example_runs_and_a_store_left_open_ends_quietly(target):
    page = (Path(__file__).parents[2] / "docs/reference/postgresql.md").read_text()
    [example] = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    script = example + "left = Store(os.environ['DATABASE_URL']); left.conversation('d').update(title='t')"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"DATABASE_URL": target},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("Hello\n", "")


def test_any_text_is_stored(store):
    text = "a\0b \\u0000 ' $1 %s 🙂"
    chat = store.conversation("'; é $1", owner="ö")
    chat.append([user(text)], key="\x01" * 1024)
    chat.update(title=text, data={text: text})
    [info] = store.conversations(owner="ö")
    assert (sent(chat), info.title, info.data) == ([user(text)], text, {text: text})
    assert len(store.search(text)) == 1


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
@on_one_server
def test_a_commit_waits_for_the_disk_whatever_the_default(store, target, default, used):
    sql(
        target,
        """CREATE TABLE seen (setting text);
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
           CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR DELETE ON turnlog_events
           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()""",
    )
    with Store(f"{target}%20-csynchronous_commit%3D{default}") as hasty:
        hasty.conversation("c").append([user("Hi")])
        hasty.erase(conversation="c")
    assert sql(target, "SELECT * FROM seen") == [(used,), (used,)]


@pytest.mark.parametrize("isolation", ["read%5C%20committed", "serializable"])
def test_rival_writers_and_searchers_lose_nothing(target, isolation):
    def work(n):
        for step in range(15):
            chat.append([user(f"word {n} {step}")])
            assert chat.search(f"{n} {step}")

    with Store(f"{target}%20-cdefault_transaction_isolation%3D{isolation}&pool_size=3") as store:
        chat = store.conversation("c")
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
        assert len(chat.search("word", limit=99)) == len({m.text for m in chat.history()}) == 60


@on_one_server
def test_a_writer_that_is_held_up_holds_up_no_other_conversation(store, chat, target):
    chat.append([user("one")])
    with psycopg.connect(target) as holder, ThreadPoolExecutor() as threads:
        holder.execute("SELECT FROM turnlog_conversations FOR UPDATE")
        held = threads.submit(chat.append, [user("two")])
        while not sql(target, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            assert not held.done()
        exchange(store.conversation("other"), "Hi", "Hello")
        assert not held.done()
        holder.rollback()
        assert held.result() == 2


@on_one_server
def test_an_erasure_that_waits_for_an_indexer_removes_its_entries(chat, target):
    chat.append([user("secret")])
    with psycopg.connect(target) as indexer, ThreadPoolExecutor() as threads:
        indexer.execute("SELECT turnlog_add_terms('c', 1, 0, 1, '{1}', '{0}', '{0}', '{secret}')")
        assert indexer.execute("SELECT count(*) FROM turnlog_search").fetchall() == [(1,)]
        redaction = threads.submit(chat.redact, chat.history()[0].id)
        while not sql(target, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            assert not redaction.done()
        indexer.commit()
        assert redaction.result()
    assert sql(target, "SELECT * FROM turnlog_search") == []


def test_no_connection_is_held_across_a_model_call(target):
    with Store(target + "&pool_size=1") as store:
        with store.conversation("a").turn("Hi") as turn, turn.call(model="m") as call:
            exchange(store.conversation("b"), "Hi", "Hello")
            call.complete(assistant("Hello"))
        assert store.verify().ok


def test_leases_go_by_the_server_s_clock(chat, target):
    with chat.turn("Hi"), Store(target) as rival, freeze_time("2100-01-01", tick=True), refused("BUSY"):
        rival.conversation("c").turn("Me too", timeout=0).__enter__()


def test_a_forked_child_leaves_its_parent_s_connections_alone(store, chat, target):
    chat.append([user("before")])
    if not (child := os.fork()):
        status = 1
        try:
            with refused("STORE_CLOSED"):
                chat.position()
            store.close()
            with Store(target) as own:
                own.conversation("c").append([user("child")])
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    chat.append([user("after")])
    assert [message.text for message in chat.history()] == ["before", "child", "after"]


def test_a_watcher_is_woken_by_commits_to_its_conversation_alone(postgres):
    url = postgres.url(postgres.database())
    mine, other = threading.Semaphore(0), threading.Semaphore(0)
    with closing(open_backend(url, readonly=False)) as backend:
        unwatch = backend.watch("c", mine.release)
        assert mine.acquire(timeout=30)  # as the listening begins
        backend.watch("other", other.release)
        with Store(url) as writer:
            writer.conversation("c").append([user("Hi")])  # closing at once must not lose the announcement
        assert mine.acquire(timeout=30)
        assert not other.acquire(blocking=False)
        unwatch()
        with Store(url) as writer:
            for id in ("c", "other"):
                writer.conversation(id).append([user("Hi")])
        assert other.acquire(timeout=30)
        assert not mine.acquire(blocking=False)


def test_all_works_behind_pgbouncer(postgres):
    def converse(n):
        chat = store.conversation(f"c{n}", owner="u")
        exchange(chat, "Hi", "Hello")
        assert chat.compact()
        with chat.turn("More") as turn, turn.call(model="m") as call:
            call.feed(chunk("Yes", "stop"))
        assert chat.replay(call.id) == call.request
        return chat

    with Bouncer(postgres) as bouncer:
        url = bouncer.url(postgres.database())
        with Store(url, compaction=summarising()) as store, ThreadPoolExecutor(8) as threads:
            chat, *_ = threads.map(converse, range(16))
            assert len(store.search("hello", owner="u")) == 16
            following = threads.submit(next, chat.follow(chat.transcript().cursor, timeout=30))
            chat.append([user("Bye")])
            assert following.result()
            chat.redact(chat.history()[0].id)
            assert shown(chat.transcript())[-1] == ["Bye"] and store.verify().ok
            assert len(store.erase(owner="u")) == 16
            left = "SELECT pg_listening_channels() UNION ALL SELECT name FROM pg_prepared_statements"
            assert [sql(url, left) for _ in range(6)] == [[]] * 6
        with pytest.raises(TurnlogError):
            Store(url.replace(postgres.password, "wrong"))
