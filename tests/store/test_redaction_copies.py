"""Copies that read differently from their source, and look-alikes that are no copies."""

import json

import pytest

from tests.scripted import asks, exchange, user
from tests.store.test_redaction import held


@pytest.mark.parametrize(
    ("reply", "title"),
    [("Stolen card", "Stolen card"), ('"Herpes"', "Herpes"), ('{"title": "Stolen card"}', "Stolen card")],
)
def test_a_title_goes_with_the_side_call_that_wrote_it(store, chat, reply, title):
    exchange(chat, "Something private", "a")
    with chat.call(purpose="title", model="m") as call:
        call.complete(reply)
    chat.update(title=title, data={"reply": reply, "starred": True})
    fork = chat.fork("fork")
    chat.redact(chat.history()[0].id)
    assert title not in held(chat, fork)
    assert (chat.info().title, chat.info().data) == (None, {"reply": None, "starred": True})
    assert store.verify().ok


@pytest.mark.parametrize("word", ["enterprise", "2024", "5000"])
def test_what_was_stored_before_a_common_word_is_no_copy_of_it(store, chat, word):
    data = {"plan": word, "holds": {word: True}}
    chat.update(data=data)
    tools = [{"type": "function", "function": {"name": "f", "description": f"For {word} only"}}]
    with chat.turn("hello") as turn, turn.call(model="m", tools=tools) as first:
        first.complete("Which?")
    early = chat.fork("early")
    chat.update(title=word)  # in the same step, just before the message
    turn, _ = exchange(chat, word, "ok")
    chat.update(data=data | {"answer": word, "seen": {word: 1}})
    chat.redact(turn.id)
    assert (chat.info().title, chat.info().data) == (None, data | {"answer": None, "seen": {word: 1}})
    assert early.info().data == data
    assert chat.replay(first.id) == early.replay(first.id) == first.request
    assert store.verify().ok


@pytest.mark.parametrize("text", ["ada@example.com", "a sentence that nobody says twice"])
def test_unmistakable_text_goes_whenever_it_was_stored_even_as_a_key(chat, text):
    chat.update(data={"who": text, "seen": {text: 1}})
    exchange(chat, "hello", "Who?")
    chat.redact(exchange(chat, text, "ok")[0].id)
    assert chat.info().data == {"who": None, "seen": {"[redacted]": 1}}
    assert text not in held(chat)


@pytest.mark.parametrize(
    "spell", [json.dumps, str, lambda value: json.dumps(value, indent=2, sort_keys=True)]
)
def test_a_result_that_is_json_goes_however_it_was_written_out(chat, spell):
    found = {"name": "Zoë xyzzy", "active": True}
    with chat.turn("hi") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("c1"))
        with turn.tool("c1") as tool:
            tool.complete(found)
        with turn.call(model="m", system="Last: " + spell(found)) as call:
            call.complete("fine")
    chat.update(data={"last": found, "other": {"active": True}})
    chat.redact(tool.id)
    assert "xyzzy" not in held(chat)
    assert chat.info().data == {"last": None, "other": {"active": True}}


@pytest.mark.parametrize(
    ("text", "copy"),
    [("王小明有病", "关于王小明有病"), ("4111 1111 1111 1111", 4111111111111111), ("4417", 4417)],
)
def test_short_sentences_and_numbers_are_found(chat, text, copy):
    with chat.turn(text) as turn, turn.call(model="m", max_tokens=4417) as call:
        call.complete("a")
    chat.append(user("more"))
    chat.update(title=text, data={"copy": copy, "count": 3})
    chat.redact(chat.history()[0].id)
    assert (chat.info().title, chat.info().data) == (None, {"copy": None, "count": 3})
    assert '"max_tokens":4417' in held(chat)
