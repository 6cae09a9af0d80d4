"""Messages that arrive while a turn runs, and side calls that need no turn."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.scripted import asks, assistant, chunk, exchange, refused, sent, shown, summarising, user
from turnlog import AsyncStore, Store, TurnlogError


def said(messages):
    return [message["content"] for message in messages]


def ask(turn, answer="ok"):
    with turn.call(model="m") as call:
        call.complete(answer)
    return said(call.request["messages"])


@pytest.mark.parametrize("ending", ["complete", "error", "cancelled"])
def test_a_message_appended_during_a_reply_comes_after_it(target, store, chat, ending):
    with suppress(TurnlogError), chat.turn("Paris?") as turn, turn.call(model="m") as call:
        call.feed(chunk("Paris flights."))
        position = chat.append(user("Rome."), key="k")
        assert chat.append(user("Rome."), key="k") == position
        if ending == "complete":
            call.feed(chunk(finish="stop"))
        elif ending == "cancelled":
            chat.cancel(turn.id)
    order = ["Paris?", "Paris flights.", "Rome."]
    assert chat.calls()[0].status == ending
    assert [message.text for message in chat.history()] == order
    assert shown(chat.transcript()) == [order]
    with Store(target) as cold:
        assert said(sent(cold.conversation("c"))) == order
    assert store.verify("c").ok


def test_a_message_that_arrives_as_the_request_is_made_is_in_that_request(chat):
    late = [user("late")]

    def edit(request):
        while late:
            chat.append(late.pop())

    with chat.turn("first") as turn, turn.call(model="m", edit=edit) as call:
        call.complete("ok")
    assert said(call.request["messages"]) == ["first", "late"]


def test_a_queued_message_shows_at_once_and_joins_the_next_call(target, chat):
    with Store(target) as other, chat.turn("Go") as turn:
        ask(turn, asks("c1"))
        with turn.tool("c1") as tool:
            other.conversation("c").enqueue("Steer")
            last = chat.transcript().turns[0].parts[-1]
            assert (last.text, last.status) == ("Steer", "queued")
            assert [message.text for message in turn.queued] == ["Steer"]
            assert "Steer" not in said(sent(chat))
            tool.complete("found")
        assert ask(turn) == ["Go", None, "found", "Steer"]
        assert turn.queued == []
    [turn] = chat.transcript().turns
    assert [(part.text, part.status) for part in turn.parts][-2:] == [
        ("Steer", "complete"),
        ("ok", "complete"),
    ]
    assert chat.stats().messages == 5


def test_what_is_still_queued_when_the_turn_ends_is_the_next_request(chat):
    with chat.turn("Go") as turn:
        ask(turn)
        chat.enqueue("One more")
    assert [message.text for message in turn.queued] == ["One more"]
    assert shown(chat.transcript()) == [["Go", "ok"], ["One more"]]
    with chat.turn() as turn:
        assert ask(turn) == ["Go", "ok", "One more"]


def test_with_no_open_turn_it_is_appended(chat):
    chat.enqueue("Hello")
    assert said(sent(chat)) == ["Hello"]
    with refused("INVALID_MESSAGE"):
        chat.enqueue(None)


def test_the_queue_outlives_a_pause_a_compaction_and_the_process(target, chat):
    exchange(chat, "old", "answer")
    with chat.turn("Go") as turn:
        turn.pause()
    chat.enqueue("Steer")
    chat.set_compaction(summarising())
    assert chat.compact()
    with Store(target) as cold, cold.conversation("c").resume(turn.id) as resumed:
        assert ask(resumed) == ["SUMMARY", "Understood.", "Go", "Steer"]


def test_a_dead_workers_queue_is_delivered_before_the_next_turn(target, chat):
    with Store(target) as dying:
        abandoned = dying.conversation("c").turn("Go").__enter__()
        chat.enqueue("Steer")
    with chat.turn("Hello?") as turn:
        assert ask(turn) == ["Go", "Steer", "Hello?"]
    assert (chat.transcript().turns[0].id, chat.transcript().turns[0].status) == (abandoned.id, "error")


@pytest.mark.parametrize("delivered", [False, True])
def test_redaction_reaches_both_copies(store, chat, delivered):
    with chat.turn("Go") as turn:
        chat.enqueue("card 4111222233334444")
        if delivered:
            ask(turn)
        [part] = [part for part in chat.transcript().turns[0].parts if "4111" in part.text]
        chat.redact(part.message_id)
        assert "4111" not in str(ask(turn))
    assert b"4111222233334444" not in b"".join(store.export("c"))
    assert store.verify("c").ok


def test_a_whole_request_gets_the_queue_only_through_make_room(chat):
    with chat.turn("Go") as turn:
        chat.enqueue("Steer")
        with turn.call(request=chat.context().render()) as call:
            call.complete("ok")
        turn.make_room()
        assert said(sent(chat)) == ["Go", "ok", "Steer"]


@pytest.mark.anyio
async def test_an_async_loop_hears_of_another_processs_message(target):
    async with AsyncStore(target) as store, AsyncStore(target) as other:
        chat = store.conversation("c")
        async with chat.turn("Go") as turn:
            async with turn.call(model="m") as call:
                await other.conversation("c").enqueue("Steer")
                await call.complete("ok")
            assert [message.text for message in turn.queued] == ["Steer"]


def test_a_side_call_disturbs_no_turn(store, chat):
    with chat.turn("Refund") as turn:
        ask(turn, asks("c1"))
        turn.pause()
    before, context = chat.transcript().turns, chat.context().messages
    with chat.call(purpose="title", model="small", system="Name it.") as call:
        usage = {"prompt_tokens": 9, "completion_tokens": 2}
        call.complete(
            {"choices": [{"message": assistant("A refund"), "finish_reason": "stop"}], "usage": usage}
        )
    assert call.text == "A refund"
    assert (chat.transcript().turns, chat.context().messages) == (before, context)
    info = chat.calls()[-1]
    assert (info.purpose, info.status, info.turn_id) == ("title", "complete", None)
    assert (info.usage.total, chat.stats().usage.total) == (11, 11)
    assert chat.replay(call.id) == call.request
    with chat.resume(turn.id) as resumed:
        assert [wanted.id for wanted in resumed.pending()] == ["c1"]
    assert store.verify("c").ok


def test_turns_and_rewinds_go_on_beside_a_side_call(store, chat):
    first, _ = exchange(chat, "one", "1")
    with chat.call(purpose="title", model="m") as call:
        exchange(chat, "two", "2")
        exchange(chat, "uno", "1", replace=first.id)
        call.complete("Title")
    assert shown(chat.transcript()) == [["uno", "1"]]
    assert [info.status for info in chat.calls()] == ["complete"] * 4
    assert store.verify("c").ok


def test_a_dead_workers_side_call_is_settled_by_the_next_writer(target, chat):
    exchange(chat, "one", "1")
    with Store(target) as dying:
        call = dying.conversation("c").call(purpose="title", model="m").__enter__()
    chat.append(user("two"))
    assert [info.error.code for info in chat.calls() if info.id == call.id] == ["INTERRUPTED"]


@pytest.mark.parametrize("purpose", ["reply", "summary", "", None])
def test_a_side_call_cannot_pass_for_another_kind(chat, purpose):
    with refused("INVALID_OPTIONS", "purpose"):
        chat.call(purpose=purpose)


def test_queued_messages_keep_their_order_of_arrival(chat):
    with chat.turn("hi") as turn:
        with turn.call(model="m") as call:
            chat.append(user("one"))
            chat.enqueue("two")
            chat.append(user("three"))
            call.complete("ok")
        assert [message.text for message in turn.queued] == ["two", "three"]
        assert ask(turn) == ["hi", "ok", "one", "two", "three"]


@pytest.mark.parametrize("by", ["turn", "call and message"])
def test_a_redaction_that_ends_work_delivers_nothing_that_it_erases(store, chat, by):
    with refused("CANCELLED"), chat.turn("hi") as turn, turn.call(model="m") as call:
        chat.append(user("SECRET"))
        queued = chat.transcript().turns[0].parts[-1]
        chat.redact(*[turn.id] if by == "turn" else [call.id, queued.id])
        call.complete("late")
    assert not any(b"SECRET" in event.wire for event in chat.events())
    assert store.verify().ok


def test_a_regeneration_keeps_what_the_user_queued_and_an_edit_does_not(store, chat):
    with chat.turn("Paris") as turn:
        chat.enqueue("No, Rome")
        ask(turn, asks("c1"))
        turn.pause()
    chat.enqueue("By train")
    for _ in range(2):
        with chat.turn(replace=turn.id) as turn:
            assert ask(turn) == ["Paris", "No, Rome", "By train"]
        assert shown(chat.transcript()) == [["Paris", "No, Rome", "By train", "ok"]]
    with chat.turn("Oslo", replace=turn.id) as turn:
        assert ask(turn) == ["Oslo"]
    assert store.verify().ok


def test_a_request_starts_a_turn_or_joins_the_running_one_and_a_retry_does_neither(chat):
    with chat.turn("Paris?", key="a", enqueue=True) as turn:
        ask(turn)
        with refused("ENQUEUED"), chat.turn("Rome.", key="b", enqueue=True):
            pass
        assert ask(turn) == ["Paris?", "ok", "Rome."]
    position = chat.position()
    for text, key, code in [
        ("Paris?", "a", "DUPLICATE_TURN"),
        ("Rome.", "b", "ENQUEUED"),
        ("Oslo.", "b", "KEY_CONFLICT"),
    ]:
        with refused(code), chat.turn(text, key=key, enqueue=True):
            pass
    with refused("INVALID_OPTIONS"):
        chat.turn("Oslo.", replace=turn.id, enqueue=True)
    assert chat.position() == position


def test_a_request_does_not_join_a_turn_that_nobody_runs(chat):
    with chat.turn("Refund it.") as turn:
        turn.pause()
    with chat.turn("Never mind.", enqueue=True) as turn:
        assert ask(turn) == ["Refund it.", "Never mind."]


def test_a_resume_can_wait_for_the_next_pause(chat):
    with chat.turn("Refund both.") as first:
        with refused("BUSY"), chat.resume(first.id):
            pass
        pausing = threading.Timer(0.05, first.pause)
        pausing.start()
        with chat.resume(first.id, timeout=30) as second:
            ask(second)
        pausing.join()
    assert shown(chat.transcript()) == [["Refund both.", "ok"]]


def test_a_turn_that_pauses_while_a_resume_looks_at_it_is_not_taken_for_ended(target, store, chat):
    with chat.turn("Refund them all.") as turn:
        turn.pause()

    def decide():
        with Store(target) as own:
            for _ in range(40):
                with own.conversation("c").resume(turn.id, timeout=30) as resumed:
                    resumed.pause()

    with ThreadPoolExecutor(3) as pool:
        for deciding in [pool.submit(decide) for _ in range(3)]:
            deciding.result()
    assert [event.kind for event in chat.events()].count("resume") == 120
