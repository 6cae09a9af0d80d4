"""`Call` is generated: edit `AsyncCall`, and run scripts/blocking.py."""

from __future__ import annotations

from collections.abc import Mapping
from types import TracebackType
from typing import Self

from turnlog.api.call import AsyncCall
from turnlog.commands.tools import ToolCall
from turnlog.engine.runtime import drive
from turnlog.log.messages import Messages, SdkObject
from turnlog.values import Json


class Call:
    """A model request, as a context manager. Its receipt is on disk before the block begins."""

    def __init__(self, inner: AsyncCall) -> None:
        """Only a store and its handles make these."""
        self._inner = inner

    @property
    def request(self) -> Json:
        """The REST body to send."""
        return self._inner.request

    @request.setter
    def request(self, request: Json) -> None:
        self._inner.request = request

    @property
    def body(self) -> bytes:
        """The request as the bytes to send, which `chat.replay(call.id, raw=True)` gives again."""
        return self._inner.body

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the reply asks for; none until the reply is whole."""
        return self._inner.tool_calls

    @property
    def stop_reason(self) -> str | None:
        """Why the reply ended, in the provider's own word; `None` until it is whole, or if none was given."""
        return self._inner.stop_reason

    @property
    def text(self) -> str:
        """The reply's text so far."""
        return self._inner.text

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def complete(self, response: str | Messages, *, key: str | None = None, withheld: bool = False) -> None:
        """Store the reply: a whole response or just its message, as a dict or an SDK object.

        `key` marks it as an `append` with that key would, so that such an append stores nothing.
        A `withheld` reply, such as one that a guardrail rejected, is in neither context nor transcript.

        >>> with chat.turn("And order 7?") as turn, turn.call(model="any") as call:
        ...     call.complete({"role": "assistant", "content": "Shipped."})
        """
        drive(self._inner.complete(response, key=key, withheld=withheld))

    def feed(self, chunk: Mapping[str, object] | SdkObject) -> str:
        """Take one chunk of a stream, and give the text that it adds. Raises CANCELLED after a `cancel`.

        >>> chunk = {"choices": [{"index": 0, "delta": {"content": "Shipped."}, "finish_reason": "stop"}]}
        >>> with chat.turn("And order 7?") as turn, turn.call(model="any") as call:
        ...     call.feed(chunk)
        'Shipped.'
        """
        return drive(self._inner.feed(chunk))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        drive(self._inner.__aexit__(kind, error, trace))

    @property
    def id(self) -> str:
        """The id of this work in the log and the transcript. It has one once its block is entered."""
        return self._inner.id
