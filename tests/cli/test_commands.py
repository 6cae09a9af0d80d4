import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tests.scripted import asks, assistant, exchange, result, user
from tests.tampering import Tables, eventful
from turnlog import Store


@pytest.fixture
def chat(store):
    return eventful(store)


def test_list(turnlog, store, target, chat):
    for n in range(120):
        store.conversation(f"n{n}").append([user("hi")])
    assert [found["id"] for found in turnlog("list", target, "--json").json] == [
        info.id for info in store.conversations()
    ]
    [_, row, total] = turnlog("list", target, "--owner", "ann").text.splitlines()
    assert row.split()[:3] == ["c", "ann", str(chat.position())] and total == "1 conversation"
    assert turnlog("list", target, "--owner", "").code == "INVALID_OPTIONS"


def test_context(turnlog, store, target, chat):
    assert turnlog("context", target, "c").json == chat.context().render()
    asked = turnlog("context", target, "c", "--at", 3, "--format", "gemini").json
    assert asked == chat.context(3).render("gemini")
    chat.append([{"role": "user", "parts": [{"text": "olá"}]}], format="gemini")
    for n in range(10):
        chat.update(data=n)
    assert turnlog("context", target, "c").json == chat.context().render("gemini")
    chat.append([asks("open")])
    assert "open" in json.dumps(turnlog("context", target, "c", "--repairs").json)


def test_transcript(turnlog, target, chat):
    text = turnlog("transcript", target, "c").text
    for expected in ("Everything", "look it up", "found " * 49, "noted again", "[excluded]", "Summary."):
        assert expected in text
    assert "secret" not in text
    turns = turnlog("transcript", target, "c", "--json", "-n", 2).json["turns"]
    assert [turn["id"] for turn in turns] == [turn.id for turn in chat.transcript(limit=2).turns]


def test_a_narrow_terminal(turnlog, store, target, chat, monkeypatch):
    chat.append([user("漢字" * 60 + " and some words " * 9)])
    exchange(chat, "more", "yes")
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("transcript", "events", "calls", "explain", "diff"):
        assert max(map(cell_len, turnlog(name, target, "c").text.splitlines())) <= 80, name
    assert turnlog("transcript", target, "c").text.count("漢") == 60


def test_markdown_keeps_stored_text_as_text(turnlog, store, target):
    lines = [
        "<script>x</script> ![i](http://e/x.png) [a](javascript:x) <http://e> &amp; *a* _b_ snake_case `c`",
        *("# heading", "===", "---", "- item", "1. item", "> quote", "| a | b |", "~~~", "[r]: http://e"),
    ]
    chat = store.conversation("c")
    chat.update(title="<b>title</b>")
    chat.append([user("\n".join(lines)), asks("t"), result("t", "````\n<b>"), assistant("```py\nx < 1")])
    chat.append([user("after")])
    tokens = (
        MarkdownIt("commonmark").enable("table").parse(turnlog("transcript", target, "c", "--markdown").text)
    )
    inline = [child for token in tokens for child in token.children or ()]
    kinds = {token.type.removesuffix("_open").removesuffix("_close") for token in (*tokens, *inline)}
    assert kinds == {"heading", "paragraph", "inline", "text", "em", "strong", "hardbreak", "fence"}
    assert {*lines, "<b>title</b>", "after"} <= {child.content for child in inline}
    assert [token.content for token in tokens if token.type == "fence"][1:] == ["````\n<b>\n", "x < 1\n"]


def test_calls_and_replay(turnlog, store, target, chat):
    calls = chat.calls()
    assert [call["id"] for call in turnlog("calls", target, "c", "--json").json] == [c.id for c in calls]
    assert "TimeoutError: slow" in turnlog("calls", target, "c").text
    assert turnlog("replay", target, "c").json == chat.replay(calls[-1].id)
    for name in (calls[0].id, 1):
        assert turnlog("replay", target, "c", name).json == chat.replay(calls[0].id)
    assert turnlog("replay", target, "c", 4).code == "REDACTED"
    store.conversation("none").append([user("hi")])
    for wrong in (["c", 0], ["c", 99], ["c", "1-nope"], ["none"]):
        assert turnlog("replay", target, *wrong).code == "NOT_FOUND"


def test_explain_and_diff(turnlog, target, chat):
    found = turnlog("explain", target, "c", "--json").json
    assert found["counts"] == chat.explain(chat.calls()[-1].id).counts
    assert {"kept", "summarised", "excluded", "redacted"} <= set(turnlog("explain", target, "c").text.split())
    assert "broken by" in turnlog("diff", target, "c").text
    assert "The prefix holds" in turnlog("diff", target, "c", 1, 3).text
    first, second = (call.id for call in chat.calls()[:2])
    assert (
        turnlog("diff", target, "c", 2, "--json").json
        == turnlog("diff", target, "c", first, second, "--json").json
    )
    assert turnlog("diff", target, "c", 1).code == "NOT_FOUND"


def test_events_search_and_stats(turnlog, store, target, chat):
    events = turnlog("events", target, "c", "--after", 1, "--json").json
    assert [(e["seq"], e["kind"], e["body"]) for e in events] == [
        (e.seq, e.kind, e.body) for e in chat.events(1)
    ]
    assert len(turnlog("events", target, "c").text.splitlines()) == chat.position() + 1
    store.conversation("d", owner="bob").append([user("a last question")])
    for options, ids in ([], "dc"), (["--owner", "bob"], "d"), (["--in", "c"], "c"):
        hits = turnlog("search", target, "last", "question", *options, "--json").json
        assert "".join(hit["conversation"] for hit in hits) == ids
    assert turnlog("search", target, "last", "--in", "c", "--owner", "bob").code == "WRONG_OWNER"
    assert turnlog("stats", target, "--json").json["messages"] == chat.stats().messages + 1
    assert turnlog("stats", target, "d").text.split()[:4] == ["Conversations", "1", "Events", "1"]


def test_vacuum_says_what_it_costs_and_what_it_freed(turnlog, tmp_path):
    path = str(tmp_path / "big.db")
    with Store(path) as store:
        store.conversation("c").append(user("word " * 400_000))
        store.erase(conversation="c")
    done = turnlog("vacuum", path)
    assert "This rewrites 2." in done.err and done.out.startswith("Freed 2.0 MB")
    assert turnlog("vacuum", path, "--json").json["freed_bytes"] == 0


def test_verify_and_reindex(turnlog, target, chat):
    head, tables = chat.info().head, Tables(target)
    assert turnlog("verify", target).text.startswith(f"{head}  c\nok")
    assert turnlog("verify", target, "c", "--head", head, "--json").json["heads"] == {"c": head}
    assert turnlog("verify", target, "c", "--head", "0" * 64).code == "STORE_DAMAGED"
    tables.run("DELETE FROM {list}")
    assert turnlog("verify", target).code == "STORE_DAMAGED"
    assert turnlog("reindex", target, "--json").json == {"conversations": 1}
    tables.flip(2, "body")
    ran = turnlog("verify", target, "--json")
    assert ran.code == "STORE_DAMAGED" and "position 2" in ran.err
    assert [problem["position"] for problem in json.loads(ran.out)["problems"]] == [2]


def test_export_and_import(turnlog, store, target, chat, tmp_path):
    file = tmp_path / "export.jsonl"
    turnlog("export", target, "--everything", "-o", file)
    assert file.read_bytes() == turnlog("export", target, "c").text.encode()
    assert turnlog("import", tmp_path / "new.db", file).text
    assert turnlog("verify", tmp_path / "new.db").text == turnlog("verify", target).text
    Tables(target).flip(2, "body")
    ran = turnlog("export", target, "--everything")
    assert ran.code == "STORE_DAMAGED" and "last answer" in ran.out


def test_copy_there_and_back(turnlog, store, target, chat, new_target, tmp_path):
    chat.fork("fork")
    middle, back = tmp_path / "middle.db", new_target()
    assert turnlog("copy", target, middle, "c", "--json").json["added"] == chat.position()
    assert turnlog("copy", target, middle, "--everything", "--json").json["known"] == chat.position()
    assert "The copy verifies" in turnlog("copy", middle, back, "--everything").text
    assert turnlog("verify", back, "--json").json == turnlog("verify", target, "--json").json
    with Store(back) as copied:
        copied.conversation("c").append([user("only here")])
    chat.append([user("only there")])
    assert turnlog("copy", target, back, "--everything").code == "CONVERSATION_EXISTS"


def test_redact(turnlog, target, chat):
    question = chat.history()[-2].id
    assert turnlog("redact", target, "c", question, "9-nope").code == "NOT_FOUND"
    assert "last question" in turnlog("export", target, "--everything").text
    assert question in turnlog("redact", target, "c", question).text
    assert "last question" not in turnlog("export", target, "--everything").text


def test_erase(turnlog, store, target):
    now = datetime.now(UTC)
    for id, owner, days in (
        ("a", "ann", 0),
        ("b", "ann", 40),
        ("c", "bob", 40),
        ("d", "bob", 9),
        ("e", "eve", 0),
    ):
        with freeze_time(now - timedelta(days)):
            store.conversation(id, owner=owner or ...).append([user("hi")])
    for wrong in ([], ["--owner", ""], ["--older-than", "30"], ["--older-than", "20990101"], [""]):
        assert turnlog("erase", target, *wrong).code == "INVALID_OPTIONS"

    def erased(*args):
        return turnlog("erase", target, *args, "--json").json

    assert erased("a", "--older-than", "1d") == erased("--older-than", "99999w") == []
    assert erased("--owner", "ann", "--older-than", "30d") == ["b"]
    assert erased("--older-than", (now - timedelta(20)).date()) == ["c"]
    assert erased("--owner", "bob") == ["d"]
    assert erased("a") == ["a"]
    assert [info.id for info in store.conversations()] == ["e"]


def test_the_demo_leaves_nothing_unless_asked(turnlog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    text = turnlog("demo").text
    assert max(map(cell_len, text.splitlines())) <= 80 and "replay as sent" in text
    assert list(tmp_path.iterdir()) == []

    turnlog("demo", "kept.db")
    stats = turnlog("stats", "kept.db", "--json").json
    assert stats["calls"] > 12 and stats["tool_calls"] and stats["compactions"] >= 2
    assert (stats["failed_calls"], stats["failed_compactions"], stats["cancelled_calls"]) == (1, 1, 1)
    fates = [
        turnlog("explain", "kept.db", "demo", n, "--json").json["counts"] for n in range(1, stats["calls"])
    ]
    assert {fate for counts in fates for fate in counts} >= {"kept", "shortened", "summarised"}
    assert turnlog("demo", "kept.db").code == "CONVERSATION_EXISTS"


def test_calls_names_the_framework_that_built_a_request(turnlog, target, chat):
    assert "built" not in turnlog("calls", target, "c").text
    chat.record({"messages": [user("hi")]}, framework="acme")
    assert "acme built the provider's request of 1 call" in turnlog("calls", target, "c").text


def test_a_page_that_is_printed_cannot_drive_the_terminal(turnlog, target, chat):
    chat.update(title="\x1b]0;x\x07\x9b")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.stdout.buffer, "isatty", lambda: True)
        assert not set("\x1b\x07\x9b") & set(turnlog("view", target, "c", "-o", "-").text)
