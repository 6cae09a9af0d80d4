"""A sub-agent's conversation goes wherever its parent goes."""

from datetime import timedelta

import pytest

from turnlog import Store, TurnlogError, Usage

SECRET = "the launch code is 4471-ZEBRA"


def asks(*ids):
    function = {"name": "research", "arguments": "{}"}
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
    }


def reply(message, tokens):
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {
        "object": "chat.completion",
        "choices": [choice],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 1},
    }


def exchange(chat, question, answer, tokens=10):
    with chat.turn(question) as turn, turn.call(model="m") as call:
        call.complete(reply({"role": "assistant", "content": answer}, tokens))
    return turn


def delegate(chat, question="Look it up.", task="Find the zebra.", work=exchange):
    with chat.turn(question) as turn:
        with turn.call(model="m") as call:
            call.complete(reply(asks("t-1", "t-2"), 100))
        with turn.tool("t-1") as tool:
            tool.complete("nothing")
        with turn.tool("t-2") as tool:
            child = tool.conversation()
            assert tool.conversation().id == child.id
            work(child, task, "It is in Kenya.")
            tool.complete("Kenya")
    return turn, tool, child


@pytest.fixture
def parent(store):
    chat = store.conversation("p", owner="ada")
    chat.update(labels={"tenant": "acme"})
    return chat


def exported(store, *ids, **selection):
    return b"".join(store.export(*ids, **selection))


def test_a_child_is_linked_and_stays_out_of_lists(store, parent):
    _, _, child = delegate(store.conversation("p"))
    info = child.info()
    assert (info.owner, info.labels, info.parent) == ("ada", {"tenant": "acme"}, "p")
    assert [part.conversation for part in parent.transcript().turns[0].parts] == [None, None, child.id]
    assert parent.children() == [info]
    for selection in ({}, {"owner": "ada"}, {"labels": {"tenant": "acme"}}, {"limit": 1}):
        assert [one.id for one in store.conversations(**selection)] == ["p"]
    assert store.verify().ok
    store.reindex()
    assert [one.id for one in store.conversations()] == ["p"]


def test_calls_count_in_the_parent_once_at_any_depth(store, parent):
    delegate(parent, work=lambda child, *_: delegate(child))
    assert parent.stats().usage == store.stats().usage == store.stats("p").usage == Usage(210, 3)
    rows = store.usage(by=["conversation", "label:tenant"], owner="ada")
    assert [(row.group, row.calls) for row in rows] == [({"conversation": "p", "label:tenant": "acme"}, 3)]
    parent.update(labels={"tenant": "zenith"})
    assert [(row.group, row.calls) for row in store.usage(by=["label:tenant"])] == [
        ({"label:tenant": "zenith"}, 3)
    ]


def test_export_and_erasure_take_the_children(store, parent):
    _, _, child = delegate(parent, work=lambda child, *_: delegate(child))
    for lines in (store.export("p"), store.export(labels={"tenant": "acme"})):
        with Store(":memory:") as other:
            assert len(other.restore(lines).conversations) == 3
            assert [one.id for one in other.conversations()] == ["p"]
            assert other.conversation("p").transcript() == parent.transcript()
    with Store(":memory:") as other:  # with no parent, it stands on its own
        other.restore(store.export(child.id))
        assert [one.id for one in other.conversations()] == [child.id]
        assert len(other.erase(owner="ada")) == 2
    assert len(store.erase(conversation="p")) == 3
    assert store.stats().events == 0


def test_retention_judges_a_child_by_its_parent():
    now = [1e9]
    with Store(":memory:", clock=lambda: now[0]) as store:
        parent = store.conversation("p")
        _, _, child = delegate(parent)
        now[0] += 100 * 86400
        exchange(parent, "Still here?", "Yes.")
        assert store.erase(older_than=timedelta(days=30)) == []
        assert b"zebra" in exported(store, since=timedelta(days=1))
        now[0] += 100 * 86400
        assert store.erase(older_than=timedelta(days=30)) == ["p", child.id]


def test_a_hold_on_a_child_spares_its_family(store, parent):
    _, _, child = delegate(parent)
    child.update(labels={"hold": "case 7"})
    assert store.erase(owner="ada", labels={"hold": None}) == []
    child.update(labels={"hold": None})
    assert store.erase(owner="ada", labels={"hold": None}) == ["p", child.id]


@pytest.mark.parametrize("named", ["turn", "tool", "part", "result"])
def test_redacting_its_tool_or_turn_erases_all_that_a_child_said(store, parent, named):
    turn, tool, child = delegate(parent, work=lambda child, *_: delegate(child))
    child.update(title="On a zebra", data={"animal": "a zebra again"})
    _, _, other = delegate(parent, "Again.", "Find the okapi.")
    part = parent.transcript().turns[0].parts[-1]
    erased = parent.redact(
        {"turn": turn.id, "tool": tool.id, "part": part.id, "result": part.result_id}[named]
    )
    assert child.id in {one.conversation for one in erased}
    assert b"zebra" not in exported(store, "p")
    assert other.history()[0].text == "Find the okapi."
    assert child.info().labels == {"tenant": "acme"}
    assert parent.stats().calls == 5
    assert store.verify().ok


def test_a_redacted_message_goes_from_the_children_that_were_given_it(store, parent):
    with parent.turn(SECRET) as turn:
        child = turn.conversation("left")
        assert turn.conversation("left").id == child.id != turn.conversation("right").id
        exchange(child, f"The user said: {SECRET}", "Noted.")
    assert len(parent.transcript().turns[0].conversations) == 2
    parent.redact(parent.history()[0].id)
    assert b"ZEBRA" not in exported(store, "p")
    assert child.history()[-1].text == "Noted."


def test_a_fork_does_not_take_its_originals_children(store, parent):
    turn, _, child = delegate(parent)
    copy = parent.fork("copy")
    copy.redact(turn.id)
    assert store.erase(conversation="copy") == ["copy"]
    assert child.history()[0].text == "Find the zebra."


def test_a_follower_sees_the_links(parent):
    page = parent.transcript()
    delegate(parent)
    with parent.turn("More.") as turn:
        for n in range(70):
            turn.conversation(f"branch-{n}")
    for update in parent.follow(page.cursor, timeout=0):
        update.apply(page.turns)
    assert page.turns == parent.transcript().turns
    assert len(page.turns[1].conversations) == 70


def test_an_id_that_is_taken_is_never_joined(store, parent):
    with parent.turn("Go.") as turn:
        store.conversation(f"p/{turn.id}/left", owner="ada").append({"role": "user", "content": "Mine."})
        with pytest.raises(TurnlogError) as refused:
            turn.conversation("left")
    assert refused.value.code == "CONVERSATION_EXISTS"
