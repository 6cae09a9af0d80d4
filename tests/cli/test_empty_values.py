"""What a shell makes of an unset variable never widens a command."""

import shlex

import pytest

from tests.scripted import exchange
from turnlog import Store


@pytest.fixture(autouse=True)
def two_owners(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store("chat.db") as store:
        for owner in ("ann", "bob"):
            exchange(store.conversation(owner[0], owner=owner), f"secret of {owner}", "noted")


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{command} {selection}"
            for command in ("export chat.db", "copy chat.db new.db", "rebuild chat.db --contexts -")
            for selection in (
                "",
                "''",
                "--owner ''",
                "a --owner ''",
                "a --everything",
                "--owner '' --everything",
            )
        ),
        *(f"{command} chat.db --owner ''" for command in ("list", "stats", "verify", "rebuild", "erase")),
        *(f"{command} chat.db ''" for command in ("stats", "verify", "rebuild", "erase", "transcript")),
        "search chat.db secret --owner ''",
        "search chat.db secret --in ''",
        "search chat.db secret --in a --owner ''",
        "erase chat.db '' --owner ann",
        "erase chat.db --owner ann --older-than ''",
        "verify chat.db a --head ''",
        "rebuild chat.db --since ''",
        "rebuild chat.db a --into ''",
        "rebuild chat.db a --contexts ''",
        "rebuild chat.db a --summarizer ''",
    ],
)
def test_an_empty_or_missing_value_is_refused(turnlog, tmp_path, line):
    ran = turnlog(*shlex.split(line))
    assert (ran.code, ran.out) == ("INVALID_OPTIONS", "")
    assert len(turnlog("list", "chat.db", "--json").json) == 2
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("command", ["export chat.db", "rebuild chat.db --contexts -"])
def test_an_owner_gets_only_their_text(turnlog, command):
    written = turnlog(*command.split(), "--owner", "ann").text
    assert "secret of ann" in written and "bob" not in written
    assert turnlog(*command.split(), "b", "--owner", "ann").code == "WRONG_OWNER"


def test_a_copy_holds_and_reports_only_what_was_chosen(turnlog):
    assert list(turnlog("copy", "chat.db", "new.db", "--owner", "ann", "--json").json["heads"]) == ["a"]
    assert turnlog("copy", "chat.db", "new.db", "--owner", "nobody", "--json").json["heads"] == {}
    assert [info["id"] for info in turnlog("list", "new.db", "--json").json] == ["a"]
    assert list(turnlog("verify", "chat.db", "--owner", "bob", "--json").json["heads"]) == ["b"]
