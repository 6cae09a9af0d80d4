"""`Stream` is generated: edit `AsyncStream`, and run scripts/blocking.py."""

from __future__ import annotations

from collections.abc import Iterator
from types import TracebackType
from typing import Self

from turnlog.api.blocking import iterate
from turnlog.api.stream import AsyncStream
from turnlog.commands.tools import ToolCall
from turnlog.engine.runtime import drive
from turnlog.values import Json


class Stream:
    """A streamed call, as a context manager. Iterating over it gives the reply's text, piece by piece.

    The reply is stored when the iteration ends. Leaving the block before that closes the connection and
    cancels the call, which keeps its text so far.
    """

    def __init__(self, inner: AsyncStream) -> None:
        """Only a store and its handles make these."""
        self._inner = inner

    @property
    def id(self) -> str:
        """The id of the call. If a refusal for size or a pause led to more calls, it is the latest one's."""
        return self._inner.id

    @property
    def request(self) -> Json:
        """The request that was sent."""
        return self._inner.request

    @property
    def body(self) -> bytes:
        """That request, as the bytes that the server received."""
        return self._inner.body

    @property
    def text(self) -> str:
        """The reply's text so far."""
        return self._inner.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the reply asks for; none until the reply is whole."""
        return self._inner.tool_calls

    @property
    def stop_reason(self) -> str | None:
        """Why the reply ended, once it has."""
        return self._inner.stop_reason

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def __iter__(self) -> Iterator[str]:
        return iterate(self._inner.__aiter__())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        drive(self._inner.__aexit__(kind, error, trace))
