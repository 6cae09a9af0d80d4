import re
from contextlib import suppress

import pytest

from tests.browser import screenshot
from tests.scripted import asks, assistant, exchange, result, summarising, user
from tests.shared_data import shared
from tests.store.test_rebuilding import wander
from tests.viewer.pages import HOSTILE, chosen, drawn, go_to, sent_texts, tallied, texts_of
from turnlog import Compacted, Compaction, LayeredCompactor, Message, Store
from turnlog.importers import import_files
from turnlog.viewer import render


@pytest.fixture
def target():
    """The page is the same on every back end, and a browser is slow."""
    return ":memory:"


def test_each_call_shows_what_replay_and_explain_give(show, story):
    tab = show(story)
    for number, call in enumerate(story.calls(), 1):
        go_to(tab, number)
        assert chosen(tab) == f"Call {number}"
        assert tallied(tab) == story.explain(call.id).counts
        if call.purpose == "reply":
            assert sent_texts(tab) == texts_of(story.replay(call.id)["messages"])


def test_fates_agree_with_explain_through_edits_translations_and_removals(show, chat):
    def last_three(request):
        request["messages"][:] = [{**request["messages"][-3], "name": "marked"}, *request["messages"][-2:]]

    def keep_the_last(state, ctx):
        return Compacted([user("A summary that names no sources."), state.messages[-1]])

    def ask(question, **how):
        with chat.turn(question, replace=how.pop("replace", None)) as turn, turn.call(**how) as call:
            call.complete(f"Answer at {chat.position()}.")
        return turn

    chat.append(Message.system("Be brief."))
    ask("one")
    ask(None, replace=ask("two").id)
    ask("three", edit=last_three)
    chat.exclude(chat.history()[2].id)
    ask("four", format="anthropic")
    for compact in (keep_the_last, lambda state, ctx: Compacted(state.messages[:1])):
        chat.set_compaction(Compaction(compact, triggers=()))
        chat.compact()
        chat.exclude(chat.history()[3].id)
        ask("five", format="gemini")
    for redacting in (False, True):
        if redacting:
            chat.redact(chat.history()[1].id)
            ask("six")
        tab = show(chat)
        for number, call in enumerate(chat.calls(), 1):
            go_to(tab, number)
            assert tallied(tab) == chat.explain(call.id).counts, (redacting, number)


@pytest.mark.parametrize("seed", range(3))
def test_calls_on_every_branch_show_what_replay_and_explain_give(show, store, seed):
    chat = wander(store, seed)
    tab = show(chat)
    for number, call in enumerate(chat.calls(), 1):
        go_to(tab, number)
        assert tab.locator("#sent .row").count() == len(chat.replay(call.id)["messages"])
        assert tallied(tab) == chat.explain(call.id).counts


def test_a_queued_message_is_counted_once_it_is_delivered(show, chat):
    with chat.turn("question") as turn:
        with turn.call() as call:
            chat.append(user("and another thing"))
            call.complete(assistant("first"))
        with turn.call() as call:
            call.complete(assistant("second"))
    assert "queued" in [event.kind for event in chat.events()]
    tab = show(chat)

    assert sent_texts(tab) == ["question", "first", "and another thing"]
    assert tallied(tab) == {"kept": 3}


def test_a_request_is_shown_as_it_was_changed(show, chat):
    with chat.turn("question") as turn:
        with turn.call(edit=lambda request: request["messages"].insert(0, user("retrieved"))) as call:
            call.complete(assistant("first"))
        with turn.call(temperature=0.5) as call:
            call.request["messages"] += [{"role": "unheard of"}]
            call.complete(assistant("second"))
    tab = show(chat)

    assert "unheard of" in sent_texts(tab)[2] and "temperature 0.5" in drawn(tab).inner_text("#fields")
    go_to(tab, 1)
    assert sent_texts(tab) == ["retrieved", "question"]
    assert tab.locator("#sent .rewritten").count() == 1


def test_a_compaction_lists_what_it_kept_shortened_and_dropped(show, chat):
    chat.append([user("old"), assistant("older " * 400), user("ask"), asks("a"), result("a", "long " * 400)])
    chat.append([assistant("done"), user("newest")])
    chat.set_compaction(LayeredCompactor(300, preserve_recent=2, max_tool_result_chars=50))
    chat.compact()
    exchange(chat, "next", "reply")
    tab = show(chat)
    assert tallied(tab) == {"kept": 5, "shortened": 1, "dropped": 2}

    tab.click("#transcript button.dropped >> nth=0")

    assert drawn(tab).locator(".entry.current .affected .chip").all_inner_texts() == [
        "4 kept",
        "1 shortened",
        "2 dropped",
    ]
    tab.click(".entry .chip.dropped")
    tab.click(".entry .brief >> nth=1")
    assert drawn(tab).inner_text(".found .text").startswith("older")


def test_failed_attempts_and_replaced_turns_are_there(show, story):
    tab = show(story)
    assert "Question 8" in tab.text_content("#transcript .other")
    tab.keyboard.press("2")
    assert "COMPACTION_EMPTY_SUMMARY" in tab.text_content("#compactions")
    assert (
        tab.get_attribute("#chart path.cuts", "d").count("M")
        == tab.locator("#compactions .entry").count()
        > 3
    )
    screenshot(tab, "viewer-compactions")

    tab.keyboard.press("3")
    assert drawn(tab).locator("#failures .chip").all_inner_texts() == ["error", "recovered"]
    tab.click("#failures .link >> nth=0")

    assert "TimeoutError the provider hung up" in drawn(tab).inner_text("#call")
    assert "Half a" in tab.text_content("#transcript .row:has(.chip.error)")
    assert tab.get_attribute("#chart path.failed", "d").count("M") == 1


def test_keyboard_pointer_and_address_choose_a_call(show, story):
    calls = story.calls()
    tab = show(story, f"#{calls[4].id}")
    assert chosen(tab) == "Call 5"
    for key, number in [("ArrowRight", 6), ("Shift+ArrowRight", 16), ("ArrowLeft", 15)]:
        tab.keyboard.press(key)
        assert chosen(tab) == f"Call {number}"
    tab.focus("#chart")
    for key, number in [
        ("End", len(calls)),
        ("ArrowRight", len(calls)),
        ("Home", 1),
        ("Control+ArrowRight", 1),
    ]:
        tab.keyboard.press(key)
        assert tab.get_attribute("#chart", "aria-valuenow") == str(number)
    tab.keyboard.press("]")
    assert drawn(tab).inner_text(".entry.current h3") == "Compaction 1"
    tab.keyboard.press("f")
    assert tab.is_visible("#call .chip.error")
    tab.keyboard.press("?")
    assert tab.is_visible("#keys")
    tab.keyboard.press("Escape")

    tab.click("#chart", position={"x": 46, "y": 60})

    assert chosen(tab) == "Call 1"
    tab.wait_for_url(f"**#{calls[0].id}")


def test_dark_mode_follows_the_system_and_the_key(show, story):
    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 64

    tab = show(story)
    assert not is_dark()
    screenshot(tab, "viewer-light")
    tab.emulate_media(color_scheme="dark")
    assert is_dark()
    screenshot(tab, "viewer-dark")
    tab.keyboard.press("d")
    assert not is_dark()


def test_stored_text_stays_text(show, store):
    chat = store.conversation(HOSTILE, owner=HOSTILE)
    chat.update(title=HOSTILE)
    chat.set_compaction(summarising(HOSTILE))
    picture = {"type": "image_url", "image_url": {"url": "file:///no-such-picture.png"}}
    with suppress(ValueError), chat.turn([user([{"type": "text", "text": HOSTILE}, picture])]) as turn:
        with turn.call(system=HOSTILE, **{HOSTILE: HOSTILE}) as call:
            call.complete(asks("a", name=HOSTILE, q=HOSTILE))
        with turn.tool("a") as tool:
            tool.complete(HOSTILE)
        raise ValueError(HOSTILE)
    chat.compact()
    exchange(chat, HOSTILE, HOSTILE)
    tab = show(chat)
    for key in ("2", "3", "1", "ArrowLeft"):
        tab.keyboard.press(key)

    assert tab.text_content("h1") == tab.text_content("#transcript .text") == sent_texts(tab)[0] == HOSTILE
    assert tab.evaluate("[window.broken, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_the_policy_stops_what_the_page_did_not_bring(page, chat, tmp_path):
    exchange(chat, "one", "first")
    path = tmp_path / "page.html"
    path.write_text(render(chat).replace("</body>", "<script>window.broken = 1</script>"), encoding="utf-8")
    page.goto(path.as_uri())
    assert chosen(page) == "Call 1" and page.evaluate("window.broken") is None


def test_what_is_private_is_not_in_the_file(show, chat):
    chat.set_compaction(summarising("the pin is 98765!"))
    chat.append(Message.user("hello", metadata={"token": "app-secret"}))
    chat.update(data={"token": "app-secret"})
    exchange(chat, "my pin is 98765!", "noted")
    chat.compact()
    exchange(chat, "two", "second")
    chat.redact(chat.history()[1].id)

    assert not re.search("98765!|app-secret", render(chat))
    assert show(chat).locator("#sent .redacted").count() == 1


def test_a_conversation_with_no_call(show, chat):
    chat.update(title="Empty")
    assert show(chat).inner_text("#transcript") == "Nothing has been said."
    chat.append(user("anyone?"))
    assert sent_texts(show(chat)) == ["anyone?"]


def test_imported_logs_show_the_context_before_each_step(show):
    with Store(":memory:") as store:
        import_files(store, [shared("corpus/logs")])
        for info in store.conversations():
            chat = store.conversation(info.id)
            tab = show(chat)
            last = (steps := chat.rebuild(None).calls)[-1]
            positions = tab.evaluate(
                "[...document.querySelectorAll('#sent .row')].map((r) => +r.dataset.position)"
            )
            assert positions == [message.position for message in chat.context(last.position - 1).messages]
            assert chosen(tab) == f"Step {len(steps)}"
            tab.keyboard.press("2")
            tab.keyboard.press("3")


def test_5000_messages_make_a_file_of_linear_size_that_is_laid_out_only_in_sight(show):
    sizes = []
    with Store(":memory:") as store:
        chat = store.conversation("long")
        for half in range(2):
            for n in range(250):
                chat.append([say(f"Aside {half} {n} {i}") for i in range(4) for say in (user, assistant)])
                exchange(chat, f"Question {half} {n}", f"Answer {half} {n}")
            sizes.append(len(render(chat)))
        tab = show(chat)

    assert sizes[1] < 2.05 * sizes[0]
    assert tab.locator("#sent .row").count() == 4999
    go_to(tab, 200)
    assert sent_texts(tab)[-1] == "Question 0 199"
    in_sight = """() => {
        const { top } = document.querySelector(".sent-here").getBoundingClientRect();
        return top > 0 && top < innerHeight;
    }"""
    assert tab.evaluate(in_sight)
    laid_out = "(texts) => texts.filter((text) => text.checkVisibility({contentVisibilityAuto: true})).length"
    assert tab.locator(".text").evaluate_all(laid_out) < 500


def test_the_calls_that_lacked_a_name_lead_to_the_compaction_that_took_it(show, store):
    chat = store.conversation("c")
    chat.set_compaction(summarising())
    exchange(chat, "It is in deep/file.txt", "Noted")
    chat.compact()
    with chat.turn("Open it") as turn, turn.call(model="m") as call:
        call.complete(asks("1", path="deep/file.txt"))
    shown = show(chat)
    shown.click("#compactions-tab")
    assert "weighted tokens · 1 of 2 calls lacked a name" in drawn(shown).inner_text(".measures")
    shown.click(".measures button >> nth=0")
    assert drawn(shown).inner_text("#call .lacked") == "Lacked deep/file.txt, taken by compaction 1"
    shown.click("#call .lacked button")
    assert "Compaction 1" in drawn(shown).inner_text(".entry.current")
