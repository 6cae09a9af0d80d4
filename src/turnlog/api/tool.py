"""One run of a tool."""

from types import TracebackType
from typing import Self

from turnlog import formats
from turnlog.commands.batch import Batch
from turnlog.commands.settling import final, outcome_body, status_for_exception
from turnlog.commands.tools import OpenCall, unanswered
from turnlog.engine.work import Parent, Step
from turnlog.errors import TurnlogError, shown
from turnlog.log.events import Failure, Outcome, Status, ToolHeader
from turnlog.log.messages import Message


class AsyncTool(Step[ToolHeader]):
    """A tool run, as a context manager. It is on disk as `running` before the block begins."""

    _wanted: OpenCall

    def __init__(self, parent: Parent, call_id: str) -> None:
        super().__init__(parent)
        self._call_id = call_id

    async def __aenter__(self) -> Self:
        def decide(batch: Batch) -> ToolHeader:
            turn = self._parent.fence(batch)
            busy = {(w.call_id, w.slot) for w in batch.state.work.values() if isinstance(w, ToolHeader)}
            for wanted in unanswered(batch.log, batch.state):
                if wanted.id == self._call_id and (wanted.part.key, wanted.slot) not in busy:
                    self._wanted = wanted
                    return batch.add(
                        ToolHeader(status="running", turn=turn, call_id=wanted.part.key, slot=wanted.slot)
                    )
            raise TurnlogError(
                "UNKNOWN_TOOL_CALL",
                f"{shown(self._call_id)} is not an open tool call of the model's last step: it was never "
                "made, has been run or was redacted; take one from `call.tool_calls` or `turn.pending()`",
            )

        await self._begin(decide)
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
        wanted, started = self._wanted, self._started
        if isinstance(output, Message):
            result = output
            if result.header.results != (wanted.part.key,):
                raise TurnlogError(
                    "INVALID_MESSAGE", f"the message must answer {wanted.id!r} and no other call"
                )
        else:
            result = formats.tool_result(wanted.part, output, error=status == "error", format=wanted.format)

        def decide(batch: Batch) -> None:
            batch.add_message(result, status=status, turn=started.turn, work=started.seq, slot=wanted.slot)
            batch.add(final(started, status), outcome_body(Outcome(failure)))
            batch.sync = False

        await self._end(decide)
