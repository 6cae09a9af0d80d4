"""Every feature through every interface, at a usual size and at ten times that."""

import base64
import inspect
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import httpx2
import openai

from benchmarks.against_peers import NewTarget
from benchmarks.workload import Workload, figure, table
from turnlog import AsyncStore, AutoCompactor, LayeredCompactor, Store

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


def instant_client(kind: type[Store | AsyncStore]) -> Any:
    answer = {"choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer))
    sdk, http = (openai.OpenAI, httpx2.Client) if kind is Store else (openai.AsyncOpenAI, httpx2.AsyncClient)
    return sdk(api_key="none", base_url="http://127.0.0.1/v1", http_client=http(transport=transport))


async def send(chat: Any, client: Any) -> Any:
    async with AsyncExitStack() as stack:
        return await done((await entered(stack, chat.turn("And then?"))).send(client, model="m"))


def with_file(size: int) -> Any:
    data = "data:application/pdf;base64," + base64.b64encode(os.urandom(size)).decode()
    return {"role": "user", "content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": data}}]}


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
        client = instant_client(kind)
        await timed("A turn through `send`", lambda: send(chat, client))
        await timed("Replay", lambda: chat.replay(call.id))
        await timed("Raw replay", lambda: chat.replay(call.id, raw=True))
        await timed("Explain", lambda: chat.explain(call.id))
        await timed("Whole transcript", chat.transcript)
        await timed("Page of 20 turns", lambda: chat.transcript(limit=20))
        await timed("List", lambda: store.conversations(owner="u", limit=20))
        await timed("Label", lambda: chat.update(labels={"tenant": "acme"}))
        first = (await done(chat.events()))[0].id
        await timed("Annotate", lambda: chat.annotate(first, rating=1))
        await timed("First report, which catalogues", lambda: store.usage(by=["model", "day"]))
        await timed("Usage", lambda: store.usage(by=["model", "label:tenant"]))
        await timed("Calls", lambda: store.calls(owner="u", limit=20))
        await timed("Failures", lambda: store.failures(owner="u", limit=20))
        await timed("Changes", lambda: store.changes(timeout=0))
        await timed(
            "Export as openai-chat", lambda: store.export_calls(format="openai-chat", everything=True)
        )
        mirrored = other.conversation("mirrored")
        await done(mirrored.mirror(history[:-4]))
        await timed("Mirror four more", lambda: mirrored.mirror(history))
        holder, message = other.conversation("files", owner="u"), with_file(size * 1000)
        await timed("Store a file of as many KB", lambda: holder.append(message))
        part = (await done(holder.transcript())).turns[0].parts[0]
        await timed("Fetch that file", lambda: holder.file(part.id))
        await timed("First search, which indexes", lambda: store.search("object", owner="u"))
        await timed("Search", lambda: store.search("function call", owner="u"))
        blocks = await timed("Export", lambda: store.export(everything=True))
        await timed("Import an export", lambda: other.restore(b"".join(blocks).splitlines(keepends=True)))
        await timed("Verify", store.verify)
        compactor = LayeredCompactor(max_tokens=30_000, summarize=lambda request: "A summary.")
        await timed("Rebuild", lambda: chat.rebuild(compactor, each=lambda call: None))
        fork = await timed("Fork", lambda: chat.fork("fork"))
        await timed("Fork for another owner", lambda: chat.fork("shared", owner="v"))
        fork.set_compaction(AutoCompactor(30_000, summarize=lambda request: "A summary."))
        await timed("Compact with `AutoCompactor`", fork.compact)
        chat.set_compaction(compactor)
        await timed("Compact", chat.compact)
        await done(store.erase(conversation="fork"))
        await timed("Redact", lambda: chat.redact(first))
        await timed("Erase", lambda: store.erase(conversation="c"))
        await timed("Vacuum", store.vacuum)
    return times


def first_page(target: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "turnlog", "serve", target, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(
                server.stdout.readline().strip()
            ).read()
            return (time.perf_counter() - start) * 1000
        finally:
            server.terminate()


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
        "Raw replay": ["replay", target, "c", "--raw"],
        "Usage": ["usage", target, "--by", "model,day"],
        "Failures": ["failures", target],
        "Changes": ["changes", target],
        "Export as openai-chat": ["export", target, "--everything", "--as", "openai-chat"],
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
        "Erase": ["erase", target, "c", "--yes"],
    }
    times = {"Inspector, to its first page": first_page(target)}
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
        for way in ("sync", "async"):
            await ways[way](40)  # so that no row pays for an import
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
