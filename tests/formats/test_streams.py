"""Recorded streams assemble as the provider's SDK assembles them, and may be cut anywhere."""

import json

import pytest

from tests.formats.samples import FORMATS
from tests.formats.validity import assert_valid
from tests.loopback import Provider, Raw, Say
from tests.shared_data import shared
from turnlog import Store, TurnlogError, Usage

HELLO = [{"role": "user", "content": "Hello"}]


def recordings(format):
    paths = sorted(shared("corpus/streams").glob(f"{format}--*.sse"))
    assert len(paths) >= 8
    return paths


def chunks_of(path):
    lines = [line[5:].strip() for line in path.read_bytes().splitlines() if line.startswith(b"data:")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def stored(store, format, chunks=None, whole=None):
    """The bodies, usage and stop reason that a call stores."""
    chat = store.conversation(str(len(store.conversations(limit=1000))), format=format)
    with chat.turn("Hello") as turn, turn.call(model="m") as call:
        for chunk in chunks or ():
            call.feed(chunk)
        if whole:
            call.complete(whole)
    [info] = chat.calls()
    return [message.body for message in chat.history()[1:]], info.usage, info.stop_reason


def bare(value):
    """Without nulls, which SDKs add freely, and the `index` that openai's assembler leaves on a call."""
    if isinstance(value, dict):
        return {key: bare(item) for key, item in value.items() if item is not None and key != "index"}
    return [bare(item) for item in value] if isinstance(value, list) else value


def by_openai_chat(provider):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    chunks = list(provider.openai().chat.completions.create(model="m", messages=HELLO, stream=True))
    for chunk in chunks:
        state.handle_chunk(chunk)
    whole = state.current_completion_snapshot
    whole.choices[0].message.role = "assistant"  # it joins a role that a server repeats in every chunk
    message = whole.choices[0].message.to_dict()
    thought = getattr(whole.usage.completion_tokens_details, "reasoning_tokens", 0) or 0
    usage = Usage(whole.usage.prompt_tokens, whole.usage.completion_tokens, reasoning_tokens=thought)
    return chunks, whole, ([message], usage, whole.choices[0].finish_reason)


def by_openai_responses(provider):
    with provider.openai().responses.stream(model="m", input=HELLO) as stream:
        chunks, whole = list(stream), stream.get_final_response()
    usage = whole.usage
    cache, thought = usage.input_tokens_details, usage.output_tokens_details.reasoning_tokens
    counted = Usage(
        usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens or 0, thought
    )
    return chunks, whole, (whole.to_dict(warnings=False)["output"], counted, whole.status)


def by_anthropic(provider):
    with provider.anthropic().beta.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
        chunks, whole = list(stream), stream.get_final_message()
    usage = Usage()
    for part in [whole.usage, *[one for one in whole.usage.iterations or () if one.type == "compaction"]]:
        cached, written = part.cache_read_input_tokens or 0, part.cache_creation_input_tokens or 0
        thought = getattr(getattr(part, "output_tokens_details", None), "thinking_tokens", 0)
        usage += Usage(part.input_tokens + cached + written, part.output_tokens, cached, written, thought)
    message = {"role": "assistant", "content": whole.to_dict(warnings=False)["content"]}
    return chunks, whole, ([message], usage, whole.stop_reason)


@pytest.mark.parametrize(
    ("format", "by_sdk"),
    [("openai-chat", by_openai_chat), ("openai-responses", by_openai_responses), ("anthropic", by_anthropic)],
)
def test_a_stream_assembles_as_the_sdk_assembles_it(format, by_sdk):
    for path in recordings(format):
        with Provider(Raw(path.read_bytes())) as provider, Store(":memory:") as store:
            objects, whole, (bodies, *ending) = by_sdk(provider)
            from_dicts = stored(store, format, chunks_of(path))
            assert (bare(from_dicts[0]), *from_dicts[1:]) == (bare(bodies), *ending), path.name
            assert stored(store, format, objects) == from_dicts, path.name
            assert bare(stored(store, format, whole=whole)[0]) == bare(bodies), path.name


def test_a_gemini_stream_keeps_every_part_in_order():
    """google-genai has no assembler, so the reply is compared with the chunks, letter by letter."""

    def spelled(parts):
        plain = [part.keys() <= {"text", "thought"} for part in parts]
        pieces = [
            [(c, part.get("thought")) for c in part["text"]] if p else [part]
            for part, p in zip(parts, plain, strict=True)
        ]
        return [piece for group in pieces for piece in group]

    for path in recordings("gemini"):
        chunks = chunks_of(path)
        sent = [
            part for chunk in chunks for part in chunk["candidates"][0].get("content", {}).get("parts", ())
        ]
        with Provider(Raw(path.read_bytes())) as provider, Store(":memory:") as store:
            [body], usage, stop_reason = from_dicts = stored(store, "gemini", chunks)
            objects = provider.gemini().models.generate_content_stream(model="m", contents="Hello")
            assert stored(store, "gemini", objects) == from_dicts, path.name
        assert spelled(body["parts"]) == spelled(sent), path.name
        assert (usage.total, stop_reason) == (chunks[-1]["usageMetadata"]["totalTokenCount"], "STOP")


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_that_is_cut_at_any_chunk_leaves_a_valid_context(format):
    with Store(":memory:") as store:
        for path in recordings(format):
            chunks = chunks_of(path)
            for size in range(len(chunks)):
                chat, shown = store.conversation(f"{path.name} {size}", format=format), ""
                with pytest.raises(ConnectionError), chat.turn("Hello") as turn, turn.call(model="m") as call:
                    shown = "".join(call.feed(chunk) for chunk in chunks[:size])
                    raise ConnectionError
                context = chat.context()
                assert "".join(message.text for message in context.messages[1:]) == shown
                assert all(part.kind == "text" for message in context.messages for part in message.parts)
                for target in FORMATS:
                    assert_valid(context.render(target), target)


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_without_its_last_chunk_is_an_error(chat, format):
    chunks = chunks_of(shared(f"corpus/streams/{format}--text.sse"))
    with pytest.raises(TurnlogError) as raised, chat.turn("Hello") as turn, turn.call(format=format) as call:
        for chunk in chunks[: -2 if format == "openai-chat" else -1]:  # its very last chunk is only usage
            call.feed(chunk)
    assert raised.value.code == "STREAM_INCOMPLETE"


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_a_providers_own_compaction_shows_in_the_transcript(store, format):
    chat = store.conversation("c", format=format)
    with chat.turn("Hello") as turn, turn.call(model="m") as call:
        for chunk in chunks_of(shared(f"corpus/streams/{format}--compaction+text.sse")):
            call.feed(chunk)
    assert "compaction" in [part.kind for part in chat.transcript().turns[0].parts]
    assert chat.context().repairs() == []
    assert chat.context().usage.total < 2000  # what the provider read in order to compact is no guide


def chat_chunk(delta, finish_reason=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def test_the_extras_of_a_compatible_server_are_assembled(store):
    def thought(text):
        details = [{"type": "reasoning.text", "index": 0, "format": "v1", "text": text}]
        return chat_chunk({"role": "assistant", "reasoning_content": text, "reasoning_details": details})

    def called(id):
        return {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}

    calls = [chat_chunk({"tool_calls": [called(id) | {"index": 0}]}) for id in "ab"]
    [body], *_ = stored(
        store, "openai-chat", [thought("Let me "), thought("see."), *calls, chat_chunk({}, "stop")]
    )
    assert body == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me see.",
        "reasoning_details": [{"type": "reasoning.text", "index": 0, "format": "v1", "text": "Let me see."}],
        "tool_calls": [called("a"), called("b")],
    }


def anthropic_call(arguments, **stop):
    block = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    return [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": arguments},
        },
        {"type": "content_block_stop", "index": 0, **stop},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        {"type": "message_stop"},
    ]


def test_input_that_the_token_limit_cut_is_stored_as_it_came(store):
    [body], *_ = stored(store, "anthropic", anthropic_call('{"q": "cu'))
    assert body["content"][0]["input"] == '{"q": "cu'


def test_a_block_that_anthropic_withdraws_is_not_stored(store):
    assert stored(store, "anthropic", anthropic_call('{"q": 1}', incomplete=True))[0][0]["content"] == []


@pytest.mark.parametrize(
    ("format", "chunk", "code"),
    [
        ("openai-chat", {"error": {"message": "Busy", "code": 503}}, "PROVIDER_ERROR"),
        ("openai-responses", {"type": "error", "code": "context_length_exceeded"}, "CONTEXT_OVERFLOW"),
        ("openai-responses", {"type": "response.failed", "response": {"status": "failed"}}, "PROVIDER_ERROR"),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}, "PROVIDER_ERROR"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "PROVIDER_ERROR"),
    ],
)
def test_a_failure_inside_a_stream_fails_the_call(store, format, chunk, code):
    with pytest.raises(TurnlogError) as raised:
        stored(store, format, [chunk])
    assert raised.value.code == code


def chat_chunks(*deltas, finish="stop"):
    return [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]


def test_calls_with_neither_id_nor_index_stay_apart(store):
    calls = [{"name": "f", "arguments": '{"x":1}'}, {"name": "f", "arguments": '{"x":2}'}]
    chunks = chat_chunks(*({"tool_calls": [{"id": "", "function": call}]} for call in calls))
    [body], _, _ = stored(store, "openai-chat", chunks)
    assert [call["function"] for call in body["tool_calls"]] == calls


def test_thinking_blocks_among_text_deltas_are_kept(store):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    contents = "", [thinking], [{"type": "text", "text": "Ye"}], "s"
    chunks = chat_chunks(*({"content": content, "channel": "final"} for content in contents))
    [body], _, _ = stored(store, "openai-chat", chunks)
    assert (body["content"], body["channel"]) == ([thinking, {"type": "text", "text": "Yes"}], "final")


def test_a_finish_reason_of_error_is_a_failure(store):
    whole = {"choices": [{"message": {"role": "assistant", "content": "Ha"}, "finish_reason": "error"}]}
    for reply in ({"chunks": chat_chunks({"content": "Ha"}, finish="error")}, {"whole": whole}):
        with pytest.raises(TurnlogError) as raised:
            stored(store, "openai-chat", **reply)
        assert raised.value.code == "PROVIDER_ERROR"


def test_a_call_that_the_token_limit_cut_before_its_arguments_does_not_run(store):
    def call(index, arguments):
        function = {"name": "f", "arguments": arguments}
        return {"tool_calls": [{"index": index, "id": f"c{index}", "function": function}]}

    for format, chunks, expected in [
        ("openai-chat", chat_chunks(call(0, "{}"), call(1, ""), finish="length"), ["c0"]),
        ("openai-chat", chat_chunks(call(0, "{}"), call(1, "{"), finish="length"), ["c0"]),
        ("openai-chat", chat_chunks(call(0, "{}"), call(1, "")), ["c0", "c1"]),
        ("anthropic", anthropic_call(""), []),
    ]:
        with store.conversation(format, format=format).turn("Hello") as turn, turn.call(model="m") as asked:
            for chunk in chunks:
                asked.feed(chunk)
        assert [wanted.id for wanted in asked.tool_calls] == expected


def vertex_chunks(*calls):
    parts = [{"functionCall": call} for call in calls]
    parts[0]["thoughtSignature"] = "c2ln"
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    return chunks


def piece(path, more=True, **value):
    return {"partialArgs": [{"jsonPath": path, **value}]} | ({"willContinue": True} if more else {})


@pytest.mark.parametrize("by_sdk", [False, True])
def test_arguments_that_vertex_streams_in_pieces_are_joined(store, by_sdk):
    from google.genai.types import GenerateContentResponse

    chunks = vertex_chunks(
        {"name": "plan", "willContinue": True},
        piece("$.city", stringValue="Os", willContinue=True),
        piece("$.city", stringValue="lo"),
        piece("$.stops[0].day", numberValue=0),
        piece("$.stops[1]['a.b']", boolValue=False),
        piece("$.note", nullValue="NULL_VALUE"),
        {},
        {"name": "look", "willContinue": True},
        piece("$.q", more=False, stringValue=""),
        {"name": "stop"},
    )
    if by_sdk:
        chunks = list(map(GenerateContentResponse.model_validate, chunks))
    [body], _, _ = stored(store, "gemini", chunks)
    arguments = {"city": "Oslo", "stops": [{"day": 0}, {"a.b": False}], "note": None}
    assert body["parts"] == [
        {"functionCall": {"name": "plan", "args": arguments}, "thoughtSignature": "c2ln"},
        {"functionCall": {"name": "look", "args": {"q": ""}}},
        {"functionCall": {"name": "stop"}},
    ]


def test_a_call_whose_last_piece_never_comes_does_not_run(store):
    chat = store.conversation("c", format="gemini")
    with chat.turn("Hello") as turn, turn.call() as call:
        for chunk in vertex_chunks({"name": "erase", "willContinue": True}, piece("$.path", stringValue="/")):
            call.feed(chunk)
    assert call.tool_calls == []
    assert_valid(chat.context().render(), "gemini")


@pytest.mark.parametrize("path", [None, "a", "$", "$[0]", "$.a.b", "$.b[5]"])
def test_a_piece_with_an_impossible_path_is_refused(store, path):
    start = {"name": "f"} | piece("$.a", numberValue=1)
    with pytest.raises(TurnlogError) as raised:
        stored(store, "gemini", vertex_chunks(start, piece(path, numberValue=1), {}))
    assert raised.value.code == "INVALID_MESSAGE"


@pytest.mark.parametrize("names", [("get_", "time"), ("get_time", "get_time")])
def test_a_tools_name_may_come_in_pieces_or_again_and_its_id_as_null(store, names):
    calls = [{"index": 0, "id": None, "type": None, "function": {"name": name}} for name in names]
    [body], _, _ = stored(store, "openai-chat", chat_chunks(*({"tool_calls": [call]} for call in calls)))
    assert body["tool_calls"] == [{"id": "", "type": "function", "function": {"name": "get_time"}}]


def test_the_events_of_openais_stream_helper_can_be_fed(store):
    with (
        Provider(Say("It has shipped.")) as provider,
        provider.openai().chat.completions.stream(model="m", messages=HELLO) as events,
    ):
        [body], _, stop_reason = stored(store, "openai-chat", list(events))
    assert (body["content"], stop_reason) == ("It has shipped.", "stop")
