"""A context that can never fit must not fail the turns after it."""

import json
from contextlib import suppress

import pytest

from tests.formats import samples
from tests.formats.validity import problems
from turnlog import AutoCompactor, LayeredCompactor, Part, Store, TurnlogError, formats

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


def many_blocks(format):
    return formats.compose("user", [Part("text", "One of many. " * 30)] * 400, format)


def many_results(format, count=60):
    ids = [f"c{n}" for n in range(count)]
    return [*samples.step(format, "Looking.", ids, None), *samples.results(format, *ids, text="Row. " * 300)]


def many_values(format):
    arguments = json.dumps({"rows": list(range(30_000))})
    return [*samples.step(format, "Saving.", ["a"], None, arguments), *samples.results(format, "a")]


def long_thinking(format):
    return (
        formats.parse({"role": "assistant", "content": "Yes.", "reasoning_content": HUGE}, "openai-chat"),
    )


@FORMATS
@pytest.mark.parametrize("compactor", [LayeredCompactor(500_000), AutoCompactor()], ids=["layered", "auto"])
@pytest.mark.parametrize(
    ("step", "left"),
    [
        (many_blocks, "One of many."),
        (many_results, "Row."),
        (many_values, "rows"),
        (long_thinking, "Yes."),
        (lambda format: many_results(format, 300), "too large to shorten"),
    ],
)
def test_a_step_that_is_huge_with_no_long_text_is_soon_small_enough(store, format, compactor, step, left):
    chat = store.conversation("c", format=format)
    chat.set_compaction(compactor)
    chat.append([samples.user(format, "Go."), *step(format)])
    *_, sent = (ask(chat, "Well?", lambda text: len(text) < 40_000) for _ in range(3))
    assert sent and (left in sent or isinstance(compactor, AutoCompactor))
    assert store.verify().ok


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
