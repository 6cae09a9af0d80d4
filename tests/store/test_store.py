import os
import pickle
import sqlite3
import stat

import pytest

from tests.scripted import exchange, refused, sent, user
from turnlog import Store
from turnlog.errors import DuplicateTurn


def test_a_handle_with_an_owner_refuses_another_s_conversation(store):
    turn, call = exchange(store.conversation("c", owner="a"), "q", "a")
    theirs = store.conversation("c", owner="b")
    attempts = [
        theirs.position,
        theirs.context,
        theirs.history,
        theirs.transcript,
        theirs.events,
        theirs.info,
    ]
    attempts += [lambda: theirs.append(user("x")), lambda: theirs.fork("f"), lambda: theirs.rewind(0)]
    attempts += [
        lambda: theirs.replay(call.id),
        lambda: theirs.cancel(turn.id),
        lambda: theirs.redact(turn.id),
    ]
    for attempt in [*attempts, theirs.turn("x").__enter__]:
        with refused("WRONG_OWNER"):
            attempt()


def test_lists_are_paged_by_owner_newest_first(store):
    for number in range(5):
        store.conversation(f"c{number}", owner="ab"[number % 2]).append(user("x"))
    store.conversation("c0").append(user("again"))
    first = store.conversations(owner="a", limit=2)
    assert [info.id for info in first] == ["c0", "c4"]
    for after in (first[-1], first[-1].cursor, first[-1].id):
        assert [info.id for info in store.conversations(owner="a", limit=2, after=after)] == ["c2"]
    assert len(store.conversations()) == 5
    with refused("INVALID_OPTIONS"):
        store.conversations(owner=None)


@pytest.mark.parametrize("id", ["", None, 7, "a\0b", "\ud83d", "x" * 2000], ids=ascii)
def test_a_bad_id_is_refused(store, id):
    with refused("INVALID_OPTIONS"):
        store.conversation(id)


def test_a_readonly_store_reads_and_refuses_to_write(chat, target):
    chat.append(user("q"))
    with Store(target, readonly=True) as reader:
        assert sent(reader.conversation("c")) == [user("q")]
        for write in (
            lambda: reader.conversation("c").append(user("x")),
            lambda: reader.erase(conversation="c"),
        ):
            with refused("READ_ONLY"):
                write()


def test_a_closed_store_says_so(store, chat):
    store.close()
    for use in (chat.position, lambda: chat.append(user("x")), store.verify):
        with refused("STORE_CLOSED"):
            use()


def test_the_cache_is_bounded(backend, monkeypatch):
    store, read, cold = Store(backend, cache_bytes=100_000), backend.read, set()
    for number in range(40):
        store.conversation(f"c{number}").append(user("x" * 10_000))
    monkeypatch.setattr(backend, "read", lambda head, spans: cold.add(head.id) or read(head, spans))
    for number in reversed(range(40)):
        store.conversation(f"c{number}").context()
    assert 0 < 40 - len(cold) < 10
    assert sent(store.conversation("c0")) == [user("x" * 10_000)]


def test_errors_cross_process_boundaries():
    error = pickle.loads(pickle.dumps(DuplicateTurn("k", "1-a", "running")))
    assert (error.code, error.turn_id, error.status) == ("DUPLICATE_TURN", "1-a", "running")
    assert "'k'" in str(error)


def test_in_memory():
    with Store(":memory:") as store:
        _, call = exchange(store.conversation("c"), "q", "a")
        assert store.conversation("c").replay(call.id) == call.request


def test_new_files_are_private_and_a_reader_leaves_the_folder_alone(tmp_path):
    path = tmp_path / "odd ?#% name.db"
    with Store(path) as store:
        store.conversation("c").append(user("q"))
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with Store(path, readonly=True) as store:
        assert store.verify().ok
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_what_is_not_a_store_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE t (x)").connection.close()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for path in (tmp_path / "notes.txt", tmp_path / "other.db", tmp_path):
        with refused("NOT_A_STORE"):
            Store(path)
    with refused("NOT_FOUND"):
        Store(tmp_path / "missing.db", readonly=True)
    with refused("STORAGE_FAILED", "No such file"):
        Store(tmp_path / "no" / "folder.db")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_newer_format_is_refused(tmp_path):
    Store(tmp_path / "s.db").close()
    sqlite3.connect(tmp_path / "s.db").execute("PRAGMA user_version=99").connection.close()
    with refused("FORMAT_TOO_NEW", "version 99"):
        Store(tmp_path / "s.db")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_must_open_its_own_store(chat, target):
    chat.append(user("parent"))
    if not (child := os.fork()):
        code = 1
        try:
            with refused("STORE_CLOSED", "forked"):
                chat.append(user("inherited"))
            with Store(target) as own:
                own.conversation("c").append(user("child"))
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    chat.append(user("parent again"))
    assert [m["content"] for m in sent(chat)] == ["parent", "child", "parent again"]
