"""A LangChain agent middleware that keeps the agent's messages, and gives each model call the context.

A graph can stop between any two nodes and tell no middleware, so the turn is owned only inside a hook, and is
paused in between.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from pydantic_core import to_jsonable_python

from turnlog import AsyncCall, AsyncConversation, Conversation, WorkCancelled, as_async, drive
from turnlog.integrations import checked, needs_extra
from turnlog.integrations.langchain_history import FORMAT, GIVEN, State, append, dump, key, reconcile, turn_of
from turnlog.values import Json

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
    from langchain_core.exceptions import ModelError
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, messages_from_dict
    from langchain_core.tracers.context import register_configure_hook
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.channels import UntrackedValue
    from langgraph.runtime import Runtime

_STOPPED = "turnlog_stopped"

Chat = Conversation | AsyncConversation
Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

# LangChain adds this variable's handler to every model call that is made while it is set.
_listener: ContextVar[BaseCallbackHandler | None] = ContextVar("turnlog_listener", default=None)
register_configure_hook(_listener, inheritable=False)


class _State(AgentState[Any]):
    turnlog_given: NotRequired[Annotated[list[str], UntrackedValue, PrivateStateAttr]]


class TurnlogMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Records an agent in `chat`: a conversation, or a function of the graph's runtime that gives one.

    `invoke` and `stream` need a conversation of a `Store`; `ainvoke` and `astream`, of an `AsyncStore`.
    """

    state_schema = _State

    def __init__(self, chat: Chat | Callable[[Runtime[Any]], Chat]) -> None:
        self._chat = chat

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any]:
        return {GIVEN: [message.id for message in state["messages"]]}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        async def on_the_spot(request: ModelRequest[Any]) -> ModelResponse[Any]:
            return handler(request)

        with _unless_stopped(request.state):
            return drive(_call_model(self._blocking(request.runtime), request, on_the_spot, _Listener))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        with _unless_stopped(request.state):
            return await _call_model(self._async(request.runtime), request, handler, _AsyncListener)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        drive(_finish(self._blocking(runtime), state))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await _finish(self._async(runtime), state)

    def _blocking(self, runtime: Runtime[Any]) -> AsyncConversation:
        chat = self._chat(runtime) if callable(self._chat) else self._chat
        return as_async(checked(chat, Conversation, "TurnlogMiddleware, under `invoke` or `stream`,"))

    def _async(self, runtime: Runtime[Any]) -> AsyncConversation:
        chat = self._chat(runtime) if callable(self._chat) else self._chat
        return checked(chat, AsyncConversation, "TurnlogMiddleware, under `ainvoke` or `astream`,")


class _Stopped(WorkCancelled, ModelError):
    """A cancellation, as an error that LangChain does not retry."""


@contextmanager
def _unless_stopped(state: Any) -> Iterator[None]:
    """No attempt at the model may follow a cancelled one. A step's attempts share its copy of the state."""
    if _STOPPED not in state:
        try:
            yield
            return
        except WorkCancelled as error:
            state[_STOPPED] = error.message
    raise _Stopped("CANCELLED", state[_STOPPED])


class _Listener(BaseCallbackHandler):
    """Feeds a streamed reply to its call, so that it can be followed, and is kept if it is cut."""

    raise_error = True  # so that `chat.cancel` stops the stream

    def __init__(self, call: AsyncCall) -> None:
        self._call = call

    def on_llm_new_token(self, token: object, **event: Any) -> None:
        drive(_feed(self._call, event))


class _AsyncListener(AsyncCallbackHandler):
    raise_error = True

    def __init__(self, call: AsyncCall) -> None:
        self._call = call

    async def on_llm_new_token(self, token: object, **event: Any) -> None:
        await _feed(self._call, event)


async def _feed(call: AsyncCall, event: Json) -> None:
    if piece := getattr(event.get("chunk"), "message", None):
        await call.feed({"type": "ai", "data": {"content": piece.content}})


async def _call_model(
    chat: AsyncConversation,
    request: ModelRequest[Any],
    handler: Handler,
    listener: Callable[[AsyncCall], BaseCallbackHandler],
) -> ModelResponse[Any]:
    state = request.state["messages"]
    async with turn_of(chat, await reconcile(chat, request.state)) as turn:
        edit = None if request.messages == state else lambda body: _apply_edits(body, state, request.messages)
        async with turn.call(FORMAT, framework=FORMAT, edit=edit, **_fields(request)) as call:
            messages: list[Any] = messages_from_dict(call.request["messages"])
            token = _listener.set(listener(call))
            try:
                response = await handler(request.override(messages=messages))
            finally:
                _listener.reset(token)
            for message in response.result:
                message.id = message.id or str(uuid4())
            await call.complete(
                {"messages": list(map(dump, response.result))}, key=key(response.result[-1].id)
            )
        if any(isinstance(message, AIMessage) and message.tool_calls for message in response.result):
            await turn.pause()
    return response


async def _finish(chat: AsyncConversation, state: State) -> None:
    """Store what came after the last model call, such as a tool's direct answer, and end the turn."""
    step = await reconcile(chat, state, is_ending=True)
    if step.resumes or step.is_asked:
        async with turn_of(chat, step):
            pass
    else:
        await append(chat, step.news)


def _apply_edits(request: Json, state: Sequence[BaseMessage], given: Sequence[BaseMessage]) -> None:
    """Repeat on the context what other middleware did to the graph's messages for this call."""
    before, after = {m.id: m for m in state}, {m.id: m for m in given}
    kept = []
    unanswered = set()  # only these take an added result: the context answers a malformed call itself
    for body in request["messages"]:
        id = body["data"].get("id")
        if id not in before or before[id] == after.get(id):
            kept.append(body)
        elif id in after:
            kept.append(dump(after[id]))
        else:
            unanswered.add(body["data"].get("tool_call_id"))
    # An added message stands before the graph's next one, or leads the context if it leads the graph's.
    places = {body["data"].get("id"): at for at, body in enumerate(kept)}
    first = next((at for at, message in enumerate(given) if message.id in before), 0)
    place = len(kept)
    for at, message in reversed(list(enumerate(given))):
        if message.id in before:
            place = places.get(message.id, place)
        elif not isinstance(message, ToolMessage) or message.tool_call_id in unanswered:
            kept.insert(0 if at < first else place, dump(message))
    request["messages"] = kept


def _fields(request: ModelRequest[Any]) -> Json:
    model = request.model
    # Headers may hold credentials.
    settings = {name: value for name, value in request.model_settings.items() if "headers" not in name}
    return {
        "model": str(getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)),
        "settings": to_jsonable_python(settings, serialize_unknown=True),
        "system": request.system_message.content if request.system_message else None,
        "tools": [_tool(tool) for tool in request.tools],
    }


def _tool(tool: Any) -> object:
    """A provider's own tool is only named, since its definition may hold credentials."""
    if isinstance(tool, dict) and "type" in tool and tool["type"] != "function":
        return {name: tool[name] for name in ("type", "name") if name in tool}
    return convert_to_openai_tool(tool)
