"""Redacting by the ids that AG-UI shows."""

import pytest

from tests.scripted import asks, chunk, exchange, refused
from tests.store.test_redaction import held
from turnlog.integrations import ag_ui

WORDS = ("QUESTION", "ARGUMENT", "RESULT", "STEER", "REPLY")


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("index", range(len(WORDS)))
def test_each_id_erases_its_own_message(chat, index, replaced):
    with chat.turn("QUESTION") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("c1", word="ARGUMENT"))
        with turn.tool("c1") as tool:
            tool.complete("RESULT")
        chat.enqueue("STEER")
        with turn.call(model="m") as call:
            call.complete("REPLY")
    id = ag_ui.messages(chat.transcript())[index].id
    if replaced:
        exchange(chat, "other", "a", replace=turn.id)
    chat.redact(id)
    assert [word for word in WORDS if word not in held(chat)] == [WORDS[index]]
    with refused("NOT_FOUND"):
        chat.redact(f"{call.id}.tool1.result")


def test_the_id_of_a_streaming_reply_cancels_it(chat):
    with refused("CANCELLED"), chat.turn("q") as turn, turn.call(model="m") as call:
        call.feed(chunk("SECRET"))
        assert next(update for update in chat.follow(0, timeout=5) if update.text).text == "SECRET"
        chat.redact(ag_ui.messages(chat.transcript())[-1].id)
        call.feed(chunk("more"))
    assert "SECRET" not in held(chat)


def test_a_reasoning_id_given_twice_never_takes_the_next_reply(store):
    chat = store.conversation("a", format="anthropic")
    with chat.turn("q"):
        for word in ("FIRST", "SECOND"):
            thinking = {"type": "thinking", "thinking": word, "signature": "s"}
            chat.append({"role": "assistant", "content": [thinking, {"type": "text", "text": "a"}]})
    id = ag_ui.messages(chat.transcript())[1].id
    chat.redact(id)
    assert chat.redact(id) == []
    assert "FIRST" not in held(chat) and "SECOND" in held(chat)
