"""One run of a LangChain agent, from its first hook until its graph ends, as a turn.

Other middleware may still change or reject whatever a hook sees. So a request is stored only when the model
is called, a tool's result when its node ends, and a reply when the graph has moved on from it.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from turnlog import (
    AsyncCall,
    AsyncConversation,
    AsyncTool,
    AsyncTurn,
    Message,
    TurnlogError,
    WorkCancelled,
    drive,
)
from turnlog.integrations import last_turn, needs_extra
from turnlog.integrations.langchain_messages import (
    FORMAT,
    Spellings,
    fields_of,
    request_end,
    stored,
    with_edits,
)
from turnlog.integrations.langchain_thread import REWOUND, State, Thread

with needs_extra("langchain"):
    from langchain.agents.middleware import ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ToolCallRequest
    from langchain_core.exceptions import ModelError
    from langchain_core.messages import BaseMessage, ToolMessage
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp, GraphRecursionError, ParentCommand

T = TypeVar("T")
Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_PATIENCE = 30.0  # seconds

replying: ContextVar[AsyncCall | None] = ContextVar("turnlog_replying", default=None)


class _Stopped(WorkCancelled, ModelError):
    """A cancellation, as an error that LangChain does not retry."""


class Run:
    def __init__(
        self, chat: AsyncConversation, loop: asyncio.AbstractEventLoop | None, spellings: Spellings
    ) -> None:
        self.given = self.chat = chat
        self.loop = loop  # `None` for a synchronous store
        self.is_nested = False  # it is a node of another graph
        self.is_sub_agent = False  # it runs inside another run of the same conversation
        self.find_child: Callable[[], Awaitable[AsyncConversation]] | None = (
            None  # if it is not that one's own
        )
        self.tools: dict[UUID | None, tuple[str, AsyncTool]] = {}  # by the node that runs each
        self._thread = Thread(spellings)
        self._turn: AsyncTurn | None = None
        self._reply: tuple[AsyncCall, list[Message]] | None = None  # not yet stored
        self._has_started = self._has_finished = self._has_ended = False
        self._waiting: list[str] | None = None  # while tools run: the calls whose results are not yet stored
        self._results: dict[str, tuple[AsyncTool, ToolMessage]] = {}
        self._stopped: str | None = None
        self._lock, self._async_lock = threading.Lock(), asyncio.Lock()

    def wait_for(self, step: Coroutine[Any, Any, T]) -> T:
        """Take a step from synchronous code."""
        return asyncio.run_coroutine_threadsafe(step, self.loop).result() if self.loop else drive(step)

    async def start(self, state: State, given: int | None = None) -> dict[str, Any] | None:
        thread, messages = self._thread, state["messages"]
        thread.given, self._has_started = messages[:given], True
        if self.is_sub_agent:
            return None
        has_replies = any(message.type == "ai" for message in reversed(thread.given))
        if REWOUND in state or (has_replies and (_has_checkpointer() or not self.is_nested)):
            if not self.find_child:
                await thread.find_branch(self.chat, state)
        else:
            await thread.lend_history(self.chat, messages)
        rewound = sorted(filter(None, thread.rewound))
        return {REWOUND: rewound} if _has_checkpointer() and rewound != state.get(REWOUND) else None

    async def _start_late(self, state: State) -> bool:
        """Other middleware may have jumped past the first hook. With a checkpointer, it may be a resume."""
        if is_late := not (self._has_started or _has_checkpointer()):
            await self.start(state, _asked(state["messages"]))
        return is_late

    async def call_model(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        state, fields = request.state["messages"], fields_of(request)
        self._has_finished = False
        async with self._step():
            if await self._start_late(request.state):
                request = request.override(messages=self._thread.with_lent(request.messages))
            turn = await self._open(request.state)
            held, differs = await self._mirror(state)
            position = await self.chat.position()
            await turn.make_room(FORMAT, **fields)
            context, thread = await self.chat.context(), self._thread
            if context.position != position:
                held, differs = await self._mirror(state)
                context = await self.chat.context()
            # No provider takes a tool call that has no result.
            is_broken = any(repair.kind == "missing_result" for repair in context.repairs(FORMAT))
            if differs or is_broken or len(held) != len(state) or thread.rewound:
                messages: list[Any] = with_edits(thread.spellings.for_model(context), state, request.messages)
                request = request.override(messages=messages)
            is_as_held = not thread.rewound and len(held) == len(state) and request.messages == state
            handed = {
                **fields,
                "messages": held if is_as_held else thread.spellings.for_log(request.messages),
            }
            call = await turn.call(FORMAT, framework=FORMAT, request=handed).__aenter__()
        token = replying.set(call)
        try:
            response = await handler(request)
            self._reply = call, list(map(stored, response.result))
        except BaseException as error:
            await _leave(call, error)
            if isinstance(error, WorkCancelled):
                self._stopped = error.message
                raise _Stopped("CANCELLED", error.message) from None
            raise
        finally:
            replying.reset(token)
        return response

    async def start_tool(self, request: ToolCallRequest) -> None:
        node, id = current_node(), request.tool_call["id"] or ""
        async with self._step():
            await self._start_late(request.state)
            turn = await self._open(request.state)
            if self._waiting is None:
                await self._mirror(request.state["messages"])
                self._waiting = [wanted.id for wanted in await turn.pending()]
            if node not in self.tools and id in self._waiting:
                self.tools[node] = id, await turn.tool(id).__aenter__()

    async def end_tool(self, node: UUID, output: object, error: BaseException | None) -> None:
        """A tool that raised has no result in the graph either, and ends with the turn."""
        id, tool = self.tools[node]
        update = error.args[0] if isinstance(error, ParentCommand) else output
        results = [m for m in _messages_in(update) if isinstance(m, ToolMessage) and m.tool_call_id == id]
        with suppress(WorkCancelled):  # the run's next step raises it
            async with self._step():
                if results:
                    self._results[id] = tool, results[0]
                    await self._store_results(in_order=True)
                elif error is None or isinstance(error, GraphBubbleUp):
                    await _leave(tool, asyncio.CancelledError())

    async def _store_results(self, *, in_order: bool) -> None:
        """The graph keeps results in the order of their calls, so one may wait for those before it."""
        for id in list(self._waiting or ()):
            if self._waiting and id in self._results:
                self._waiting.remove(id)
                tool, result = self._results.pop(id)
                await tool.complete(stored(result), error=result.status == "error")
            elif in_order:
                return

    async def finish(self, state: State) -> None:
        """The agent has reached its end, so it was not interrupted."""
        await self._start_late(state)
        self._has_finished = True
        if self.is_nested or not _has_checkpointer():
            self._thread.take_history_back(state["messages"])

    async def end(self, output: object, error: BaseException | None) -> None:
        """The graph has ended, with its state or with an error."""
        is_paused = isinstance(error, GraphBubbleUp) if error else not self._has_finished
        if isinstance(error, GraphBubbleUp):
            is_paused, error = not isinstance(error, ParentCommand), None
        try:
            async with self._step():
                self._has_ended = True
                await self._store_results(in_order=False)
                if isinstance(output, dict) and "messages" in output:
                    await self._open(output)
                    await self._mirror(output["messages"])
                elif not self._turn and error:
                    await self._open(None)  # its request may be the very thing that was rejected
                # An error that comes straight after a reply is how middleware rejects one.
                is_rejected = isinstance(error, Exception) and not isinstance(error, GraphRecursionError)
                await self._store_reply(lambda reply: not is_rejected)
                if is_paused and self._turn:
                    await self._turn.pause()
        except BaseException as failed:
            if error is None:
                error = failed
                raise
        finally:
            if self._turn:
                await _leave(self._turn, error)

    async def conversation(self) -> AsyncConversation:
        """Where this run is recorded."""
        if self.find_child:
            self.chat, self.find_child, self._thread.is_new = await self.find_child(), None, False
        return self.chat

    async def child(self, node: UUID, name: str) -> AsyncConversation:
        """The conversation of an agent that runs inside one of this run's nodes."""
        if node in self.tools:
            return await self.tools[node][1].conversation(format=FORMAT)
        async with self._step():
            return await (await self._open(None)).conversation(name, format=FORMAT)

    async def sibling(self, name: str) -> AsyncConversation:
        """The conversation of an agent in a parallel branch."""
        # The turn begins once its request is accepted, so that is waited for.
        until = time.monotonic() + _PATIENCE
        while not (self._turn or self._has_ended) and time.monotonic() < until:
            await asyncio.sleep(0.005) if self.loop else time.sleep(0.005)
        async with self._step():
            if self._turn and not self._has_ended:
                return await self._turn.conversation(name, format=FORMAT)
            last = await last_turn(self.chat)
            async with self.chat.resume(last.id) if last and last.paused else self.chat.turn() as turn:
                child = await turn.conversation(name, format=FORMAT)
                if last and last.paused:
                    await turn.pause()
            return child

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        """Tools run side by side, and take turns to write. Nothing follows a cancellation."""
        async with self._async_lock if self.loop else nullcontext():
            with nullcontext() if self.loop else self._lock:
                try:
                    if self._stopped is None:
                        yield
                        return
                except WorkCancelled as error:
                    self._stopped = error.message
                self._has_ended = True
                raise _Stopped("CANCELLED", self._stopped)

    async def _open(self, state: State | None) -> AsyncTurn:
        if self._turn:
            return self._turn
        chat, thread = await self.conversation(), self._thread
        messages = thread.request(state["messages"]) if state else []
        if not self._has_started and state:
            await thread.find_branch(chat, state)
        if paused := not self._has_started and await _paused_turn(chat, messages):
            self._turn = await chat.resume(paused).__aenter__()
        elif not state:
            self._turn = await chat.turn().__aenter__()
        elif thread.is_new:
            self._turn = await chat.turn(list(map(stored, messages))).__aenter__()
            await thread.catch_up(chat, len(messages))
        else:
            if self._has_finished and not self._has_started:  # other middleware has answered at once
                messages = messages[: _asked(messages)]
            held = thread.spellings.for_log(thread.whole(thread.with_lent(messages)))
            self._turn = await chat.mirror_turn(held, format=FORMAT).__aenter__()
        return self._turn

    async def _mirror(self, messages: Sequence[BaseMessage]) -> tuple[list[Message], bool]:
        """Follow the graph's messages. Gives them for the log, and whether the context is something else."""
        await self._store_results(in_order=False)
        self._waiting, self.tools = None, {}
        latest = next((message for message in reversed(messages) if message.type == "ai"), None)
        await self._store_reply(lambda reply: latest is not None and stored(latest).parts == reply.parts)
        held = self._thread.spellings.for_log(self._thread.whole(messages))
        return held, (await self.chat.mirror(held, format=FORMAT)).differs

    async def _store_reply(self, is_accepted: Callable[[Message], bool]) -> None:
        if self._reply:
            (call, reply), self._reply = self._reply, None
            whole = {"messages": [message.body for message in reply]}
            await call.complete(whole, withheld=not all(map(is_accepted, reply[:1])))


def current_node() -> UUID | None:
    """LangChain's id of the run of the graph's node that this code is in."""
    return getattr(get_config().get("callbacks"), "parent_run_id", None)


def _asked(messages: Sequence[BaseMessage]) -> int:
    """How many messages there are up to the person's last."""
    return max((at for at, message in enumerate(messages, 1) if message.type == "human"), default=0)


def _has_checkpointer() -> bool:
    return bool(get_config()["configurable"].get("__pregel_checkpointer"))


async def _paused_turn(chat: AsyncConversation, messages: Sequence[BaseMessage]) -> str | None:
    """The turn that a resumed graph goes on with."""
    turn = await last_turn(chat)
    if turn and turn.status == "cancelled" and request_end(messages) == len(messages):
        kinds = [e.kind for e in await chat.events(turn.position) if e.kind in ("pause", "resume")]
        if kinds[-1:] == ["pause"]:
            raise TurnlogError("CANCELLED", f"turn {turn.id} was cancelled while it was paused; ask again")
    return turn.id if turn and turn.paused else None


async def _leave(work: AsyncTurn | AsyncCall | AsyncTool, error: BaseException | None) -> None:
    await work.__aexit__(type(error) if error else None, error, None)


def _messages_in(output: object) -> list[BaseMessage]:
    """The messages in what a node returns: an update, a command, or a list of those."""
    if isinstance(output, BaseMessage):
        return [output]
    if isinstance(output, list):
        return [message for item in output for message in _messages_in(item)]
    update = output if isinstance(output, dict) else getattr(output, "update", None)
    return _messages_in(update.get("messages")) if isinstance(update, dict) else []
