"""Compaction under `AsyncStore`, on asyncio and trio."""

import threading

import anyio
import pytest

from tests.compaction.samples import assistant, bodies, chatter, layered, shrink, user
from turnlog import AsyncStore, Compaction, Summary, TurnlogError, Usage

pytestmark = pytest.mark.anyio


@pytest.fixture
async def chat(target):
    async with AsyncStore(target) as store:
        chat = store.conversation("c", profile="openai")
        await chat.append(chatter(8))
        yield chat
        assert (await store.verify()).ok


async def say(chat, text):
    async with chat.turn(text) as turn, turn.call() as call:
        await call.complete(assistant("Noted."))
    return call.request["messages"]


async def statuses(chat):
    """Of the last turn, and of each attempt."""
    turns = (await chat.transcript()).turns
    return turns[-1].status, [
        part.status for turn in turns for part in turn.parts if part.kind == "compaction"
    ]


async def test_an_async_compactor_runs_on_the_callers_loop_and_a_sync_one_off_it(chat):
    threads = []

    def blocking(state, ctx):
        threads.append(threading.current_thread())
        return shrink(state, ctx)

    async def awaited(state, ctx):
        ctx.emit(progress=0.5)
        assert bodies((await chat.context()).messages)[:8] == chatter(8)
        return blocking(state, ctx)

    for compact in (awaited, blocking):
        chat.set_compaction(Compaction(compact))
        assert await say(chat, "Go.") == [user("Summary."), user("Go.")]
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


async def test_an_async_stream_shows_live_progress(chat):
    seen = []

    async def stream(request):
        for _ in range(3):
            yield "They talked at length. "
            seen.append((await chat.transcript()).turns[-1].parts[-1].progress)
        yield Summary("", Usage(50, 9), "end_turn")

    chat.set_compaction(layered(summarize=stream))
    assert await chat.compact() is True
    assert 0 < seen[0] < seen[1] < seen[2] < 1
    assert (await chat.context()).messages[0].text.count("They talked") == 3


async def test_an_async_summarisers_failure_falls_back(chat):
    async def fails(request):
        raise TimeoutError

    chat.set_compaction(layered(40, summarize=fails))
    assert await say(chat, "Go.") == [*chatter(4, 4), user("Go.")]


async def test_an_async_compactors_failure_raises_by_hand_and_not_in_a_turn(chat):
    async def fails(state, ctx):
        raise KeyError("down")

    chat.set_compaction(Compaction(fails))
    assert await say(chat, "Go.") == [*chatter(8), user("Go.")]
    with pytest.raises(KeyError):
        await chat.compact()
    assert (await statuses(chat))[1] == ["error", "error"]


async def test_an_async_compactor_may_not_compact(chat):
    async def reenters(state, ctx):
        await chat.compact()

    chat.set_compaction(Compaction(reenters))
    with pytest.raises(TurnlogError) as raised:
        await chat.compact()
    assert raised.value.code == "COMPACTION_REENTERED"


@pytest.mark.parametrize("kind", ["compactor", "summariser", "blocking"])
@pytest.mark.parametrize(("trigger", "status"), [("before_turn", "cancelled"), ("after_turn", "complete")])
async def test_cancelling_the_task(chat, kind, trigger, status):
    ended = threading.Event()

    async def never(*_):
        try:
            scope.cancel()
            await anyio.sleep_forever()
        finally:
            ended.set()

    def blocking(state, ctx):
        anyio.from_thread.run_sync(scope.cancel, token=loop)
        if ctx.cancelled.wait(20):
            ended.set()
        return shrink(state, ctx)

    loop = anyio.lowlevel.current_token()
    compact = {"compactor": never, "summariser": layered(20, summarize=never).compact, "blocking": blocking}
    chat.set_compaction(Compaction(compact[kind], triggers={trigger}))
    with anyio.CancelScope() as scope:
        await say(chat, "Go.")
    assert scope.cancelled_caught
    assert await anyio.to_thread.run_sync(ended.wait, 10)
    assert await statuses(chat) == (status, ["cancelled"])
    assert bodies((await chat.context()).messages)[:9] == [*chatter(8), user("Go.")]


async def test_a_compactor_that_holds_out_can_wait_for_the_cancellation(chat):
    async def holds_out(state, ctx):
        with anyio.CancelScope(shield=True):
            scope.cancel()
            with pytest.raises(TurnlogError, match="would block the event loop"):
                ctx.cancelled.wait()
            await ctx.cancelled
        return shrink(state, ctx)

    chat.set_compaction(Compaction(holds_out))
    with anyio.CancelScope() as scope:
        await chat.compact()
    assert await statuses(chat) == ("cancelled", ["cancelled"])
    assert bodies((await chat.context()).messages) == chatter(8)


async def test_cancelling_the_turn_ends_an_async_compactor_that_never_returns(chat):
    async def never(state, ctx):
        await chat.cancel((await chat.transcript()).turns[-1].id)
        await anyio.sleep_forever()

    chat.set_compaction(Compaction(never))
    with anyio.fail_after(20), pytest.raises(TurnlogError) as raised:
        await say(chat, "Go.")
    assert raised.value.code == "CANCELLED"
    assert await statuses(chat) == ("cancelled", ["cancelled"])
