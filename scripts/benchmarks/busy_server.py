"""The CPU that one process spends on many streams of long chats, and on many followers that hear nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from benchmarks.against_peers import NewTarget
from benchmarks.workload import Workload, table
from turnlog import AsyncConversation, AsyncStore

_WORD = {"choices": [{"delta": {"content": "word "}}]}
_END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
_SECONDS = 4

Client = Callable[[AsyncConversation, asyncio.Event, asyncio.Event], Awaitable[None]]


async def run(targets: Mapping[str, NewTarget], work: Workload) -> None:
    rows = []
    for name, new_target in targets.items():
        for title, client, history, many, few in (
            ("streams of 1,000-message chats, ten chunks a second", _stream, work.messages(1000), 500, 50),
            ("idle followers", _follow, work.messages(4), 1000, 10),
        ):
            shares = []
            for count in (many, few):
                async with AsyncStore(new_target()) as store:
                    chats = [store.conversation(f"c{number}") for number in range(count)]
                    for chat in chats:
                        await chat.append(history)
                    shares.append(await _share_of_a_core(chats, client))
            figures = [f"{share:.2%}" for share in shares]
            rows.append([f"{name}: {many:,} and {few} {title}", *figures, f"{shares[0] / shares[1]:.1f}"])
    table(["Share of a core", "Many", "Few", "Ratio"], rows)


async def _share_of_a_core(chats: list[AsyncConversation], client: Client) -> float:
    stop, tasks = asyncio.Event(), []
    for chat in chats:
        started = asyncio.Event()
        tasks.append(asyncio.ensure_future(client(chat, started, stop)))
        await started.wait()
    await asyncio.sleep(1.5)
    began = time.process_time()
    await asyncio.sleep(_SECONDS)
    used = time.process_time() - began
    stop.set()
    await asyncio.gather(*tasks)
    return used / _SECONDS


async def _stream(chat: AsyncConversation, started: asyncio.Event, stop: asyncio.Event) -> None:
    async with chat.turn("Go on") as turn, turn.call(model="m") as call:
        started.set()
        while not stop.is_set():
            await call.feed(_WORD)
            await asyncio.sleep(0.1)
        await call.feed(_END)


async def _follow(chat: AsyncConversation, started: asyncio.Event, stop: asyncio.Event) -> None:
    async def listen() -> None:
        async for _ in chat.follow():
            started.set()

    listening = asyncio.ensure_future(listen())
    await stop.wait()
    listening.cancel()
    await asyncio.gather(listening, return_exceptions=True)
