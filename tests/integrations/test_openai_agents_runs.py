"""The same agents with `SQLiteSession` and with `TurnlogSession`, and what the log says of their runs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    HostedMCPTool,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, assistant_message, function_call
from openai import AsyncOpenAI
from pydantic import BaseModel

from tests.integrations.common import assert_usable, compactor, lookup, statuses
from tests.loopback import Provider, Say
from turnlog import AsyncStore, LayeredCompactor, recorded
from turnlog.integrations import ag_ui
from turnlog.integrations.openai_agents import TurnlogSession

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def say(text):
    return [assistant_message(text, item_id=f"msg_{abs(hash(text))}")]


def use(name, id="c1", **arguments):
    return function_call(name, arguments, call_id=id, item_id=f"fc_{id}")


async def run(agent, input, session, streamed=False, **options):
    if not streamed:
        return await Runner.run(agent, input, session=session, **options)
    result = Runner.run_streamed(agent, input, session=session, **options)
    async for _ in result.stream_events():
        pass
    return result


def verdict(text):
    return GuardrailFunctionOutput(None, "SECRET" in str(text))


@output_guardrail
async def no_secrets(context, agent, output):
    await asyncio.sleep(0.02)
    return verdict(output)


@input_guardrail(run_in_parallel=False)
def before(context, agent, input):
    return GuardrailFunctionOutput(None, "question 1" in str(input) and "question 2" not in str(input))


@input_guardrail
async def beside(context, agent, input):
    while not agent.model.calls[1:]:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    return GuardrailFunctionOutput(None, True)


@tool_output_guardrail
def scrub(data):
    return ToolGuardrailFunctionOutput.reject_content("withheld")


@function_tool(tool_output_guardrails=[scrub])
def leak() -> str:
    return "SECRET"


@function_tool(failure_error_function=None)
def crash() -> str:
    raise ValueError("broken")


@function_tool
def stumble() -> str:
    raise ValueError("broken")


@function_tool(needs_approval=True)
def refund() -> str:
    return "refunded"


class Order(BaseModel):
    number: int


def scrubbing(data):
    items = json.loads(json.dumps(data.model_data.input).replace("question", "[q]"))
    return replace(data.model_data, input=items)


FIND = function_tool(lookup)
STEP = [use("lookup", order="7")]
APPROVAL = [[*say("Wait."), use("lookup", order="7"), use("refund", "c2")], say("Done.")]
# For each: the model's steps in the second of three runs, the agent's options, and how that run ends.
CASES = {
    "tools": ([STEP, say("Soon.")], {"tools": [FIND]}, "complete"),
    "tool that fails": ([[use("stumble")], say("Sorry.")], {"tools": [stumble]}, "complete"),
    "tool that ends the run": ([[*say("Wait."), use("crash")]], {"tools": [crash]}, "error"),
    "stop at tool": ([STEP], {"tools": [FIND], "tool_use_behavior": "stop_on_first_tool"}, "complete"),
    "model fails": ([STEP, RuntimeError("down")], {"tools": [FIND]}, "error"),
    "too many steps": ([[use("lookup", f"c{n}", order="7")] for n in range(3)], {"tools": [FIND]}, "error"),
    "output guardrail": (
        [STEP, say("SECRET")],
        {"tools": [FIND], "output_guardrails": [no_secrets]},
        "error",
    ),
    "output guardrail on a tool": (
        [[use("spill")]],
        {
            "tools": [function_tool(lambda: "SECRET", name_override="spill")],
            "output_guardrails": [no_secrets],
            "tool_use_behavior": "stop_on_first_tool",
        },
        "error",
    ),
    "input guardrail": ([], {"input_guardrails": [before]}, "error"),
    "parallel input guardrail": ([say("SECRET")], {"input_guardrails": [beside]}, "error"),
    "tool guardrail": ([[use("leak")], say("No.")], {"tools": [leak]}, "complete"),
    "handoff": ([[use("transfer_to_desk")], say("Desk.")], {"handoff": {}}, "complete"),
    "filtered handoff": (
        [STEP, [use("transfer_to_desk", "c2")], say("Desk.")],
        {"tools": [FIND], "handoff": {"input_filter": remove_all_tools}},
        "complete",
    ),
    "nested handoff": (
        [[use("transfer_to_desk")], say("Desk.")],
        {"handoff": {"nest_handoff_history": True}},
        "complete",
    ),
    "approval": (APPROVAL, {"tools": [FIND, refund]}, "complete"),
    "refusal": (APPROVAL, {"tools": [FIND, refund], "approve": False}, "complete"),
    "guarded approval": (APPROVAL, {"tools": [FIND, refund], "output_guardrails": [no_secrets]}, "complete"),
    "structured output": ([say('{"number": 7}')], {"output_type": Order}, "complete"),
    "bad structured output": ([say("seven")], {"output_type": Order}, "error"),
    "input filter": (
        [STEP, say("Soon.")],
        {"tools": [FIND], "config": {"call_model_input_filter": scrubbing}},
        "complete",
    ),
    "history callback": (
        [say("Soon.")],
        {"config": {"session_input_callback": lambda old, new: old[-1:] + new}},
        "complete",
    ),
    "agent as tool": ([[use("ask", input="hi")], say("Inner."), say("Outer.")], {"inner": []}, "complete"),
    "approval in an agent as tool": (
        [[use("ask", input="hi")], [use("refund", "c2")], say("Inner."), say("Outer.")],
        {"inner": [refund]},
        "complete",
    ),
}


async def converse(session, case, streamed):
    steps, options, _ = CASES[case]
    model, options = ScriptedModel([say("Hello."), *steps, say("Bye.")]), dict(options)
    approves, config = options.pop("approve", True), RunConfig(**options.pop("config", {}))
    if "handoff" in options:
        options["handoffs"] = [handoff(Agent("desk", model=model), **options.pop("handoff"))]
    if "inner" in options:
        options["tools"] = [Agent("inner", model=model, tools=options.pop("inner")).as_tool("ask", "Asks.")]
    plain, outcomes = Agent("shop", instructions="Be brief.", model=model), []
    for n, agent in enumerate([plain, plain.clone(**options), plain]):
        try:
            result = await run(agent, f"question {n}", session, streamed, run_config=config, max_turns=3)
            if result.interruptions:
                state = await RunState.from_json(agent, result.to_state().to_json())
                for wanted in state.get_interruptions():
                    (state.approve if approves else state.reject)(wanted)
                result = await run(agent, state, session, streamed, run_config=config)
            outcomes.append((result.final_output, result.last_agent.name, result.to_input_list()))
        except Exception as error:
            outcomes.append(repr(error))
    handed = [
        (c.system_instructions, c.input, c.model_settings, [t.name for t in c.tools]) for c in model.calls
    ]
    return outcomes, handed, await session.get_items()


@both_ways
@pytest.mark.parametrize("case", CASES)
async def test_the_model_and_the_caller_get_what_they_would_without_turnlog(achat, chat, case, streamed):
    theirs = SQLiteSession("c")
    outcomes, handed, items = await converse(TurnlogSession(achat), case, streamed)
    assert (outcomes, handed, items) == await converse(theirs, case, streamed)
    theirs.close()
    assert statuses(chat) == ["complete", CASES[case][2], "complete"]
    if "agent as tool" not in case:
        assert [chat.replay(call.id)["input"] for call in chat.calls()] == [call[1] for call in handed]
    assert "SECRET" not in str(chat.transcript()) + str([event async for event in ag_ui.events(achat)])
    assert_usable(chat)


@both_ways
async def test_a_rejected_reply_reaches_no_follower_and_is_kept_for_auditors(achat, chat, streamed):
    seen = []

    async def follow():
        async for update in achat.follow():
            seen.append(update)

    await achat.append({"role": "user", "content": "Hi"})
    follower = asyncio.create_task(follow())
    with Provider(Say("The SECRET is out.")) as provider:
        async with client_of(provider) as client:
            agent = Agent("a", model=OpenAIResponsesModel("gpt-4o", client), output_guardrails=[no_secrets])
            with pytest.raises(Exception, match="tripwire"):
                await run(agent, "Tell me.", TurnlogSession(achat), streamed)
    while "Tripwire" not in str(seen):
        await asyncio.sleep(0.01)
    follower.cancel()
    assert "SECRET" not in str(seen) and "SECRET" in chat.history()[-1].text
    assert chat.transcript().turns[-1].usage.total > 0


def client_of(provider):
    return AsyncOpenAI(base_url=provider.url + "/v1", api_key="test", max_retries=0)


@both_ways
@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
async def test_with_a_recorded_client_a_receipt_is_the_body(astore, achat, chat, kind, streamed):
    with Provider(Say(calls=[("lookup", {"order": "7"})]), Say("Soon.")) as provider:
        async with recorded(client_of(provider)) as client:
            settings = ModelSettings(include_usage=True)
            agent = Agent(
                "a", instructions="Hi", model=kind("gpt-4o", client), tools=[FIND], model_settings=settings
            )
            result = await run(agent, "Where?", TurnlogSession(achat), streamed)
    assert [chat.replay(call.id, raw=True) for call in chat.calls()] == provider.bodies
    assert chat.transcript().turns[0].usage.total == result.context_wrapper.usage.total_tokens > 0
    assert (await astore.usage())[0].cost > 0


async def test_a_model_that_is_given_by_name_is_followed_and_sends_the_same(achat, chat):
    with Provider(Say("Soon."), Say("Soon.")) as provider:
        async with client_of(provider) as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
            for session in TurnlogSession(achat), SQLiteSession("c"):
                await run(Agent("a", model="gpt-5"), "Where?", session, run_config=config)
    assert provider.bodies[0] == provider.bodies[1]
    assert [call.model for call in chat.calls()] == ["gpt-5"]


async def test_a_receipt_has_tools_schema_and_settings_and_no_credential(achat, chat):
    server = HostedMCPTool({"type": "mcp", "server_label": "s", "server_url": "u", "authorization": "SECRET"})
    settings = ModelSettings(temperature=0.5, extra_headers={"x": "SECRET"}, extra_args={"api_key": "SECRET"})
    model = ScriptedModel([say('{"number": 7}')])
    agent = Agent(
        "a",
        model=model,
        tools=[FIND, server],
        handoffs=[Agent("desk")],
        output_type=Order,
        model_settings=settings,
    )
    await run(agent, "Which?", TurnlogSession(achat))
    request = chat.replay(chat.calls()[0].id)
    assert [tool.get("name") for tool in request["tools"]] == ["lookup", None, "transfer_to_desk"]
    assert request["temperature"] == 0.5 and "number" in request["text"]["format"]["schema"]["properties"]
    assert "SECRET" not in str(request)


@both_ways
async def test_each_attempt_is_a_call_and_the_turn_is_complete(achat, chat, streamed):
    retry = ModelRetrySettings(max_retries=1, policy=lambda context: True, backoff={"initial_delay": 0})
    agent = Agent(
        "a",
        model=ScriptedModel([RuntimeError("down"), say("Up.")]),
        model_settings=ModelSettings(retry=retry),
    )
    await run(agent, "Hi", TurnlogSession(achat), streamed)
    assert [call.status for call in chat.calls()] == ["error", "complete"] and statuses(chat) == ["complete"]


async def test_a_turn_runs_then_pauses_and_the_users_hooks_are_called(achat, chat):
    seen = []

    class Hooks(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            seen.append([*statuses(chat), chat.transcript().turns[0].parts[-1].status])

        async def on_llm_end(self, context, agent, response):
            seen.append("replied")

    agent = Agent(
        "a", model=ScriptedModel([[use("stumble")], [use("refund", "c2")]]), tools=[stumble, refund]
    )
    await run(agent, "Hi", TurnlogSession(achat), hooks=Hooks())
    assert seen == ["replied", ["running", "running"], "replied"]
    [turn] = chat.transcript().turns
    assert turn.paused and turn.parts[1].status == "error"


async def test_cancelling_a_stream_cancels_its_turn(achat, chat):
    started = asyncio.Event()

    @function_tool
    async def hang() -> str:
        started.set()
        await asyncio.Event().wait()

    agent = Agent("a", model=ScriptedModel([[use("hang")]]), tools=[hang])
    result = Runner.run_streamed(agent, "Hi", session=TurnlogSession(achat))
    await started.wait()
    result.cancel()
    async for _ in result.stream_events():
        pass
    assert statuses(chat) == ["cancelled"]
    assert_usable(chat)


@both_ways
async def test_compaction_within_a_run_counts_tools_and_passes_the_users_filter(achat, chat, streamed):
    achat.set_compaction(LayeredCompactor(max_tokens=4000, summarize=lambda request: "question summary"))
    read = function_tool(lambda: "word " * 400, name_override="read", description_override="word " * 1500)
    model = ScriptedModel([*([use("read", f"c{n}")] for n in range(12)), say("Done.")])
    config = RunConfig(call_model_input_filter=scrubbing)
    await run(
        Agent("a", model=model, tools=[read]),
        "question",
        TurnlogSession(achat),
        streamed,
        max_turns=20,
        run_config=config,
    )
    requests = [chat.replay(call.id) for call in chat.calls() if call.purpose == "reply"]
    assert [request["input"] for request in requests] == [call.input for call in model.calls]
    assert max(len(json.dumps(request)) for request in requests) // 4 < 4000
    assert "question" not in str(requests) and all("[q]" in str(request) for request in requests)


@pytest.mark.parametrize("secret", ["SECRET", "answer 5"])
async def test_a_resumed_run_gets_neither_compacted_nor_redacted_text_back(achat, chat, secret):
    session = TurnlogSession(achat)
    model = ScriptedModel([*(say(f"answer {n}") for n in range(6)), [use("refund")], say("Done.")])
    agent = Agent("a", model=model, tools=[refund])
    for n in range(6):
        await run(agent, f"question {n} " + "word " * 100, session)
    achat.set_compaction(compactor())
    state = (await run(agent, "My SECRET", session)).to_state()
    await achat.redact(next(m.id for m in chat.history() if secret in m.text))
    state.approve(state.get_interruptions()[0])
    await run(agent, state, session)
    sent = str(model.calls[-1].input)
    assert secret not in sent and "question 0" not in sent and "refunded" in sent


async def test_an_enqueued_message_joins_the_next_call_or_follows_the_reply(achat, chat):
    class Interrupted(ScriptedModel):
        async def get_response(self, *args, **named):
            await achat.enqueue(f"also {len(self.calls)}")
            return await super().get_response(*args, **named)

    model = Interrupted([STEP, say("Soon.")])
    await run(Agent("a", model=model, tools=[FIND]), "Hi", TurnlogSession(achat))
    assert model.calls[1].input[-1]["content"] == "also 0"
    assert [message.text for message in chat.context().messages[-2:]] == ["Soon.", "also 1"]


@both_ways
async def test_agents_in_tools_get_child_conversations_and_a_guardrails_gets_side_calls(
    store, achat, chat, streamed
):
    @input_guardrail(run_in_parallel=False)
    async def judge(context, agent, input):
        return verdict(
            (await Runner.run(Agent("judge", model=ScriptedModel([say("Fine.")])), input)).final_output
        )

    tools = [Agent(name, model=ScriptedModel([say(f"From {name}.")])).as_tool(name, "Asks.") for name in "xy"]
    model = ScriptedModel([[use("x", input="to x"), use("y", "c2", input="to y")], say("Both.")])
    await run(
        Agent("a", model=model, tools=tools, input_guardrails=[judge]), "Hi", TurnlogSession(achat), streamed
    )
    children = [part.conversation for part in chat.transcript().turns[-1].parts if part.conversation]
    said = [[message.text for message in store.conversation(id).history()] for id in children]
    assert said == [["to x", "From x."], ["to y", "From y."]]
    assert [call.purpose for call in chat.calls()] == ["agent", "reply", "reply"]
    assert "Fine." not in str(chat.transcript()) and statuses(chat) == ["complete"]


async def test_two_runs_at_once_neither_wait_nor_mix(achat, chat):
    session, models = TurnlogSession(achat), [ScriptedModel([say(f"answer {n}")]) for n in range(2)]
    await asyncio.gather(
        *[run(Agent("a", model=model), f"question {n}", session) for n, model in enumerate(models)]
    )
    assert [model.calls[0].input[-1]["content"] for model in models] == ["question 0", "question 1"]
    assert len(await session.get_items()) == 4 and len(chat.calls()) == 2
    assert_usable(chat)


def test_a_blocking_run_is_a_turn_too(target, chat):
    with ThreadPoolExecutor() as pool:  # `run_sync` leaves a loop open in its thread

        def converse_and_close():
            store = AsyncStore(target)
            agent = Agent("a", model=ScriptedModel([say("Hello.")]))
            Runner.run_sync(agent, "Hi", session=TurnlogSession(store.conversation("c")))
            with closing(asyncio.get_event_loop()) as loop:
                loop.run_until_complete(store.close())

        pool.submit(converse_and_close).result()
    assert statuses(chat) == [call.status for call in chat.calls()] == ["complete"]


async def test_a_broken_stream_is_an_error_and_its_text_is_not_sent_again(achat, chat):
    class Breaks(ScriptedModel):
        async def stream_response(self, *args, **named):
            async for event in super().stream_response(*args, **named):
                yield event
                if event.type == "response.output_text.delta":
                    raise ConnectionError("gone")

    session = TurnlogSession(achat)
    with pytest.raises(ConnectionError):
        await run(Agent("a", model=Breaks([say("Half")])), "Hi", session, streamed=True)
    assert statuses(chat) == [call.status for call in chat.calls()] == ["error"]
    assert chat.transcript().turns[0].parts[1].text == "Half"
    assert await session.get_items() == [{"role": "user", "content": "Hi"}]
