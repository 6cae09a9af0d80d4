"""What a host with its own loop uses. The adapters' tests hold the rest of it to real frameworks."""

from tests.scripted import assistant, exchange, refused, sent, summarising, user


def test_a_receipt_needs_no_turn_and_begins_none(chat):
    request = {"model": "m", "messages": [user("not stored yet")]}
    call_id = chat.record(request, framework="mine")
    chat.append([user("not stored yet"), assistant("ok")])
    assert chat.replay(call_id) == request
    assert [(call.status, call.framework) for call in chat.calls()] == [("complete", "mine")]
    assert len(chat.transcript().turns) == 1
    chat.redact(chat.history()[1].id)
    assert chat.replay(call_id) == request
    chat.redact(chat.history()[0].id)
    with refused("REDACTED"):
        chat.replay(call_id)


def test_a_pop_leaves_a_finished_turn_finished_and_waits_for_no_running_one(chat):
    exchange(chat, "q", "a")
    assert chat.pop().text == "a"
    assert sent(chat) == [user("q")]
    assert chat.transcript().turns[0].status == "complete"
    with chat.turn("again"), refused("BUSY"):
        chat.pop()


def test_a_reply_with_a_key_is_not_appended_again(chat):
    assert chat.key_position("k") == 0
    with chat.turn("q") as turn, turn.call() as call:
        call.complete(assistant("a"), key="k")
    chat.append(assistant("a"), key="k")
    assert [message.position for message in chat.history()][1:] == [chat.key_position("k")]


def test_room_is_made_once_for_a_call(chat):
    chat.append([user("old"), assistant("older")])
    chat.set_compaction(summarising(triggers={"before_turn"}))
    with chat.turn("q") as turn:
        turn.make_room()
        request = chat.context().render()
        assert not chat.compact_if_due()  # the turn asks for itself
        with turn.call(request=request, framework="mine") as call:
            call.complete(assistant("a"))
    assert request == {"messages": [user("SUMMARY"), assistant("Understood."), user("q")]}
    assert [event.status for event in chat.events() if event.kind == "compaction"] == ["running", "complete"]
    assert chat.compact_if_due()


def test_a_pop_after_a_regeneration_with_no_reply_takes_the_request(chat):
    first, _ = exchange(chat, "q", "a")
    with chat.turn(replace=first.id):
        pass
    assert chat.pop().text == "q"
    assert chat.pop() is None
