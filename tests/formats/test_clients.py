"""The real SDK clients against a loopback provider: what it received is what `replay` gives."""

import re
from itertools import count, pairwise, permutations
from pathlib import Path

import pytest

from tests.formats.samples import FORMATS
from tests.loopback import Provider, Say, overflow, refusal
from turnlog import LayeredCompactor, PromptCompactor

FIELDS = {
    "openai-chat": {"model": "m"},
    "openai-responses": {"model": "m"},
    "anthropic": {"model": "m", "max_tokens": 99},
    "gemini": {"generationConfig": {"maxOutputTokens": 99}},
}
COMPACTORS = {
    "layered": lambda: LayeredCompactor(1200, max_tool_result_chars=300, summarize=lambda request: "So far."),
    "dropping": lambda: LayeredCompactor(1200),
    "prompt": lambda: PromptCompactor(lambda request: "So far.", "Summarise.", 1000),
}


def sender(provider, format, streamed=False):
    if format == "gemini":
        models = provider.gemini().models
        create = models.generate_content_stream if streamed else models.generate_content
        return lambda request: create(
            model="m", contents="-", config={"http_options": {"extra_body": request}}
        )
    if format == "anthropic":
        api = provider.anthropic().messages
    else:
        api = (
            provider.openai().responses
            if format == "openai-responses"
            else provider.openai().chat.completions
        )
    return lambda request: api.create(**request)


def converse(chat, provider, format, text, streamed=False, system="Be brief."):
    """One turn with its tool loop. Parallel tools finish in reverse."""
    send = sender(provider, format, streamed)
    fields = FIELDS[format] | ({"stream": True} if streamed and format != "gemini" else {})
    with chat.turn(text) as turn:
        while True:
            with turn.call(format=format, system=system, **fields) as call:
                answer = send(call.request)
                if streamed:
                    for chunk in answer:
                        call.feed(chunk)
                else:
                    call.complete(answer)
            if not call.tool_calls:
                return
            for wanted in reversed(call.tool_calls):
                with turn.tool(wanted) as tool:
                    tool.complete(f"About {wanted.arguments['q']}: " + "lorem ipsum " * 40)


def agent(steps=3):
    """A model that thinks, makes two calls in each of so many steps, and then answers."""
    turns = count(1)

    def answer(format, body):
        n = next(turns)
        calls = [("look", {"q": f"{n}a"}), ("look", {"q": f"{n}b"})] if n % (steps + 1) else []
        return Say(f"This is reply number {n}.", calls, thinking="Let me think about it.")

    return answer


def assert_replays(chat, provider):
    assert [chat.replay(call.id) for call in chat.calls() if call.purpose == "reply"] == provider.received


def compactions(chat):
    return [
        event.status for event in chat.events() if event.kind == "compaction" and event.status != "running"
    ]


@pytest.mark.parametrize("compactor", COMPACTORS)
@pytest.mark.parametrize("format", FORMATS)
def test_a_tool_loop_that_compacts_replays_as_it_was_received(store, format, compactor):
    chat = store.conversation("c", format=format)
    chat.set_compaction(COMPACTORS[compactor]())
    with Provider(agent()) as provider:
        for number in range(3):
            converse(chat, provider, format, f"Question {number}", streamed=number == 1)
    assert set(compactions(chat)) == {"complete"}
    assert all(f"Question {at // 4}" in str(body) for at, body in enumerate(provider.received))
    assert {message.format for message in chat.context().messages} == {format}
    assert_replays(chat, provider)
    assert store.verify().ok


@pytest.mark.parametrize(("first", "second"), list(permutations(FORMATS, 2)))
def test_a_change_of_provider_replays_as_it_was_received(store, first, second):
    chat = store.conversation("c", format=first)
    chat.set_compaction(LayeredCompactor(3000, summarize=lambda request: "So far."))
    with Provider(agent(steps=2)) as provider:
        for format in (first, second, first, second):
            converse(chat, provider, format, "Go on")
    assert "About 1a" in str(provider.received[3]) and set(compactions(chat)) == {"complete"}
    assert_replays(chat, provider)


@pytest.mark.parametrize("format", FORMATS)
def test_staying_with_one_provider_needs_no_repair_and_keeps_the_prefix(store, format):
    chat = store.conversation("c", format=format)
    with Provider(agent()) as provider:
        converse(chat, provider, format, "One")
        converse(chat, provider, format, "Two", streamed=True)
    histories = [body.get("messages") or body.get("input") or body["contents"] for body in provider.received]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(histories))
    assert str(histories[-1]).count("Let me think") == 7
    assert chat.context().repairs() == []


def test_gemini_results_without_ids_are_sent_in_the_order_of_their_calls(store):
    chat = store.conversation("c", format="gemini")
    with Provider(agent(steps=1)) as provider:
        converse(chat, provider, "gemini", "Go")
    _, calls, responses = provider.received[1]["contents"]
    assert calls["parts"][2]["thoughtSignature"] == "c2ln+/+/bmVk"
    answers = [part["functionResponse"] for part in responses["parts"]]
    assert [(*answer, answer["response"]["output"][:8]) for answer in answers] == [
        ("name", "response", "About 1a"),
        ("name", "response", "About 1b"),
    ]
    results = [block["content"][:8] for block in chat.context().render("anthropic")["messages"][2]["content"]]
    assert results == ["About 1a", "About 1b"]


def test_a_new_system_prompt_leaves_out_earlier_thinking_from_then_on(store):
    chat = store.conversation("c", format="anthropic")
    with Provider(agent(steps=0)) as provider:
        for system in ("Be brief.", "Be brief.", "Be kind.", "Be kind."):
            converse(chat, provider, "anthropic", "Go on", system=system)
    assert [str(body).count("Let me think") for body in provider.received] == [0, 1, 0, 1]
    assert [repair.kind for repair in chat.context().repairs()] == ["stale_thinking"] * 2


def test_moving_a_cache_mark_keeps_thinking(store):
    def mark(request):
        last = request["messages"][-1]
        last["content"] = [{"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}]

    chat = store.conversation("c", format="anthropic")
    thinking = {"type": "thinking", "thinking": "Hmm", "signature": "sealed"}
    for _ in range(3):
        with chat.turn("Go on") as turn, turn.call(edit=mark) as call:
            call.complete({"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes"}]})
    assert str(call.request).count("Hmm") == 2


@pytest.mark.parametrize("format", FORMATS)
def test_an_overflow_is_recorded_and_makes_the_next_call_compact(store, format):
    chat = store.conversation("c", format=format)
    chat.set_compaction(LayeredCompactor(100_000, summarize=lambda request: "So far."))
    script = [
        *[Say("Some words. " * 20)] * 4,
        refusal(format, "Too many tokens per minute"),
        overflow(format),
    ]
    with Provider(*script, Say("Done")) as provider:
        for _ in range(4):
            converse(chat, provider, format, "Go on")
        for _ in range(2):
            with pytest.raises(Exception, match="400"):
                converse(chat, provider, format, "Go on")
        assert [call.error.code == "CONTEXT_OVERFLOW" for call in chat.calls()[-2:]] == [False, True]
        assert compactions(chat) == []
        converse(chat, provider, format, "Go on")
    assert "So far." in str(provider.received[-1])


@pytest.mark.parametrize("format", ["anthropic", "gemini"])
def test_a_retry_after_a_cut_stream_does_not_end_with_the_models_words(store, format):
    chat = store.conversation("c", format=format)
    field = "contents" if format == "gemini" else "messages"
    with (
        Provider(
            Say("It was a dark night", cut_after=3 if format == "anthropic" else 1), Say("and stormy.")
        ) as provider,
        chat.turn("Tell a story") as turn,
    ):
        fields = FIELDS[format] | ({"stream": True} if format == "anthropic" else {})
        with pytest.raises(Exception, match="last chunk"), turn.call(**fields) as call:
            for chunk in sender(provider, format, streamed=True)(call.request):
                call.feed(chunk)
        with turn.call(**FIELDS[format]) as call:
            call.complete(sender(provider, format)(call.request))
    history = provider.received[1][field]
    assert "It was a" in str(history[1]) and history[2]["role"] == "user"
    assert chat.context().render()[field][:3] == history
    assert_replays(chat, provider)


def test_the_loops_in_the_docs_run(store):
    page = (Path(__file__).parents[2] / "docs/reference/providers.md").read_text()
    loops = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    assert len(loops) == 4
    for number, loop in enumerate(loops):
        with Provider(
            Say(calls=[("look", {"q": 1})] * ("tool_calls" in loop), text="Wait."), Say("Done.")
        ) as provider:
            clients = {
                "openai": provider.openai(),
                "claude": provider.anthropic(),
            }
            names = {
                "store": store,
                "model": "m",
                "tools": [],
                "run": lambda name, arguments: "found",
                **clients,
            }
            exec(loop.replace("c-42", f"c-{number}"), names)
        assert_replays(names["chat"], provider)
        assert len(provider.received) == 1 + ("tool_calls" in loop)
