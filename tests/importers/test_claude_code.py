"""What only some versions of Claude Code log: queued prompts, kept messages and records of new kinds."""

import pytest

from tests.importers.logs import (
    QUEUED,
    SESSION,
    compaction,
    everything,
    imported,
    queue,
    record,
    reply,
    result,
    texts,
    use,
    user,
    write,
)
from turnlog import Store
from turnlog.importers import import_files

START = [user("u1", None, "Build"), reply("a1", "u1", "m1", use("t1"))]
RESULT = result("r1", "a1", "t1", "built")
ATTACHED = record("attachment", "q", "r1", attachment={"type": "queued_command", "prompt": "Green"})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def test_a_prompt_that_only_the_queue_has(store, path):
    for end in range(1, len(QUEUED) + 1):
        chat = imported(store, write(path, QUEUED[:end]))
        with Store(":memory:") as fresh:
            assert everything(chat) == everything(imported(fresh, path)), end
    assert texts(chat.history()) == ["Build", "", "built", "Green", "Green it is.", "Thanks", "Welcome."]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([queue("remove"), RESULT, ATTACHED], ["Green"]),
        ([RESULT, ATTACHED, queue("remove")], ["Green"]),
        ([queue("enqueue", "Blue"), queue("remove"), queue("remove"), RESULT], ["Green", "Blue"]),
        ([queue("enqueue", "Blue"), queue("remove", "Blue"), RESULT], ["Blue"]),
        ([queue("popAll"), queue("enqueue", "Blue"), queue("remove"), RESULT], ["Blue"]),
        ([queue("dequeue"), queue("enqueue", "Blue"), queue("remove"), RESULT], ["Blue"]),
        ([queue("remove", "Green", reason="pulled_back"), RESULT], []),
    ],
)
def test_a_queued_prompt_is_there_once_if_the_model_got_it(store, path, records, expected):
    last = reply("a2", "q" if ATTACHED in records else "r1", "m2", "Done.")
    chat = imported(store, write(path, [*START, queue("enqueue", "Green"), *records, last]))
    assert texts(chat.history()) == ["Build", "", "built", *expected, "Done."]


@pytest.mark.parametrize("parent", ["cs", "a7"])
def test_the_list_of_kept_messages_wins_over_the_segment(store, path, parent):
    boundary = compaction(
        "c",
        "a7",
        "Summary",
        preservedSegment={"headUuid": "a7", "tailUuid": "a7", "anchorUuid": "cs"},
        preservedMessages={"anchorUuid": "cs", "uuids": ["u1", "p1", "u3", "a7"]},
    )
    chat = imported(store, write(path, [*SESSION[:14], *boundary, user("u", parent, "On")]))
    assert texts(chat.context().messages) == ["Summary", "Read both", "The right turn", "Found.", "On"]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("voice", {"heard": "Make it green"}),
        ("queue-operation", {"operation": "voice", "content": "Green"}),
        ("system", {"subtype": "voice", "content": "Green"}),
        ("attachment", {"attachment": {"type": "voice", "clips": [{"text": "Green"}]}}),
    ],
)
def test_an_unknown_record_with_content_is_one_problem(store, path, kind, fields):
    unknown = [record(kind, f"x{n}", "a1", **fields) for n in range(3)]
    report = import_files(store, write(path, [*START, *unknown, RESULT]))
    assert [(problem.line, "`voice`" in problem.message) for problem in report.problems] == [(3, True)]
    assert (list(report.skipped.values()), report.conversations[0].messages) == ([3], 3)


def test_an_unknown_record_with_no_content_is_only_counted(store, path):
    report = import_files(
        store, write(path, [*START, record("theme", "x", "a1", name="dark", cwd="/my work")])
    )
    assert (report.ok, report.skipped) == (True, {"`theme` records": 1})
