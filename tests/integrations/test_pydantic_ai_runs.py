"""Delegates, front ends, and histories that are changed outside a run."""

import asyncio
import json

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    RunContext,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai_harness.compaction import SummarizingCompaction

from tests.integrations.common import assert_usable, compactor, lookup, replays, statuses
from tests.integrations.test_pydantic_ai import Shop
from turnlog.integrations.pydantic_ai import TurnlogCapability

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def texts(chat):
    return [[part.text for part in turn.parts] for turn in chat.transcript().turns]


def echoing(chat):
    """An agent that answers with all that it was sent."""

    def said(messages):
        return "|".join(part.content for message in messages for part in message.parts)

    async def stream(messages, info):
        yield f"({said(messages)})"

    def reply(messages, info):
        return ModelResponse([TextPart(f"({said(messages)})")])

    return Agent(FunctionModel(reply, stream_function=stream), capabilities=[TurnlogCapability(chat)])


@pytest.mark.parametrize("streamed", [False, True])
async def test_each_delegate_gets_a_child_conversation(achat, chat, store, streamed):
    delegate, spent = echoing(achat), []

    async def tool(order: str) -> str:
        runs = await asyncio.gather(*[delegate.run(order + str(n)) for n in range(1 + (order == "b"))])
        spent.extend(run.usage.total_tokens for run in runs)
        return "".join(run.output for run in runs)

    run = await Shop(achat, tool=tool).ask("question 1", streamed=streamed)
    [turn] = chat.transcript().turns
    tools = [part for part in turn.parts if part.kind == "tool"]
    assert [(part.status, part.text) for part in tools] == [("complete", "(a0)"), ("complete", "(b0)(b1)")]
    children = [*(part.conversation for part in tools), *turn.conversations]
    assert sorted(texts(store.conversation(id)) for id in children) == [
        [[said, f"({said})"]] for said in ("a0", "b0", "b1")
    ]
    assert sum(row.usage.total for row in store.usage()) == run.usage.total_tokens + sum(spent)
    assert statuses(chat) == ["complete"]
    shop = Shop(achat)
    await shop.ask("question 2")
    assert str(shop.received[0]).count("(a0)") == 1 and "mirror" not in [e.kind for e in chat.events()]


async def test_a_tool_that_has_delegated_may_fail_or_wait_for_approval(achat, chat):
    async def tool(ctx: RunContext, order: str) -> str:
        if order == "b" and ctx.tool_call_approved:
            raise RuntimeError("broken")
        answer = (await echoing(achat).run(order)).output
        if order == "b":
            raise ApprovalRequired
        return answer

    shop = Shop(achat, tool=tool, output_type=[str, DeferredToolRequests])
    waiting = (await shop.ask("question 1")).output
    assert statuses(chat) == ["paused"]
    with pytest.raises(RuntimeError, match="broken"):
        await shop.ask(deferred_tool_results=waiting.build_results(approve_all=True))
    assert statuses(chat) == ["error"] and "(a)" in texts(chat)[0]
    assert_usable(chat)


async def test_an_agent_that_a_hook_runs_gets_a_child_too(achat, chat, store):
    async def check(ctx, *, request_context, response):
        await echoing(achat).run("Is it fit?")
        return response

    await echoing(achat).run("q", capabilities=[Hooks(after_model_request=check)])
    [child] = chat.transcript().turns[0].conversations
    assert texts(chat) == [["q", "(q)"]]
    assert texts(store.conversation(child)) == [["Is it fit?", "(Is it fit?)"]]


async def test_a_front_end_regenerates_and_edits(achat, chat):
    async def submit(*said, trigger="submit-message"):
        messages = [
            {
                "id": id,
                "role": "user" if id[0] == "u" else "assistant",
                "parts": [{"type": "text", "text": text}],
            }
            for id, text in said
        ]
        body = json.dumps({"trigger": trigger, "id": "c", "messages": messages}).encode()
        [_ async for _ in VercelAIAdapter(echoing(achat), VercelAIAdapter.build_run_input(body)).run_stream()]

    first = [("u1", "a"), ("r1", "(a)")]
    await submit(first[0])
    await submit(*first, ("u2", "b"))
    await submit(*first, ("u2", "b"), trigger="regenerate-message")
    assert texts(chat) == [["a", "(a)"], ["b", "(a|(a)|b)"]]
    await submit(*first, ("u2", "c"))
    await submit(*first, ("u3", "d"))
    assert texts(chat) == [["a", "(a)"], ["d", "(a|(a)|d)"]]
    assert len(chat.transcript().turns[1].alternatives) >= 3
    await submit(("u4", "e"))  # a front end may send only what is new
    assert len(texts(chat)) == 3


async def test_what_a_caller_does_to_a_result_does_not_reach_the_next_run(achat):
    agent = echoing(achat)
    await agent.run("a")
    (await agent.run("b")).all_messages()[0].parts[0].content = "changed"
    assert (await agent.run("c")).output.startswith("(a|")


async def test_compact_history_shortens_the_context_and_is_no_turn(achat, chat):
    shop = Shop(
        achat, capabilities=[SummarizingCompaction(TestModel(custom_output_text="GIST"), keep_messages=2)]
    )
    for n in range(3):
        await shop.ask(f"question {n}")
    await shop.agent.compact_history([])
    await shop.ask("question 3")
    assert "GIST" in str(shop.received[-1]) and "question 1" not in str(shop.received[-1])
    assert statuses(chat) == ["complete"] * 4 and "GIST" not in str(texts(chat))


async def test_tools_count_towards_the_budget(achat, chat):
    def wordy(order: str) -> str:
        return lookup(order)

    achat.set_compaction(compactor(1500))
    for n in range(3):
        await Shop(achat, tool=wordy).ask(f"question {n}")
    assert "question 0" in str(replays(chat)[-1])
    wordy.__doc__ = "Find an order. " * 280
    await Shop(achat, tool=wordy).ask("question 3")
    assert "EARLIER ORDERS" in str(replays(chat)[-2])


async def test_a_run_that_passes_its_limit_is_an_error_with_its_usage(achat, chat):
    with pytest.raises(UsageLimitExceeded):
        await echoing(achat).run("q", usage_limits=UsageLimits(total_tokens_limit=1))
    assert statuses(chat) == ["error"] and chat.transcript().turns[0].usage.total > 1


async def test_tool_arguments_stream(achat, chat):
    seen = []

    async def stream(messages, info):
        yield {0: DeltaToolCall("final_result", tool_call_id="a")}
        for piece in ('{"response":', " ", "2"):
            yield {0: DeltaToolCall(json_args=piece)}
        async for update in achat.follow(timeout=5):
            if '{"response": 2' in str(update):
                seen.append(update)
                break
        yield {0: DeltaToolCall(json_args="}")}

    agent = Agent(FunctionModel(stream_function=stream), output_type=int)
    async with agent.run_stream("q", capabilities=[TurnlogCapability(achat)]) as run:
        assert await run.get_output() == 2
    assert seen
