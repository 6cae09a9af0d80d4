"""The OpenAI Agents SDK's `Runner.run`, beside its `SQLiteSession`."""

import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from agents import Agent, Model, ModelResponse, RunConfig, Runner, SQLiteSession, Usage, function_tool
from agents.testing import assistant_message, function_call

from benchmarks.adapters import MESSAGES, Sides
from benchmarks.workload import Workload
from turnlog import AsyncStore
from turnlog.integrations.openai_agents import TurnlogSession

TITLE = "Agents SDK `Runner.run`, beside `SQLiteSession`"
QUESTION, RESULT, ANSWER = "Where is my order? " * 10, "shipped " * 100, "It is on its way. " * 30
_ids = itertools.count()


def _reply(is_answer: bool) -> Any:
    id = next(_ids)
    if is_answer:
        return assistant_message(ANSWER, item_id=f"msg_{id}")
    return function_call("lookup", {"order": "7"}, call_id=f"call_{id}", item_id=f"fc_{id}")


class _Instant(Model):
    async def get_response(
        self, system_instructions: Any, input: Any, *args: Any, **named: Any
    ) -> ModelResponse:
        usage = Usage(requests=1, input_tokens=100_000, output_tokens=100)
        return ModelResponse([_reply("output" in input[-1])], usage, None)

    def stream_response(self, *args: Any, **named: Any) -> Any:
        raise NotImplementedError


@function_tool
async def lookup(order: str) -> str:
    return RESULT


def _exchange() -> list[Any]:
    call, answer = (_reply(is_answer).model_dump(exclude_unset=True) for is_answer in (False, True))
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": RESULT}
    return [{"role": "user", "content": QUESTION}, call, result, answer]


@asynccontextmanager
async def sides(new_file: Callable[[], Path], work: Workload) -> AsyncIterator[Sides]:
    items = [item for _ in range(MESSAGES // 4) for item in _exchange()]
    agent = Agent("shop", instructions="Be brief.", model=_Instant(), tools=[lookup])
    config = RunConfig(tracing_disabled=True)

    async def plain() -> None:
        items.append({"role": "user", "content": QUESTION})
        result = await Runner.run(agent, items, run_config=config)
        items.extend(item.to_input_item() for item in result.new_items)

    with closing(SQLiteSession("c", new_file())) as rival:
        async with AsyncStore(new_file()) as store:
            ours = TurnlogSession(store.conversation("c", format="openai-responses"))
            for session in rival, ours:
                await session.add_items(items)
            yield Sides(
                plain,
                lambda: Runner.run(agent, QUESTION, session=rival, run_config=config),
                lambda: Runner.run(agent, QUESTION, session=ours, run_config=config),
            )
