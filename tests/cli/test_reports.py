import csv
import io
from contextlib import suppress

import pytest

from tests.scripted import assistant
from turnlog import Store

HOSTILE = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a";=1,\n=2', "\x1b[2J"]


@pytest.fixture
def path(target):
    with Store(target) as store:
        for id, tenant in [("a", "acme"), ("b", "bolt")]:
            chat = store.conversation(id, owner="ada")
            chat.update(labels={"tenant": tenant} | ({"hold": "yes"} if id == "b" else {}))
            with chat.turn("Hi") as turn, turn.call(model="gpt-4o") as call:
                usage = {"prompt_tokens": 1000, "completion_tokens": 100}
                call.complete({"choices": [{"message": assistant("Hello")}], "usage": usage})
        with suppress(ValueError), chat.turn("Again"):
            raise ValueError("boom")
    return target


def cells(ran):
    return list(csv.DictReader(io.StringIO(ran.text, newline="")))


def test_usage_as_a_table_json_and_csv(turnlog, path):
    asked = "usage", path, "--by", "model,label:tenant", "--since", "7d"
    assert "gpt-4o  acme" in turnlog(*asked).text and "2 calls, $0.0070" in turnlog(*asked).text
    first = turnlog(*asked, "--json").json[0]
    assert (first["group"], first["cost"]) == ({"model": "gpt-4o", "label:tenant": "acme"}, 0.0035)
    assert [(r["label:tenant"], r["input_tokens"], r["cost"]) for r in cells(turnlog(*asked, "--csv"))] == [
        (tenant, "1000", "0.0035") for tenant in ("acme", "bolt")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prices_come_from_a_file(turnlog, path, tmp_path, encoding):
    file = tmp_path / "prices.json"
    file.write_text('{"gpt-4o":\r\n{"input": 1000, "output": 0}}', encoding)
    assert turnlog("usage", path, "--prices", file, "--json").json[0]["cost"] == 2
    for bad in ('{"m": {"input": 1}}', '{"m": {"input": -1, "output": 1}}', "[", ""):
        file.write_text(bad, encoding)
        assert turnlog("usage", path, "--prices", file).code == "INVALID_OPTIONS"


def test_failures_calls_and_changes(turnlog, path):
    assert "ValueError  boom" in turnlog("failures", path, "--since", "7d").text
    assert turnlog("failures", path, "--label", "tenant=acme", "--json").json == []
    [newest] = turnlog("calls", path, "-n", 1, "--json").json
    assert [
        row["conversation"] for row in cells(turnlog("calls", path, "--after", newest["cursor"], "--csv"))
    ] == ["a"]
    assert "$0.0035" in turnlog("calls", path).text
    cursor = turnlog("changes", path, "--json").json[-1]["cursor"]
    turnlog("erase", path, "--older-than", "0h", "--without-label", "hold")
    assert [
        (c["conversation"], c["erased"]) for c in turnlog("changes", path, "--cursor", cursor, "--json").json
    ] == [("a", True)]


def test_text_in_a_csv_stays_text(turnlog, target):
    with Store(target) as store:
        for text in HOSTILE:
            with suppress(ValueError), store.conversation(text).turn("Hi"):
                raise ValueError(text)
    rows = cells(turnlog("failures", target, "--csv"))
    assert len(rows) == len(HOSTILE)
    for cell in (row[name] for row in rows for name in ("conversation", "message")):
        assert cell.lstrip()[0] not in "=+-@" and "\x1b" not in cell and "\r" not in cell


def test_every_command_takes_the_same_selection(turnlog, path, tmp_path):
    acme = "--label", "tenant=acme", "--since", "1d", "--json"
    assert [info["labels"] for info in turnlog("list", path, *acme).json] == [{"tenant": "acme"}]
    assert {hit["conversation"] for hit in turnlog("search", path, "hello", *acme).json} == {"a"}
    assert list(turnlog("verify", path, *acme).json["heads"]) == ["a"]
    assert list(turnlog("copy", path, tmp_path / "copy.db", *acme).json["heads"]) == ["a"]
    for command in ("stats", "rebuild"):
        assert turnlog(command, path, *acme).json["conversations"] == 1
        assert turnlog(command, path, "b", *acme).json["conversations"] == 0
    assert "bolt" not in turnlog("export", path, *acme[:-1]).text
    assert turnlog("erase", path, *acme).json == ["a"]


@pytest.mark.parametrize(
    "command", ["list", "export", "erase", "verify", "stats", "usage", "failures", "calls"]
)
def test_an_empty_or_bad_option_is_refused(turnlog, tmp_path, command):
    Store(tmp_path / "chat.db").__enter__().close()
    bad = [("--label", text) for text in ("", "tenant", "tenant=", "=acme")]
    bad += [
        ("--without-label", ""),
        ("--since", ""),
        ("--until", "2026-13-01"),
        ("--label", "a=1", "--label", "a=2"),
    ]
    for option in bad:
        assert turnlog(command, tmp_path / "chat.db", *option).code == "INVALID_OPTIONS"


def test_stats_counts_a_named_child_once_and_by_its_labels(turnlog, path):
    with Store(path) as store, store.conversation("a").turn("Delegate") as turn:
        child = turn.conversation("helper")
        with child.turn("Task") as task, task.call(model="m") as call:
            call.complete("Done")

    def calls(*selection):
        found = turnlog("stats", path, *selection, "--json").json
        return found["conversations"], found["calls"]

    assert (calls("a"), calls("a", child.id)) == ((1, 2), (2, 2))
    assert calls(child.id, "--label", "tenant=acme", "--since", "1d", "--without-label", "hold") == (1, 1)
    for other in (("--label", "tenant=bolt"), ("--until", "1d"), ("--since", "2999-01-01")):
        assert calls(child.id, *other) == (0, 0)
