import sqlite3
from contextlib import closing

import pytest

from tests.scripted import assistant, exchange, refused, user
from tests.tampering import Tables, eventful, first_of
from turnlog import Store
from turnlog.projections import receipts


@pytest.fixture
def chat(store):
    return eventful(store)


@pytest.fixture
def tables(target):
    return Tables(target)


def positions(store, *names, **options):
    return [problem.position for problem in store.verify(*names, **options).problems]


def test_a_sound_store(store, chat):
    fork = chat.fork("fork", at=12)
    report = store.verify()
    assert report.problems == [] and report.ok
    assert report.heads == {"c": chat.info().head, "fork": fork.info().head}
    assert report.events == chat.position() + fork.position()
    assert report.calls == len(chat.calls()) + len(fork.calls())


@pytest.mark.parametrize("column", ["header", "hash", "salt", "body"])
def test_a_changed_byte_in_any_event_is_found_there(store, chat, tables, column):
    events = [event.seq for event in chat.events() if event.wire or column in ("header", "hash")]
    for position in events[:: 3 if tables.postgres else 1]:
        tables.flip(position, column)
        assert positions(store) == [position]
        tables.flip(position, column)
    assert store.verify().ok


def test_removed_rows(store, chat, tables):
    tables.remove(5, 7)
    tables.remove(1, 1)
    assert [problem.message for problem in store.verify().problems] == [
        "event 1 is missing",
        "events 5 to 7 are missing",
    ]


@pytest.mark.parametrize("first", [1, 20])
def test_a_cut_tail(store, chat, tables, first):
    tables.remove(first)
    assert positions(store)[0] == first


def test_a_body_that_was_removed_or_put_back(store, chat, tables):
    erased = next(event.header.erased[0] for event in chat.events() if event.kind == "redact")
    tables.set(erased, "body", b'{"role":"user","content":"a secret"}')
    tables.set(2, "body", None)
    tables.set(2, "salt", None)
    assert positions(store) == [2, erased]


def test_a_redaction_that_did_not_take(store, tables):
    chat = store.conversation("c")
    chat.append([user("secret")])
    kept = {column: tables.get(1, column) for column in ("salt", "body")}
    chat.redact(chat.history()[0].id)
    for column, value in kept.items():
        tables.set(1, column, value)
    assert "still there" in store.verify().problems[0].message


def test_only_a_kept_head_shows_a_tidy_rollback(store, tables):
    chat = store.conversation("c")
    chat.append([user("one")])
    early = chat.info().head
    chat.append([assistant("two")])
    late = chat.info().head
    assert store.verify("c", head=early).ok and store.verify("c", head=late.upper()).ok

    tables.remove(2)
    tables.run("UPDATE {list} SET position = 1, hash = ?, updated = created", bytes.fromhex(early))
    assert store.verify().ok
    assert positions(store, "c", head=late) == [1]
    store.erase(conversation="c")
    assert "gone" in store.verify("c", head=late).problems[0].message


def test_bad_arguments(store, chat):
    with refused("NOT_FOUND"):
        store.verify("c", "nobody")
    with refused("INVALID_OPTIONS", "64 hex"):
        store.verify("c", head="abc")
    with refused("INVALID_OPTIONS", "one conversation"):
        store.verify(head=chat.info().head)


def test_only_the_named_are_checked(store, chat, tables):
    store.conversation("other").append([user("hi")])
    tables.flip(2, "body")
    assert store.verify("other").ok and list(store.verify("other").heads) == ["other"]
    assert positions(store, "c", "c") == [2]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM {list}",
        "UPDATE {list} SET owner = 'eve'",
        "UPDATE {list} SET position = 3",
        "UPDATE {list} SET checkpoint = 0",
        "UPDATE {events} SET label = NULL",
    ],
)
def test_wrong_derived_data(store, chat, tables, statement):
    tables.run(statement)
    problem = store.verify().problems[0]
    assert problem.conversation == "c" and "reindex" in problem.message


@pytest.mark.parametrize(
    ("kind", "status", "change", "words"),
    [
        ("call", "running", lambda h: h["receipt"].update(spans=[[1, 2]]), "digest"),
        ("call", "running", lambda h: h["receipt"].update(fields=[999]), "event 999"),
        ("amend", None, lambda h: h["receipt"].update(fields=[]), "digest"),
        ("amend", None, lambda h: h.update(call=1), "not a running call"),
        ("exclude", None, lambda h: h["manifest"].update(spans=[[1, 4]]), "not earlier messages"),
        ("compaction", "complete", lambda h: h["manifest"].update(count=1), "counts 1"),
        ("rewind", None, lambda h: h.update(to=999), "rewinds"),
        ("tool", "complete", lambda h: h.update(start=1), "final"),
    ],
)
def test_a_header_that_is_on_the_chain_and_wrong(store, chat, tables, kind, status, change, words):
    position = first_of(chat, kind, status)
    tables.forge(position, change, chat.position())
    problem = store.verify().problems[0]
    assert problem.position == position and words in problem.message


def test_receipts_are_checked_without_reading_the_log_again(store, monkeypatch):
    chat = store.conversation("c")
    for n in range(30):  # translated, so that each receipt is stated as a change to the one before
        with chat.turn(f"question {n}") as turn, turn.call("gemini") as call:
            call.complete({"role": "model", "parts": [{"text": "answer"}]})
    exchange(chat, "and now?", "untranslated")
    assert any(e.header.receipt.base for e in chat.events() if (e.kind, e.status) == ("call", "running"))
    monkeypatch.delattr(receipts, "resolve")
    report = store.verify()
    assert report.ok and report.calls == 31


def test_a_wrecked_page_is_reported_and_the_rest_is_checked(tmp_path):
    path = tmp_path / "chat.db"
    with Store(path) as store:
        for name in "abc":
            store.conversation(name).append([user(f"{name}-{n:03} " * 50) for n in range(100)])
    with closing(sqlite3.connect(path)) as connection:
        [(size,)] = connection.execute("PRAGMA page_size")
    data = bytearray(path.read_bytes())
    page = data.index(b"b-050") // size * size
    data[page : page + size] = b"\xff" * size
    path.write_bytes(data)
    with Store(path, readonly=True) as store:
        report = store.verify()
    assert {problem.conversation for problem in report.problems} == {"b", ""}  # and the file's own
    assert 20 < report.problems[0].position <= 51 and set(report.heads) == {"a", "b", "c"}


@pytest.mark.parametrize("table", ["conversations", "search_recent"])
def test_a_page_that_hides_its_rows_is_reported(tmp_path, table):
    path = tmp_path / "chat.db"
    with Store(path) as store:
        store.conversation("c").append([user("hello")])
        assert store.search("hello")
    with closing(sqlite3.connect(path)) as connection:
        [(size,)] = connection.execute("PRAGMA page_size")
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
    data = bytearray(path.read_bytes())
    data[(page - 1) * size + 4] = 0  # its number of cells
    path.write_bytes(data)
    with Store(path, readonly=True) as store:
        assert "the database is damaged" in store.verify().problems[-1].message
    path.write_bytes(data.replace(b"CREATE TABLE events", b"CREATE TA\xffLE events"))
    with refused("STORE_DAMAGED"):
        Store(path, readonly=True)
