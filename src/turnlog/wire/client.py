"""What sending through any provider's SDK has in common."""

import inspect
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any, ClassVar

from turnlog.commands.outgoing import Outgoing
from turnlog.engine.sender import Envelope, Sender, hidden
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.format_table import FormatName
from turnlog.values import Json
from turnlog.wire.credentials import withhold


async def settled(value: Any) -> Any:
    """The result of an SDK's method, whether the client is synchronous or not."""
    return await value if inspect.isawaitable(value) else value


class Chunks:
    """A response that is streaming."""

    def __init__(
        self, chunks: Iterator[Json] | AsyncIterator[Json], response: Any, close: Callable[[], object]
    ) -> None:
        self._chunks, self._response, self._close = chunks, response, close

    async def next(self) -> Json | None:
        chunks = self._chunks
        return next(chunks, None) if isinstance(chunks, Iterator) else await anext(chunks, None)

    async def close(self) -> None:
        await settled(self._close())

    def interrupt(self) -> None:
        """From any thread, end a wait for the next chunk. Closing the response would not wake the reader."""
        response = self._response
        if getattr(response, "http_version", None) != "HTTP/1.1" or response.is_closed:
            return  # under HTTP/2, other requests share the connection
        network = response.extensions.get("network_stream")
        if network and (used := network.get_extra_info("socket")):
            with suppress(OSError), socket.fromfd(used.fileno(), used.family, used.type) as same:
                same.shutdown(socket.SHUT_RDWR)


class Client(Sender):
    """A user's SDK client, with the options of one `send` or `stream`."""

    formats: ClassVar[tuple[FormatName, ...]]  # the first is the default
    option_names: ClassVar[tuple[str, ...]]  # arguments that the SDK keeps out of the body

    def __init__(self, sdk: Any, options: Json, *, is_async: bool) -> None:
        self._sdk, self._options, self._is_async = sdk, options, is_async
        self._withheld: list[str] = []

    @property
    @abstractmethod
    def address(self) -> str:
        """The server's base URL."""

    @abstractmethod
    def _route(self, format: str, fields: Json, streamed: bool) -> tuple[str, Json, Json]:
        """The path, the headers to add, and the fields as they go into the body. It may change `fields`."""

    @abstractmethod
    async def _post(self, envelope: Envelope) -> object: ...

    @abstractmethod
    async def open(self, envelope: Envelope) -> Chunks:
        """Send a request whose reply streams."""

    def seal(self, request: Outgoing, *, streamed: bool = False) -> Envelope:
        path, headers, fields = self._route(request.format.name, dict(request.fields), streamed)
        safe, self._withheld = withhold(fields)
        sent = request.as_sent(fields)
        return Envelope(path, headers, sent, request.as_sent(safe) if self._withheld else sent)

    async def post(self, envelope: Envelope) -> Json:
        response = await self._post(envelope)
        if not isinstance(response, dict):
            raise TurnlogError(
                "PROVIDER_ERROR", f"the server's answer is {shown(response)}, not a JSON object"
            )
        return response

    def hide_credentials(self, text: str) -> str:
        keys = [getattr(self._sdk, name, None) for name in ("api_key", "auth_token", "access_token")]
        return hidden(text, (*keys, *self._withheld))


def model_in(fields: Json) -> str:
    """The model of a request whose address names it."""
    model = fields.get("model")
    if not isinstance(model, str) or not model:
        raise InvalidOptions(f"model is {shown(model)}, and this client needs its name; pass `model=`")
    return model
