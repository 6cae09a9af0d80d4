"""A chat server on turnlog. Its workers share nothing but the store.

Run `python docs/examples/chat/app.py`. CHAT_STORE is a file or a postgresql:// URL, and CHAT_MODEL names
a real model to use in place of the scripted one.
"""

import argparse
import logging
import os
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec
import uvicorn
from assistant import NEED_APPROVAL, SYSTEM, TOOLS, choose_model, run_tool
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from turnlog import AsyncStore, DuplicateTurn, PromptCompactor, TurnlogError

HERE = Path(__file__).parent
USER = "demo"  # a real app takes this from its session
MAX_STEPS = 10
STATUS = {"BUSY": 409, "INVALID_TRANSITION": 409, "KEY_CONFLICT": 409, "NOT_FOUND": 404, "WRONG_OWNER": 404}

model = choose_model(os.environ.get("CHAT_MODEL"))


# Turns


async def answer(turn, approvals):
    """Go on until the model has answered, or wants a tool that the person has yet to approve."""
    for _ in range(MAX_STEPS):
        for wanted in await turn.pending():
            approved = approvals.pop(wanted.id, None) if wanted.name in NEED_APPROVAL else True
            if approved is None:
                await turn.pause()
                return
            async with turn.tool(wanted) as tool:
                output = run_tool(wanted.name, wanted.arguments) if approved else "The user declined."
                await tool.complete(output, error=not approved)
        async with turn.stream(model.client, model=model.name, system=SYSTEM, tools=TOOLS) as call:
            async for _ in call:
                pass  # the text reaches every page through `follow`
        if not call.tool_calls:
            return


async def run_turn(turn, approvals, *, task_status):
    """A task that outlives its request, so closing the tab stops nothing."""
    begun = False
    try:
        async with turn:
            begun = True
            task_status.started(turn.id)
            await answer(turn, approvals)
    except Exception as error:
        if not begun:
            raise  # to the request
        if getattr(error, "code", None) != "CANCELLED":
            logging.exception("turn %s failed", turn.id)  # the transcript shows it too


# Routes


class Ask(msgspec.Struct):
    key: str
    text: str | None = None
    replace: str | None = None


async def ask(request):
    chat, asked = chat_of(request), await read(request, Ask)
    turn = chat.turn(asked.text, key=asked.key, replace=asked.replace, timeout=0)
    if asked.text and not await chat.position():
        await chat.update(title=asked.text[:60])
    try:
        return reply(await request.state.tasks.start(run_turn, turn, {}))
    except DuplicateTurn as first:
        return reply(first.turn_id)


async def approve(request):
    turn = chat_of(request).resume(request.path_params["turn"])
    return reply(await request.state.tasks.start(run_turn, turn, await read(request, dict[str, bool])))


async def stop(request):
    return reply(await chat_of(request).cancel(await read(request, str)))


async def rewind(request):
    return reply(await chat_of(request).rewind(await read(request, int)))


async def compact(request):
    await read(request, None)
    return reply(await chat_of(request).compact())


async def conversations(request):
    return reply(await request.state.store.conversations(owner=USER, limit=50))


async def transcript(request):
    return reply(await chat_of(request).transcript(limit=20, before=request.query_params.get("before")))


async def updates(request):
    chat = chat_of(request)

    async def events(cursor):
        while True:
            yield ": still here\n\n"
            async for update in chat.follow(cursor, timeout=15):
                cursor = update.cursor
                yield b"id: %b\ndata: %b\n\n" % (cursor.encode(), msgspec.json.encode(update))

    # A browser that reconnects, to whichever worker, sends the last id that it got.
    cursor = request.headers.get("last-event-id") or request.query_params.get("cursor", 0)
    await anext(chat.follow(cursor, timeout=0), None)  # a bad cursor is refused before the stream begins
    return StreamingResponse(events(cursor), media_type="text/event-stream")


def chat_of(request):
    return request.state.store.conversation(request.path_params["id"], owner=USER)


async def read(request, shape):
    # Another site's page cannot send this content type without asking first.
    if request.headers.get("content-type") != "application/json":
        raise HTTPException(415)
    try:
        return msgspec.json.decode(await request.body(), type=shape)
    except msgspec.DecodeError as error:
        raise HTTPException(400, str(error)) from None


def reply(value):
    return Response(msgspec.json.encode(value), media_type="application/json")


def refuse(request, error):
    return Response(str(error), STATUS.get(error.code, 400), media_type="text/plain")


@asynccontextmanager
async def lifespan(app):
    compactor = PromptCompactor(model.summarize, "Summarise this support chat.", model.compact_at)
    async with (
        AsyncStore(os.environ.get("CHAT_STORE", "chat.db"), compaction=compactor, lease=5) as store,
        anyio.create_task_group() as tasks,
    ):
        yield {"store": store, "tasks": tasks}
        tasks.cancel_scope.cancel()  # running turns end as cancelled, and keep their text


app = Starlette(
    routes=[
        Route("/chats", conversations),
        Route("/chats/{id}", transcript),
        Route("/chats/{id}/updates", updates),
        Route("/chats/{id}/turns", ask, methods=["POST"]),
        Route("/chats/{id}/turns/{turn}/approvals", approve, methods=["POST"]),
        Route("/chats/{id}/stop", stop, methods=["POST"]),
        Route("/chats/{id}/rewind", rewind, methods=["POST"]),
        Route("/chats/{id}/compact", compact, methods=["POST"]),
        Mount("/", StaticFiles(directory=HERE / "static", html=True)),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    exception_handlers={TurnlogError: refuse},
    lifespan=lifespan,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=2)
    uvicorn.run("app:app", app_dir=str(HERE), timeout_graceful_shutdown=1, **vars(parser.parse_args()))
