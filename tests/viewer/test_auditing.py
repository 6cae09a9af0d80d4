"""The page tells an auditor nothing false, and takes them where it says."""

import json
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from tests.scripted import asks, assistant, exchange, result, summarising, user
from tests.shared_data import shared
from tests.viewer.pages import chosen, drawn, failures, go_to, raw_request, tallied
from turnlog import LayeredCompactor, Store
from turnlog.cli import main
from turnlog.importers import import_files


@pytest.fixture
def target():
    return ":memory:"


def imported(store, name):
    [found] = import_files(store, [shared("corpus/logs") / name]).conversations[:1]
    return store.conversation(found.id)


def test_every_call_of_the_demo_is_what_replay_gives(show, tmp_path):
    main(["demo", str(tmp_path / "demo.db")])
    with Store(tmp_path / "demo.db") as store:
        chat = store.conversation("demo")
        [(number, summary)] = [(n, c) for n, c in enumerate(chat.calls(), 1) if c.purpose == "summary"]
        tab = show(chat, f"#{number}")

        assert tab.locator("#fields .text").all_text_contents() == list(chat.replay(summary.id).values())
        assert tallied(tab) == chat.explain(summary.id).counts == {"kept": 16, "shortened": 3, "dropped": 6}
        for number, call in enumerate(chat.calls(), 1):
            go_to(tab, number)
            assert raw_request(tab) == chat.replay(call.id)


def test_a_summariser_got_only_what_its_prompt_quotes(chat):
    chat.append([user("ok"), asks("a", q=1), result("a", "long " * 2000), assistant("filler " * 200)])
    chat.append([user("ok"), asks("b", q=2), result("b", "long")])
    compactor = LayeredCompactor(
        300, preserve_recent=3, max_tool_result_chars=200, summarize=lambda request: "Summary."
    )
    chat.set_compaction(compactor)
    chat.compact()

    fates = [[message.fate for message in chat.explain(call.id).messages] for call in chat.calls()]
    assert fates[0][:3] == ["kept", "kept", "shortened"]
    assert all(each[4:] == ["dropped"] * 3 for each in fates)


def test_an_imported_logs_tool_errors_are_failures_that_lead_to_their_calls(show, store):
    tab = show(imported(store, "claude-code/compact-auto-long.jsonl"))

    found = failures(tab)
    assert len(found) == 7 and found[1][0] == "Tool Bash" and "has no upstream branch" in found[1][1]
    tab.click("#failures h3 button >> nth=1")
    assert chosen(tab) == "Step 41" and "git push" in drawn(tab).inner_text(".found")


def test_a_killed_workers_turn_and_call_are_failures(show, tmp_path):
    worker = """if True:
        import os, sys, turnlog
        chat = turnlog.Store(sys.argv[1], lease=0.05).conversation("c")
        with chat.turn("Hello") as turn, turn.call(model="m"):
            os._exit(0)
    """
    subprocess.run([sys.executable, "-c", worker, tmp_path / "killed.db"], check=True)
    time.sleep(0.1)
    with Store(tmp_path / "killed.db", readonly=True) as store:
        tab = show(store.conversation("c"))

    cause = "INTERRUPTED the worker stopped before it finished"
    assert tab.is_visible("#call .chip.error")
    assert failures(tab) == [["Turn 1", cause], ["Call 1", cause]]


def test_code_reads_as_written_and_parallel_results_name_their_calls(show, chat):
    code = 'def f():\n    print("hi")\n' * 40
    first = asks("w", name="Write", content=code)
    first["tool_calls"] += asks("r", name="Run")["tool_calls"]
    marked = [{"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}]
    chat.append([user(marked) | {"name": "ada"}, first])
    output = json.dumps({"output": "\x1b[31mred\x1b[0m\nnext", "id": 12345678901234567891})
    chat.append([result("r", output), result("w", "written")])
    with chat.turn("More") as turn, turn.call(model="m") as call:
        call.complete("Done")
    tab = show(chat)
    tab.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")

    assert drawn(tab).locator("#transcript pre").all_inner_texts() == [
        *(code, "written", "{}", "red\nnext", "12345678901234567891")
    ]
    assert tab.locator("#transcript pre").first.bounding_box()["height"] > 1000
    results = drawn(tab).locator("#sent .tool summary :is(b, code)").all_inner_texts()
    assert sorted(zip(results[::2], results[1::2], strict=True)) == [
        ("Run result", "r"),
        ("Write result", "w"),
    ]
    assert (
        drawn(tab).inner_text("#sent .field") == "name ada"
        and tab.inner_text("#sent .cache") == "cache_control"
    )
    assert raw_request(tab) == chat.replay(call.id)


def test_brackets_reach_every_compaction_even_with_no_call_between(show, chat):
    chat.set_compaction(summarising())
    exchange(chat, "one", "first")
    for n in range(3):
        chat.append(user(f"more {n}"))
        chat.compact()
    tab = show(chat)
    for key, number in zip("]]]][[", (1, 2, 3, 1, 3, 2), strict=True):
        tab.keyboard.press(key)
        assert drawn(tab).inner_text(".entry.current h3") == f"Compaction {number}"


def test_the_address_takes_the_numbers_of_turnlog_calls_and_says_when_it_is_wrong(show, store):
    chat = imported(store, "claude-code/v1.0.128.jsonl")
    calls = [exchange(chat, f"Question {n}", "Answer")[1] for n in range(3)]

    tab = show(chat, "#2")
    assert (chosen(tab), tab.input_value("#number")) == ("Call 2", "2")
    assert calls[1].id in drawn(tab).inner_text("#call")
    go_to(tab, "s1")
    assert chosen(tab) == "Step 1"
    for wrong in ("4", "2-00000000", "%"):
        assert f"There is no call “{wrong}”" in show(chat, f"#{wrong}").inner_text("#notice")


def test_on_a_phone_what_is_followed_comes_into_view(show, story, page):
    page.set_viewport_size({"width": 390, "height": 700})
    tab = show(story)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390

    tab.click("#transcript button.summarised >> nth=0")
    expect(tab.locator(".entry.current h3")).to_be_in_viewport()
    tab.click("#failures-tab")
    tab.click("#failures h3 button >> nth=1")
    expect(tab.locator(".found")).to_be_in_viewport()


def test_focus_stays_by_the_chosen_call(show, story):
    tab = show(story)
    go_to(tab, 13)
    tab.keyboard.press("t")
    tab.keyboard.press("Tab")
    assert "call 13" in drawn(tab).inner_text(".row:focus-within")


def test_search_leads_to_the_text(show, story):
    tab = show(story)
    tab.keyboard.press("/")
    tab.keyboard.type("result 7.\n")
    assert drawn(tab).locator("#found mark").all_inner_texts() == ["Result 7."]
    tab.keyboard.press("Enter")
    expect(tab.locator(".found pre").last).to_be_in_viewport()
    assert drawn(tab).locator(".found pre").last.inner_text().startswith("Result 7.")
