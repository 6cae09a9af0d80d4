"""A context that can never fit must not fail the turns after it."""

import json
from contextlib import suppress

import pytest

from tests.formats import samples
from tests.formats.validity import problems
from turnlog import LayeredCompactor, Store, TurnlogError

FORMATS = pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
HUGE = "It begins. " + "And so on. " * 20_000 + "It ends."


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def ask(chat, question, fits):
    """One try. Gives the request as text, or `None` if the server refused it."""
    with suppress(TurnlogError), chat.turn(question) as turn, turn.call() as call:
        assert not problems(call.request, chat.format)
        if not fits(text := json.dumps(call.request)):
            raise TurnlogError("CONTEXT_OVERFLOW", "too large")
        call.complete("Noted.")
        return text
    return None


def opened(store, format, max_tokens):
    chat = store.conversation("c", format=format)
    chat.set_compaction(LayeredCompactor(max_tokens, summarize=lambda request: "So far."))
    return chat


@FORMATS
@pytest.mark.parametrize("max_tokens", [8_000, 500_000], ids=["known limit", "unknown limit"])
def test_a_huge_paste_fails_only_its_own_turn(store, format, max_tokens):
    chat = opened(store, format, max_tokens)
    _, paste, after = (ask(chat, text, lambda text: len(text) < 32_000) for text in ("Hi.", HUGE, "Well?"))
    assert paste is None
    assert all(words in after for words in ("It begins.", "Shortened to fit", "It ends.", "Well?"))
    [original] = [message for message in chat.history() if message.text == HUGE]
    chat.redact(original.id)
    assert "It begins." not in str(chat.context().render())
    assert store.verify().ok


@FORMATS
def test_a_huge_result_and_huge_arguments_are_cut_before_they_are_refused(store, format):
    chat = opened(store, format, 8_000)
    calling = samples.step(format, "Writing.", ["a"], None, json.dumps({"path": "a.txt", "text": HUGE}))
    chat.append([samples.user(format, "Go."), *calling, *samples.results(format, "a", text=HUGE)])
    sent = ask(chat, "Well?", lambda text: len(text) < 32_000)
    assert sent.count("Shortened to fit") == 2 and "a.txt" in sent


@FORMATS
def test_images_go_after_a_refusal_for_their_number(store, format):
    chat = opened(store, format, 500_000)
    [image] = [part for part in chat_parts(store, format) if part.kind == "file"]
    sent = [
        ask(chat, samples.picture(format, "See."), lambda text: text.count(image.data) < 3) for _ in range(3)
    ]
    assert sent[2] is None
    after = ask(chat, "Well?", lambda text: text.count(image.data) < 3)
    assert "Left out to fit the context" in after and "See." in after


def chat_parts(store, format):
    chat = store.conversation("one picture", format=format)
    chat.append(samples.picture(format, "See."))
    return chat.context().messages[0].parts


def test_the_window_stays_whole_where_cutting_it_would_not_help(store):
    chat = opened(store, "openai-chat", 8_000)
    ask(chat, "And so on. " * 500, bool)
    assert "Shortened" not in ask(chat, HUGE, bool)
