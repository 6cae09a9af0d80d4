"""A LangChain agent middleware that records each run of the agent as a turn.

`langchain_run.py` writes a run to the log, and `langchain_callbacks.py` hears what no middleware is told.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Annotated, Any, NotRequired, TypeVar

from turnlog import AsyncConversation, Conversation, as_async
from turnlog.integrations import checked, needs_extra
from turnlog.integrations.langchain_callbacks import current_run
from turnlog.integrations.langchain_messages import Spellings, messages_of
from turnlog.integrations.langchain_run import Run, replying

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
    from langgraph.runtime import Runtime

__all__ = ["TurnlogMiddleware", "messages_of"]

T = TypeVar("T")
Chat = Conversation | AsyncConversation

_REMEMBERED = 32  # conversations whose messages need not be converted again


class _State(AgentState[Any]):
    turnlog_rewound: NotRequired[Annotated[list[str], PrivateStateAttr]]


class TurnlogMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent in `chat`: a conversation, or a function of the graph's runtime that gives one.

    `invoke` and `stream` need a conversation of a `Store`; `ainvoke` and `astream`, of an `AsyncStore`.
    """

    state_schema = _State

    def __init__(self, chat: Chat | Callable[[Runtime[Any]], Chat]) -> None:
        self._chat = chat
        self._spellings: dict[str, Spellings] = {}

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        run = self._run(runtime, is_async=False)
        return run.wait_for(run.start(state))

    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await self._run(runtime, is_async=True).start(state)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = self._run(request.runtime, is_async=False)
        return run.wait_for(run.call_model(request, partial(_blocking, run, copy_context(), handler)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await self._run(request.runtime, is_async=True).call_model(request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T:
        run = self._run(request.runtime, is_async=False)
        run.wait_for(run.start_tool(request))
        return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T:
        await self._run(request.runtime, is_async=True).start_tool(request)
        return await handler(request)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        run = self._run(runtime, is_async=False)
        run.wait_for(run.finish(state))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await self._run(runtime, is_async=True).finish(state)

    def _run(self, runtime: Any, *, is_async: bool) -> Run:
        def begin(outer: Run | None) -> Run:
            given = self._chat(runtime) if callable(self._chat) else self._chat
            loop = asyncio.get_running_loop() if is_async else None
            if is_async:
                chat = checked(given, AsyncConversation, "TurnlogMiddleware, under `ainvoke` or `astream`,")
            elif outer and outer.loop and getattr(given, "id", None) == outer.given.id:
                chat, loop = outer.given, outer.loop  # in a thread of an asynchronous agent
            else:
                chat = as_async(
                    checked(given, Conversation, "TurnlogMiddleware, under `invoke` or `stream`,")
                )
            return Run(chat, loop, Spellings() if outer else self._spellings_of(chat.id))

        return current_run(self, begin)

    def _spellings_of(self, id: str) -> Spellings:
        found = self._spellings[id] = self._spellings.pop(id, Spellings())
        for oldest in list(self._spellings)[:-_REMEMBERED]:
            self._spellings.pop(oldest, None)
        return found


async def _blocking(run: Run, caller: Context, handler: Callable[[Any], T], request: object) -> T:
    if not run.loop:
        return handler(request)
    # A synchronous client cannot record into an `AsyncStore`, so it is kept outside the call.
    caller.run(replying.set, replying.get())
    return await asyncio.to_thread(caller.run, handler, request)
