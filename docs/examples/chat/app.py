"""A chat server on turnlog. Its workers share nothing but the store.

Run `python docs/examples/chat/app.py`. CHAT_STORE is a file or a postgresql:// URL, and CHAT_MODEL names
a real model to use in place of the scripted one.
"""

import argparse
import logging
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import anyio
import msgspec
import uvicorn
from assistant import COMPACTOR, answer
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

import turnlog

HERE = Path(__file__).parent
USER = "demo"  # a real app takes this from its session
STATUS = {"BUSY": 409, "INVALID_TRANSITION": 409, "KEY_CONFLICT": 409, "NOT_FOUND": 404, "WRONG_OWNER": 404}


async def run_turn(chat, turn, decisions, *, task_status):
    """A task that outlives its request, so closing the tab stops nothing."""
    begun = False
    try:
        async with turn:
            begun = True
            task_status.started(turn.id)
            finished = await answer(turn, decisions)
        while finished and turn.queued:  # a message came just as the turn ended
            async with chat.turn() as turn:
                finished = await answer(turn, {})
    except Exception as error:
        if not begun:
            raise  # to the request
        if not isinstance(error, turnlog.WorkCancelled):
            logging.exception("a turn of %s failed", chat.id)  # the transcript shows it too


class Attachment(msgspec.Struct):
    name: str
    url: Annotated[str, msgspec.Meta(pattern="^data:(image/(png|jpeg|gif|webp)|application/pdf);base64,")]

    def block(self):
        if self.url.startswith("data:image/"):
            return {"type": "image_url", "image_url": {"url": self.url}}
        return {"type": "file", "file": {"filename": self.name, "file_data": self.url}}


class Ask(msgspec.Struct):
    """A new message. With `replace` it is an edit, or a regeneration if it is empty."""

    key: str
    text: str = ""
    file: Attachment | None = None
    replace: str | None = None

    def message(self):
        if not self.file:
            return self.text or None
        text = [{"type": "text", "text": self.text}] if self.text else []
        return {"role": "user", "content": [self.file.block(), *text]}


async def ask(request):
    chat, asked = chat_of(request), await read(request, Ask)
    turn = chat.turn(
        asked.message(), key=asked.key, replace=asked.replace, enqueue=not asked.replace, timeout=0
    )
    if not asked.replace and not await chat.position():
        await chat.update(title=(asked.text or asked.file.name)[:60])
    try:
        return reply(await request.state.tasks.start(run_turn, chat, turn, {}))
    except turnlog.DuplicateTurn as first:
        return reply(first.turn_id)
    except turnlog.Enqueued:
        return reply(None)


async def decide(request):
    chat, decisions = chat_of(request), await read(request, dict[str, bool])
    turn = chat.resume(request.path_params["turn"], timeout=5)  # it waits for the decision before it
    return reply(await request.state.tasks.start(run_turn, chat, turn, decisions))


async def like(request):
    liked = await read(request, bool)
    return reply(await chat_of(request).annotate(request.path_params["turn"], liked=liked))


async def stop(request):
    return reply(await chat_of(request).cancel(await read(request, str)))


async def rewind(request):
    return reply(await chat_of(request).rewind(await read(request, int)))


async def compact(request):
    await read(request, None)
    return reply(await chat_of(request).compact())


async def conversations(request):
    after = request.query_params.get("after")
    return reply(await request.state.store.conversations(owner=USER, limit=50, after=after))


async def transcript(request):
    return reply(await chat_of(request).transcript(limit=20, before=request.query_params.get("before")))


async def file(request):
    found = await chat_of(request).file(request.path_params["part"])
    # The sender chose the bytes, so the browser must never open them as a page of this site.
    headers = {"content-disposition": "attachment", "x-content-type-options": "nosniff"}
    return Response(found.data, media_type=found.media_type, headers=headers)


async def updates(request):
    """All that happens after a cursor. With `?once` it catches up, and holds no connection open."""
    chat = chat_of(request)
    cursor = request.headers.get("last-event-id") or request.query_params.get("cursor", 0)

    async def events():
        async for update in chat.follow(cursor, timeout=0 if "once" in request.query_params else 10):
            yield b"id: %b\ndata: %b\n\n" % (update.cursor.encode(), msgspec.json.encode(update))
        yield b"event: idle\ndata:\n\n"

    await anext(chat.follow(cursor, timeout=0), None)  # a bad cursor is refused before the stream begins
    return StreamingResponse(events(), media_type="text/event-stream")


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
    """The page gets the code alone, and has its own words for the customer."""
    logging.warning("%s: %s", request.url.path, error)
    status = 503 if isinstance(error, turnlog.StoreError) else STATUS.get(error.code, 400)
    return Response(error.code, status, media_type="text/plain")


@asynccontextmanager
async def lifespan(app):
    async with (
        turnlog.AsyncStore(os.environ.get("CHAT_STORE", "chat.db"), compaction=COMPACTOR, lease=5) as store,
        anyio.create_task_group() as tasks,
    ):
        yield {"store": store, "tasks": tasks}
        tasks.cancel_scope.cancel()  # running turns end as cancelled, and keep their text


app = Starlette(
    routes=[
        Route("/chats", conversations),
        Route("/chats/{id}", transcript),
        Route("/chats/{id}/updates", updates),
        Route("/chats/{id}/files/{part}", file),
        Route("/chats/{id}/turns", ask, methods=["POST"]),
        Route("/chats/{id}/turns/{turn}/approvals", decide, methods=["POST"]),
        Route("/chats/{id}/turns/{turn}/like", like, methods=["POST"]),
        Route("/chats/{id}/stop", stop, methods=["POST"]),
        Route("/chats/{id}/rewind", rewind, methods=["POST"]),
        Route("/chats/{id}/compact", compact, methods=["POST"]),
        Mount("/", StaticFiles(directory=HERE / "static", html=True)),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    exception_handlers={turnlog.TurnlogError: refuse},
    lifespan=lifespan,
    max_body_size=15_000_000,  # room for a file of 10 MB, as base64
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=2)
    uvicorn.run("app:app", app_dir=str(HERE), timeout_graceful_shutdown=1, **vars(parser.parse_args()))
