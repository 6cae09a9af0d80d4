"""Pydantic AI's `agent.run`, beside its harness's `SqliteConversationStore`."""

import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic_ai import Agent, Conversation
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage
from pydantic_ai_harness.conversation_store import SqliteConversationStore

from benchmarks.adapters import MESSAGES, Sides
from benchmarks.workload import Workload
from turnlog import AsyncStore
from turnlog.integrations.pydantic_ai import TurnlogCapability

TITLE = "Pydantic AI `agent.run`, beside `SqliteConversationStore`"
QUESTION = "Where is my order?"


def _agent() -> Agent:
    ids = itertools.count()

    async def model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        is_answered = messages[-1].parts[-1].part_kind == "tool-return"
        part = TextPart("On its way.") if is_answered else ToolCallPart("lookup", "{}", f"new-{next(ids)}")
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    async def lookup() -> str:
        return "Shipped."

    return Agent(FunctionModel(model), tools=[lookup])


@asynccontextmanager
async def sides(new_file: Callable[[], Path], work: Workload) -> AsyncIterator[Sides]:
    agent, theirs = _agent(), SqliteConversationStore(database=new_file())
    async with AsyncStore(new_file()) as store:
        source = store.conversation("source")
        await source.append(work.messages(MESSAGES))
        bodies = (await source.context()).render("pydantic-ai")["messages"]
        history = ModelMessagesTypeAdapter.validate_python(bodies)
        chat = store.conversation("c", format="pydantic-ai")
        await chat.append(ModelMessagesTypeAdapter.dump_python(history, mode="json"))
        await theirs.save(Conversation(messages=list(history), conversation_id="c"))

        async def plain() -> None:
            history[:] = (await agent.run(QUESTION, message_history=history)).all_messages()

        async def rival() -> None:
            result = await agent.run(QUESTION, conversation=await theirs.load("c"))
            await theirs.save(result.conversation)

        async def ours() -> None:
            await agent.run(QUESTION, capabilities=[TurnlogCapability(chat)])

        yield Sides(plain, rival, ours)
