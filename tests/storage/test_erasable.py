"""Erasure on SQLite, judged by the bytes of the store's files."""

import os
import random
import re
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from tests import released
from tests.faults.support import Child, eventually
from tests.scripted import assistant, exchange, refused, user
from turnlog import Store, as_async
from turnlog.storage.sqlite import connections, postings

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def marks_in(folder):
    """The numbers of the marked words in the files. A child reads them, or SQLite would lose its locks."""

    def scan(tell):
        data = b"".join(path.read_bytes() for path in folder.iterdir())
        tell(sorted({int(number) for number in re.findall(rb"zq(\d+)qz", data)}))

    return set(Child(scan).wait()[0])


def marked(number, times):
    return f"zq{number}qz common w{number % 7} " * times


class Traffic:
    """Writes, streams, searches and erasures at random, with a record of which marks must be where."""

    def __init__(self, stores, seed):
        self.stores, self.chance = stores, random.Random(seed)
        self.homes, self.messages, self.streams = {}, {}, {}
        self.numbers = iter(range(10**9))

    def step(self):
        id = f"c{self.chance.randrange(24)}"
        store = self.chance.choice(self.stores)
        actions = (self.append, self.stream, self.search, self.redact, self.erase)
        [action] = self.chance.choices(actions, (50, 30, 12, 4, 1))
        action(store, store.conversation(id, owner=id[-1]))
        return action in (self.redact, self.erase)

    def text(self, chat):
        self.homes[number := next(self.numbers)] = chat.id
        return number, marked(number, self.chance.choice([1, 3, 10, 30, 90, 420, 1000]))

    def append(self, store, chat):
        if chat.id not in self.streams:
            number, text = self.text(chat)
            # A long key makes a row whose header does not fit where a part of its body did.
            chat.append(user(text), key=str(number) * self.chance.choice([1, 250]))
            self.messages[number] = chat.history()[-1].id

    def stream(self, store, chat):
        if chat.id not in self.streams:
            turn = chat.turn("Go on.").__enter__()
            self.streams[chat.id] = turn, turn.call(model="m").__enter__()
        turn, call = self.streams[chat.id]
        call.feed({"choices": [{"index": 0, "delta": {"content": self.text(chat)[1]}}]})
        as_async(call)._stream.save()  # as the heartbeat would, a moment later
        if self.chance.random() < 0.3:
            self.end_stream(chat.id)

    def end_stream(self, id):
        if id in self.streams:
            turn, call = self.streams.pop(id)
            call.feed({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
            call.__exit__(None, None, None)
            turn.__exit__(None, None, None)

    def search(self, store, chat):
        if self.messages:
            number = self.chance.choice(list(self.messages))
            home = self.homes[number]
            scope = self.chance.choice([{}, {"owner": home[-1]}])
            for hits in (
                store.search(f"common zq{number}qz", **scope),
                store.conversation(home).search(f"zq{number}qz"),
            ):
                assert [hit.message_id for hit in hits] == [self.messages[number]]

    def redact(self, store, chat):
        if numbers := [number for number in self.messages if self.homes[number] == chat.id]:
            self.end_stream(chat.id)
            number = self.chance.choice(numbers)
            chat.redact(self.messages.pop(number))
            del self.homes[number]

    def erase(self, store, chat):
        self.end_stream(chat.id)
        store.erase(conversation=chat.id)
        self.homes = {number: home for number, home in self.homes.items() if home != chat.id}
        self.messages = {number: id for number, id in self.messages.items() if number in self.homes}


@pytest.mark.parametrize("seed", range(2))
def test_no_erased_word_stays_in_the_files_under_mixed_traffic(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(postings, "_RECENT_BYTES", 1500)
    with Store(tmp_path / "s.db") as one, Store(tmp_path / "s.db") as other:
        traffic = Traffic([one, other], seed)
        for _ in range(1000):
            if traffic.step():
                assert traffic.messages.keys() <= marks_in(tmp_path) <= traffic.homes.keys()
        for id in list(traffic.streams):
            traffic.end_stream(id)
        assert one.vacuum() > 0
        assert marks_in(tmp_path) == traffic.homes.keys()
        for _ in range(200):
            traffic.step()
        for id in list(traffic.streams):
            traffic.end_stream(id)
        assert one.verify().ok
        for owner in "0123456789":
            one.erase(owner=owner)
        assert marks_in(tmp_path) == set()


def test_crowded_live_rows_keep_no_copy(tmp_path):
    chance = random.Random(1)
    with Store(tmp_path / "s.db") as store:
        turns = [store.conversation(f"c{n}", owner=f"u{n % 4}").turn("q").__enter__() for n in range(100)]
        calls = [turn.call(model="m").__enter__() for turn in turns]
        for number in chance.choices(range(100), k=1500):
            text = marked(number, chance.choice([1, 10, 30, 60]))
            calls[number].feed({"choices": [{"index": 0, "delta": {"content": text}}]})
            as_async(calls[number])._stream.save()
        store.erase(owner="u0")
        assert marks_in(tmp_path) == {number for number in range(100) if number % 4}


def test_crowded_recent_search_entries_keep_no_copy(tmp_path):
    chance = random.Random(1)
    with Store(tmp_path / "s.db") as store:
        for number in chance.choices(range(100), k=500):
            words = [f"zq{number}qz{n}" for n in range(chance.choice([1, 10, 30, 120]))]
            store.conversation(f"c{number}", owner=f"u{number % 4}").append(user(" ".join(words)))
            store.search("unheard")
        kept = {number for number in marks_in(tmp_path) if number % 4}
        store.erase(owner="u0")
        assert marks_in(tmp_path) == kept


def test_an_erasure_writes_no_more_in_a_large_store(tmp_path, monkeypatch):
    monkeypatch.setattr(postings, "_RECENT_BYTES", 1500)

    def pages_changed(chats):
        path = tmp_path / f"{chats}.db"
        with Store(path) as store:
            for number in range(chats):
                store.conversation(f"c{number}").append([user(marked(number, 100))] * 20)
                store.search("unheard")
        before = path.read_bytes()
        with Store(path) as store:
            store.erase(conversation="c3")
        after = path.read_bytes()
        return sum(before[at : at + 8192] != after[at : at + 8192] for at in range(0, len(after), 8192))

    assert 0 < pages_changed(400) <= 2 * pages_changed(20)


def test_an_open_reader_holds_up_the_erasure_and_no_writer(tmp_path, monkeypatch):
    with Store(tmp_path / "s.db") as store:
        store.conversation("gone").append(user(marked(1, 5)))
        erasure = threading.Thread(target=lambda: store.erase(conversation="gone"))
        with closing(sqlite3.connect(tmp_path / "s.db")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM events")
            with monkeypatch.context() as patch, refused("BUSY", "erase again"):
                patch.setattr(connections, "PATIENCE", 0.05)
                store.erase(conversation="gone")
            erasure.start()
            for _ in range(20):
                exchange(store.conversation("bystander"), "q", "a")
            assert erasure.is_alive()
        eventually(lambda: not erasure.is_alive(), "the erasure ends")
        assert marks_in(tmp_path) == set()


def test_a_damaged_index_stops_an_erasure_until_it_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setattr(postings, "_RECENT_BYTES", 1)
    with Store(tmp_path / "s.db") as store:
        for number in (1, 2):
            store.conversation(f"c{number}").append(user(marked(number, 1)))
        store.search("common")
        with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as connection:
            connection.execute("UPDATE search_buckets SET postings = replace(postings, '}', ' ')")
        with refused("STORE_DAMAGED", "reindex"):
            store.erase(conversation="c1")
        store.reindex()
        assert store.erase(conversation="c1") == ["c1"]
        assert marks_in(tmp_path) == {2}


@pytest.fixture
def old_store(tmp_path, tmp_path_factory):
    """A store of format 1 with a search index, and with stray copies of c1's text. Gives its head hashes."""
    path = tmp_path / "s.db"
    with released.running(released.unpack(tmp_path_factory.mktemp("released")), str(path)) as evaluate:
        evaluate("(store := Store(target)) and None")
        for number in (1, 2):
            evaluate(f"store.conversation('c{number}').append({[user(marked(number, 30))] * 20})")
        assert evaluate("len(store.search('common', limit=99))") == 40
        heads = evaluate("store.verify().heads")
        evaluate("store.close()")
    with closing(
        sqlite3.connect(path)
    ) as connection:  # as on a build of SQLite that does not zero by default
        connection.executescript(
            "PRAGMA secure_delete=OFF; CREATE TABLE copy AS SELECT body FROM events; DROP TABLE copy"
        )
    return heads


@pytest.mark.parametrize("killed_at", [None, "DROP TABLE search", "VACUUM", "DELETE FROM vacuum_due"])
def test_a_store_of_format_1_is_erased_wholly(tmp_path, old_store, monkeypatch, killed_at):
    monkeypatch.setattr(postings, "_RECENT_BYTES", 100)

    def die_while_upgrading(tell):
        def traced(*args, **kwargs):
            connection = connect(*args, **kwargs)
            connection.set_trace_callback(
                lambda sql: sql == killed_at and os.kill(os.getpid(), signal.SIGKILL)
            )
            return connection

        connect, sqlite3.connect = sqlite3.connect, traced
        Store(tmp_path / "s.db")

    if killed_at:
        Child(die_while_upgrading).wait(-signal.SIGKILL)
    with Store(tmp_path / "s.db") as store:
        report = store.verify()
        assert report.ok and report.heads == old_store
        assert len(store.search("common", limit=99, fresh=False)) == 40
        store.erase(conversation="c1")
        assert marks_in(tmp_path) == {2}
        assert len(store.search("common", limit=99)) == 20


def test_a_vacuum_gives_the_room_back(store, target):
    for id in ("gone", "kept"):
        store.conversation(id).append([user("word " * 400), assistant("a")] * 200)
    store.erase(conversation="gone")
    if "://" in target:
        assert store.vacuum() == 0
    else:
        before = os.path.getsize(target)
        assert store.vacuum() == before - os.path.getsize(target) > 400_000
    assert store.verify().ok and len(store.conversation("kept").history()) == 400
    with Store(target, readonly=True) as reader, refused("READ_ONLY"):
        reader.vacuum()
