"""Switching between the versions of a turn brings back the branch of each."""

import random

import pytest

from tests.scripted import assistant, exchange, sent, shown, summarising, user
from tests.store.test_growth import events_read  # noqa: F401
from tests.test_fixture import FOLDER, copy_of
from turnlog import Message, Store
from turnlog.importers import ImportedBranch, ImportedMessage


def questions(chat):
    return [texts[0] for texts in shown(chat.transcript()) if not texts[0].startswith("SUMMARY")]


def switch(chat, text):
    """Go to the alternative that shows this text."""
    others = [other for turn in chat.transcript().turns for other in turn.alternatives]
    [other] = [other for other in others if text in [part.text for part in other.parts]]
    chat.rewind(other.end)


def test_nested_versions_keep_their_last_choice(chat):
    a, _ = exchange(chat, "A", "a")
    x, _ = exchange(chat, "X", "x")
    exchange(chat, "after X", "x")
    exchange(chat, "Y", "y", replace=x.id)
    exchange(chat, "after Y", "y")
    switch(chat, "X")
    exchange(chat, "B", "b", replace=a.id)
    exchange(chat, "after B", "b")
    switch(chat, "A")
    assert questions(chat) == ["A", "X", "after X"]
    switch(chat, "Y")
    exchange(chat, "more Y", "y")
    switch(chat, "B")
    assert questions(chat) == ["B", "after B"]
    switch(chat, "A")
    assert questions(chat) == ["A", "Y", "after Y", "more Y"]


def test_a_branch_comes_back_with_its_compaction(chat):
    first, _ = exchange(chat, "A", "a")
    chat.set_compaction(summarising())
    chat.compact()
    chat.set_compaction(None)
    exchange(chat, "next", "n")
    exchange(chat, "B", "b", replace=first.id)
    switch(chat, "A")
    assert sent(chat) == [user("SUMMARY"), user("next"), assistant("n")]


def test_a_position_means_that_position_even_where_an_alternative_ends(chat):
    first, _ = exchange(chat, "A", "a")
    exchange(chat, "next", "n")
    end = chat.transcript().turns[0].end
    exchange(chat, "B", "b", replace=first.id)
    chat.rewind(end)
    assert questions(chat) == ["A"]


def test_a_turn_that_was_popped_away_comes_back_whole(chat):
    chat.append([user("A"), assistant("a")])
    chat.pop()
    chat.pop()
    chat.append([user("B"), assistant("b")])
    switch(chat, "a")
    assert sent(chat) == [user("A"), assistant("a")]


def imported_tree(rng, after=None, depth=0):
    """Entries for a random tree in which questions and replies both have versions."""
    for index in range(rng.choice([1, 2, 3]) if depth < 4 else 0):
        ref = f"{after or ''}{index}"
        yield ImportedBranch(after)
        yield ImportedMessage(ref, (Message.assistant if depth % 2 else Message.user)(ref))
        yield from imported_tree(rng, ref, depth + 1)


@pytest.mark.parametrize("seed", range(5))
def test_every_branch_of_an_imported_tree_is_reached_whole(chat, seed):
    rng = random.Random(seed)
    entries = list(imported_tree(rng))
    chat.ingest(entries)
    refs = [entry.ref for entry in entries if isinstance(entry, ImportedMessage)]
    # A ref begins with the refs of all the messages before it.
    last_leaf = {leaf[:length]: leaf for leaf in refs if len(leaf) == 4 for length in range(1, 5)}
    for _ in range(30):
        leaf = chat.history()[-1].text
        last_leaf |= {leaf[:length]: leaf for length in range(1, 5)}
        others = [other for turn in chat.transcript().turns for other in turn.alternatives]
        beside = [ref for ref in refs if leaf.startswith(ref[:-1]) and not leaf.startswith(ref)]
        offered = {other.parts[0].text: other for other in others}
        assert set(offered) >= set(beside)
        if offered:
            ref = rng.choice(sorted(offered))
            chat.rewind(offered[ref].end)
            assert [m["content"] for m in sent(chat)] == [last_leaf[ref][:n] for n in range(1, 5)]


def test_the_versions_in_a_released_store_lead_to_where_they_were_left(tmp_path):
    with Store(copy_of(FOLDER, 1, tmp_path)) as store:
        chats = [store.conversation(info.id) for info in store.conversations()]
        found = [(c, other) for c in chats for turn in c.transcript().turns for other in turn.alternatives]
        assert found
        for chat, other in found:
            assert chat.events(other.end)[0].kind == "rewind"
            chat.rewind(other.end)
            assert other.parts[-1].message_id in [message.id for message in chat.history()]


def test_a_page_does_not_read_the_branches_of_its_alternatives(chat, events_read):  # noqa: F811
    exchange(chat, "B", "b", replace=chat.history()[0].id)
    switch(chat, "q")
    switch(chat, "B")
    events_read.clear()
    [turn] = chat.transcript(limit=20).turns
    assert sum(events_read) < 200
    chat.rewind(turn.alternatives[0].end)
    assert len(sent(chat)) == 4000


def test_a_jump_into_an_earlier_choice_keeps_the_way_to_the_later_one(chat):
    a, _ = exchange(chat, "A", "a")
    x, _ = exchange(chat, "X", "x")
    bookmark = chat.position()
    exchange(chat, "Y", "y", replace=x.id)
    exchange(chat, "after Y", "y")
    exchange(chat, "B", "b", replace=a.id)
    chat.rewind(bookmark)
    assert questions(chat) == ["A", "X"]
    switch(chat, "Y")
    assert questions(chat) == ["A", "Y", "after Y"]


def test_imported_replies_stay_reachable_after_their_question_is_edited(chat):
    question = ImportedMessage("q", Message.user("q"))
    one, two = (ImportedMessage(text, Message.assistant(text)) for text in ("one", "two"))
    chat.ingest([question, one, ImportedBranch("q"), two, ImportedMessage("n", Message.user("next"))])
    exchange(chat, "B", "b", replace=chat.history()[0].id)
    switch(chat, "one")
    assert sent(chat) == [user("q"), assistant("one")]
    switch(chat, "two")
    assert sent(chat) == [user("q"), assistant("two"), user("next")]
