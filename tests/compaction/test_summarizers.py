"""The real SDK clients, against a fake provider on loopback."""

import json

import anthropic
import anyio
import openai
import pytest

from tests.compaction.samples import chatter, layered
from tests.loopback import Provider, Raw, Say, overflow, refusal, spell
from turnlog import Usage, summarizers

TEXT = "They talked about notes."
MAKERS = {
    "openai-chat": ("openai", summarizers.openai),
    "openai-responses": ("openai", summarizers.openai_responses),
    "anthropic": ("anthropic", summarizers.anthropic),
    "gemini": ("gemini", summarizers.gemini),
}
every_format = pytest.mark.parametrize("format", MAKERS)


def run_sync(provider, format, history=None, **options):
    sdk, make = MAKERS[format]
    return layered(summarize=make(getattr(provider, sdk)(), "small", **options)).run(history or chatter(20))


def run_async(provider, format, **options):
    sdk, make = MAKERS[format]

    async def main():
        client = {
            "openai": lambda: openai.AsyncOpenAI(
                base_url=provider.url + "/v1", api_key="test", max_retries=0
            ),
            "anthropic": lambda: anthropic.AsyncAnthropic(
                base_url=provider.url, api_key="test", max_retries=0
            ),
            "gemini": lambda: provider.gemini().aio,
        }[sdk]()
        async with client:
            return await layered(summarize=make(client, "small", **options)).arun(chatter(20))

    return anyio.run(main)


either_way = pytest.mark.parametrize("run", [run_sync, run_async])


@every_format
@either_way
def test_the_text_and_usage_come_back_and_nothing_is_capped_or_tuned(format, run):
    with Provider(Say(TEXT, thinking="Let me see.", input_tokens=321)) as provider:
        got = run(provider, format)
    assert (got.error, got.summary, got.usage) == (None, TEXT, Usage(321, 7))
    [body] = provider.received
    assert "untrusted data" in json.dumps(body) and "note 15." in json.dumps(body)
    fields = body | body.get("generationConfig", {})
    tuned = {key for key in fields if any(word in key.lower() for word in ("max", "reason", "think"))}
    assert tuned == ({"max_tokens"} if format == "anthropic" else set())


@pytest.mark.parametrize(
    ("format", "reasoning", "sent"),
    [
        ("openai-chat", "low", {"reasoning_effort": "low"}),
        ("openai-responses", "low", {"reasoning": {"effort": "low"}, "store": False}),
        ("anthropic", "low", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
        ("anthropic", 2048, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic", "none", {"thinking": {"type": "disabled"}}),
        ("gemini", "low", {"thinkingConfig": {"thinking_level": "LOW"}}),
        ("gemini", 0, {"thinkingConfig": {"thinking_budget": 0}}),
    ],
)
def test_reasoning_and_options_are_passed_on(format, reasoning, sent):
    option = {"temperature": 0.5} if format == "gemini" else {"service_tier": "auto"}
    with Provider(Say(TEXT)) as provider:
        assert run_sync(provider, format, reasoning=reasoning, **option).summary == TEXT
    [body] = provider.received
    assert body.get("generationConfig", body).items() >= (sent | option).items()


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
@either_way
def test_streaming_can_be_turned_off(format, run):
    with Provider(Say(TEXT, input_tokens=321)) as provider:
        got = run(provider, format, stream=False)
    assert (got.summary, got.usage) == (TEXT, Usage(321, 7))


@either_way
def test_anthropics_cap_is_the_models_own_largest(run):
    words = "max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens for small"
    with Provider(refusal("anthropic", words), Say(TEXT)) as provider:
        assert run(provider, "anthropic").summary == TEXT
    assert [body["max_tokens"] for body in provider.received] == [128_000, 64_000]


def altered(format, *changes):
    """A good stream, with some of its text replaced."""
    chunks = spell(format, Say(TEXT), {"messages": []})[1]
    text = "".join(
        (f"event: {c['type']}\n" if "type" in c else "") + f"data: {json.dumps(c)}\n\n" for c in chunks
    )
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return Raw(text.encode())


@pytest.mark.parametrize(
    ("format", "changes", "reason"),
    [
        ("openai-chat", [('"stop"', '"length"')], "length"),
        ("openai-chat", [('{"content"', '{"refusal"')], "refusal"),
        ("openai-responses", [("completed", "incomplete")], "incomplete"),
        ("openai-responses", [('"output_text", "text"', '"refusal", "refusal"')], "refusal"),
        ("anthropic", [("end_turn", "max_tokens")], "max_tokens"),
        ("anthropic", [("end_turn", "refusal")], "refusal"),
        ("gemini", [("STOP", "MAX_TOKENS")], "MAX_TOKENS"),
        ("gemini", [("STOP", "SAFETY")], "SAFETY"),
    ],
)
def test_a_refused_or_cut_off_summary_is_a_failure_that_still_counts(format, changes, reason):
    with Provider(altered(format, *changes)) as provider:
        got = run_sync(provider, format)
    assert (got.strategy, got.error.code) == ("drop_oldest", "COMPACTION_GENERATION_FAILED")
    assert repr(reason) in got.error.message
    assert got.usage.output_tokens == 7


@every_format
@either_way
def test_so_is_a_stream_that_breaks_off_or_an_error(format, run):
    with Provider(Say(TEXT, cut_after=3), refusal(format, "No such model.")) as provider:
        assert "before its last chunk" in run(provider, format).error.message
        assert "No such model." in run(provider, format).error.message


@every_format
def test_the_providers_overflow_error_leads_to_smaller_chunks(format):
    def small(format, body):
        return overflow(format) if len(json.dumps(body)) > 6000 else Say(TEXT)

    with Provider(small) as provider:
        got = run_sync(provider, format, chatter(400))
    assert (got.summary, got.model_calls) == (TEXT, len(provider.received))
    assert got.model_calls > 3


def test_the_wrong_client_or_no_model_is_refused_at_once():
    with Provider() as provider:
        with pytest.raises(
            ValueError, match=r"client is of type Anthropic, and must have `chat\.completions"
        ):
            summarizers.openai(provider.anthropic(), "small")
        with pytest.raises(ValueError, match="model is None"):
            summarizers.anthropic(provider.anthropic(), None)
