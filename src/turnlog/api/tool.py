"""One run of a tool."""

from __future__ import annotations

from types import TracebackType
from typing import Self

import turnlog
from turnlog.api.children import child_of
from turnlog.commands import tool_runs
from turnlog.commands.batch import Batch
from turnlog.commands.settling import check_claim
from turnlog.engine.work import NestedWork, Parent
from turnlog.log.events import ChildHeader, Failure, Status, ToolHeader
from turnlog.log.format_table import FormatName
from turnlog.log.lifecycle import status_for_exception
from turnlog.projections.last_step import OpenCall


class AsyncTool(NestedWork[ToolHeader]):
    """A tool run, as a context manager. It is on disk as `running` before the block begins."""

    _wanted: OpenCall

    def __init__(self, parent: Parent, call_id: str) -> None:
        super().__init__(parent)
        self._call_id = call_id

    async def __aenter__(self) -> Self:
        def start(batch: Batch) -> tool_runs.ToolRun:
            memo = self._chat.engine.cache.memo(batch.log.head)
            return tool_runs.start(batch, memo, self._parent.fence(batch), self._call_id)

        run = await self._begin(start)
        self._wanted = run.wanted
        return self

    async def complete(self, output: object = "", *, error: bool = False) -> None:
        """Store the result: text, any JSON value, or content blocks. `error` tells the model it failed.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> async with chat.turn("And order 7?") as turn:
        ...     async with turn.call(model="any") as call:
        ...         await call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     async with turn.tool(call.tool_calls[0]) as tool:
        ...         await tool.complete({"status": "shipped"})
        """
        self._check_open()
        await self._answer(output, "error" if error else "complete", None)

    async def conversation(self, *, format: FormatName | None = None) -> turnlog.AsyncConversation:
        """The conversation of the sub-agent that this tool runs. Each run of one tool call gets the same.

        It has its parent's owner and labels, stays out of lists, counts in the parent's usage, and is
        exported and erased with it. `format` is the parent's unless given.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "research", "arguments": "{}"}}
        >>> async with chat.turn("And order 7?") as turn:
        ...     async with turn.call(model="any") as call:
        ...         await call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     async with turn.tool(call.tool_calls[0]) as tool:
        ...         child = await tool.conversation()
        >>> (await chat.transcript()).turns[-1].parts[-1].conversation == child.id
        True
        """
        self._check_open()
        run, wanted = self._started, self._wanted

        def link(batch: Batch) -> ChildHeader:
            check_claim(batch, self._claimed)
            return tool_runs.child_link(batch, run, wanted)

        return await child_of(self._chat, link, format)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._ended:
            status, failure = status_for_exception(error)
            with self._leaving(error):
                if status == "cancelled":
                    await self._abandon(status, None)
                else:
                    await self._answer(str(failure or ""), status, failure)

    async def _answer(self, output: object, status: Status, failure: Failure | None) -> None:
        result = tool_runs.result_message(self._wanted, output, status)
        await self._end(lambda batch: tool_runs.finish(batch, self._started, result, status, failure))
