"""What Citus needs of tables and statements, and the real thing where the tests' server is a cluster."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from urllib.parse import quote

import psycopg
import pytest

from tests.postgres import sql
from tests.scripted import asks, assistant, chunk, exchange, refused, user
from tests.storage.test_files import PDF, with_files
from tests.tampering import Tables, eventful
from turnlog import Store
from turnlog.cli import main
from turnlog.storage import distribute
from turnlog.storage.postgres import citus, retries, schema
from turnlog.storage.postgres.wire import Connection


@pytest.fixture
def target(postgres):
    return postgres.schema()


@pytest.fixture
def cluster(postgres):
    if not sql(postgres.url(), citus.IS_INSTALLED):
        pytest.skip("TURNLOG_TEST_POSTGRES names no Citus coordinator")


def whole_turn(chat):
    with chat.turn("Look it up") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("t1"))
        with turn.tool("t1") as tool:
            tool.complete("found")
        with turn.call(model="m") as call:
            call.feed(chunk("Here", "stop"))
    return chat.context(), chat.transcript(), chat.replay(call.id)


def functions(target):
    found = "SELECT proname, prosrc FROM pg_proc WHERE pronamespace = current_schema()::regnamespace"
    return dict(sql(target, found))


def test_each_statement_of_a_turn_names_one_conversation(store, target, monkeypatch):
    whole_turn(store.conversation("c"))
    store.conversation("c").update(labels={"tenant": "acme"})
    statements, run = [], Connection.run

    def noting(self, sql, parameters=(), reuse_plan=False):
        statements.append((re.sub(r"\w+\.turnlog_", "turnlog_", sql), parameters))
        return run(self, sql, parameters, reuse_plan)

    with Store(target) as cold:
        monkeypatch.setattr(Connection, "run", noting)
        whole_turn(cold.conversation("c"))
    handed_on = r"SELECT turnlog_commit\(\$1, turnlog_within\(\$\d+, \$2\)(, \$\d+)*\)"
    routed = r"SELECT .* WHERE (id|conversation) = \$1\b.*"
    kinds = set()
    for statement, parameters in statements:
        if "turnlog_" in statement:
            kinds.add(kind := handed_on if "turnlog_commit" in statement else routed)
            assert re.fullmatch(kind, statement, re.DOTALL) and parameters[0] == b"c", statement
    assert kinds == {handed_on, routed}


def test_a_delegated_function_can_run_on_a_worker(store, target):
    bodies = functions(target)
    for name in citus.DELEGATED:
        [(arguments,)] = sql(target, "SELECT pg_get_function_arguments(%s::regproc)", name)
        assert arguments.startswith("_id text, _key bigint")
        reached = [name]
        for function in reached:
            reached += set(re.findall(r"turnlog_\w+", bodies.get(function, ""))) - set(reached)
        assert len(reached) > 1 and not set(reached) & set(citus.ON_COORDINATOR)
    assert sql(target, "SELECT provolatile FROM pg_proc WHERE oid = 'turnlog_within'::regproc") == [("s",)]


def test_the_schema_has_nothing_that_citus_refuses_or_crashes_on(store, target):
    subscripts = {found for body in functions(target).values() for found in re.findall(r"\w\[(.+?)\]", body)}
    assert subscripts == {"i"}
    ours = "(SELECT oid FROM pg_class WHERE relnamespace = current_schema()::regnamespace)"
    assert sql(target, f"SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid IN {ours}") == []
    assert sql(target, f"SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgrelid IN {ours}") == []


def test_every_unique_key_of_a_sharded_table_begins_with_what_it_is_sharded_by(store, target):
    keys = sql(
        target,
        """SELECT relname, pg_get_indexdef(indexrelid, 1, true) FROM pg_class c
           LEFT JOIN pg_index ON indrelid = c.oid AND indisunique
           WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'""",
    )
    assert ("turnlog_events", "conversation") in keys
    others = {key for key in keys if key[1] != "conversation" and key[0] not in citus.ON_COORDINATOR}
    assert others == {("turnlog_conversations", "id"), ("turnlog_files", "id")}


def test_distribute_refuses_what_is_no_cluster_and_creates_nothing(postgres, tmp_path, capsys):
    url = postgres.url(postgres.database())
    assert main(["distribute", url]) == main(["distribute", str(tmp_path / "chat.db")]) == 1
    assert re.search("(?s)CREATE EXTENSION citus.*only a PostgreSQL store", capsys.readouterr().err)
    assert sql(url, "SELECT to_regclass('turnlog_format')") == [(None,)] and not list(tmp_path.iterdir())


def failing_commits(target, action):
    """Have each commit do this once it has begun. Gives the statement that counts those commits."""
    sql(
        target,
        f"""CREATE SEQUENCE sends; CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN PERFORM nextval('sends'); {action}; RETURN NEW; END $$;
            CREATE TRIGGER fail BEFORE INSERT ON turnlog_events FOR EACH ROW EXECUTE FUNCTION fail()""",
    )
    return "SELECT last_value FROM sends"


@pytest.fixture
def plain(postgres):
    return postgres.local_schema()


def test_a_statement_that_a_worker_hangs_up_on_is_not_sent_again_and_again(plain):
    with Store(plain) as store:
        sends = failing_commits(plain, "RAISE connection_failure USING MESSAGE = 'connection not open'")
        with refused("STORAGE_FAILED", "may or may not be stored.*not sent again"):
            store.conversation("c").append(user("Hi"))
    assert sql(plain, sends) == [(retries.MOST_SENDS,)]


def test_an_absent_worker_is_waited_for_once_and_not_by_each_operation(plain, monkeypatch):
    monkeypatch.setattr(retries, "WORKER_PATIENCE", 1.0)
    with Store(plain) as store:
        sends = failing_commits(plain, "RAISE connection_failure USING MESSAGE = 'Is the server running?'")
        counts = []
        for _ in range(2):
            with refused("STORAGE_FAILED", "^postgresql.* cannot reach one of its workers"):
                store.conversation("c").append(user("Hi"))
            counts += sql(plain, sends)[0]
    assert 1 < counts[0] == counts[1] - 1


def test_a_failure_to_read_is_not_damage(plain):
    with Store(plain) as store:
        exchange(store.conversation("c"), "Hi", "Hello")
        sql(plain, "ALTER TABLE turnlog_events RENAME salt TO unreadable")
        for read in (store.verify, store.reindex, lambda: list(store.export("c", damaged=pytest.fail))):
            with refused("STORAGE_FAILED", "salt"):
                read()


@pytest.mark.usefixtures("cluster")
class TestOnACluster:
    def sharded(self, target):
        found = """SELECT relname FROM pg_dist_partition JOIN pg_class c ON c.oid = logicalrelid
            WHERE relnamespace = current_schema()::regnamespace"""
        return {name for (name,) in sql(target, found)}

    def commands(self, store, work, monkeypatch):
        """What the coordinator and the workers send on while `work` runs, and where to."""
        sent, run = [], Connection.run

        def listening(self, *arguments):
            def note(notice):
                sent.append((notice.message_primary, re.search(r"@(\S+)", notice.message_detail)[1]))

            self.script("SET citus.log_remote_commands = on")
            self.add_notice_handler(note)
            try:
                return run(self, *arguments)
            finally:
                self.remove_notice_handler(note)

        with monkeypatch.context() as patch:
            patch.setattr(Connection, "run", listening)
            work()
        return sent

    @pytest.mark.parametrize("name", ["", '-Odd "one"'])
    @pytest.mark.parametrize("key", [..., bytes(32)], ids=["plain", "encrypted"])
    def test_a_store_in_use_is_distributed_and_a_turn_then_goes_to_one_worker(
        self, postgres, monkeypatch, name, key
    ):
        monkeypatch.setattr(citus, "is_distributed", lambda connection: False)
        path = psycopg.sql.Identifier(postgres.name() + name).as_string()
        sql(postgres.url(), f"CREATE SCHEMA {path}")
        target = f"{postgres.url()}?options=" + quote("-csearch_path=" + path.replace(" ", "\\ "))
        stop = threading.Event()

        def write(id):
            for n in count(1):
                exchange(store.conversation(id), f"q{n}", "a")
                if stop.is_set():
                    return n

        with Store(target, encryption_key=key) as store, ThreadPoolExecutor() as threads:
            eventful(store).append([with_files(PDF), assistant("Read.")])
            before = b"".join(store.export("c"))
            writers = {id: threads.submit(write, id) for id in "xy"}
            try:
                placed = distribute(target, 4)
            finally:
                stop.set()
            for id, turns in writers.items():
                assert 2 * turns.result() == len(store.conversation(id).history())
            assert sum(placed.values()) == 4 and distribute(target) == placed
            with refused("INVALID_OPTIONS", "already has 4"):
                distribute(target, 8)
            assert b"".join(store.export("c")) == before and store.verify().ok

            sent = self.commands(store, lambda: whole_turn(store.conversation("new")), monkeypatch)
            assert len({worker for _, worker in sent}) == 1
            assert all(command.startswith("issuing SELECT") for command, _ in sent), sent
        left = "SELECT pg_relation_size('turnlog_events') + pg_relation_size('turnlog_files')"
        assert sql(target, left) == [(0,)]

    def test_a_later_migration_keeps_it_distributed(self, target, monkeypatch):
        distribute(target)
        later = """ALTER TABLE turnlog_events ADD later text DEFAULT ';'; -- a comment's ;
            CREATE TABLE turnlog_later (conversation text COLLATE "C" PRIMARY KEY);
            INSERT INTO turnlog_later VALUES ('c')"""
        monkeypatch.setitem(schema.MIGRATIONS, "later", later)
        with Store(target) as store:
            sent = self.commands(store, lambda: whole_turn(store.conversation("c")), monkeypatch)
        assert sent and all(command.startswith("issuing SELECT") for command, _ in sent)
        assert "turnlog_later" in self.sharded(target)
        assert sql(target, "SELECT * FROM turnlog_later") == [("c",)]

    def test_a_file_whose_commit_is_under_way_is_not_damage(self, store, target, monkeypatch):
        monkeypatch.setattr(retries, "WORKER_PATIENCE", 0.2)
        store.conversation("c").append([with_files(PDF)])
        Tables(target).run("DELETE FROM turnlog_files")
        on_workers = "SELECT success FROM run_command_on_workers(%s)"
        sql(target, on_workers, "BEGIN; PREPARE TRANSACTION 'citus_test'")
        try:
            with refused("STORAGE_FAILED", "recovered a commit"):
                store.verify()
        finally:
            with suppress(psycopg.Error):
                sql(target, on_workers, "ROLLBACK PREPARED 'citus_test'")
        assert not store.verify().ok
