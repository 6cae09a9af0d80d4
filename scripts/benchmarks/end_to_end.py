"""Whole turns through the real SDKs, with a transport that answers at once.

turnlog uses `send` and `stream`. The peer keeps the same messages in `SQLiteSession` and calls `create`.
"""

import itertools
import json
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import anthropic
import httpx
import httpx2
import openai
from agents import SQLiteSession
from google import genai

from benchmarks.workload import SYSTEM, TOOLS, Json, Workload, figure, interleaved, table, timed
from turnlog import Store

CHUNKS = 500  # in a streamed reply
_FUNCTIONS = [tool["function"] for tool in TOOLS]


class Api:
    """One provider's API: its client, its words, and the code that a user of its SDK writes."""

    format: Any
    history: str
    fields: ClassVar[Json]
    http: Any = httpx2

    def __init__(self) -> None:
        self.answers: Iterator[tuple[str, bytes | list[bytes]]] = iter(())
        self.client = self.connect(self.http.Client(transport=self.http.MockTransport(self._answer)))

    def _answer(self, request: Any) -> Any:
        kind, body = next(self.answers)
        return self.http.Response(200, headers={"content-type": kind}, content=body)

    def connect(self, http: Any) -> Any:
        return openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)

    def response(self, message: Json) -> Json:
        raise NotImplementedError

    def chunks(self, words: list[str]) -> list[Json]:
        raise NotImplementedError

    def create(self, history: list[Json]) -> list[Json]:
        """The reply's messages, to be stored."""
        raise NotImplementedError

    def stream(self, history: list[Json]) -> Iterator[str]:
        raise NotImplementedError


class Chat(Api):
    format, history, fields = "openai-chat", "messages", {"model": "m", "tools": TOOLS}

    def response(self, message: Json) -> Json:
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
        }
        return {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}

    def chunks(self, words: list[str]) -> list[Json]:
        head = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        choices = [*({"delta": {"content": word}} for word in words), {"delta": {}, "finish_reason": "stop"}]
        return [head | {"choices": [{"index": 0} | choice]} for choice in choices]

    def _create(self, history: list[Json], **more: Any) -> Any:
        messages = [{"role": "system", "content": SYSTEM}, *history]
        return self.client.chat.completions.create(messages=messages, **self.fields, **more)

    def create(self, history: list[Json]) -> list[Json]:
        return [self._create(history).choices[0].message.to_dict()]

    def stream(self, history: list[Json]) -> Iterator[str]:
        return (
            text for chunk in self._create(history, stream=True) if (text := chunk.choices[0].delta.content)
        )


class Responses(Api):
    format, history = "openai-responses", "input"
    fields: ClassVar[Json] = {
        "model": "m",
        "tools": [{"type": "function"} | function for function in _FUNCTIONS],
    }

    def response(self, message: Json) -> Json:
        if isinstance(text := message.get("content"), str):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = message | {"type": "message", "status": "completed", "content": content}
        return {"id": "r", "object": "response", "model": "m", "status": "completed", "output": [message]}

    def chunks(self, words: list[str]) -> list[Json]:
        delta = {"type": "response.output_text.delta", "item_id": "i", "output_index": 0, "content_index": 0}
        whole = self.response({"role": "assistant", "content": "".join(words)})
        return [
            *(delta | {"delta": word} for word in words),
            {"type": "response.completed", "response": whole},
        ]

    def _create(self, history: list[Json], **more: Any) -> Any:
        return self.client.responses.create(input=history, instructions=SYSTEM, **self.fields, **more)

    def create(self, history: list[Json]) -> list[Json]:
        return [item.to_dict() for item in self._create(history).output]

    def stream(self, history: list[Json]) -> Iterator[str]:
        return (
            event.delta for event in self._create(history, stream=True) if event.type.endswith("text.delta")
        )


class Anthropic(Api):
    format, history = "anthropic", "messages"
    fields: ClassVar[Json] = {"model": "m", "max_tokens": 1024, "tools": _FUNCTIONS}

    def connect(self, http: Any) -> Any:
        return anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1", http_client=http)

    def response(self, message: Json) -> Json:
        content = message["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        reason = "tool_use" if content and content[-1]["type"] == "tool_use" else "end_turn"
        head = {"id": "r", "type": "message", "role": "assistant", "model": "m"}
        return head | {"content": content, "stop_reason": reason}

    def chunks(self, words: list[str]) -> list[Json]:
        delta = {"type": "content_block_delta", "index": 0}
        return [
            {"type": "message_start", "message": self.response({"content": []}) | {"stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *(delta | {"delta": {"type": "text_delta", "text": word}} for word in words),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ]

    def _create(self, history: list[Json], **more: Any) -> Any:
        return self.client.messages.create(messages=history, system=SYSTEM, **self.fields, **more)

    def create(self, history: list[Json]) -> list[Json]:
        return [
            {"role": "assistant", "content": [block.to_dict() for block in self._create(history).content]}
        ]

    def stream(self, history: list[Json]) -> Iterator[str]:
        return (
            event.delta.text
            for event in self._create(history, stream=True)
            if event.type.endswith("block_delta")
        )


class Gemini(Api):
    format, history, http = "gemini", "contents", httpx
    fields: ClassVar[Json] = {"model": "m", "tools": [{"functionDeclarations": _FUNCTIONS}]}
    config: ClassVar[Json] = {
        "system_instruction": SYSTEM,
        "tools": fields["tools"],
        "automatic_function_calling": {"disable": True},
    }

    def connect(self, http: Any) -> Any:
        options: Any = {"base_url": "http://127.0.0.1", "httpx_client": http}
        return genai.Client(api_key="none", vertexai=False, http_options=options)

    def response(self, message: Json) -> Json:
        return {"candidates": [{"content": message, "finishReason": "STOP"}]}

    def chunks(self, words: list[str]) -> list[Json]:
        *early, last = [{"role": "model", "parts": [{"text": word}]} for word in words]
        return [*({"candidates": [{"content": content}]} for content in early), self.response(last)]

    def create(self, history: list[Json]) -> list[Json]:
        response = self.client.models.generate_content(model="m", contents=history, config=self.config)
        return [response.candidates[0].content.to_json_dict()]

    def stream(self, history: list[Json]) -> Iterator[str]:
        chunks = self.client.models.generate_content_stream(model="m", contents=history, config=self.config)
        return (chunk.text for chunk in chunks)


class WithTurnlog:
    name = "turnlog"

    def __init__(self, api: Api, file: Path) -> None:
        self.api, self.store = api, Store(file)
        self.chat = self.store.conversation("c", format=api.format)

    async def add(self, messages: list[Json]) -> None:
        self.chat.append(messages)

    async def turn(self, question: Json, result: Json, output: str) -> None:
        with self.chat.turn(question) as turn:
            while (call := turn.send(self.api.client, system=SYSTEM, **self.api.fields)).tool_calls:
                with turn.tool(call.tool_calls[0]) as tool:
                    tool.complete(output)

    async def stream(self, question: Json, show: Callable[[str], object]) -> None:
        with (
            self.chat.turn(question) as turn,
            turn.stream(self.api.client, system=SYSTEM, **self.api.fields) as call,
        ):
            for text in call:
                show(text)

    def close(self) -> None:
        self.store.close()


class WithSession:
    name = "SQLiteSession with `create`"

    def __init__(self, api: Api, file: Path) -> None:
        self.api, self.session = api, SQLiteSession("c", file)

    async def add(self, messages: list[Any]) -> None:
        await self.session.add_items(messages)

    async def turn(self, question: Json, result: Json, output: str) -> None:
        for message in (question, result):
            await self.add([message])
            await self.add(self.api.create(await self.session.get_items()))

    async def stream(self, question: Json, show: Callable[[str], object]) -> None:
        await self.add([question])
        for text in self.api.stream(await self.session.get_items()):
            show(text)

    def close(self) -> None:
        self.session.close()


Side = WithTurnlog | WithSession


def _in_format(work: Workload, api: Api, messages: int, file: Path) -> list[Json]:
    with Store(file) as store:
        chat = store.conversation("c")
        chat.append(work.messages(messages))
        return chat.context().render(api.format)[api.history]


def _whole_turn(
    side: Side, work: Workload, spelled: list[Json], first: int, times: int
) -> Callable[[], Awaitable[float]]:
    """Each round goes on with turns that the history does not have yet."""
    starts = itertools.count(first, 4)

    async def measure() -> float:
        turns = [
            (spelled[at : at + 4], work.turn(at // 4)[2]["content"]) for at in itertools.islice(starts, times)
        ]
        replies = [side.api.response(reply) for turn, _ in turns for reply in turn[1::2]]
        side.api.answers = iter([("application/json", json.dumps(reply).encode()) for reply in replies])
        asked = iter([(turn[0], turn[2], output) for turn, output in turns])
        taken = await timed(lambda: side.turn(*next(asked)), times)
        assert next(side.api.answers, None) is None
        return taken

    return measure


async def _streamed(side: Side, question: Json, times: int, *, first: bool) -> float:
    """Milliseconds to the first token, or else microseconds for each later chunk."""
    chunks = side.api.chunks(["word "] * CHUNKS)
    events = [(f"event: {c['type']}\n" if "type" in c else "") + f"data: {json.dumps(c)}\n\n" for c in chunks]
    side.api.answers = itertools.repeat(("text/event-stream", [event.encode() for event in events]))
    taken, seen = [], []
    for _ in range(times):
        seen.clear()
        start = time.perf_counter()
        await side.stream(question, lambda text: seen.append(time.perf_counter()))
        assert len(seen) == CHUNKS
        taken.append((seen[0] - start) * 1e3 if first else (seen[-1] - seen[0]) / (CHUNKS - 1) * 1e6)
    return statistics.median(taken)


async def run(new_file: Callable[[], Path], work: Workload, rounds: int) -> None:
    rows = []

    async def row(title: str, measures: list[Callable[[], Awaitable[float]]]) -> None:
        taken = await interleaved(dict(zip(("ours", "theirs"), measures, strict=True)), rounds)
        rows.append([title, *map(figure, taken.values()), f"{taken['theirs'] / taken['ours']:.1f}×"])

    for api in (Chat(), Responses(), Anthropic(), Gemini()):
        spelled = _in_format(work, api, 10_000 + 4 * rounds * 3, new_file())
        for messages, times in ((1_000, 3), (10_000, 1)):
            sides = WithTurnlog(api, new_file()), WithSession(api, new_file())
            for side in sides:
                await side.add(spelled[:messages])
            turns = [_whole_turn(side, work, spelled, messages, times) for side in sides]
            await row(f"{api.format}: whole turn at {messages:,} messages, ms", turns)
            if messages == 1_000:
                for title, first in (("first token at 1,000 messages, ms", True), ("each chunk, µs", False)):
                    await row(
                        f"{api.format}: {title}",
                        [partial(_streamed, side, spelled[0], 1, first=first) for side in sides],
                    )
            for side in sides:
                side.close()
    table(["Work", WithTurnlog.name, WithSession.name, "Against the peer"], rows)
