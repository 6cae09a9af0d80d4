"""What LangChain tells no middleware: that a graph has ended, what it runs inside, and other model calls.

Middleware cannot add a callback to its own graph, so two are added to every run of the process, as a tracer's
are. They only keep note of what is running until a `TurnlogMiddleware` asks for its run.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import UUID

from turnlog import AsyncCall, InvalidOptions
from turnlog.integrations import needs_extra
from turnlog.integrations.langchain_messages import FORMAT, dump, side_request
from turnlog.integrations.langchain_run import Run, current_node, replying

with needs_extra("langchain"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.tracers.context import register_configure_hook
    from langgraph.constants import TAG_NOSTREAM

Step = Coroutine[Any, Any, object]


@dataclass(slots=True)
class _Node:
    """Something that LangChain is running: a graph, one of its nodes, a tool or a model call."""

    id: UUID
    parent: "_Node | None"
    metadata: dict[str, Any]
    runs: dict[object, Run] = field(default_factory=dict)  # of an agent's graph, by middleware
    branches: dict[tuple[object, str], tuple["_Node", Run]] = field(default_factory=dict)
    call: AsyncCall | None = None
    is_reply: bool = False

    def upwards(self) -> Iterator["_Node"]:
        node: _Node | None = self
        while node:
            yield node
            node = node.parent

    def run(self) -> Run | None:
        return next((run for node in self.upwards() for run in node.runs.values()), None)


_running: dict[UUID | None, _Node] = {}
_async_runs: set[Run] = set()
_lock = threading.RLock()


def current_run(middleware: object, begin: Callable[[Run | None], Run]) -> Run:
    """The run whose hook this is. `begin` makes a new one, given the run that it is inside."""
    node = _running.get(current_node())
    if node is None or node.parent is None:
        raise InvalidOptions("TurnlogMiddleware's hooks can only be called by a running agent")
    graph = node.parent
    with _lock:
        if middleware not in graph.runs:
            run = begin(graph.parent.run() if graph.parent else None)
            _place(run, graph)
            graph.runs[middleware] = run
            if run.loop:
                _async_runs.add(run)
        return graph.runs[middleware]


def _place(run: Run, graph: _Node) -> None:
    """Find the run of the same conversation, if any, that this one is inside or beside."""
    for inner, outer in pairwise(graph.upwards()):
        for other in outer.runs.values():
            if other.given.id == run.given.id:
                name = str(inner.metadata.get("langgraph_node"))
                run.find_child = partial(other.child, inner.id, f"{name}/{graph.id}")
                run.is_nested = run.is_sub_agent = True
                return
        if (step := inner.metadata.get("langgraph_step")) is not None and inner is not graph:
            run.is_nested = True
            if outer.metadata.get("langgraph_checkpoint_ns") != inner.metadata.get("langgraph_checkpoint_ns"):
                branch, first = outer.branches.setdefault((step, run.given.id), (inner, run))
                if branch is not inner:
                    run.find_child = partial(
                        first.sibling, "/".join(map(str, inner.metadata["langgraph_path"]))
                    )
                    return


def _note(event: Any) -> _Node:
    node = _Node(event["run_id"], _running.get(event.get("parent_run_id")), event.get("metadata") or {})
    return _running.setdefault(node.id, node)


async def _begin_call(node: _Node, run: Run, messages: Any, parameters: Any) -> None:
    request = side_request(messages[0], parameters or {})
    chat = await run.conversation()
    node.call = await chat.call(FORMAT, framework=FORMAT, request=request).__aenter__()


async def _end(node: _Node, output: Any, error: BaseException | None) -> None:
    if node.call and not node.is_reply:
        if error:
            await node.call.__aexit__(type(error), error, None)
        else:
            await node.call.complete(dump(output.generations[0][0].message))
    for run in node.parent.runs.values() if node.parent else ():
        if node.id in run.tools:
            await run.end_tool(node.id, output, error)
    for run in node.runs.values():
        _async_runs.discard(run)
        await run.end(output, error)


class _Events:
    """Each method gives the step that an event calls for, with the run whose step it is."""

    @staticmethod
    def model_start(messages: Any, event: Any) -> tuple[Run, Step] | None:
        node = _note(event)
        if call := replying.get():
            node.call, node.is_reply = call, True
        if node.call or not (run := node.run()):
            return None
        return run, _begin_call(node, run, messages, event.get("invocation_params"))

    @staticmethod
    def token(_: object, event: Any) -> tuple[Run, Step] | None:
        node, piece = _running.get(event["run_id"]), getattr(event.get("chunk"), "message", None)
        if not (node and node.call and node.is_reply and piece and (run := node.run())):
            return None
        # Text that LangGraph holds back is not fed, but feeding is also how a cancellation is noticed.
        content = "" if TAG_NOSTREAM in (event.get("tags") or ()) else piece.content
        return run, node.call.feed({"type": "ai", "data": {"content": content}})

    @staticmethod
    def end(output: object, event: Any) -> tuple[Run, Step] | None:
        node = _running.get(event["run_id"])
        if not (node and (run := node.run()) and (node.runs or node.call or node.id in run.tools)):
            return None
        return run, _end(node, *((None, output) if isinstance(output, BaseException) else (output, None)))


def _loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _Listener(BaseCallbackHandler):
    """Keeps note of what is running, and takes the steps that need not be awaited."""

    raise_error = run_inline = True

    def on_chain_start(self, *_: object, **event: Any) -> None:
        _note(event)

    def on_chat_model_start(self, serialized: object, messages: Any, **event: Any) -> None:
        self._take(_Events.model_start(messages, event))

    def on_llm_new_token(self, token: object, **event: Any) -> None:
        self._take(_Events.token(token, event))

    def on_chain_end(self, output: object, **event: Any) -> None:  # type: ignore[override]
        is_left = False
        try:
            is_left = self._take(_Events.end(output, event))
        finally:
            if not is_left:
                _running.pop(event["run_id"], None)

    on_tool_start = on_retriever_start = on_chain_start
    on_chain_error = on_tool_end = on_tool_error = on_llm_end = on_llm_error = on_chain_end  # type: ignore[assignment]
    on_retriever_end = on_retriever_error = on_chain_end  # type: ignore[assignment]

    @staticmethod
    def _take(found: tuple[Run, Step] | None) -> bool:
        """Says whether the step is left to the listener that can await it."""
        if found and found[0].loop and found[0].loop is _loop():
            found[1].close()
            return True
        if found:
            found[0].wait_for(found[1])
        return False


class _AsyncListener(BaseCallbackHandler):
    """Takes the steps of asynchronous runs. LangChain calls the two listeners in either order."""

    raise_error = run_inline = True

    @property
    def ignore_chain(self) -> bool:
        return not _async_runs or _loop() is None

    ignore_llm = ignore_chat_model = ignore_chain
    ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    async def on_chat_model_start(self, serialized: object, messages: Any, **event: Any) -> None:
        await self._take(_Events.model_start(messages, event))

    async def on_llm_new_token(self, token: object, **event: Any) -> None:
        await self._take(_Events.token(token, event))

    async def on_chain_end(self, output: object, **event: Any) -> None:  # type: ignore[override]
        found = _Events.end(output, event)
        if not found or found[0].loop is _loop():
            _running.pop(event["run_id"], None)
        await self._take(found)

    on_chain_error = on_llm_end = on_llm_error = on_chain_end  # type: ignore[assignment]

    @staticmethod
    async def _take(found: tuple[Run, Step] | None) -> None:
        if found and found[0].loop is _loop():
            await found[1]
        elif found:
            found[1].close()


LISTENERS: list[ContextVar[BaseCallbackHandler | None]] = [
    ContextVar("turnlog_listener", default=listener) for listener in (_Listener(), _AsyncListener())
]
for _listener in LISTENERS:
    register_configure_hook(_listener, inheritable=True)
