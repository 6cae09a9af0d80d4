"""Work that outlives its erased conversation has nothing to do with the next one of that id."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.scripted import assistant, chunk, refused, summarising, user
from turnlog import Compaction, Store


def test_it_does_not_get_in_the_way_of_a_cancellation(store):
    with refused("WRONG_OWNER"), store.conversation("c", owner="ann").turn("q") as old, old.call() as call:
        call.feed(chunk("half"))
        store.erase(owner="ann")
        chat = store.conversation("c", owner="bob")
        with chat.turn("mine") as turn:
            turn.pause()
        assert chat.cancel(turn.id)
    assert [turn.status for turn in chat.transcript().turns] == ["cancelled"]


@contextmanager
def compacting(store, owner, summary):
    """A compaction that has shown this much of its summary, and goes on until the block ends."""
    begun, released = threading.Event(), threading.Event()

    def compact(state, ctx):
        ctx.emit(progress=0.5, summary=summary)
        begun.set()
        released.wait(30)
        return summarising().compact(state, ctx)

    chat = store.conversation("c", owner=owner)
    chat.append([user("q"), assistant("a")])
    chat.set_compaction(Compaction(compact, triggers=()))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(chat.compact)
        assert begun.wait(30)
        try:
            yield chat
        finally:
            released.set()


def test_its_summary_is_not_shown(store, target):
    with Store(target) as other, compacting(store, "ann", "what Ann said"):
        other.erase(owner="ann")
        with compacting(other, "bob", "what Bob said"):
            assert "Bob" in repr(other.conversation("c", owner="bob").transcript())
            assert "Ann" not in repr(store.conversation("c", owner="bob").transcript())
