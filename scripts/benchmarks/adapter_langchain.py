"""LangChain's `create_agent` with `TurnlogMiddleware` and no checkpointer, beside `SqliteSaver`."""

import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.adapters import MESSAGES, Sides, Turn
from benchmarks.workload import SYSTEM, Workload
from turnlog import Store
from turnlog.integrations.langchain import TurnlogMiddleware
from turnlog.integrations.langchain_callbacks import LISTENERS

TITLE = "LangChain `create_agent`, beside `SqliteSaver`"


class _Model(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: Any) -> "_Model":
        return self


def _turns(work: Workload, *, keeps_list: bool = False, **options: Any) -> Turn:
    history: list[BaseMessage] = convert_to_messages(work.messages(MESSAGES))
    numbers, model = itertools.count(MESSAGES), _Model(messages=iter(()))
    results: list[str] = []

    def read_file(path: str) -> str:
        """Read a file."""
        return results.pop()

    agent = create_agent(model, [read_file], system_prompt=SYSTEM, **options)

    async def turn() -> None:
        question, call, result, answer = convert_to_messages(work.turn(next(numbers)))
        model.messages = iter([call, answer])
        results.append(result.text)
        # Importing the adapter adds its callbacks to every run, and the other sides must not pay for them.
        unset = [] if "middleware" in options else [(listener, listener.set(None)) for listener in LISTENERS]
        state = agent.invoke({"messages": [*history, question]}, {"configurable": {"thread_id": "c"}})
        for listener, token in unset:
            listener.reset(token)
        history[:] = state["messages"] if keeps_list else []

    return turn


@asynccontextmanager
async def sides(new_file: Callable[[], Path], work: Workload) -> AsyncIterator[Sides]:
    with SqliteSaver.from_conn_string(str(new_file())) as saver, Store(new_file()) as store:
        middleware = TurnlogMiddleware(store.conversation("c", format="langchain"))
        yield Sides(
            _turns(work, keeps_list=True),
            _turns(work, checkpointer=saver),
            _turns(work, middleware=[middleware]),
        )
