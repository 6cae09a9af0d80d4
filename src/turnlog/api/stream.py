"""A model's reply, as it arrives through the user's own client."""

from __future__ import annotations

from collections.abc import AsyncIterator
from types import TracebackType
from typing import Self

from turnlog.api.exchange import Exchange
from turnlog.commands.tools import ToolCall
from turnlog.values import Json


class AsyncStream:
    """A streamed call, as a context manager. Iterating over it gives the reply's text, piece by piece.

    The reply is stored when the iteration ends. Leaving the block before that closes the connection and
    cancels the call, which keeps its text so far.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    @property
    def id(self) -> str:
        """The id of the call. If a refusal for size or a pause led to more calls, it is the latest one's."""
        return self._exchange.call.id

    @property
    def request(self) -> Json:
        """The request that was sent."""
        return self._exchange.call.request

    @property
    def body(self) -> bytes:
        """That request, as the bytes that the server received."""
        return self._exchange.call.body

    @property
    def text(self) -> str:
        """The reply's text so far."""
        return self._exchange.call.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the reply asks for; none until the reply is whole."""
        return self._exchange.call.tool_calls

    @property
    def stop_reason(self) -> str | None:
        """Why the reply ended, once it has."""
        return self._exchange.call.stop_reason

    async def __aenter__(self) -> Self:
        await self._exchange.open()
        return self

    async def __aiter__(self) -> AsyncIterator[str]:
        self._exchange.call._check_begun()
        while (text := await self._exchange.next_text()) is not None:
            yield text

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._exchange.close(error)
