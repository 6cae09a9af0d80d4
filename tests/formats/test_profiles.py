"""What servers that imitate OpenAI get, and what one call adds to its request."""

import json
import re

import pytest

from tests.formats.test_properties import messy
from tests.formats.validity import problems
from turnlog import LayeredCompactor, Message, Profile, Store, TurnlogError, formats
from turnlog.formats.profiles import PROFILES, profile_for

CALL = {"id": "call_k3Jd92LmQx71", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
ROUND = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "Any nails?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "Look.", "annotations": []},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "40"},
    {"role": "assistant", "content": "Forty.", "reasoning_content": "Say it."},
]


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def ask(chat, question="Enough?", reply="Yes.", **fields):
    with chat.turn(question) as turn, turn.call(**fields) as call:
        call.complete(reply)
    assert chat.replay(call.id) == call.request
    return call


def alternates(messages):
    roles = [m["role"] for m in messages if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    return all((role == "user") == (index % 2 == 0) for index, role in enumerate(roles))


def after_round(chat, **fields):
    chat.append(ROUND)
    messages = ask(chat, **fields).request["messages"]
    assert [message.body for message in chat.context().messages[:5]] == ROUND
    return messages


def test_mistral_gets_short_ids_one_system_message_and_no_unknown_field(chat):
    system, _, calling, result, reply, _ = after_round(chat, model="mistral-large-latest", system="Be kind.")
    assert system == {"role": "system", "content": "Be kind.\n\nBe brief."}
    assert re.fullmatch("[A-Za-z0-9]{9}", result["tool_call_id"])
    assert calling == {
        "role": "assistant",
        "content": None,
        "tool_calls": [CALL | {"id": result["tool_call_id"]}],
    }
    assert reply == {"role": "assistant", "content": "Forty."}
    kinds = {repair.kind for repair in chat.context().repairs(profile="mistral")}
    assert kinds == {"changed_role", "changed_id", "unknown_field"}


def test_deepseek_gets_reasoning_on_every_reply(chat):
    messages = after_round(chat, model="deepseek-v4-pro")
    assert [m["reasoning_content"] for m in messages if m["role"] == "assistant"] == ["Look.", "Say it."]
    assert messages[0]["role"] == "system"


def test_gemini_gets_a_signature_on_a_foreign_call(chat):
    [call] = after_round(chat, model="gemini-3-flash-preview")[2]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize("name", ["groq", "cerebras"])
def test_a_conversations_profile_comes_before_the_models(store, name):
    messages = after_round(store.conversation("c", profile=name), model="deepseek-v4-pro")
    assert messages[2]["reasoning"] == "Look." and "reasoning_content" not in json.dumps(messages)


def test_with_no_profile_a_valid_history_is_sent_as_it_is(chat):
    assert after_round(chat, model="gpt-5")[:5] == ROUND


@pytest.mark.parametrize(
    ("model", "address", "name"),
    [
        ("deepseek-v4-pro", "https://api.groq.com/openai/v1", "groq"),
        ("mistralai/Devstral-Small", "http://127.0.0.1:8000", "mistral"),
        ("groq/mixtral-8x7b", None, "groq"),
        ("deepseek-r1-distill-llama-70b", None, None),
        ("any", "https://notgroq.com", None),
        (None, None, None),
    ],
)
def test_a_profile_follows_from_the_address_and_then_the_model(model, address, name):
    assert profile_for(model, address) == PROFILES.get(name)


@pytest.mark.parametrize(
    "fields", [{"id_length": 0}, {"overflow_phrases": "full"}, {"overflow_phrases": [""]}]
)
def test_a_bad_profile_is_refused(store, fields):
    with pytest.raises(TurnlogError, match="profile"):
        Profile("mine", **fields)
    with pytest.raises(TurnlogError, match="one of openai"):
        store.conversation("c", profile="mistrel")


@pytest.mark.parametrize("name", ["strict", "mistral", "deepseek", "gemini", "groq"])
def test_any_history_suits_its_profile_warm_or_cold(name):
    profile = PROFILES[name]
    for seed in range(60):
        messages, warm = messy(seed)[0], formats.Renderer("openai-chat", 0, profile)
        for size in range(len(messages) + 1):
            rendering = warm.render(messages[:size])
            assert rendering == formats.Renderer("openai-chat", 0, profile).render(messages[:size]), seed
            bodies = [item.body for item in rendering.items]
            assert not problems({"messages": bodies}, "openai-chat"), seed
            assert alternates(bodies) or not profile.alternating_roles, seed
            assert all(body["role"] != "system" for body in bodies[1:]) or not profile.one_system_message


@pytest.mark.parametrize("summarize", [None, lambda request: "So far."])
def test_with_no_profile_roles_still_alternate_after_compactions(chat, summarize):
    chat.set_compaction(LayeredCompactor(1000, preserve_recent=3, summarize=summarize))
    for number in range(20):
        messages = ask(chat, f"Question {number}. " * (number % 5 * 9 + 1), "Words. " * 60).request[
            "messages"
        ]
        assert alternates(messages)
    assert "Question 0." not in str(messages)


def test_a_joined_system_message_is_erased_with_the_stored_one(chat):
    chat.append(Message.system("The code is 4417."))
    call = ask(chat, system="Be kind.")
    assert call.request["messages"][:-1] == [{"role": "system", "content": "Be kind.\n\nThe code is 4417."}]
    chat.redact(chat.context().messages[0].id)
    assert "4417" not in str(ask(chat, system="Be kind.").request)
    with pytest.raises(TurnlogError) as caught:
        chat.replay(call.id)
    assert caught.value.code == "REDACTED"


@pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
def test_only_the_newest_cache_marks_are_sent_and_diff_ignores_them(store, format):
    chat, mark = store.conversation("c", format=format), {"cache_control": {"type": "ephemeral"}}
    question = {"role": "user", "content": [{"type": "text", "text": text} | mark for text in "AB"]}
    calls = [ask(chat, question, tools=[{"name": "stock"} | mark]) for _ in range(4)]
    marks = [json.dumps(message).count("cache_control") for message in calls[-1].request["messages"]]
    assert marks[::2] == [0, 0, 1, 2]
    diff = chat.diff(calls[-2].id, calls[-1].id)
    assert (diff.cause, diff.removed, diff.shared) == (None, [], 5)


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
@pytest.mark.parametrize("extra", [Message.user("Found: 30 days."), Message.system("Found: 30 days.")])
def test_extra_ends_one_request_and_joins_nothing(store, format, extra):
    chat = store.conversation("c", format=format)
    request = ask(chat, extra=[extra]).request
    assert "Found" in str(request[formats.get(format).history_field][-1]) and not problems(request, format)
    assert "Found" not in str(ask(chat).request) + str(chat.transcript())
    with chat.call(purpose="title", extra=[extra]) as side:
        assert "Found" in str(side.request)
    assert store.verify().ok


def test_extra_follows_the_profile(chat):
    assert alternates(ask(chat, extra=[Message.user("Found.")], profile="strict").request["messages"])


FOUND = {"role": "user", "content": "word " * 4800}


@pytest.mark.parametrize(
    "adding", [{"extra": [FOUND]}, {"edit": lambda request: request["messages"].insert(0, FOUND)}]
)
def test_what_a_call_adds_counts_for_that_request_alone(chat, adding):
    def send(**fields):
        with chat.turn("Go.") as turn, turn.call(**fields) as call:
            size = len(json.dumps(call.request)) // 4
            message = {"role": "assistant", "content": "Done."}
            usage = {"prompt_tokens": size, "completion_tokens": 2}
            call.complete({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
        return size

    chat.append([{"role": role, "content": "word " * 280} for role in ("user", "assistant") * 10])
    chat.set_compaction(LayeredCompactor(10_000, summarize=lambda request: "So far."))
    assert 6000 < send(**adding) < 8000
    assert chat.context().usage.total < 2000
    chat.append(Message.user("word " * 3000))
    send()
    assert [call.purpose for call in chat.calls()].count("summary") == 1


def test_a_pdf_by_address_counts_as_many_pages(store):
    chat = store.conversation("c", format="anthropic")
    source = {"type": "url", "url": "https://example.com/report.pdf"}
    chat.append({"role": "user", "content": [{"type": "document", "source": source}]})
    assert 10_000 < chat.context().usage.total < 30_000
