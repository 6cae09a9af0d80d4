import pytest

from tests.scripted import asks, assistant, exchange, refused, result, sent, shown, summarising, user
from turnlog import Compacted, Compaction, LayeredCompactor, Message, PromptCompactor, Stamp

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def versions(turn):
    return [[part.text for part in other.parts] for other in turn.alternatives]


def test_edit_and_regenerate_keep_the_alternatives(chat):
    exchange(chat, "q1", "a1")
    first, _ = exchange(chat, "q2", "a2")
    exchange(chat, "q3", "a3")
    second, _ = exchange(chat, "q2 edited", "b2", replace=first.id)
    _, call = exchange(chat, None, "c2", replace=second.id, key="again")
    assert call.request["messages"] == [user("q1"), assistant("a1"), user("q2 edited")]
    assert shown(chat.transcript()) == [["q1", "a1"], ["q2 edited", "c2"]]
    assert versions(chat.transcript(limit=1).turns[0]) == [["q2", "a2"], ["q2 edited", "b2"]]
    assert b"".join(event.wire for event in chat.events()).count(b"q2 edited") == 1


def test_switching_back_to_an_alternative(chat):
    first, _ = exchange(chat, "q", "a")
    exchange(chat, None, "b", replace=first.id)
    chat.rewind(chat.transcript().turns[0].alternatives[0].end)
    exchange(chat, "next", "c")
    one, two = chat.transcript().turns
    assert (one.id, versions(one), versions(two)) == (first.id, [["q", "b"]], [])
    assert [m["content"] for m in sent(chat)] == ["q", "a", "next", "c"]


def test_an_appended_turn_can_be_regenerated(chat):
    chat.append([user("q"), assistant("a")])
    exchange(chat, None, "b", replace=chat.transcript().turns[0].id)
    assert sent(chat) == [user("q"), assistant("b")]
    assert versions(chat.transcript().turns[0]) == [["q", "a"]]


def test_rewind_and_fork_cross_a_compaction(chat):
    exchange(chat, "q1", "a1")
    before = chat.position()
    chat.set_compaction(summarising())
    chat.compact()
    exchange(chat, "q2", "a2")
    assert sent(chat.fork("early", at=before)) == [user("q1"), assistant("a1")]
    assert sent(chat.fork("late")) == sent(chat) == [user("SUMMARY"), user("q2"), assistant("a2")]
    chat.rewind(before)
    assert (sent(chat), shown(chat.transcript())) == ([user("q1"), assistant("a1")], [["q1", "a1"]])


def test_a_fork_is_a_copy_that_goes_its_own_way(store):
    chat = store.conversation("c", owner="u")
    _, call = exchange(chat, "q", "a")
    with chat.turn("running"):
        fork = chat.fork("f")
    exchange(fork, "other", "b", timeout=0)
    assert [turn.status for turn in fork.transcript().turns] == ["complete", "cancelled", "complete"]
    assert len(chat.transcript().turns) == 2
    assert (fork.replay(call.id), fork.info().owner) == (call.request, "u")
    assert [event.header.parent for event in fork.events() if event.kind == "fork"] == ["c"]
    with refused("CONVERSATION_EXISTS"):
        chat.fork("f")
    store.erase(conversation="c")
    assert len(fork.history()) == 5
    assert store.verify().ok


def test_an_exclusion_outlives_a_rewind_and_stays_in_the_transcript(chat):
    chat.append([user("bad"), assistant("a"), user("good")])
    chat.exclude(chat.history()[0].id)
    chat.rewind(2)
    assert sent(chat) == [assistant("a")]
    assert [(p.text, p.excluded) for p in chat.transcript().turns[0].parts] == [("bad", True), ("a", False)]


def test_one_part_can_be_excluded(chat):
    text = {"type": "text", "text": "What is this?"}
    chat.append([user([IMAGE, text]), assistant("a")])
    chat.exclude(chat.history()[0].id, part=0)
    assert sent(chat) == [user([text]), assistant("a")]
    chat.rewind(1)
    assert sent(chat) == [user([text])]
    assert chat.history()[0].body == user([IMAGE, text])


def quoting():
    """A compactor whose summary has every `SECRET` and `PUBLIC` that it was shown."""

    def summarize(request):
        return "Said: " + " ".join(word for word in ("SECRET", "PUBLIC") if word in request.prompt)

    return PromptCompactor(summarize, "Sum up.", threshold_tokens=9000)


@pytest.mark.parametrize("part", [None, 0])
def test_an_exclusion_reaches_the_summaries_that_were_made_of_it(store, chat, part):
    blocks = [{"type": "text", "text": text} for text in ("SECRET", "PUBLIC")]
    chat.append([user(blocks), assistant("a")])
    chat.set_compaction(quoting())
    for question in ("q2", "q3"):
        chat.compact()
        exchange(chat, question, "a")
    compacted = chat.position()
    assert "SECRET" in str(sent(chat))

    chat.exclude(chat.history()[0].id, part=part)
    left = [] if part is None else [user(blocks[1:])]
    expected = [*left, *(message.body for message in chat.history()[1:])]
    assert sent(chat) == expected
    chat.rebuild(quoting(), into="rebuilt")
    assert sent(store.conversation("rebuilt")) == expected
    chat.rewind(compacted)
    assert sent(chat) == expected

    chat.compact()
    summarised = sent(chat)
    assert "SECRET" not in str(summarised) and ("PUBLIC" in str(summarised)) == (part == 0)
    exchange(chat, "q4", "a")
    chat.rewind(chat.transcript().turns[-1].id)
    assert sent(chat) == summarised  # a summary from after the exclusion stays


def test_excluding_what_a_compactor_kept_leaves_its_summary(chat):
    def compact(state, ctx):
        return Compacted([Message.user("S", stamp=Stamp(ctx.id, "summary")), *state.messages[-2:]])

    chat.append([user("q1"), assistant("a1"), user([IMAGE]), assistant("a2")])
    chat.set_compaction(Compaction(compact))
    chat.compact()
    chat.exclude(chat.history()[2].id)
    assert sent(chat) == [user("S"), assistant("a2")]


def test_an_excluded_message_is_not_owed_to_the_next_summary(chat):
    def down(request):
        raise OSError("down")

    chat.append([user("SECRET"), assistant("PUBLIC"), *(user("word " * 100) for _ in range(8))])
    chat.set_compaction(LayeredCompactor(max_tokens=1000, summarize=down))
    chat.compact()
    assert "PUBLIC" not in str(sent(chat))
    chat.exclude(chat.history()[0].id)
    chat.set_compaction(quoting())
    chat.compact()
    assert "PUBLIC" in str(sent(chat)) and "SECRET" not in str(sent(chat))


def test_an_exclusion_by_the_id_of_a_shortened_form_outlives_a_rewind(chat):
    whole = chat.append([user("q"), asks("c"), result("c", "SECRET " * 900), *map(user, "abcd")])
    chat.set_compaction(LayeredCompactor(max_tokens=1000, max_tool_result_chars=50))
    chat.compact()
    chat.exclude(chat.context().messages[2].id)
    chat.rewind(whole)
    assert "SECRET" not in str(sent(chat))


def test_parts_that_are_excluded_through_the_context_outlive_a_rewind(chat):
    blocks = [{"type": "text", "text": text} for text in "abc"]
    chat.append([user(blocks)])
    for _ in range(2):
        chat.exclude(chat.context().messages[0].id, part=0)
    chat.rewind(1)
    assert sent(chat) == [user(blocks[2:])]


def test_an_exclusion_takes_both_pieces_of_a_message_that_a_repair_split(store):
    chat = store.conversation("c", format="anthropic")
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "ab"]
    answer = [{"type": "tool_result", "tool_use_id": "a", "content": "r"}, {"type": "text", "text": "SECRET"}]
    chat.append([user("q"), assistant(calls), user(answer), assistant("Done.")])
    chat.set_compaction(Compaction(lambda state, ctx: Compacted(state.messages)))
    chat.compact()
    chat.exclude(chat.history()[2].id)
    assert "SECRET" not in str(sent(chat))


def test_a_rewind_to_nowhere_is_refused(chat):
    chat.append([user("q")])
    with refused("INVALID_OPTIONS"):
        chat.rewind(None)


def test_pages_of_a_transcript_join_up(chat):
    for number in range(7):
        exchange(chat, f"q{number}", f"a{number}")
    page = chat.transcript(limit=3)
    assert [texts[0] for texts in shown(page)] == ["q4", "q5", "q6"]
    page = chat.transcript(limit=3, before=page.earlier)
    assert [texts[0] for texts in shown(page)] == ["q1", "q2", "q3"]
    page = chat.transcript(limit=3, before=page.earlier)
    assert (shown(page), page.earlier) == ([["q0", "a0"]], None)


def test_title_and_data_change_apart_and_survive_compaction_and_rewind(chat):
    chat.append(user("q"))
    chat.update(title="Trip", data={"cart": [1]})
    chat.update(title="Trip to Oslo")
    chat.set_compaction(summarising())
    chat.compact()
    chat.rewind(0)
    assert (chat.info().title, chat.info().data) == ("Trip to Oslo", {"cart": [1]})


def compact_to(chat, summary):
    def compact(state, ctx):
        return Compacted([Message.user(summary, stamp=Stamp(ctx.id, "summary"))])

    chat.set_compaction(Compaction(compact))
    chat.compact()
    chat.set_compaction(None)


def texts(chat):
    return [message.text for message in chat.context().messages]


@pytest.mark.parametrize("then", ["stay", "rewind", "fork"])
@pytest.mark.parametrize("remove", ["exclude", "redact"])
def test_the_context_falls_back_to_the_last_summary_that_is_not_affected(chat, remove, then):
    for number in range(1, 5):
        exchange(chat, f"q{number}", f"a{number}")
        compact_to(chat, f"S{number}")
    before = chat.position()
    getattr(chat, remove)(chat.history()[4].id)
    if then == "rewind":
        chat.rewind(before)
    elif then == "fork":
        chat = chat.fork("f", at=before if remove == "redact" else None)
    left = ["[redacted]"] if remove == "redact" else []
    assert texts(chat) == ["S2", *left, "a3", "q4", "a4"]
    getattr(chat, remove)(chat.history()[2].id)
    assert texts(chat) == ["S1", *left, "a2", *left, "a3", "q4", "a4"]


def test_falling_back_loses_nothing_that_was_owed_to_the_summary_that_goes(chat):
    def down(request):
        raise OSError("down")

    chat.append([user("PUBLIC"), *(user("word " * 100) for _ in range(8))])
    chat.set_compaction(LayeredCompactor(max_tokens=1000, summarize=down))
    chat.compact()
    assert "PUBLIC" not in texts(chat)
    chat.append([user("SECRET"), assistant("a")])
    chat.set_compaction(quoting())
    chat.compact()
    chat.exclude(chat.history()[-2].id)
    assert "PUBLIC" in texts(chat) and "SECRET" not in str(sent(chat))


@pytest.mark.parametrize("remove", ["exclude", "redact"])
def test_removing_a_shortened_text_removes_its_original(chat, remove):
    def compact(state, ctx):
        first, *rest = state.messages
        return Compacted([Message.user(first.text[:-5]).derived_from(first), *rest])

    whole = chat.append([user("SECRET, and a long story"), assistant("ok")])
    chat.set_compaction(Compaction(compact))
    chat.compact()
    chat.compact()
    chat.set_compaction(None)
    _, call = exchange(chat, "q", "a")
    first = chat.explain(call.id).messages[0]
    assert first.fate == "shortened"
    getattr(chat, remove)(first.stand_in)
    assert "SECRET" not in str(sent(chat))
    chat.rewind(whole)
    assert "SECRET" not in str(sent(chat))
