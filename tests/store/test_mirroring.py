"""A program hands over the list that it holds, and the log follows."""

import random

import pytest

from tests.scripted import assistant, user
from turnlog import Compacted, Compaction, InvalidOptions, Message, Store

SYSTEM = {"role": "system", "content": "Be brief."}
SECRET = "My card is 4111 1111 1111 1111"


def exchanges(count):
    return [message for n in range(count) for message in (user(f"q{n}"), assistant(f"a{n}"))]


def said(messages):
    return [message["content"] for message in messages]


def context(chat):
    return [message.text for message in chat.context().messages]


def texts(turns):
    return [part.text for turn in turns for part in turn.parts if part.kind != "compaction"]


def shown(chat):
    """The transcript, which a follower from the start must arrive at too."""
    turns = []
    for update in chat.follow(timeout=0):
        update.apply(turns)
    assert texts(turns) == texts(chat.transcript().turns)
    return texts(turns)


def compact(chat):
    def keep_two(state, ctx):
        return Compacted([Message.user("Summary."), *state.messages[-2:]])

    chat.set_compaction(Compaction(keep_two))
    chat.compact()


@pytest.fixture(params=["warm", "cold"])
def mirror(request, store, chat, target):
    """It mirrors through a store that remembers the last list, or through a new one each time."""

    def cold(messages):
        with Store(target) as other:
            return other.conversation(chat.id).mirror(messages)

    yield chat.mirror if request.param == "warm" else cold
    assert store.verify().ok


def test_a_list_that_grows_is_appended(chat, mirror):
    held = exchanges(2)
    assert [m.text for m in mirror(held[:3]).added] == ["q0", "a0", "q1"]
    result = mirror(held)
    assert ([m.text for m in result.added], result.changed, result.differs) == (["a1"], False, False)
    assert not mirror(held).added
    assert [event.kind for event in chat.events()] == ["message"] * 4


def test_another_spelling_is_the_same_message(chat, mirror):
    with chat.mirror_turn([user("q")]) as turn, turn.call(model="m") as call:
        call.complete({"role": "assistant", "content": "a", "refusal": None, "reasoning_content": "Hm."})
    assert not mirror([user("q"), {"role": "assistant", "content": [{"type": "text", "text": "a"}]}]).changed


def test_a_change_in_place_is_seen(chat, mirror):
    held = exchanges(2)
    mirror(held)
    held[0]["content"] = "hidden"
    mirror(held)
    assert context(chat) == shown(chat) == ["hidden", "a0", "q1", "a1"]


def test_trimmed_and_summarised_messages_stay_in_the_transcript(chat, mirror):
    whole = [SYSTEM, *exchanges(5)]
    mirror(whole[:7])
    for held in (
        [SYSTEM, *whole[3:8]],
        [SYSTEM, user("So far."), *whole[7:9]],
        [SYSTEM, user("All."), whole[9]],
    ):
        before = chat.position()
        assert mirror(held).changed
        assert context(chat) == said(held)
        assert [event.kind for event in chat.events(before)].count("mirror") == 1
    assert shown(chat) == said(whole[:10])


def test_messages_that_return_are_not_stored_again(chat, mirror):
    held = exchanges(3)
    for messages in (held[:4], held[2:5], held, [user("A title?")], [*held, user("q3")]):
        mirror(messages)
        assert context(chat) == said(messages)
    assert [m.text for m in chat.history()] == [*said(held), "A title?", "q3"]


@pytest.mark.parametrize("final", [[assistant("Mail [address].")], []])
def test_a_replaced_reply_reaches_no_front_end(chat, mirror, final):
    with chat.mirror_turn([user("Who?")]) as turn:
        with turn.call(model="m") as call:
            call.complete("Mail bob@example.com.")
        live = chat.transcript()
        mirror([user("Who?"), *final])
    for update in chat.follow(live.cursor, timeout=0):
        update.apply(live.turns)
    assert texts(live.turns) == shown(chat) == context(chat) == ["Who?", *said(final)]
    assert "bob@" not in repr(list(chat.follow(timeout=0)))
    assert "bob@" in chat.history()[-1].text

    with chat.turn(replace=turn.id) as again, again.call(model="m") as call:
        call.complete("Nobody.")
    assert "bob@" not in repr(chat.transcript())
    chat.rewind(chat.transcript().turns[0].alternatives[0].end)
    assert "bob@" not in repr(context(chat))


def test_a_cleared_tool_result_stays_in_the_transcript(chat, mirror):
    calls = [{"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    result = {"role": "tool", "tool_call_id": "t", "content": "long"}
    held = [user("q"), {"role": "assistant", "tool_calls": calls}, result, assistant("a")]
    mirror(held)
    result["content"] = "[cleared]"
    mirror(held)
    assert (context(chat), shown(chat)) == (["q", "", "[cleared]", "a"], ["q", "long", "a"])


def test_a_compaction_stays_in_force(chat, mirror):
    held = exchanges(5)
    mirror(held[:6])
    compact(chat)
    result = mirror(held[:7])
    assert (result.changed, result.differs) == (False, True)
    mirror(held[2:8])
    assert context(chat) == ["Summary.", "q2", "a2", "q3", "a3"]

    assert not mirror([*chat.context().render()["messages"], held[8]]).differs
    assert context(chat) == ["Summary.", "q2", "a2", "q3", "a3", "q4"]
    assert shown(chat) == said(held[:9])


def test_a_summary_goes_when_text_in_it_is_replaced(chat, mirror):
    held = exchanges(3)
    mirror(held)
    compact(chat)
    mirror([user("hidden"), *held[1:]])
    assert context(chat) == ["hidden", *said(held[1:])]


def test_a_reply_goes_before_a_message_that_arrived_during_it(chat, mirror):
    mirror([user("q0")])
    chat.append(user("Hurry."))
    assert mirror(exchanges(1)).differs
    mirror(exchanges(2))
    assert context(chat) == ["q0", "a0", "Hurry.", "q1", "a1"]
    mirror(exchanges(2)[2:])
    assert context(chat) == ["q1", "a1"]


def test_a_message_that_is_mirrored_during_a_call_waits(chat, mirror):
    with chat.mirror_turn([user("q0")]) as turn:
        with turn.call(model="m") as call:
            mirror([user("q0"), user("Hurry.")])
            mirror([user("q0"), user("Hurry.")])
            call.complete("a0")
        mirror([*exchanges(1), user("Hurry.")])
    assert context(chat) == shown(chat) == ["q0", "a0", "Hurry."]


def test_redacted_text_is_not_stored_again(store, chat, mirror):
    held = [user(SECRET), *exchanges(4)[1:]]
    mirror(held[:2])
    chat.redact(chat.history()[0].id)
    assert mirror(held[:4]).differs
    assert context(chat) == ["[redacted]", "a0", "q1", "a1"]
    for messages in (held[2:5], held[:6], [user(f"They said: {SECRET}"), *held[4:7]]):
        mirror(messages)
    assert b"4111" not in b"".join(store.export(chat.id))
    assert shown(chat) == ["[redacted]", *said(held[1:7])]


def test_a_program_that_holds_the_placeholder_may_summarise(chat):
    chat.mirror([user(SECRET), *exchanges(2)[1:]])
    chat.redact(chat.history()[0].id)
    held = chat.context().render()["messages"]
    assert not chat.mirror(held).differs
    chat.mirror([user("So far."), *held[2:]])
    assert context(chat) == ["So far.", "q1", "a1"]


def test_redaction_reaches_new_forms_and_summaries(store, chat, mirror):
    rest = exchanges(2)[1:]
    for held in (
        [user(SECRET), *rest],
        [user("Card 4111 …"), *rest],
        [user("It ends in 1111 1111."), *rest[1:]],
    ):
        mirror(held)
    chat.redact(chat.history()[0].id)
    mirror([*held, user("q2")])
    export = b"".join(store.export(chat.id))
    assert b"Card 4111" not in export and b"1111 1111" not in export


def test_a_turn_regenerates_and_edits(chat):
    for request, reply in ("q1", "first"), ("q1", "second"), ("edited", "third"):
        with chat.mirror_turn([*exchanges(1), user(request)]) as turn, turn.call(model="m") as call:
            assert said(call.request["messages"]) == ["q0", "a0", request]
            call.complete(reply)
    assert shown(chat) == ["q0", "a0", "edited", "third"]
    assert len(chat.transcript().turns[-1].alternatives) == 2


def test_a_program_that_sends_no_history_keeps_its_transcript(chat):
    for n in range(3):
        with chat.mirror_turn([SYSTEM, user(f"Translate text {n}")]) as turn, turn.call(model="m") as call:
            assert len(call.request["messages"]) == 2
            call.complete(f"a{n}")
    assert shown(chat)[1:] == [text for n in range(3) for text in (f"Translate text {n}", f"a{n}")]


def test_one_message_is_not_a_list(chat):
    with pytest.raises(InvalidOptions, match="whole list"):
        chat.mirror(user("q"))


@pytest.mark.parametrize("seed", range(20))
def test_the_context_is_whatever_the_program_holds(seed):
    pick = random.Random(seed)
    with Store(":memory:") as store:
        chat, held = store.conversation("c"), []
        for n in range(40):
            at, new = (
                pick.randrange(len(held) + 1),
                pick.choice([user, assistant])(pick.choice(["ok", f"m{n}"])),
            )
            changes = [
                held[at:],
                held[:at],
                [*held[:at], new, *held[at + 1 :]],
                [*held[:at], new, *held[at:]],
            ]
            held = pick.choice([*changes, *[[*held, new]] * 6])
            chat.mirror(held)
            assert context(chat) == said(held)
        shown(chat)
        assert store.verify().ok


def test_results_that_were_stored_as_they_came_are_known_in_the_order_of_their_calls(chat):
    calls = [{"id": id, "type": "function", "function": {"name": "find", "arguments": "{}"}} for id in "ab"]
    start = [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": calls}]
    a, b = ({"role": "tool", "tool_call_id": id, "content": f"found {id}"} for id in "ab")
    chat.mirror([*start, b])
    mirrored = chat.mirror([*start, a, b])
    assert [message.body for message in mirrored.added] == [a] and not mirrored.changed
