import json
import sqlite3
import stat
import sys
from contextlib import closing

import pytest
from freezegun import freeze_time

from tests.compaction.samples import calls, chatter, result
from tests.scripted import assistant, exchange, sent, user
from turnlog import LayeredCompactor, Store
from turnlog.cli import main


@pytest.fixture
def turnlog(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds chat.db. Gives its status, its output and its complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with Store("chat.db") as store:
        for n in range(20):
            exchange(store.conversation("live"), f"Question {n}", "word " * 200)
        store.conversation("plain").append([user("one \x9b\u2028"), assistant("first")])
    return lambda *args: (main(args), *capsys.readouterr())


def compared(turnlog, *args):
    status, out, err = turnlog("rebuild", "chat.db", *args, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)


def test_policies_are_compared_over_the_whole_store_and_nothing_changes(turnlog, tmp_path):
    before = (tmp_path / "chat.db").read_bytes()

    found = compared(turnlog, "-p", "none", "-p", "layered:2k", "-p", "prompt:threshold_tokens=1_500")

    none, layered, prompt = found["policies"]
    assert (found["conversations"], found["recorded"]["requests"]) == (2, 21)
    assert none == {"policy": "none", **found["recorded"]}
    assert layered["peak_tokens"] < 1600 < none["peak_tokens"] and prompt["peak_tokens"] < 1500
    assert layered["summarizer_calls"] == layered["compactions"] > 0
    assert layered["repeated_share"] < none["repeated_share"]
    assert (tmp_path / "chat.db").read_bytes() == before


def test_the_table_has_a_column_for_each_policy(turnlog):
    found = compared(turnlog, "live", "-p", "layered:2k")
    heads, count, _, _, _, tokens = turnlog("rebuild", "chat.db", "live", "-p", "layered:2k")[1].splitlines()[
        :6
    ]
    assert (heads.split(), count.split()) == (["recorded", "layered:2k"], ["Calls", "20", "20"])
    assert tokens.split()[2:] == [
        f"{side['input_tokens']:,}" for side in (found["recorded"], *found["policies"])
    ]


def test_conversations_are_chosen_by_owner_and_by_last_activity(turnlog):
    with freeze_time("2020-03-15 12:00"), Store("chat.db") as store:
        exchange(store.conversation("old", owner="ann"), "one", "first")
    choices = {
        "--owner ann": 1,
        "--since 2020-03-01": 3,
        "--since 2020-04-01": 2,
        "--owner ann --since 2021-01-01": 0,
    }
    assert {args: compared(turnlog, *args.split())["conversations"] for args in choices} == choices


@pytest.mark.parametrize(("stated", "written"), [(60, 60), (150, 150), (5000, 200)])
def test_a_summary_has_the_stated_size_within_the_compactors_bound(turnlog, stated, written):
    out = turnlog(
        "rebuild", "chat.db", "live", "-p", "layered:2k", f"--summary-words={stated}", "--contexts=-"
    )[1]
    summary = json.loads(out.splitlines()[-1])["context"]["messages"][0]["content"]
    assert len(summary.removeprefix("[Conversation Summary]").split()) == written


def test_contexts_are_json_lines_in_a_private_file(turnlog, tmp_path):
    compared(turnlog, "--everything", "--contexts", "calls.jsonl")

    lines = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text("utf-8").splitlines()]
    with Store("chat.db") as store:
        chat = store.conversation("live")
        replayed = [(call.id, chat.replay(call.id)["messages"]) for call in chat.calls()]
    assert [(line["call"], line["context"]["messages"]) for line in lines[:20]] == replayed
    assert lines[20]["context"]["messages"] == [user("one \x9b\u2028")]
    assert stat.S_IMODE((tmp_path / "calls.jsonl").stat().st_mode) == 0o600


def test_policies_and_summarisers_of_ones_own(turnlog, tmp_path):
    (tmp_path / "own_policies.py").write_text(
        "from turnlog import LayeredCompactor\n"
        "tight = LayeredCompactor(2000)\n"
        "async def summarize(request): return 'Really written.'\n"
    )
    own, spelt = compared(turnlog, "-p", "own_policies:tight", "-p", "layered:2k,summary_words=0")["policies"]
    assert own | {"policy": ""} == spelt | {"policy": ""} and own["summarizer_calls"] == 0

    compared(turnlog, "live", "-p", "layered:2k", "--summarizer", "own_policies:summarize", "--into", "copy")

    with Store("chat.db") as store:
        expected = store.conversation("live").rebuild(
            LayeredCompactor(2000, summarize=lambda _: "Really written.")
        )
        assert sent(store.conversation("copy")) == expected.context.render(profile="openai")["messages"]


def test_a_damaged_conversation_is_named_and_the_rest_are_counted(turnlog):
    with closing(sqlite3.connect("chat.db")) as database, database:
        database.execute("UPDATE events SET header = '{' WHERE body LIKE '%Question 3%'")

    status, out, err = turnlog("rebuild", "chat.db", "--json")

    assert (status, json.loads(out)["conversations"]) == (1, 1)
    assert "STORE_DAMAGED: 'live' is left out" in err


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ("chat.db -p layered", "must give max_tokens"),
        ("chat.db -p layered:2k,size=3", "any of threshold"),
        ("chat.db -p layered:nan", "must give max_tokens"),
        ("chat.db -p layered:2k,threshold=2", "from 0.5 to 0.95"),
        ("chat.db -p prompt:2k --summary-words 0", "summary_words is 0"),
        ("chat.db -p smart", "a policy is none"),
        ("chat.db -p no_such_module:policy", "cannot be loaded"),
        ("chat.db -p json:loads", "must be a Compaction"),
        ("chat.db live --owner ann", "WRONG_OWNER"),
        ("chat.db --into copy", "one conversation"),
        ("chat.db live -p layered:2k --into copy", "filler"),
        ("chat.db live --into plain", "CONVERSATION_EXISTS"),
        ("chat.db --everything --contexts - --json", "both want standard output"),
        ("chat.db --everything --contexts chat.db", "part of a database"),
        ("chat.db --everything --contexts chat.db-wal", "part of a database"),
        ("chat.db --everything --contexts nowhere/calls.jsonl", "folder that exists"),
        ("chat.db missing --contexts calls.jsonl", "NOT_FOUND"),
        ("missing.db live --into copy", "NOT_FOUND"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(turnlog, tmp_path, args, complaint):
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = turnlog("rebuild", *args.split())
    assert (status, out, err.count("\n")) == (1, "", 1) and complaint in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_the_worst_calls_are_listed_with_their_names_and_compactions(turnlog):
    with Store("chat.db") as store:
        chat = store.conversation("names")
        chat.append(
            [user("It is in deep/file.txt"), *chatter(200), calls("b", path="deep/file.txt"), result("b")]
        )
    arguments = ("names", "-p", "layered:1k", "-p", "auto:1k", "-p", "auto", "--worst", "3")
    layered, auto, _ = compared(turnlog, *arguments)["policies"]
    [worst] = layered["worst_calls"]
    assert [(each["name"], each["compaction"]) for each in worst["lacked"]] == [("deep/file.txt", 1)]
    assert (layered["lacking_calls"], auto["lacking_calls"], auto["worst_calls"]) == (1, 0, [])
    assert auto["compactions"] and auto["bill_unit"] == "weighted tokens"
    table = turnlog("rebuild", "chat.db", *arguments)[1]
    assert f"call {worst['call']}: 1 name" in table and "took deep/file.txt" in table
    recorded = compared(turnlog, "names")["recorded"]
    assert f"{layered['bill'] / recorded['bill'] - 1:+.0%}" in table.splitlines()[3]
