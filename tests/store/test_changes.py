import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from tests.scripted import refused, user
from turnlog import AsyncStore, Store


class Feed:
    def __init__(self, store):
        self.store, self.cursor = store, None

    def __call__(self):
        found = list(self.store.changes(self.cursor, timeout=0))
        self.cursor = found[-1].cursor if found else self.cursor
        return [(c.conversation, "erased" if c.erased else c.position) for c in found]


def test_writes_redactions_and_erasures_each_come_once(store):
    feed = Feed(store)
    assert feed() == []
    for id in "aba":
        store.conversation(id).append(user("hello"))
    assert (feed(), feed()) == ([("a", 2), ("b", 1)], [])
    store.conversation("b").redact(store.conversation("b").history()[0].id)
    assert feed() == [("b", 2)]
    store.reindex()
    assert feed() == []
    store.erase(conversation="b")
    assert feed() == [("b", "erased")]


def test_an_erasure_comes_before_the_next_use_of_its_id(store):
    feed, chat = Feed(store), store.conversation("c")
    chat.append([user("one"), user("two")])
    feed()
    store.erase(conversation="c")
    chat.append(user("again"))
    store.usage()
    assert feed() == Feed(store)() == [("c", "erased"), ("c", 1)]


def test_a_bad_cursor_or_another_stores_is_refused(store):
    with Store(":memory:") as other:
        other.conversation("c").append(user("hello"))
        [foreign] = other.changes(timeout=0)
    for cursor in ("", "7", 7, "x" * 8 + "-1", foreign.cursor):
        with refused("INVALID_OPTIONS"):
            list(store.changes(cursor, timeout=0))


def test_a_readonly_store_skips_nothing_either(store, target):
    for id in "ab":
        store.conversation(id).append(user("hello"))
    Feed(store)()
    store.erase(conversation="a")
    store.conversation("c").append(user("hello"))
    with Store(target, readonly=True) as reader:
        feed = Feed(reader)
        assert feed()[-3:] == [("b", 1), ("a", "erased"), ("c", 1)]
        Feed(store)()
        assert (feed()[-1], feed()) == (("c", 1), [])


@pytest.mark.anyio
async def test_the_feed_waits_for_a_change(target):
    async with AsyncStore(target) as store:
        with Store(target) as other:
            writer = threading.Timer(0.1, other.conversation("c").append, [user("hello")])
            writer.start()
            feed = store.changes()
            assert (await anext(feed)).conversation == "c"
            await feed.aclose()
            writer.join()


def test_rival_readers_beside_many_writers_end_with_every_position(store):
    def write(n):
        for step in range(30):
            store.conversation(f"{n}-{step % 5}").append(user("hello"))
            if step % 11 == 10:
                store.erase(conversation=f"{n}-{step % 3}")

    def mirror(writers):
        feed, seen, done = Feed(store), {}, False
        while not done:
            done = all(writer.done() for writer in writers)
            seen.update(feed())
        return {id: position for id, position in seen.items() if position != "erased"}

    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, n) for n in range(4)]
        mirrors = [pool.submit(mirror, writers) for _ in range(2)]
    assert [writer.result() for writer in writers] == [None] * 4
    assert [m.result() for m in mirrors] == [{info.id: info.position for info in store.conversations()}] * 2


@pytest.mark.parametrize("late", ["write", "erasure"])
def test_a_postgres_transaction_that_commits_late_is_still_seen_and_holds_up_nobody(postgres, late):
    target = postgres.local_schema()
    with Store(target) as store, psycopg.connect(target) as held, ThreadPoolExecutor(1) as pool:
        slow, feed = store.conversation("slow"), Feed(store)
        slow.append(user("one"))
        # The store's own transaction takes its id and the conversation's row, and then waits for this one.
        if late == "write":
            held.execute(
                "INSERT INTO turnlog_events SELECT conversation, key, 2, NULL, '', '' FROM turnlog_events"
            )
            waiting = pool.submit(slow.append, user("two"))
        else:
            held.execute("SELECT FROM turnlog_events FOR UPDATE")
            waiting = pool.submit(store.erase, conversation="slow")
        try:
            while not held.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall():
                assert not waiting.done()
            for id in "ab":
                store.conversation(id).append(user("later"))
                assert feed()[-1] == (id, 1)
            assert feed() == [] and not waiting.done()
        finally:
            held.rollback()
        waiting.result()
        assert feed() == [("slow", 2 if late == "write" else "erased")]


def test_a_reader_that_opened_format_1_gets_the_erasures_after_its_migration(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures/format-1.sqlite", tmp_path)
    with Store(path, readonly=True) as reader:
        feed = Feed(reader)
        id, _ = feed()[0]
        with Store(path) as writer:
            writer.erase(conversation=id)
        assert (id, "erased") in feed()
