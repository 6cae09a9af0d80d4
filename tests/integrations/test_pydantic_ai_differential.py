"""The same agent with and without the adapter: the provider and the caller get the same."""

import copy
import json
from dataclasses import replace

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, NativeOutput, PromptedOutput, Tool
from pydantic_ai.capabilities import CompactionThreshold, Hooks, ProcessHistory
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.messages import TextPart, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness import GuardrailResult, InputGuardrail, OutputGuardrail, StreamGuardrail, compaction
from pydantic_ai_harness.guardrails import OutputBlocked

from tests.integrations.common import assert_usable, lookup, statuses
from tests.loopback import Provider, Say
from turnlog import recorded
from turnlog.integrations.pydantic_ai import TurnlogCapability

pytestmark = pytest.mark.anyio
QUESTIONS = [f"question {n}, from PRIVATE" for n in range(5)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Verdict(BaseModel):
    ok: bool


def script():
    """It looks up two orders for a question. Its first answer has a word that must not be shown."""
    asked = set()

    def answer(format, body):
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        text = json.dumps(body["messages"])
        question = max((q for q in range(5) if f"question {q}" in text), default=None)
        if not tools:
            return Say("They asked about orders.")
        if (question, "tools") not in asked:
            asked.add((question, "tools"))
            return Say(calls=[("lookup", {"order": f"{question}{x}"}) for x in "ab"])
        if "final_result" in tools:
            return Say(calls=[("final_result", {"ok": True})])
        if "response_format" in body:
            return Say('{"ok": true}')
        is_first = question not in asked
        asked.add(question)
        return Say(f"Answer {question} is UNFIT." if is_first else f"Answer {question} is fine.")

    return answer


def scrub(messages):
    def clean(part):
        is_prompt = isinstance(part, UserPromptPart)
        return replace(part, content=part.content.replace("PRIVATE", "someone")) if is_prompt else part

    return [replace(message, parts=list(map(clean, message.parts))) for message in messages]


def shorten_in_place(messages):
    for part in [part for message in messages[:-1] for part in message.parts]:
        if part.part_kind == "tool-return":
            part.content = part.content[:8]
    return messages


def last_two_questions(messages):
    starts = [at for at, m in enumerate(messages) if isinstance(m.parts[-1], UserPromptPart)]
    return messages[starts[-2:][0] :]


def remind(ctx, request_context):
    last = request_context.messages[-1]
    reminded = replace(last, parts=[*last.parts, UserPromptPart("Be kind.")])
    return replace(request_context, messages=[*request_context.messages[:-1], reminded])


def if_unfit(act):
    def hook(ctx, *, request_context, response):
        return act(response) if "UNFIT" in (response.text or "") else response

    return Hooks(after_model_request=hook)


def raising(error):
    def act(_):
        raise error

    return act


def guard(verdict):
    return lambda given: verdict if "UNFIT" in str(given) else GuardrailResult.allow()


def validate(output: str) -> str:
    if "UNFIT" in output:
        raise ModelRetry("Say it better.")
    return output


def compacting(strategy):
    return {"capabilities": [CompactionThreshold(tokens=500), strategy]}


def having(*capabilities, **options):
    return {"capabilities": list(capabilities), **options}


CASES = {
    "plain": having,
    "a processor that copies": lambda: having(ProcessHistory(lambda messages: copy.deepcopy(messages))),
    "a processor that trims": lambda: having(ProcessHistory(last_two_questions)),
    "a processor that works in place": lambda: having(ProcessHistory(shorten_in_place)),
    "a processor that scrubs": lambda: having(ProcessHistory(scrub), hides="PRIVATE"),
    "a change for one request": lambda: having(Hooks(before_model_request=remind), hides="Be kind"),
    "a sliding window": lambda: compacting(compaction.SlidingWindowCompaction(keep_messages=4)),
    "cleared results": lambda: compacting(compaction.ClearToolResults(keep_pairs=1, clear_tool_inputs=True)),
    "summaries": lambda: compacting(compaction.SummarizingCompaction(keep_messages=2)),
    "summaries in context": lambda: compacting(compaction.InContextCompaction()),
    "clamping": lambda: having(
        compaction.ClampOversizedMessages(max_part_chars=15, keep_head_chars=3, keep_tail_chars=3)
    ),
    "warnings": lambda: having(compaction.WarnNearLimits(max_context_tokens=400)),
    "a validator that retries": lambda: having(validator=validate, hides="UNFIT"),
    "a validator that rewrites": lambda: having(validator=lambda text: text[:8], hides="UNFIT"),
    "a hook that replaces": lambda: having(
        if_unfit(lambda response: replace(response, parts=[TextPart("Withheld.")])), hides="UNFIT"
    ),
    "a hook that retries": lambda: having(if_unfit(raising(ModelRetry("Again."))), hides="UNFIT"),
    "a hook that discards": lambda: having(if_unfit(raising(RetryModelRequest())), hides="UNFIT"),
    "an input guardrail": lambda: having(
        InputGuardrail(guard=lambda text: GuardrailResult.replace(text[:10])), hides="PRIVATE"
    ),
    "an input guardrail that blocks": lambda: having(
        InputGuardrail(guard=lambda text: GuardrailResult.block("No.") if "1" in text else True)
    ),
    "an output guardrail": lambda: having(
        OutputGuardrail(guard=guard(GuardrailResult.replace("Withheld."))), hides="UNFIT"
    ),
    "an approval": lambda: having(approval=True, output_type=[str, DeferredToolRequests]),
    "output by a tool": lambda: having(output_type=Verdict),
    "native output": lambda: having(output_type=NativeOutput(Verdict)),
    "prompted output": lambda: having(output_type=PromptedOutput(Verdict)),
}


async def ignore(ctx, events):
    async for _ in events:
        pass


class Side:
    def __init__(
        self, provider, chat, *, capabilities, hides=None, approval=False, validator=None, **options
    ):
        client = recorded(openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test", max_retries=0))
        self.agent = Agent(
            OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
            system_prompt="You run a shop.",
            instructions="Be brief.",
            tools=[Tool(lookup, requires_approval=approval)],
            capabilities=[*capabilities, *([TurnlogCapability(chat)] if chat else [])],
            **options,
        )
        if validator:
            self.agent.output_validator(validator)
        self.keeps_history, self.history, self.hides = chat is None, None, hides

    async def ask(self, question=None, **options):
        result = await self.agent.run(question, message_history=self.history, **options)
        self.history = result.all_messages() if self.keeps_history else None
        if isinstance(result.output, DeferredToolRequests):
            results = result.output.build_results(approve_all=True)
            return await self.ask(deferred_tool_results=results, **options)
        return result.output


def shown(chat):
    return str([part.text for turn in chat.transcript().turns for part in turn.parts])


@pytest.fixture
def achat(astore):
    return astore.conversation("c", format="pydantic-ai")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("case", CASES)
async def test_the_provider_and_the_caller_get_the_same(achat, chat, case, streamed):
    got, options = [], {"event_stream_handler": ignore} if streamed else {}
    for kept in (None, achat):
        with Provider(script()) as provider:
            side = Side(provider, kept, **CASES[case]())
            got.append(([await side.ask(question, **options) for question in QUESTIONS], provider.received))
    assert got[1] == got[0]
    assert [chat.replay(call.id, raw=True) for call in chat.calls()] == provider.bodies
    assert all(call.status == "complete" and call.usage.total for call in chat.calls())
    assert statuses(chat) == ["complete"] * len(QUESTIONS)
    assert not side.hides or side.hides not in shown(chat)
    assert all(f"question {n}" in shown(chat) for n in range(5))
    assert all(output in shown(chat) for output in got[1][0] if isinstance(output, str))
    assert_usable(chat)


@pytest.mark.parametrize("verdict", [GuardrailResult.block("No."), GuardrailResult.replace(TextPart("No."))])
async def test_what_a_guardrail_holds_back_from_a_stream_is_not_shown(achat, chat, verdict):
    with Provider(script()) as provider:
        side = Side(provider, achat, capabilities=[StreamGuardrail(guard=guard(verdict))])
        try:
            async with side.agent.run_stream(QUESTIONS[0]) as run:
                [_ async for _ in run.stream_text()]
        except OutputBlocked:
            assert statuses(chat) == ["error"]
        else:
            assert statuses(chat) == ["complete"] and "No." in shown(chat)
    assert "UNFIT" not in shown(chat)


async def test_a_blocked_output_is_an_error_that_costs_what_it_cost(achat, chat):
    with Provider(script()) as provider, pytest.raises(OutputBlocked):
        blocking = OutputGuardrail(guard=guard(GuardrailResult.block("No.")))
        await Side(provider, achat, capabilities=[blocking]).ask(QUESTIONS[0])
    assert statuses(chat) == ["error"] and "UNFIT" not in shown(chat)
    assert "UNFIT" in str(chat.history()[-1].body)
    assert [bool(call.usage.total) for call in chat.calls()] == [True, True]
