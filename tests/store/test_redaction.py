"""Which ids a redaction takes, which copies it finds, and what it leaves alone."""

import json

import pytest

from tests.scripted import asks, assistant, chunk, exchange, refused, result, sent, summarising, user
from turnlog import LayeredCompactor, recall
from turnlog.importers import import_files

SECRET = "xyzzyplugh"


def held(*chats):
    return b"".join(event.wire for chat in chats for event in chat.events()).decode()


def updates(chat):
    return [event.id for event in chat.events() if event.kind == "update"]


def use_recall(chat, query, wrap=str):
    with chat.turn("Look it up") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("r1", name="recall"))
        with turn.tool("r1") as tool:
            tool.complete(wrap(recall.run(chat, {"query": query})))


@pytest.mark.parametrize(
    ("kind", "erased"),
    [
        ("turn", "QUESTION ARGUMENT RESULT OTHER REPLY"),
        ("call", "REPLY"),
        ("reply", "REPLY"),
        ("run", "RESULT"),
        ("tool call", "ARGUMENT RESULT"),
        ("tool part", "ARGUMENT RESULT"),
        ("text part", "QUESTION"),
    ],
)
def test_each_kind_of_id_erases_its_own_text(store, chat, kind, erased):
    exchange(chat, "BEFORE", "fine")
    with chat.turn("QUESTION") as turn:
        with turn.call(model="m") as first:
            first.complete(asks("c1", "c2", word="ARGUMENT"))
        with turn.tool("c1") as run:
            run.complete("RESULT")
        with turn.tool("c2") as other:
            other.complete("OTHER")
        with turn.call(model="m") as call:
            call.complete(assistant("REPLY"))
    exchange(chat, "AFTER", "fine")
    fork = chat.fork("fork")
    parts = chat.transcript().turns[1].parts
    id = {
        "turn": turn.id,
        "call": call.id,
        "reply": next(update.reply_id for update in chat.follow(0, timeout=0) if update.text == "REPLY"),
        "run": run.id,
        "tool call": first.tool_calls[0].id,
        "tool part": parts[1].id,
        "text part": parts[0].id,
    }[kind]
    assert chat.redact(id)
    words = {"BEFORE", "QUESTION", "ARGUMENT", "RESULT", "OTHER", "REPLY", "AFTER"}
    for each in (chat, fork):
        assert {word for word in words if word not in held(each)} == set(erased.split())
    assert chat.redact(id) == []
    assert store.verify().ok


def test_an_unknown_or_ambiguous_id_is_refused_and_nothing_is_erased(chat):
    chat.append([user("q"), asks("c1"), result("c1", "ONE"), asks("c1"), result("c1", "TWO")])
    before, first = held(chat), chat.history()[0].id
    for id in ("nothing", "", None, 7, "1-00000000", "1-00000000.0", first + ".x", "c9#1"):
        with refused("NOT_FOUND"):
            chat.redact(first, id)
    with refused("INVALID_OPTIONS", "part"):
        chat.redact("c1")
    assert held(chat) == before
    chat.redact(chat.transcript().turns[0].parts[1].id)
    assert "ONE" not in held(chat) and "TWO" in held(chat)


def test_one_of_two_calls_with_no_id_is_named_by_its_slot(store):
    chat = store.conversation("g", format="gemini")
    twice = {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}] * 2}
    with chat.turn("q") as turn:
        with turn.call() as call:
            call.complete(twice)
        for wanted, text in zip(call.tool_calls, ("ONE", "TWO"), strict=True):
            with turn.tool(wanted) as tool:
                tool.complete(text)
    chat.redact(call.tool_calls[1].id)
    assert "ONE" in held(chat) and "TWO" not in held(chat)


def test_a_regenerated_turn_takes_the_request_that_it_shows(chat):
    first, _ = exchange(chat, SECRET, "FIRST")
    second, _ = exchange(chat, None, "SECOND", replace=first.id)
    chat.redact(second.id)
    assert [word in held(chat) for word in (SECRET, "FIRST", "SECOND")] == [False, True, False]


@pytest.mark.parametrize("by", ["compaction", "summary", "call"])
def test_a_summary_goes_from_every_place_that_holds_it(store, chat, by):
    for number in range(4):
        exchange(chat, f"question {number} " * 40, "answer")
    chat.set_compaction(LayeredCompactor(max_tokens=1000, preserve_recent=2, summarize=lambda _: SECRET))
    assert chat.compact()
    compaction = next(event.id for event in chat.events() if event.kind == "compaction")
    ids = {"compaction": compaction, "summary": chat.context().messages[0].id, "call": chat.calls()[-1].id}
    chat.redact(ids[by])
    assert SECRET not in held(chat)
    assert chat.context().messages == chat.history()
    assert store.verify().ok


@pytest.mark.parametrize("by", ["call", "turn"])
def test_a_reply_that_is_streaming_is_cancelled_and_none_of_it_is_kept(store, chat, by):
    with refused("CANCELLED"), chat.turn("q") as turn, turn.call(model="m") as call:
        call.feed(chunk(SECRET))
        assert next(update for update in chat.follow(0, timeout=5) if update.text).text == SECRET
        assert call.id in [erased.id for erased in chat.redact(call.id if by == "call" else turn.id)]
        assert SECRET not in str(chat.transcript())
        call.feed(chunk("more"))
    assert SECRET not in held(chat)
    assert store.verify().ok


def test_a_failed_call_takes_the_error_that_its_turn_repeats(chat):
    with pytest.raises(ValueError), chat.turn("QUESTION") as turn, turn.call(model="m") as call:
        raise ValueError(SECRET)
    chat.redact(call.id)
    assert SECRET not in held(chat) and "QUESTION" in held(chat)


@pytest.mark.parametrize("by", ["call", "message"])
def test_a_side_call_goes_by_its_id_and_with_what_it_was_sent(store, chat, by):
    with chat.call(purpose="title", model="m") as earlier:
        earlier.complete("EARLIER")
    chat.append(user("My card was stolen"))
    with chat.call(purpose="title", request={"messages": [user("Name this: PROMPT")]}) as call:
        call.complete(SECRET)
    chat.redact(call.id if by == "call" else chat.history()[0].id)
    assert [word in held(chat) for word in (SECRET, "PROMPT", "EARLIER")] == [False, False, True]
    assert store.verify().ok


@pytest.mark.parametrize("by", ["queued", "message"])
def test_a_queued_message_goes_in_both_its_forms(chat, by):
    with chat.turn("q") as turn:
        chat.enqueue(user("pin"))
        with turn.call(model="m") as call:
            call.complete("a")
    chat.redact(next(event.id for event in chat.events() if event.kind == by and b"pin" in event.wire))
    assert "pin" not in held(chat)


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
@pytest.mark.parametrize("spell", [str, json.dumps, repr])
@pytest.mark.parametrize("text", [f'Mon "clé"\nis {SECRET}', "4417"])
def test_a_system_prompt_that_quotes_a_message_goes_whenever_it_was_stored(store, format, spell, text):
    chat = store.conversation("c", format=format)
    for question, system in (("one", "Soon: "), (text, None), ("three", "Said: ")):
        with chat.turn(question) as turn, turn.call(system=system + spell(text) if system else "PLAIN"):
            pass
    early = chat.fork("early", at=chat.transcript().turns[0].end)
    chat.redact(chat.history()[1].id)
    assert text[-10:] not in held(chat, early) and "PLAIN" in held(chat)
    assert store.verify().ok


@pytest.mark.parametrize("text", ["ok", "2024"])
def test_a_short_message_takes_nothing_that_only_happens_to_hold_it(chat, text):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"enum": ["ok"]}}}
    with chat.turn("q") as turn, turn.call(model="2024", system="Book it, ok? 2024-05", tools=[tool]) as call:
        call.complete(text)
    chat.append(user(text))
    chat.update(title="Booking", data={"status": "ok"})
    assert [erased.kind for erased in chat.redact(chat.history()[1].id)] == ["message"]
    assert chat.replay(call.id) == call.request
    assert sent(chat)[-1] == user(text)


@pytest.mark.parametrize(
    ("which", "left"), [(0, (None, {"note": "DATA"})), (1, (SECRET, None))], ids=["title", "data"]
)
def test_an_update_loses_what_it_set_and_later_ones_keep_the_rest(store, chat, which, left):
    exchange(chat, "q", "a")
    chat.update(title=SECRET)
    chat.update(data={"note": "DATA"})
    fork = chat.fork("fork")
    chat.rebuild(None, into="copy")
    id, updated = updates(chat)[which], chat.info().updated
    chat.redact(id)
    for each in (chat, fork, store.conversation("copy")):
        assert (each.info().title, each.info().data) == left
        assert (SECRET, "DATA")[which] not in held(each)
    assert chat.info().updated == updated
    assert chat.redact(id) == []
    assert store.verify().ok


def test_a_title_and_data_that_quote_a_message_lose_only_that(chat):
    chat.append(user(SECRET))
    chat.update(title=f"About {SECRET}", data={"last": [SECRET, "hi"], "starred": True})
    chat.redact(chat.history()[0].id)
    assert (chat.info().title, chat.info().data) == (None, {"last": ["hi"], "starred": True})
    assert SECRET not in held(chat)


@pytest.mark.parametrize("wrap", [str, lambda text: {"found": text}], ids=["text", "json"])
@pytest.mark.parametrize("padding", [0, 900], ids=["whole", "excerpt"])
@pytest.mark.parametrize("where", ["c", "copy"])
def test_a_recall_result_goes_with_its_source_and_so_does_its_summary(store, chat, wrap, padding, where):
    exchange(chat, "word\n" * padding + f"locker {SECRET}" + " word" * padding, "a")
    exchange(chat, "bicycle BLUE", "a")
    chat.set_compaction(summarising())
    chat.compact()
    use_recall(chat, "locker", wrap)
    use_recall(chat, "bicycle", wrap)
    chat.set_compaction(summarising(SECRET))
    chat.compact()
    chat.rebuild(None, into="copy")
    redacted, copy = store.conversation(where), store.conversation("copy")
    redacted.redact(redacted.history()[0].id)
    assert SECRET not in held(redacted, copy)
    assert "BLUE" in redacted.history()[-1].text
    assert store.verify().ok


@pytest.mark.parametrize("owner", ["alice", "bob"])
def test_the_forks_of_an_erased_conversation_are_not_those_of_its_id(store, tmp_path, owner):
    def upload(owner, text):
        (tmp_path / "chat.json").write_text(json.dumps([user(text)]))
        return store.conversation(
            import_files(store, tmp_path / "chat.json", owner=owner).conversations[0].id
        )

    first = upload("alice", SECRET)
    kept = first.fork("kept")
    store.erase(conversation=first.id)
    second = upload(owner, SECRET)
    assert {erased.conversation for erased in second.redact(second.history()[0].id)} == {second.id}
    assert kept.history()[0].text == SECRET


def test_a_part_id_from_before_its_message_was_erased_never_leaves_the_result_in_silence(chat):
    chat.append(
        [user("Go"), {**asks("c1"), "content": "Let me look."}, result("c1", "card 4111222233334444")]
    )
    part = chat.transcript().turns[0].parts[-1]
    chat.redact(part.message_id)
    with refused("REDACTED", "result_id"):
        chat.redact(part.id)
    assert [erased.id for erased in chat.redact(part.result_id)] == [part.result_id]
