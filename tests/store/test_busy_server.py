"""Many streams and followers in one process. These tests count reads, and time nothing."""

import time
from contextlib import ExitStack

import anyio
import pytest

from tests.scripted import chunk, refused, user
from turnlog import AsyncStore, Store


def counted(backend, monkeypatch, name):
    calls, method = [], getattr(backend, name)
    monkeypatch.setattr(backend, name, lambda *given: calls.append(given) or method(*given))
    return calls


def test_streams_save_their_text_without_a_cached_context(target, backend, monkeypatch):
    with Store(backend, cache_bytes=0, lease=2) as store, Store(target) as other, ExitStack() as stack:
        turns = [stack.enter_context(store.conversation(name).turn("Go")) for name in "abc"]
        calls = [stack.enter_context(turn.call(model="m")) for turn in turns]
        reads = counted(backend, monkeypatch, "read")
        for word in ("one ", "two "):
            for name, call in zip("abc", calls, strict=True):
                call.feed(chunk(word))
                assert any(word in update.text for update in other.conversation(name).follow(timeout=10))
        assert reads == []

        other.conversation("a").enqueue("Stop that")
        assert [message.text for message in turns[0].queued] == ["Stop that"]
        other.conversation("b").cancel(turns[1].id)
        with refused("CANCELLED"):
            for _ in range(1000):
                calls[1].feed(chunk("more "))
                time.sleep(0.01)
        for call in (calls[0], calls[2]):
            call.feed(chunk(finish="stop"))
        with refused("CANCELLED"):
            stack.close()
        assert store.conversation("a").history()[1].text == "one two "


@pytest.mark.anyio
async def test_idle_followers_read_nothing_and_only_the_right_one_wakes(target, backend, monkeypatch):
    heard, started = [], []

    async def follow(chat):
        async for update in chat.follow():
            (heard if update.turns[0].position > 1 else started).append(chat.id)

    async def until(condition):
        with anyio.fail_after(20):
            while not condition():
                await anyio.sleep(0.01)

    async with AsyncStore(backend) as store, AsyncStore(target) as other, anyio.create_task_group() as tasks:
        for number in range(20):
            await other.conversation(f"c{number}").append(user("Hi"))
            tasks.start_soon(follow, store.conversation(f"c{number}"))
        await until(lambda: len(started) == 20)
        await anyio.sleep(0.5)
        heads = counted(backend, monkeypatch, "head")
        await anyio.sleep(0.3)
        await other.conversation("c7").append(user("News"))
        await until(lambda: heard)
        assert (heard, set(heads)) == (["c7"], {("c7",)})
        tasks.cancel_scope.cancel()
