"""Every feature through every interface, at a usual size and at ten times that."""

import inspect
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from benchmarks.against_peers import NewTarget
from benchmarks.workload import Workload, figure, table
from turnlog import AsyncStore, LayeredCompactor, Store

SIZES = (1000, 10_000)
FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini")
Times = dict[str, float]


async def done(value: Any) -> Any:
    """The result of a method of either API."""
    if inspect.isasyncgen(value):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else list(value) if inspect.isgenerator(value) else value


async def entered(stack: AsyncExitStack, manager: Any) -> Any:
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)


async def reply(chat: Any, chunks: int = 0) -> Any:
    async with AsyncExitStack() as stack:
        call = await entered(stack, (await entered(stack, chat.turn("And then?"))).call(model="m"))
        for text, finish in [("word ", None)] * chunks + [("end", "stop")]:
            await done(
                call.feed({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]})
            )
    return call


async def through_api(
    kind: type[Store | AsyncStore], new_target: NewTarget, work: Workload, size: int
) -> Times:
    times: Times = {}

    async def timed(name: str, run: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        value = await done(run())
        times[name] = (time.perf_counter() - start) * 1000
        return value

    async def render(chat: Any, format: str) -> Any:
        return (await done(chat.context())).render(format)

    async with AsyncExitStack() as stack:
        store, other = [await entered(stack, kind(new_target())) for _ in range(2)]
        chat, history = store.conversation("c", owner="u"), work.messages(size)
        await timed("Append all at once", lambda: chat.append(history))
        for format in FORMATS[1:]:
            rendered = await timed(f"Translate to {format}", lambda format=format: render(chat, format))
            [bodies] = rendered.values()
            native = other.conversation(format, format=format)
            await timed(f"Append as {format}", lambda chat=native, bodies=bodies: chat.append(bodies))
            await timed(f"First render of {format}", lambda chat=native, format=format: render(chat, format))
        call = await timed("A turn", lambda: reply(chat))
        await timed("A turn that streams as many chunks", lambda: reply(other.conversation("streamed"), size))
        await timed("Replay", lambda: chat.replay(call.id))
        await timed("Explain", lambda: chat.explain(call.id))
        await timed("Whole transcript", chat.transcript)
        await timed("Page of 20 turns", lambda: chat.transcript(limit=20))
        await timed("List", lambda: store.conversations(owner="u", limit=20))
        await timed("First search, which indexes", lambda: store.search("object", owner="u"))
        await timed("Search", lambda: store.search("function call", owner="u"))
        blocks = await timed("Export", lambda: store.export(everything=True))
        await timed("Import an export", lambda: other.restore(b"".join(blocks).splitlines(keepends=True)))
        await timed("Verify", store.verify)
        compactor = LayeredCompactor(max_tokens=30_000, summarize=lambda request: "A summary.")
        await timed("Rebuild", lambda: chat.rebuild(compactor, each=lambda call: None))
        await timed("Fork", lambda: chat.fork("fork"))
        chat.set_compaction(compactor)
        await timed("Compact", chat.compact)
        first = (await done(chat.events()))[0].id
        await timed("Redact", lambda: chat.redact(first))
    return times


async def through_commands(new_target: NewTarget, work: Workload, size: int, folder: Path) -> Times:
    target, export = str(new_target()), str(folder / "export.jsonl")
    with Store(target) as store:
        chat = store.conversation("c")
        chat.append(work.messages(size))
        await reply(chat)
        first = chat.events()[0].id
    commands = {
        **{f"Translate to {format}": ["context", target, "c", "--format", format] for format in FORMATS[1:]},
        "Replay": ["replay", target, "c"],
        "Explain": ["explain", target, "c"],
        "Whole transcript": ["transcript", target, "c"],
        "Page of 20 turns": ["transcript", target, "c", "--limit", "20"],
        "List": ["list", target],
        "Search": ["search", target, "function", "call"],
        "Export": ["export", target, "--everything", "--output", export],
        "Import an export": ["import", str(new_target()), export],
        "Verify": ["verify", target],
        "Rebuild": ["rebuild", target, "--policy", "layered:max_tokens=30000", "--summary-words", "200"],
        "Viewer": ["view", target, "c", "--output", str(folder / "view.html")],
        "Redact": ["redact", target, "c", first, "--yes"],
    }
    times = {}
    for name, arguments in commands.items():
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "turnlog", *arguments], check=True, stdout=subprocess.DEVNULL)
        times[name] = (time.perf_counter() - start) * 1000
    Path(export).unlink()
    return times


async def run(targets: Mapping[str, NewTarget], work: Workload, folder: Path) -> None:
    columns: dict[str, list[Times]] = {}
    for backend, new in targets.items():
        ways: dict[str, Callable[[int], Awaitable[Times]]] = {
            "sync": lambda size, new=new: through_api(Store, new, work, size),
            "async": lambda size, new=new: through_api(AsyncStore, new, work, size),
            "command": lambda size, new=new: through_commands(new, work, size, folder),
        }
        await ways["sync"](40)  # so that no row pays for an import
        for way, measure in ways.items():
            columns[f"{backend} {way}"] = [await measure(size) for size in SIZES]
    names = dict.fromkeys(name for small, _ in columns.values() for name in small)
    rows = [
        [
            name,
            *(
                " / ".join(figure(times[name]) for times in both if name in times)
                for both in columns.values()
            ),
        ]
        for name in names
    ]
    table([f"ms at {SIZES[0]:,} / {SIZES[1]:,} messages", *columns], rows)
