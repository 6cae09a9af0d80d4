"""Which calls of a reply run, what its figures are taken for, and how today's shapes are sent back."""

import pytest

from tests.formats.validity import assert_valid
from tests.scripted import refused
from turnlog import LayeredCompactor, Store, Summary, TurnlogError, Usage

HI, HELLO = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def text(said):
    return {"type": "text", "text": said}


def use(id, **more):
    return {"type": "tool_use", "id": id, "name": "pay", "input": {"sum": 1}, **more}


def result(id, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": "done", **more}


def function_call(id, **more):
    return {"type": "function_call", "call_id": id, "name": "pay", "arguments": '{"sum": 1}', **more}


def claude(content, stop="end_turn", **more):
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, **more}


def completion(stop, *ids, content=None, **more):
    calls = [{"id": id, "type": "custom", "custom": {"name": "sql", "input": "DELETE FROM t"}} for id in ids]
    message = {"role": "assistant", "content": content} | ({"tool_calls": calls} if ids else {})
    return {"choices": [{"message": message, "finish_reason": stop}], **more}


def response(*output, reason=None, **more):
    ending = {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {}
    return {"object": "response", "status": "completed", "output": list(output), **ending, **more}


def candidate(stop, *ids, **more):
    parts = [{"functionCall": {"id": id, "name": "pay", "args": {}}} for id in ids]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": stop}], **more}


def play(chat, reply, prompt="Go", output="done"):
    """One turn of one call, whose tools are run."""
    with chat.turn(prompt) as turn:
        with turn.call(model="asked") as call:
            call.complete(reply)
        for wanted in call.tool_calls:
            with turn.tool(wanted) as tool:
                tool.complete(output)
    return call


SHELL = {"type": "shell_call", "call_id": "s", "action": {}, "environment": {"type": "container_reference"}}
SHELL_OUTPUT = {"type": "shell_call_output", "call_id": "s", "output": []}


@pytest.mark.parametrize(
    ("format", "reply", "ids"),
    [
        ("anthropic", claude([use("a"), use("b")], "tool_use"), ["a", "b"]),
        *[
            ("anthropic", claude([use("a"), use("b")], stop), [])
            for stop in ("max_tokens", "refusal", "pause_turn", "server_timeout", "never heard of")
        ],
        ("anthropic", claude([use("a"), FALLBACK, use("b")], "tool_use"), ["b"]),
        ("openai-chat", completion("stop", "a"), ["a"]),
        ("openai-chat", completion("length", "a", "b"), ["a"]),
        ("openai-chat", completion("content_filter", "a", "b"), []),
        ("openai-responses", response(function_call("a"), function_call("b", status="incomplete")), ["a"]),
        ("openai-responses", response(function_call("a"), SAID, reason="max_output_tokens"), ["a"]),
        ("openai-responses", response(function_call("a"), reason="max_output_tokens"), []),
        ("openai-responses", response(function_call("a"), SHELL, SHELL_OUTPUT, SAID), ["a"]),
        ("gemini", candidate("STOP", "a"), ["a"]),
        ("gemini", candidate("MAX_TOKENS", "a"), []),
        ("gemini", candidate("UNEXPECTED_TOOL_CALL", "a"), []),
    ],
)
def test_only_a_whole_wanted_call_runs_even_after_a_restart(tmp_path, format, reply, ids):
    with Store(tmp_path / "s.db") as store, store.conversation("c", format=format).turn("Go") as turn:
        with turn.call(model="m") as call:
            call.complete(reply)
        with pytest.raises(ConnectionError), turn.call(model="m"):
            raise ConnectionError
        assert [wanted.id for wanted in call.tool_calls] == ids
        turn.pause()
    with Store(tmp_path / "s.db") as store, store.conversation("c", format=format).resume(turn.id) as turn:
        assert [wanted.id for wanted in turn.pending()] == ids


def test_the_model_is_told_that_a_withheld_call_did_not_run(store):
    chat = store.conversation("c", format="anthropic")
    assert play(chat, claude([use("a")], "refusal")).stop_reason == "refusal"
    assert "not executed" in chat.context().render()["messages"][-1]["content"][0]["content"]


@pytest.mark.parametrize(
    ("format", "reply", "code"),
    [
        ("anthropic", claude([], "refusal"), "PROVIDER_ERROR"),
        ("anthropic", claude([], "model_context_window_exceeded"), "CONTEXT_OVERFLOW"),
        ("openai-chat", completion("content_filter", content=""), "PROVIDER_ERROR"),
        ("openai-chat", completion("tool_calls"), "PROVIDER_ERROR"),
        ("openai-responses", response({"type": "reasoning"}, reason="content_filter"), "PROVIDER_ERROR"),
        ("gemini", candidate("MALFORMED_FUNCTION_CALL"), "PROVIDER_ERROR"),
        ("gemini", {"candidates": []}, "PROVIDER_ERROR"),
    ],
)
def test_a_blocked_reply_is_no_empty_success(store, format, reply, code):
    chat = store.conversation("c", format=format)
    with pytest.raises(TurnlogError) as raised:
        play(chat, reply)
    assert (raised.value.code, chat.calls()[0].status, len(chat.history())) == (code, "error", 1)


def fragment(index, id=None, name=None, arguments=""):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


ONE, TWO = [("a", "f", {"x": 1})], [("a", "f", {"x": 1}), ("b", "f", {"x": 2})]


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([(0, "a", "f"), (0, "b", None, '{"x":'), (0, "c", None, "1}")], ONE),
        ([(0, "a", "f"), (0, "b", "f", '{"x":'), (0, "c", "f", "1}")], ONE),
        ([(0, "a", "f"), (1, None, None, '{"x":'), (2, None, None, "1}")], ONE),
        ([(0, "a", "f", '{"x":'), (1, "a", None, "1}")], ONE),
        ([(0, "a", "f"), (1, "a", "f", '{"x":1}')], ONE),
        ([(0, "a", "f", '{"x":1}'), (1, "a", "f"), (1, None, None, '{"x":1}')], ONE),
        ([(0, "a", "f", '{"x":'), (0, None, None, "1}"), (0, "a", "f", '{"x":1}')], ONE),
        ([(0, "a", "f", '{"x":1}'), (0, "b", "f"), (0, None, None, '{"x":2}')], TWO),
        ([(0, "a", "f"), (1, "b", "f"), (0, "b", None, '{"x":2}'), (0, "a", None, '{"x":1}')], TWO),
        ([(0, "a", "f"), (1, "b", "f"), (1, None, None, '{"x":2}'), (0, None, None, '{"x":1}')], TWO),
        ([(0, "a", "f", '{"x":1}'), (0, "b", "f", '{"x":1}')], [*ONE, ("b", "f", {"x": 1})]),
    ],
)
def test_calls_whose_ids_or_indexes_slip_are_assembled(store, fragments, calls):
    with store.conversation("c").turn("Go") as turn, turn.call(model="m") as call:
        for fields in fragments:
            call.feed({"choices": [{"delta": {"tool_calls": [fragment(*fields)]}}]})
        call.feed({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})
        assert call.stop_reason == "tool_calls"
    assert [(wanted.id, wanted.name, wanted.arguments) for wanted in call.tool_calls] == calls


def test_anthropic_blocks_that_share_an_index_or_come_twice(store):
    chat = store.conversation("c", format="anthropic")
    with chat.turn("Go") as turn, turn.call(model="m") as call:
        for index, block in (0, text("Paying.")), (0, use("a")), (1, use("b")), (2, use("b")):
            call.feed({"type": "content_block_start", "index": index, "content_block": block})
            call.feed({"type": "content_block_stop", "index": index})
        call.feed({"type": "message_stop"})
    assert chat.history()[1].body["content"] == [text("Paying."), use("a"), use("b")]


def test_what_a_bill_needs_outlives_a_redaction(store):
    chat = store.conversation("c", format="anthropic")
    usage = {
        "input_tokens": 1,
        "output_tokens": 9,
        "cache_creation_input_tokens": 20,
        "service_tier": "batch",
    }
    usage |= {"cache_read_input_tokens": 300, "output_tokens_details": {"thinking_tokens": 4}}
    play(chat, claude([text("secret")], id="msg_1", model="served", usage=usage))
    play(chat, "Just text.")
    chat.redact(chat.history()[1].id)
    first, second = chat.calls()
    assert (first.model, first.response_id, first.raw_usage) == ("served", "msg_1", usage)
    assert (first.usage, second.model) == (Usage(321, 9, 300, 20, 4), "asked")


@pytest.mark.parametrize(("passes", "low", "high"), [([1000, 2000, 3000], 3000, 3100), ([], 0, 200)])
def test_a_loops_total_is_not_the_windows_size(store, passes, low, high):
    chat = store.conversation("c", format="anthropic")
    iterations = [{"type": "message", "input_tokens": size, "output_tokens": 5} for size in passes]
    play(chat, claude([*SEARCH, text("Found.")], usage={"input_tokens": 6000, "iterations": iterations}))
    assert low < chat.context().usage.total < high
    assert chat.calls()[0].usage.input_tokens == 6000


@pytest.mark.parametrize(("counted", "expected"), [(50, 1000), (700, 700), (3000, 3000)])
def test_a_count_far_below_what_was_sent_is_not_believed(store, counted, expected):
    chat = store.conversation("c")
    play(chat, completion("stop", content="ok", usage={"prompt_tokens": counted}), "any " * 1000)
    assert chat.context().usage.total == pytest.approx(expected, abs=10)


def test_a_count_that_leaves_out_earlier_thinking_is_believed(store):
    chat = store.conversation("c")
    chat.append([HI, HELLO | {"reasoning_content": "Hm. " * 5000}])
    play(chat, completion("stop", content="ok", usage={"prompt_tokens": 20}))
    assert chat.context().usage.total < 30


@pytest.mark.parametrize(
    "thinking",
    ["<think>Hm.</think>", "Hm.\n</think>\n", " [THINK]Hm.[/THINK]", "<seed:think>Hm.</seed:think>\n", ""],
)
def test_a_summarisers_thinking_is_not_its_summary(store, thinking):
    summary = "They asked what <think> and </think> mean."
    answer = Summary(thinking + summary, model="small")
    chat = store.conversation("c")
    chat.set_compaction(LayeredCompactor(max_tokens=9000, summarize=lambda _: answer))
    for _ in range(6):
        play(chat, "word " * 50)
    chat.compact()
    assert chat.context().messages[0].text == f"[Conversation Summary]\n{summary}"
    assert chat.calls()[-1].model == "small"


@pytest.mark.parametrize(
    ("format", "history"),
    [
        (
            "anthropic",
            [HI, {"role": "assistant", "content": SEARCH}, {"role": "system", "content": "Go."}, HELLO],
        ),
        ("anthropic", [{"role": "system", "output_config": {"effort": "low"}}, HI, HELLO]),
        (
            "anthropic",
            [
                HI,
                {"role": "assistant", "content": [use("a")]},
                {"role": "user", "content": [result("a", status="running")]},
                {"role": "assistant", "content": [use("b")]},
                {"role": "user", "content": [result("b"), result("a", status="completed")]},
            ],
        ),
        (
            "openai-responses",
            [
                *[HI, function_call("a", **{"async": True}), HI, HELLO],
                {"type": "function_call_output", "call_id": "a", "output": "done"},
                {"type": "function_call_output", "name": "notify", "output": "Mail came."},
            ],
        ),
    ],
)
def test_a_valid_history_is_sent_as_it_is_and_can_be_translated(store, format, history):
    chat = store.conversation("c", format=format)
    chat.append(history)
    context = chat.context()
    assert (list(context.render().values()), context.repairs()) == ([history], [])
    assert_valid(context.render("openai-chat"), "openai-chat")


def test_what_a_fallback_replaced_is_not_sent_back(store):
    chat = store.conversation("c", format="anthropic")
    thinking = {"type": "thinking", "thinking": "t", "signature": "s"}
    play(chat, claude([thinking, text("So"), use("a"), SEARCH[0], FALLBACK, use("b")], "tool_use"))
    _, reply, results = chat.context().render()["messages"]
    assert (reply["content"], results["content"]) == ([text("So"), FALLBACK, use("b")], [result("b")])
    assert [repair.kind for repair in chat.context().repairs()] == ["declined"]


def test_a_signed_compaction_is_sent_in_place_of_what_it_summarises(store):
    chat, block = store.conversation("c", format="anthropic"), {"type": "compaction", "content": "S"}
    play(chat, claude([block], "compaction"))
    assert len(chat.context().render()["messages"]) == 2
    play(chat, claude([block | {"signature": "s"}], "compaction"))
    play(chat, "Hello", "Hi")
    sent = [{"role": "assistant", "content": [block | {"signature": "s"}]}, HI]
    assert chat.replay(chat.calls()[-1].id)["messages"] == sent


def test_a_result_repeats_its_calls_toolset_or_caller(store):
    chat = store.conversation("a", format="anthropic")
    play(chat, claude([use("a", toolset_name="browser")], "tool_use"))
    assert chat.history()[-1].body["content"] == [result("a", toolset_name="browser")]
    chat, caller = store.conversation("b", format="openai-responses"), {"type": "program", "caller_id": "p"}
    play(chat, response(function_call("a", caller=caller)))
    assert chat.history()[-1].body["caller"] == caller


def test_a_tools_image_follows_its_chat_completions_result(store):
    chat, image = store.conversation("c"), {"type": "image_url", "image_url": {"url": "https://a.example/b"}}
    play(chat, completion("tool_calls", "a"), output=[text("shot"), image])
    *_, answer, seam, moved = chat.context().render()["messages"]
    assert seam["role"] == "assistant"  # some servers refuse a user's message right after a result
    assert (answer["content"], moved["content"][-1]) == ("shot", image)


@pytest.mark.parametrize(
    ("format", "empty"),
    [
        ("openai-chat", {"choices": [{"message": {"role": "assistant", "content": None}}]}),
        ("anthropic", {"type": "message", "role": "assistant", "content": [], "stop_reason": None}),
        ("openai-responses", {"object": "response", "output": []}),
    ],
)
def test_a_response_with_no_content_and_no_stop_reason_is_no_success(store, format, empty):
    chat = store.conversation("c", format=format)
    with refused("PROVIDER_ERROR", "empty"), chat.turn("Hi") as turn, turn.call(model="m") as call:
        call.complete(empty)
    assert [info.status for info in chat.calls()] == ["error"]
