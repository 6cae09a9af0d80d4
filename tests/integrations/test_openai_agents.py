import asyncio
import random
from contextlib import nullcontext, suppress

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    SessionSettings,
    SQLiteSession,
    function_tool,
)
from agents.memory import OpenAIResponsesCompactionAwareSession
from agents.models.openai_responses import Converter
from agents.run import CallModelData, ModelInputData
from agents.run_internal.items import deduplicate_input_items_preferring_latest
from agents.testing import ScriptedModel, assistant_message, function_call
from openai import AsyncOpenAI

from tests.integrations.common import (
    SECRET,
    assert_forgotten,
    assert_usable,
    compactor,
    in_another_process,
    lookup,
    replays,
    statuses,
    stored_bytes,
)
from tests.loopback import Provider, Say
from tests.scripted import asks, refused, result, summarising, user
from turnlog import AsyncStore, Compaction
from turnlog.integrations.openai_agents import TurnlogSession

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def config(session):
    return RunConfig(call_model_input_filter=session.record, tracing_disabled=True)


def steps(n):
    calls = [
        function_call("lookup", {"order": f"{n}{x}"}, call_id=f"c{n}{x}", item_id=f"fc_{n}{x}") for x in "ab"
    ]
    return [calls, [assistant_message(f"answer {n}", item_id=f"msg_{n}")]]


async def run(session, question, script, *, streamed=False, tool=None):
    model = ScriptedModel(script)
    agent = Agent("shop", instructions="Be brief.", model=model, tools=[tool or function_tool(lookup)])
    options = {"session": session, "run_config": config(session), "max_turns": 100}
    if streamed:
        async for _ in Runner.run_streamed(agent, question, **options).stream_events():
            pass
    else:
        await Runner.run(agent, question, **options)
    tools = Converter.convert_tools(agent.tools, []).tools
    return [{"instructions": c.system_instructions, "input": c.input, "tools": tools} for c in model.calls]


def converse(target, first, last):
    async def main():
        async with AsyncStore(target, compaction=compactor()) as store:
            session = TurnlogSession(store.conversation("c", format="openai-responses"))
            return [
                request
                for n in range(int(first), int(last))
                for request in await run(session, f"question {n}", steps(n), streamed=n % 2)
            ]

    return asyncio.run(main())


def test_replay_is_what_the_model_got_across_a_compaction_and_a_restart(target, chat):
    received = in_another_process(__name__, "converse", target, "0", "4") + converse(target, 4, 7)
    assert replays(chat) == received
    assert "EARLIER ORDERS" in str(received[8]) and "question 0" not in str(received[8])
    assert {call.framework for call in chat.calls() if call.purpose == "reply"} == {"openai-agents"}
    assert len(chat.history()) == 7 * 6
    assert [turn.parts[0].text for turn in chat.transcript().turns] == [f"question {n}" for n in range(7)]
    assert_usable(chat)


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
async def test_the_sdks_own_models_send_valid_requests_across_compactions(achat, kind):
    achat.set_compaction(compactor())
    session = TurnlogSession(achat)
    with Provider(*[Say(calls=[("lookup", {"order": "7"})], thinking="Hm."), Say("Soon.")] * 6) as provider:
        async with AsyncOpenAI(base_url=provider.url + "/v1", api_key="test", max_retries=0) as client:
            agent = Agent("shop", model=kind("m", client), tools=[function_tool(lookup)])
            for n in range(6):
                await Runner.run(agent, f"question {n}", session=session, run_config=config(session))
    assert "EARLIER ORDERS" in str(provider.received[-1]) and "question 0" not in str(provider.received[-1])


def an_item(rng):
    id = f"c{rng.randrange(4)}"
    return rng.choice(
        [
            {"role": "user", "content": rng.choice(["", "yes", "nul\0 ü 😀"])},
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": []},
            assistant_message("fine").model_dump(),
            {"type": "function_call", "call_id": id, "name": "f", "arguments": rng.choice(["{}", '{"cut'])},
            {"type": "function_call_output", "call_id": id, "output": "done"},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
            {"type": "from_next_year", "weight": rng.random()},
        ]
    )


@pytest.mark.parametrize("seed", range(4))
async def test_random_operations_agree_with_the_sdks_own_session(achat, seed):
    rng = random.Random(seed)
    settings = SessionSettings(limit=rng.choice([None, 3]))
    ours, theirs = TurnlogSession(achat, settings), SQLiteSession("c", session_settings=settings)
    for _ in range(150):
        name, *args = rng.choice(
            [
                *[("add_items", [an_item(rng) for _ in range(rng.randrange(4))])] * 5,
                *[("pop_item",)] * 4,
                *[("get_items", rng.choice([None, -1, 0, 1, 2, 50]))] * 3,
                ("clear_session",),
            ]
        )
        assert await getattr(ours, name)(*args) == await getattr(theirs, name)(*args)
        assert await ours.get_items(-1) == await theirs.get_items(-1)
    theirs.close()


async def test_a_batch_is_stored_whole_or_not_at_all(achat):
    session = TurnlogSession(achat)
    assert isinstance(session, OpenAIResponsesCompactionAwareSession)
    with refused("INVALID_MESSAGE"):
        await session.add_items([user("fine"), {"role": "user", "content": float("nan")}])
    assert await session.get_items() == []


async def test_an_item_with_no_role_or_call_id_is_stored_as_the_sdk_stores_it(achat):
    items = [user("Hi"), {"content": "x"}, {"type": "function_call", "name": "f"}]
    items.append({"type": "function_call_output", "output": "y"})
    for session in TurnlogSession(achat), SQLiteSession("c"):
        await session.add_items(items)
        assert await session.get_items() == items
        assert await session.pop_item() == items[-1]


async def test_popping_and_clearing_are_events(achat):
    session = TurnlogSession(achat)
    await session.add_items([user("one"), user("two")])
    await session.pop_item()
    assert [message.text for message in await achat.history()] == ["one"]
    await session.clear_session()
    assert [event.kind for event in await achat.events()] == ["message", "message", "rewind", "rewind"]
    assert [message.text for message in (await achat.context(at=2)).messages] == ["one", "two"]


async def test_pops_after_a_compaction_take_exactly_the_last_item(achat):
    session = TurnlogSession(achat)
    achat.set_compaction(compactor())
    for n in range(3):
        await session.add_items([user(f"q{n}"), *[item.model_dump() for item in steps(n)[1]]])
    await session.run_compaction({"force": True})
    await session.add_items([user("later")])
    items = await session.get_items()
    assert "EARLIER ORDERS" in items[0]["content"]
    while items:
        assert await session.pop_item() == items.pop()
        assert await session.get_items() == items
    assert await session.pop_item() is None


async def test_concurrent_pops_each_get_an_item_of_their_own(achat, target):
    await TurnlogSession(achat).add_items([user(str(n)) for n in range(12)])
    async with AsyncStore(target) as other:
        sessions = [TurnlogSession(achat), TurnlogSession(other.conversation("c"))]
        popped = await asyncio.gather(*[session.pop_item() for session in sessions * 7])
    assert sorted(int(item["content"]) for item in popped if item) == list(range(12))


async def test_compaction_follows_the_policy_and_a_failure_loses_nothing(achat):
    session, items = TurnlogSession(achat), [user("one"), user("two")]
    await session.add_items(items)
    achat.set_compaction(summarising(triggers={"before_turn"}, should_compact=lambda state, ctx: False))
    await session.run_compaction({"response_id": "r"})
    assert await achat.position() == 2
    achat.set_compaction(Compaction(lambda state, ctx: 1 / 0))
    await session.run_compaction({"response_id": "r"})
    assert (await achat.events())[-1].status == "error"
    assert await session.get_items() == items
    achat.set_compaction(summarising())
    await session.run_compaction({"force": True})
    assert await session.get_items() == [user("SUMMARY")]


async def test_a_conversation_in_another_format_is_translated(achat):
    await achat.append([user("hi"), asks("c1"), result("c1", "found")])
    kinds = [item.get("type") for item in await TurnlogSession(achat).get_items()]
    assert kinds == [None, "function_call", "function_call_output"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_failed_model_leaves_its_receipt_and_nothing_open(achat, chat, streamed):
    session = TurnlogSession(achat)
    with pytest.raises(RuntimeError, match="down"):
        await run(session, "q", [steps(0)[0], RuntimeError("down")], streamed=streamed)
    assert len(chat.calls()) == 2 and len(statuses(chat)) == 1
    assert_usable(chat)
    await run(session, "again", steps(1))


async def test_a_run_that_is_cancelled_in_a_tool_leaves_nothing_open(achat, chat):
    started = asyncio.Event()

    @function_tool(name_override="lookup")
    async def hangs(order: str) -> str:
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(run(TurnlogSession(achat), "q", steps(0), tool=hangs))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert_usable(chat)


async def test_a_call_that_waits_for_approval_is_not_compacted_away(achat, chat):
    achat.set_compaction(summarising(triggers={"before_turn"}))
    session, model = TurnlogSession(achat), ScriptedModel(steps(0))
    agent = Agent("shop", model=model, tools=[function_tool(lookup, needs_approval=True)])
    waiting = await Runner.run(agent, "q", session=session, run_config=config(session))
    assert "compaction" not in [event.kind for event in chat.events()]
    assert_usable(chat)
    state = await RunState.from_json(agent, waiting.to_state().to_json())
    for interruption in state.get_interruptions():
        state.approve(interruption)
    await Runner.run(agent, state, session=session, run_config=config(session))
    assert [m.role for m in chat.history()] == ["user", *["assistant"] * 2, *["tool"] * 2, "assistant"]
    assert [request["input"] for request in replays(chat)] == [call.input for call in model.calls]


@pytest.mark.parametrize("streamed", [False, True])
async def test_redaction_reaches_receipts(tmp_path, streamed):
    target = str(tmp_path / "chat.db")
    async with AsyncStore(target) as store:
        session = TurnlogSession(chat := store.conversation("c"))
        await run(session, SECRET, steps(0), streamed=streamed)
        await chat.redact((await chat.history())[0].id)
        received = await run(session, "next", steps(1), streamed=streamed)
        assert "SECRET" not in str(received)
        assert await chat.replay((await chat.calls())[-1].id) == received[-1]
    assert_forgotten(target)


class Wrapping:
    """A session that stands in front of another, as the SDK's `EncryptedSession` does."""

    def __init__(self, session):
        self._session = session

    def __getattr__(self, name):
        return getattr(self._session, name)


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_run_that_still_holds_redacted_text_does_not_store_it_again(tmp_path, wrapped):
    target = str(tmp_path / "chat.db")
    async with AsyncStore(target) as store:
        chat = store.conversation("c")

        @function_tool(name_override="lookup")
        async def redacts(order: str) -> str:
            await chat.redact((await chat.history())[0].id)
            return "done"

        session = Wrapping(TurnlogSession(chat)) if wrapped else TurnlogSession(chat)
        received = await run(session, SECRET, steps(0), tool=redacts)
        assert ("SECRET" in str(received[-1])) == wrapped
        with refused("REDACTED") if wrapped else nullcontext():
            assert await chat.replay((await chat.calls())[-1].id) == received[-1]
    assert_forgotten(target)


async def test_the_log_grows_in_step_with_the_conversation(tmp_path):
    target, sizes = str(tmp_path / "chat.db"), [0]
    async with AsyncStore(target) as store:
        for n in range(24):
            await run(TurnlogSession(store.conversation("c")), f"q{n}", steps(n), streamed=n % 2)
            if n % 8 == 7:
                sizes.append(stored_bytes(target))
    assert sizes[3] - sizes[2] < 1.15 * sizes[1]


def test_a_synchronous_conversation_is_refused(chat):
    with refused("INVALID_OPTIONS", "AsyncStore"):
        TurnlogSession(chat)


async def test_a_receipt_drops_the_repeats_that_the_runner_would():
    choose = random.Random(0).choice
    kinds = ["function_call", "function_call_output", "reasoning", "web_search_call", "mcp_approval_response"]
    kinds += ["shell_call", "tool_search_output", "mcp_approval_request", "item_reference"]

    def item(n):
        ids = {"id": choose(["a", "b", "__fake_id__"]), "call_id": choose("ab"), "approval_request_id": "r"}
        return choose([user("again"), {"type": choose(kinds), "n": n, **ids}])

    class Chat:
        async def record(self, request, **options):
            self.input = request["input"]

    async with AsyncStore(":memory:") as store:
        session = TurnlogSession(store.conversation("c"))
        session.chat = Chat()  # the items are too bare to store
        for _ in range(50):
            items = [item(n) for n in range(40)]
            await session.record(CallModelData(ModelInputData(items, None), Agent("a"), None))
            assert session.chat.input == deduplicate_input_items_preferring_latest(items)


@pytest.mark.parametrize("ending", ["tool", "failure"])
async def test_runs_that_end_with_no_reply_are_compacted_as_the_next_begins(achat, ending):
    achat.set_compaction(compactor())
    session, behavior = TurnlogSession(achat), "stop_on_first_tool" if ending == "tool" else "run_llm_again"
    for n in range(6):
        model = ScriptedModel([steps(n)[0], RuntimeError("down")])
        agent = Agent("shop", model=model, tools=[function_tool(lookup)], tool_use_behavior=behavior)
        with suppress(RuntimeError):
            await Runner.run(agent, f"question {n}", session=session, run_config=config(session))
    assert "EARLIER ORDERS" in str(model.calls[0].input) and "question 0" not in str(model.calls[0].input)


async def test_reading_compacts_nothing_and_each_run_compacts_once(achat, chat):
    achat.set_compaction(summarising(triggers={"before_turn"}))
    session = TurnlogSession(achat)
    await session.add_items([user("one")])
    assert await session.get_items() == [user("one")]
    for n in range(2):
        await run(session, f"question {n}", steps(n))
    assert sum((event.kind, event.status) == ("compaction", "complete") for event in chat.events()) == 2


async def test_a_streamed_runs_first_call_counts_for_its_own_turn(achat, chat):
    await run(TurnlogSession(achat), "question 0", steps(0))
    [first] = chat.transcript().turns
    await run(TurnlogSession(achat), "question 1", steps(1), streamed=True)
    assert chat.transcript().turns[0] == first
    assert [turn.model_calls for turn in chat.transcript().turns] == [2, 2]
