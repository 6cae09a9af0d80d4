"""Annotations, metadata and citations, in the transcript and in `follow`."""

import base64
import random

import pytest

from tests.scripted import assistant, exchange, refused, user
from turnlog import Message, Store

SECRET = "my door code is 4471-ZEBRA"


def followed(chat, page):
    for update in chat.follow(page.cursor, timeout=0):
        update.apply(page.turns)
    assert page.turns == chat.transcript().turns
    return page.turns


def test_annotations_merge_and_reach_no_model(chat):
    turn, _ = exchange(chat, "Hello", "Hi")
    reply, page, before = chat.history()[-1].id, chat.transcript(), chat.context().render()
    first = chat.annotate(reply, rating=1, id="x-1")
    last = chat.annotate(reply, rating=None, tags=["kind"])
    assert chat.annotate(reply, tags=["kind"]) == last
    chat.annotate(turn.id, solved=True)
    [shown] = followed(chat, page)
    assert [shown.annotations, *(p.annotations for p in shown.parts)] == [
        {"solved": True},
        {},
        {"id": "x-1", "tags": ["kind"]},
    ]
    assert chat.transcript(first).turns[0].parts[1].annotations == {"rating": 1, "id": "x-1"}
    assert chat.context().render() == before
    with refused("NOT_FOUND"):
        chat.annotate("1-none", rating=1)
    with refused("INVALID_MESSAGE"):
        chat.annotate(reply, rating=object())


def test_annotations_outlive_rewinds_and_show_on_alternatives(chat):
    page = chat.transcript()
    first, _ = exchange(chat, "One", "1")
    second, _ = exchange(chat, "Two", "2")
    chat.annotate(first.id, rating=1)
    exchange(chat, "Two again", "II", replace=second.id)
    for n in range(6):
        exchange(chat, f"More {n}", "Yes")
    chat.annotate(second.id, rating=-1)
    turns = followed(chat, page)
    assert (turns[0].annotations, turns[1].alternatives[0].annotations) == ({"rating": 1}, {"rating": -1})


def test_a_page_reads_only_its_own_annotations(backend, monkeypatch):
    chat = Store(backend).conversation("c")
    chat.append([message for n in range(1500) for message in (user(f"q{n}"), assistant(f"a{n}"))])
    history = chat.history()
    for n, message in enumerate([*history[:150], *history[:1] * 50, history[1500]]):
        chat.annotate(message.id, n=n)
    parts = [part for turn in chat.transcript().turns for part in turn.parts]
    assert [part.annotations["n"] for part in parts[:150]] == [199, *range(1, 150)]
    read, counts = backend.read, []
    monkeypatch.setattr(
        backend, "read", lambda head, spans: counts.extend(b - a + 1 for a, b in spans) or read(head, spans)
    )
    assert chat.transcript(limit=2, before=history[1502].id).turns[-1].parts[0].annotations == {"n": 200}
    assert sum(counts) < 50


def test_redaction_reaches_annotations_and_their_copies_in_forks(store, chat):
    turn, _ = exchange(chat, SECRET, "Noted")
    question, reply = chat.history()
    chat.annotate(question.id, note="an okapi")
    chat.annotate(reply.id, comment=f"They said: {SECRET}")
    chat.annotate(turn.id, note="a heron")
    chat.annotate(turn.id, rating=1)
    page, fork = chat.transcript(), chat.fork("fork")
    chat.redact(question.id)
    assert (
        followed(chat, page)[0].annotations
        == fork.transcript().turns[0].annotations
        == {"note": "a heron", "rating": 1}
    )
    chat.redact([event for event in chat.events() if event.kind == "annotation"][-1].id)
    left = b"".join(store.export(everything=True))
    assert [word for word in (b"ZEBRA", b"okapi", b"heron") if word in left] == []
    assert store.verify().ok


def test_metadata_is_shown_whole(chat):
    page = chat.transcript()
    metadata = {
        "avatar": "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(30_000)).decode()
    }
    chat.append(Message.user("Hello", metadata=metadata))
    assert followed(chat, page)[0].parts[0].metadata == metadata


TEXT, URL = "Ça va. Paris is big.", "https://example.com/paris"
RANGE = {"url": URL, "title": "Paris", "start_index": 7, "end_index": 20}
GROUNDED = {
    "content": {"role": "model", "parts": [{"text": TEXT}]},
    "finishReason": "STOP",
    "groundingMetadata": {
        "groundingChunks": [{"web": {"uri": URL, "title": "Paris"}}],
        "groundingSupports": [{"segment": {"startIndex": 8, "endIndex": 21}, "groundingChunkIndices": [0]}],
    },
}
CITING = {
    "openai-chat": {
        "role": "assistant",
        "content": TEXT,
        "annotations": [{"type": "url_citation", "url_citation": RANGE}],
    },
    "openai-responses": {
        "type": "message",
        "role": "assistant",
        "content": [
            {"type": "output_text", "text": TEXT, "annotations": [{"type": "url_citation", **RANGE}]}
        ],
    },
    "anthropic": {
        "role": "assistant",
        "content": [
            {"type": "text", "text": TEXT[:7]},
            {
                "type": "text",
                "text": TEXT[7:],
                "citations": [{"type": "web_search_result_location", "url": URL, "title": "Paris"}],
            },
        ],
    },
    "gemini": {"candidates": [GROUNDED]},
}


def cited(turns):
    return [(c.url, c.title, part.text[c.start : c.end]) for part in turns[0].parts for c in part.citations]


@pytest.mark.parametrize("format", CITING)
def test_each_providers_citations_read_alike(store, format):
    chat = store.conversation("c", format=format)
    page = chat.transcript()
    with chat.turn("Tell me") as turn, turn.call(model="m") as call:
        call.complete(CITING[format])
    assert cited(followed(chat, page)) == [(URL, "Paris", "Paris is big.")]
    assert cited(chat.fork("shared", owner="bob").transcript().turns) == cited(page.turns)
    assert "grounding" not in str(chat.context().render())


def test_geminis_sources_are_gathered_from_a_stream(store):
    chat = store.conversation("c", format="gemini")
    grounding = GROUNDED["groundingMetadata"]
    with chat.turn("Tell me") as turn, turn.call(model="m") as call:
        for text, (name, value) in zip((TEXT[:7], TEXT[7:]), grounding.items(), strict=True):
            call.feed(
                {
                    "candidates": [
                        {
                            **GROUNDED,
                            "content": {"parts": [{"text": text}]},
                            "groundingMetadata": {name: value},
                        }
                    ]
                }
            )
    assert cited(chat.transcript().turns) == [(URL, "Paris", "Paris is big.")]
