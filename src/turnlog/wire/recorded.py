"""Watching an SDK client where it sends, below its retries. Requests and responses pass unchanged."""

import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any

from turnlog.engine.runtime import drive
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.failures import failure
from turnlog.wire.client import settled
from turnlog.wire.traffic import Events, Frames, Observer, decoded

# It is given a way to the address, headers and body, and whether the client is asynchronous.
Request = Callable[[], tuple[str, Mapping[str, str], bytes]]
Begin = Callable[[Request, bool], Awaitable[Observer | None]]
Sending = Callable[..., Coroutine[Any, Any, Any]]

_READERS: dict[str, type[Events | Frames]] = {
    "text/event-stream": Events,
    "application/vnd.amazon.eventstream": Frames,
}


def watch(client: Any, begin: Begin) -> None:
    # google-genai sends through httpx, aiohttp or requests, so it is watched just above them.
    if api := getattr(client, "_api_client", None):
        _wrap(api, "_request_once", _send_gemini, begin)
        _wrap(api, "_async_request_once", _send_gemini, begin)
    elif hasattr(http := getattr(client, "_client", client), "build_request"):  # httpx or httpx2
        _wrap(http, "send", _send_httpx, begin)
    else:
        raise InvalidOptions(
            f"the client is {shown(client)}, and must be one from `openai`, `anthropic`, `google-genai` "
            "or `httpx`"
        )


def _wrap(owner: Any, name: str, sending: Sending, begin: Begin) -> None:
    send = getattr(owner, name)
    if getattr(send, "is_recorded", False):
        return

    async def send_async(*args: Any, **options: Any) -> Any:
        return await sending(send, begin, True, *args, **options)

    def send_sync(*args: Any, **options: Any) -> Any:
        return drive(sending(send, begin, False, *args, **options))

    wrapper = send_async if inspect.iscoroutinefunction(send) else send_sync
    vars(wrapper)["is_recorded"] = True
    setattr(owner, name, wrapper)


async def _send_httpx(send: Any, begin: Begin, is_async: bool, request: Any, **options: Any) -> Any:
    is_json = request.method == "POST" and "json" in request.headers.get("content-type", "")
    observer = (
        await begin(lambda: (str(request.url), request.headers, request.content), is_async)
        if is_json
        else None
    )
    if observer is None:
        return await settled(send(request, **options))
    try:
        response = await settled(send(request, **options))
        reader = _READERS.get(response.headers.get("content-type", "").partition(";")[0].strip())
        if response.is_success and reader and options.get("stream"):
            _Tap(observer, reader().feed).on_httpx(response)
            return response
        content = await response.aread() if is_async else response.read()
    except BaseException as error:
        await observer.end(error)
        raise
    if not response.is_success:
        said = decoded(content)
        cause = said.get("error", said) if isinstance(said, dict) else said
        details = cause if isinstance(cause, dict) else {"message": cause}
        refusal = failure({**details, "status_code": response.status_code})
        await observer.end(TurnlogError(refusal.code, f"HTTP {response.status_code}: {refusal.message}"))  # type: ignore[arg-type]
    elif reader:
        for chunk in reader().feed(content):
            await observer.chunk(chunk)
        await observer.end()
    else:
        await observer.reply(decoded(content))
    return response


async def _send_gemini(
    send: Any, begin: Begin, is_async: bool, request: Any, *args: Any, **options: Any
) -> Any:
    def read() -> tuple[str, Mapping[str, str], bytes]:
        data = request.data
        return request.url, request.headers, data if isinstance(data, bytes) else json.dumps(data).encode()

    observer = await begin(read, is_async)
    try:
        response = await settled(send(request, *args, **options))
    except BaseException as error:
        if observer:
            await observer.end(error)
        raise
    if observer and isinstance(response.response_stream, list):
        await observer.reply(decoded(response.response_stream[0].encode()))
    elif observer:
        tap, segments, async_segments = (
            _Tap(observer, lambda chunk: iter([chunk])),
            response.segments,
            response.async_segments,
        )
        response.segments = lambda: tap.passing(segments())
        response.async_segments = lambda: tap.passing_async(async_segments())
    return response


class _Tap:
    """Tells an observer of a stream as its reader takes it."""

    def __init__(self, observer: Observer, chunks_in: Callable[[Any], Iterator[object]]) -> None:
        self._observer, self._chunks_in = observer, chunks_in
        self._is_reading = False  # httpx closes a response by itself when it reads the end

    def on_httpx(self, response: Any) -> None:
        read, aread, close, aclose = (
            response.iter_bytes,
            response.aiter_bytes,
            response.close,
            response.aclose,
        )

        async def closing(close: Callable[[], object]) -> None:
            try:
                await settled(close())
            finally:
                if not self._is_reading:
                    await self._observer.end(GeneratorExit())

        response.iter_bytes = lambda *args, **options: self.passing(read(*args, **options))
        response.aiter_bytes = lambda *args, **options: self.passing_async(aread(*args, **options))
        response.close, response.aclose = lambda: drive(closing(close)), lambda: closing(aclose)

    def passing(self, pieces: Iterator[Any]) -> Iterator[Any]:
        while (piece := drive(self._next(lambda: next(pieces, None)))) is not None:
            yield piece

    async def passing_async(self, pieces: AsyncIterator[Any]) -> AsyncIterator[Any]:
        while (piece := await self._next(lambda: anext(pieces, None))) is not None:
            yield piece

    async def _next(self, take: Callable[[], object]) -> object:
        self._is_reading = True
        try:
            piece = await settled(take())
            for chunk in () if piece is None else self._chunks_in(piece):
                await self._observer.chunk(chunk)
        except BaseException as error:
            await self._observer.end(error)
            raise
        finally:
            self._is_reading = False
        if piece is None:
            await self._observer.end()
        return piece
