"""The server's side of a page: a small agent on plain turns, and the endpoints of both protocols."""

import json
from contextlib import aclosing, suppress

from ag_ui.encoder import EventEncoder

from tests.loopback import spell
from turnlog import WorkCancelled
from turnlog.integrations import ag_ui, vercel


async def save(chat):
    """Store the streamed text now. `cancel` does that first, and stops nothing when it names a message."""
    await chat.cancel(next(event.id for event in await chat.events() if event.kind == "message"))


async def speak(chat, turn, said, page=None):
    """One reply. It goes past a tool's first arguments only when the page has them."""
    async with turn.call(model="m", system="SYSTEM PROMPT") as call:
        for chunk in spell(chat.format, said, call.request)[1]:
            await call.feed(chunk)
            await save(chat)
            last = (await chat.transcript()).turns[-1].parts[-1]
            if page and last.arguments and not last.call_id:
                await page.until("tool-input-delta", "TOOL_CALL_ARGS")
    return call


class App:
    """`script` has the model's replies, and functions of the turn to run between them."""

    def __init__(self, chat, page, tasks, *script, **options):
        self.chat, self.tasks, self.script, self.options = chat, tasks, list(script), options
        self.page, self.requests = page, []

    async def run(self, request):
        chat = self.chat
        begin = chat.turn(request.input, replace=request.replace, key=request.key)
        with suppress(OSError, WorkCancelled):
            async with chat.resume(request.resume) if request.resume else begin as turn:
                for answer in request.answers:
                    async with turn.tool(answer.call_id) as tool:
                        result = "done" if answer.approved else f"Denied: {answer.reason}"
                        await tool.complete(answer.output if answer.ran else result)
                await self._loop(turn)

    async def _loop(self, turn):
        while self.script:
            step = self.script.pop(0)
            if callable(step):
                await step(turn)
                continue
            calls = (await speak(self.chat, turn, step, self.page)).tool_calls
            if not calls:
                return
            if calls[0].name != "track":
                return await turn.pause()
            for wanted in calls:
                async with turn.tool(wanted) as tool:
                    await tool.complete({"status": "shipped"})

    async def use_chat(self, body):
        client_tools = self.options.get("client_tools", ())
        request = await vercel.read(self.chat, body, client_tools=client_tools) if body else None
        if request:
            self.requests.append(request)
            self.tasks.start_soon(self.run, request)
        async for data in vercel.stream(self.chat, request, **self.options):
            yield data

    async def ag_ui(self, body):
        asked = json.loads(body)
        before = await self.chat.transcript()
        question = asked["forwardedProps"]["question"]
        self.tasks.start_soon(self.run, vercel.Request(kind="submit", transcript=before, input=question))
        async with aclosing(self.chat.follow(before.cursor)) as updates:
            await anext(updates)
        async for event in ag_ui.events(self.chat, run_id=asked["runId"]):
            yield EventEncoder().encode(event)

    async def load(self, **options):
        """Open the page anew, as after a reload."""
        held = await vercel.history(self.chat, **self.options)
        await self.page.open("useChat", self.use_chat, messages=held, **self.options, **options)

    async def agrees_with_page(self):
        """The page holds what a reload would give it, but for the ids that it made up."""
        stored = await vercel.history(self.chat, **self.options)
        assert list(map(comparable, self.page.state["messages"])) == list(map(comparable, stored))


def comparable(message):
    if message["role"] == "user":
        return message["parts"]
    notes = ("providerExecuted", "rawInput")
    parts = [{key: value for key, value in part.items() if key not in notes} for part in message["parts"]]
    return message | {"parts": parts}


def texts(page):
    return [part["text"] for m in page.state["messages"] for part in m["parts"] if part["type"] == "text"]
