"""`Tool` is generated: edit `AsyncTool`, and run scripts/blocking.py."""

from __future__ import annotations

from types import TracebackType
from typing import Self

import turnlog
from turnlog.api.tool import AsyncTool
from turnlog.engine.runtime import drive
from turnlog.log.format_table import FormatName


class Tool:
    """A tool run, as a context manager. It is on disk as `running` before the block begins."""

    def __init__(self, inner: AsyncTool) -> None:
        """Only a store and its handles make these."""
        self._inner = inner

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def complete(self, output: object = "", *, error: bool = False) -> None:
        """Store the result: text, any JSON value, or content blocks. `error` tells the model it failed.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> with chat.turn("And order 7?") as turn:
        ...     with turn.call(model="any") as call:
        ...         call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     with turn.tool(call.tool_calls[0]) as tool:
        ...         tool.complete({"status": "shipped"})
        """
        drive(self._inner.complete(output, error=error))

    def conversation(self, *, format: FormatName | None = None) -> turnlog.Conversation:
        """The conversation of the sub-agent that this tool runs. Each run of one tool call gets the same.

        It has its parent's owner and labels, stays out of lists, counts in the parent's usage, and is
        exported and erased with it. `format` is the parent's unless given.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "research", "arguments": "{}"}}
        >>> with chat.turn("And order 7?") as turn:
        ...     with turn.call(model="any") as call:
        ...         call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     with turn.tool(call.tool_calls[0]) as tool:
        ...         child = tool.conversation()
        >>> (chat.transcript()).turns[-1].parts[-1].conversation == child.id
        True
        """
        return turnlog.Conversation(drive(self._inner.conversation(format=format)))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        drive(self._inner.__aexit__(kind, error, trace))

    @property
    def id(self) -> str:
        """The id of this work in the log and the transcript. It has one once its block is entered."""
        return self._inner.id
