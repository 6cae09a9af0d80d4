"""What is in one provider's shape is refused under another's format, whichever way it comes in."""

import json
import pickle
import subprocess
import sys
from itertools import permutations

import pytest

from tests.formats.samples import FORMATS, picture, results, step, user
from tests.formats.test_streams import chunks_of, recordings
from tests.formats.validity import HISTORY, assert_valid
from tests.shared_data import shared_lines
from turnlog import Message, Store, TurnlogError, formats

pairs = pytest.mark.parametrize(("theirs", "ours"), list(permutations(FORMATS, 2)))


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def refused(action, *arguments, like):
    with pytest.raises(TurnlogError, match=f"looks like [^(]*{like}") as raised:
        action(*arguments)
    assert raised.value.code == "INVALID_MESSAGE"
    return str(raised.value)


def answer(chat, response):
    with chat.turn("Hi") as turn, turn.call(model="m") as call:
        call.complete(response)


def stream(chat, chunks):
    with chat.turn("Hi") as turn, turn.call(model="m") as call:
        for chunk in chunks:
            call.feed(chunk)


def run_tool(chat, output):
    with chat.turn("Hi") as turn:
        with turn.call(model="m") as call:
            call.complete(step(chat.format, calls="a"))
        with turn.tool(call.tool_calls[0]) as tool:
            tool.complete(output)
    return chat.history()[-1].parts[0]


@pairs
def test_a_message_is_refused_with_the_format_to_give(store, theirs, ours):
    chat = store.conversation("c", format=ours)

    def ask(message):
        with chat.turn([message]):
            pass

    replies = [*step(theirs, calls="a"), step(theirs, "Hi", thinking="Hm")[0]]
    for message in (picture(theirs, "What?"), *replies, *results(theirs, "a")):
        for way in (chat.append, ask, lambda message: Message.of(message, ours)):
            assert f'format="{theirs}"' in refused(way, message, like=theirs)
    assert chat.position() == 0
    for message in replies:
        refused(answer, chat, message, like=theirs)
        refused(answer, chat, [message], like=theirs)
    assert {message.text for message in chat.history()} == {"Hi"}


@pairs
def test_recorded_responses_and_streams_are_refused(store, theirs, ours):
    chat = store.conversation("c", format=ours)
    responses = [
        line["response"] for line in shared_lines(f"corpus/wire/{theirs}.jsonl") if "response" in line
    ]
    for response in responses:
        refused(chat.append, response, like=theirs)
        refused(formats.get(ours).reply, response, like=theirs)
    refused(answer, chat, responses[0], like=theirs)
    for path in recordings(theirs):
        refused(stream, chat, chunks_of(path), like=theirs)
    assert {message.role for message in chat.history()} == {"user"}


@pairs
def test_a_recorded_message_is_refused_or_reads_the_same(theirs, ours):
    histories = [line["request"][HISTORY[theirs]] for line in shared_lines(f"corpus/wire/{theirs}.jsonl")]
    for body in [body for history in histories if isinstance(history, list) for body in history]:
        try:
            taken = Message.of(body, ours)
        except TurnlogError as error:
            assert theirs in str(error).partition("(")[0], body
        else:
            right = Message.of(body, theirs)
            assert (taken.role, taken.parts) == (right.role, right.parts)


@pairs
def test_a_tools_blocks_are_refused_and_its_data_is_not(store, theirs, ours):
    shown = picture(theirs, "A cat")
    blocks = shown.get("content") or shown["parts"]
    assert run_tool(store.conversation("own", format=theirs), blocks).files
    chat = store.conversation("c", format=ours)
    refused(run_tool, chat, blocks, like=theirs)
    for data in ([{"type": "file", "file": "cat.png"}], [*blocks, {"id": 1}], {"blocks": blocks}):
        assert json.dumps(data, separators=(",", ":")) in run_tool(chat, data).text
    assert "A cat" in run_tool(chat, [{"type": "text", "text": "A cat"}]).text


@pytest.mark.parametrize(
    "block",
    [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}], "signature": None},
        {"type": "thinking", "thinking": "Hm"},
        {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
        {"type": "reference", "reference_ids": [1]},
        {"type": "image", "image": "cat.png"},
    ],
)
def test_the_blocks_of_compatible_servers_are_kept(chat, block):
    message = {"role": "assistant", "content": [block, {"type": "text", "text": "Hi"}], "prefix": False}
    chat.append(message)
    assert chat.context().render()["messages"] == [message]


def test_what_a_compatible_server_passes_on_is_kept_and_still_renders(chat):
    [message] = step("anthropic", "Hello", thinking="Hm")
    answer(chat, {"choices": [{"message": message}], "usageMetadata": {}})
    assert chat.history()[-1].body == message
    chat.append(user("openai-chat", "Go on"))
    for format in set(FORMATS) - {"openai-chat"}:
        assert_valid(chat.context().render(format), format)


def test_a_message_that_was_stored_under_the_wrong_format_can_be_read_and_edited(chat):
    body = picture("anthropic", "What?")
    chat.append(formats.get("openai-chat").parse(body, checked=False))
    [stored] = chat.fork("copy").history()
    assert (stored.text, chat.context().render()["messages"]) == ("What?", [body])
    chat.exclude(chat.history()[0].id, part=0)
    answer(chat, "A cat")
    assert chat.context().render()["messages"][0]["content"] == body["content"][1:]


def test_a_pickled_message_works_in_a_fresh_process():
    message = Message.user("Hi")
    unread = Message(message.header, message.wire)
    code = "import pickle, sys; m = pickle.load(sys.stdin.buffer); print(m.text, m.user('there').text)"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(unread), capture_output=True)
    assert done.stdout.split() == [b"Hi", b"there"], done.stderr
