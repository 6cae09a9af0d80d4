"""Reading a conversation for a page: its stored messages, and the body of a streamed response."""

from base64 import b64encode
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import aclosing, suppress
from types import MappingProxyType

import msgspec

from turnlog import AsyncConversation, InvalidMessage, NotFound, Redacted, TranscriptPart, TranscriptTurn
from turnlog.integrations import checked
from turnlog.integrations.vercel.chunks import Translator
from turnlog.integrations.vercel.requests import Request, recent_turns
from turnlog.integrations.vercel.ui_messages import FileUrl, Json, Version, messages

HEADERS = MappingProxyType(
    {
        "content-type": "text/event-stream",
        "cache-control": "no-cache",
        "x-vercel-ai-ui-message-stream": "v1",
        "x-accel-buffering": "no",
    }
)


def encode(chunk: Json) -> str:
    """A chunk as a server-sent event."""
    return f"data: {msgspec.json.encode(chunk).decode()}\n\n"


async def history(
    chat: AsyncConversation,
    *,
    limit: int | None = None,
    file_url: FileUrl | None = None,
    client_tools: Collection[str] = (),
    version: Version = 7,
) -> list[Json]:
    """The last `limit` turns as `UIMessage`s. Without `file_url`, stored files are in them as data URLs."""
    transcript = await checked(chat, AsyncConversation, "vercel.history").transcript(limit=limit)
    files = _Files(chat, file_url)
    await files.load(transcript.turns)
    return messages(transcript, file_url=files.url, client_tools=client_tools, version=version)


async def stream(
    chat: AsyncConversation,
    request: Request | None = None,
    *,
    turn_id: str | None = None,
    timeout: float = 60.0,
    file_url: FileUrl | None = None,
    client_tools: Collection[str] = (),
    version: Version = 7,
) -> AsyncIterator[str]:
    """The body of a response: one turn, until it ends or pauses.

    It is the turn that begins or resumes after `request` was read, or with no request the newest one.
    """
    checked(chat, AsyncConversation, "vercel.stream")
    transcript = request.transcript if request else await recent_turns(chat)
    files, cursor = _Files(chat, file_url), transcript.cursor
    translator = Translator(
        request or transcript, turn_id=turn_id, file_url=files.url, client_tools=client_tools, version=version
    )
    if request is None or request.resume:
        await files.load(transcript.turns)
    for chunk in translator.start():
        yield encode(chunk)
    while translator.running:
        waiting = translator.waiting  # once the turn has begun, its lease tells whether it is alive
        async with aclosing(chat.follow(cursor, timeout=timeout if waiting else None)) as updates:
            async for update in updates:
                cursor = update.cursor
                await files.load(update.turns)
                for chunk in translator.translate(update):
                    yield encode(chunk)
                if not translator.running or translator.waiting != waiting:
                    break
        if translator.waiting:
            yield encode({"type": "error", "errorText": "The turn did not begin."})
            break
    yield "data: [DONE]\n\n"


class _Files:
    """The addresses of stored files: the app's own, or else data URLs."""

    def __init__(self, chat: AsyncConversation, file_url: FileUrl | None) -> None:
        self._chat, self._file_url = chat, file_url
        self._loaded: dict[str, str] = {}

    def url(self, part: TranscriptPart) -> str | None:
        return self._file_url(part) if self._file_url else self._loaded.get(part.id)

    async def load(self, turns: Iterable[TranscriptTurn]) -> None:
        for part in [] if self._file_url else [part for turn in turns for part in turn.parts]:
            if part.kind == "file" and part.role != "system" and not (part.url or part.id in self._loaded):
                with suppress(NotFound, Redacted, InvalidMessage):  # it then shows by its name alone
                    file = await self._chat.file(part.id)
                    media_type = file.media_type or "application/octet-stream"
                    self._loaded[part.id] = f"data:{media_type};base64,{b64encode(file.data).decode()}"
