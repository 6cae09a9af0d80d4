"""A Pydantic AI capability that makes each run a turn, whose history is the conversation's context."""

from collections.abc import AsyncIterable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio

from turnlog import AsyncConversation
from turnlog.integrations import checked, needs_extra
from turnlog.integrations.pydantic_ai_calls import Receipts, prompt_and_tools
from turnlog.integrations.pydantic_ai_messages import FORMAT
from turnlog.integrations.pydantic_ai_turn import RunTurn

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, CallToolsNode, DeferredToolRequests, RunContext, UserPromptNode
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
    from pydantic_ai.messages import (
        AgentStreamEvent,
        ModelMessage,
        ModelRequest,
        ModelResponse,
        PartDeltaEvent,
        PartStartEvent,
        ToolCallPart,
        ToolReturn,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_graph import End

# As the framework marks results beside a waiting call.
_AT_PAUSE = {"__pydantic_ai__": {"deferred_pause": True}}

# The runs that the current code is inside of, outermost first, each with the tool call that it is running.
_inside: ContextVar[tuple[tuple["_Run", str | None], ...]] = ContextVar("turnlog_runs", default=())


@dataclass
class TurnlogCapability(AbstractCapability[Any]):
    """Makes each run a turn of `chat`: a conversation, or a function of the run's context that gives one.

    An agent that runs inside another's run, and is given the same conversation, gets a child conversation.
    """

    chat: AsyncConversation | Callable[[RunContext[Any]], AsyncConversation]

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a conversation cannot be named in an agent's spec

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        given = self.chat(ctx) if callable(self.chat) else self.chat
        chat = checked(given, AsyncConversation, "TurnlogCapability")
        outer = [(run.log, call_id) for run, call_id in _inside.get() if run.log.turn]
        if any(log.chat.id == chat.id for log, _ in outer):
            chat = await outer[-1][0].child(outer[-1][1])
        log = RunTurn(chat)
        return CombinedCapability([_Run(log), Receipts(log.begin_attempt)])


class _Run(AbstractCapability[Any]):
    """Sits outside the other capabilities, so that it sees what the caller sees."""

    def __init__(self, log: RunTurn) -> None:
        self.log = log
        self._returns: dict[str, object] = {}  # what the tools of the last reply gave, by call id
        self._has_output = False

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=[AbstractCapability])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        log = self.log
        _inside.set((*[entry for entry in _inside.get() if entry[0].log.turn], (self, None)))
        async with log.blocks:
            log.blocks.callback(self._close)
            if log.chat.format == FORMAT:  # what hooks and tools ask of a recorded client is a side call
                await log.blocks.enter_async_context(log.chat.recording())
            try:
                result: AgentRunResult[Any] = await handler()
            except BaseException as error:
                with anyio.CancelScope(shield=True):
                    await log.finish(error, None, [])
                raise
            await log.finish(None, result.output, self._last_results(result.output))
            if log.turn and isinstance(result.output, DeferredToolRequests):
                await log.turn.pause()
            return result

    def _close(self) -> None:
        self.log.turn, self.log.history = None, []
        self.log.converter.close()

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode):
            await self.log.start(ctx.messages, node)
            return node
        self.log.history = ctx.messages
        if isinstance(node, CallToolsNode) and node.model_response.tool_calls:
            await self.log.end_attempt()
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(result, End):
            self._has_output = True
            self._returns[result.data.tool_call_id] = "Final result processed."
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        self.log.history = ctx.messages
        self._returns.clear()
        if await self.log.make_room(prompt_and_tools(request_context.model_request_parameters)):
            request_context.messages = list(ctx.messages)
        response: ModelResponse = await handler(request_context)
        return response

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return False  # or a plain `run` would be made to stream

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        fed = None
        async for event in stream:
            if self.log.attempt and isinstance(event, PartStartEvent | PartDeltaEvent):
                fed = self.log.attempt
                await fed.feed(event)
            yield event
        if fed:
            fed.is_drained = True

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self.log.history = ctx.messages  # a node that the caller streams is at work before its hooks run
        await self.log.end_attempt()  # so that a tool call is on disk before its tool runs
        token = _inside.set((*_inside.get(), (self, call.tool_call_id)))
        try:
            self._returns[call.tool_call_id] = result = await handler(args)
        finally:
            _inside.reset(token)
        return result

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        attempt = None if ctx.partial_output else self.log.attempt
        if attempt:
            attempt.offered = output
        try:
            return await handler(output)
        except Exception:
            if attempt:
                attempt.is_rejected = True
            raise

    def _last_results(self, output: object) -> list[ModelMessage]:
        """`run_stream` gives its last step's results to the caller alone, so they are put together again."""
        reply = self.log.history[-1] if self._has_output and self.log.history else None
        if not isinstance(reply, ModelResponse) or reply.state == "suspended":
            return []
        waiting = [*output.calls, *output.approvals] if isinstance(output, DeferredToolRequests) else []
        results: list[ToolReturnPart] = []
        extras: list[UserPromptPart] = []
        for call in reply.tool_calls:
            name, id = call.tool_name, call.tool_call_id
            if id in self._returns:
                given = self._returns[id]
                given = given if isinstance(given, ToolReturn) else ToolReturn(given)
                results.append(
                    ToolReturnPart(
                        name, given.return_value, id, tool_kind=call.tool_kind, metadata=given.metadata
                    )
                )
                extras += [UserPromptPart(given.content)] if given.content else []
            elif all(id != other.tool_call_id for other in waiting):
                results.append(ToolReturnPart(name, "The tool gave no result.", id, outcome="failed"))
        mark = _AT_PAUSE if waiting else None
        return [ModelRequest([*results, *extras], run_id=reply.run_id, metadata=mark)] if results else []
