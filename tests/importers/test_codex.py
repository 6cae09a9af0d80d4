"""Codex's compressed rollouts, inherited histories, messages between agents and aborted turns."""

import json

import pytest
import zstandard

from tests.importers.logs import ROLLOUT, everything, imported, line, said, shown, texts, write
from turnlog import Message, Store, TurnlogError
from turnlog.importers import ImportedMessage, import_files

THREAD, SECOND, THIRD = (f"0199aaaa-0000-7000-8000-00000000000{n}" for n in (1, 2, 3))


def rollout(folder, name, thread, *exchanges, base=None, end=0, hour=1):
    meta = {"history_base": {"thread_id": base, "end_ordinal_exclusive": end}} if base else {}
    records = [line("session_meta", id=thread, base_instructions={"text": "S"}, **meta)]
    records += [said(role, text + n) for n in exchanges for role, text in (("user", "Q"), ("assistant", "A"))]
    stamp = f"2026-01-02T0{hour}:00:00Z"
    stamped = [record | {"ordinal": end + n, "timestamp": stamp} for n, record in enumerate(records)]
    return write(folder / f"rollout-2026-01-02T0{hour}-00-00-{name}.jsonl", stamped)


def live(store, id):
    return " ".join(texts(store.conversation(id).context().messages))


def test_a_compressed_rollout_is_the_same_conversation(store, tmp_path):
    plain = write(tmp_path / "r.jsonl", ROLLOUT)
    data, packed = plain.read_bytes(), tmp_path / "r.jsonl.zst"
    packed.write_bytes(zstandard.compress(data[:500]) + zstandard.compress(data[500:]))
    before = everything(imported(store, packed))
    assert [found.events for found in import_files(store, plain).conversations] == [0]
    with Store(":memory:") as fresh:
        assert before == everything(imported(fresh, plain))


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("old.jsonl.zst", lambda data: data[:-5], "cut short"),
        ("old.jsonl.zst", lambda data: data + b"junk after it", "damaged"),
        ("old.jsonl.gz", lambda data: b"\x1f\x8b" + data, "not supported"),
    ],
)
def test_a_compressed_file_that_cannot_be_read_is_a_problem(store, tmp_path, name, spoil, words):
    data = write(tmp_path / "in/new.jsonl", ROLLOUT).read_bytes()
    (tmp_path / "in" / name).write_bytes(spoil(zstandard.compress(data)))
    [problem] = import_files(store, tmp_path / "in").problems
    assert problem.file.endswith(name) and words in problem.message


def test_a_rollout_that_expands_too_far_is_refused(store, tmp_path):
    (tmp_path / "r.jsonl.zst").write_bytes(zstandard.compress(b" " * 2**20) * 5000)
    with pytest.raises(TurnlogError) as refused:
        import_files(store, tmp_path / "r.jsonl.zst")
    assert refused.value.code == "LIMIT_EXCEEDED"


def test_a_fork_of_a_revert_in_any_order(store, tmp_path):
    paths = [
        rollout(tmp_path, THIRD, THIRD, "5", base=SECOND, end=6, hour=3),
        rollout(tmp_path, f"{THREAD}_{SECOND}", THREAD, "3", "4", base=THREAD, end=3, hour=2),
        rollout(tmp_path, THREAD, THREAD, "1", "2"),
    ]
    assert import_files(store, paths).ok
    assert (live(store, THREAD), live(store, THIRD)) == ("S Q1 A1 Q3 A3 Q4 A4", "S Q1 A1 Q3 A3 Q5 A5")
    assert list(map(shown, store.conversation(THREAD).transcript().turns[1].alternatives)) == [["Q2", "A2"]]
    assert not any(found.events for found in import_files(store, paths).conversations)


@pytest.mark.parametrize(
    ("exchanges", "base", "end", "expected"), [("", THREAD, 3, "S Q1 A1"), ("3", None, 0, "S Q3 A3")]
)
def test_a_revert_after_the_first_import(store, tmp_path, exchanges, base, end, expected):
    import_files(store, rollout(tmp_path / "in", THREAD, THREAD, "1", "2"))
    rollout(tmp_path / "in", f"{THREAD}_{SECOND}", THREAD, *exchanges, base=base, end=end, hour=2)
    assert import_files(store, tmp_path / "in").ok
    assert (live(store, THREAD), len(store.conversations())) == (expected, 1)


def test_a_missing_base_is_a_problem_until_it_is_given(store, tmp_path):
    fork = rollout(tmp_path, SECOND, SECOND, "3", base=THREAD, end=3, hour=2)
    [problem] = import_files(store, fork).problems
    assert THREAD in problem.message and live(store, SECOND) == "S Q3 A3"
    [problem] = import_files(store, [fork, rollout(tmp_path, THREAD, THREAD)]).problems
    assert "is missing from" in problem.message
    assert import_files(store, [fork, rollout(tmp_path, THREAD, THREAD, "1", "2")]).ok
    assert live(store, SECOND) == "S Q1 A1 Q3 A3"


def test_messages_between_agents(store, tmp_path):
    names = {"author": "/lead", "recipient": "/lead/a"}
    records = [
        line("inter_agent_communication", content="Fix it", **names),
        line(
            "response_item", type="agent_message", content=[{"type": "input_text", "text": "Soon"}], **names
        ),
        line("inter_agent_communication", content="", encrypted_content="gAAA", **names),
    ]
    *readable, encrypted = imported(store, write(tmp_path / "r.jsonl", records)).history()
    assert [(m.role, m.text, m.metadata) for m in readable] == [
        ("user", t, names) for t in ("Fix it", "Soon")
    ]
    assert encrypted.body["content"][-1]["encrypted_content"] == "gAAA"


def test_a_private_field_is_not_sent_and_is_no_conflict(store, tmp_path):
    plain = said("user", "Hi")
    item = plain["payload"] | {"internal_chat_message_metadata_passthrough": {"turn_id": "t"}}
    path = write(tmp_path / "r.jsonl", [line("session_meta", id="r"), plain | {"payload": item}])
    assert imported(store, path).context().render("openai-responses") == {"input": [plain["payload"]]}
    with Store(":memory:") as earlier:
        earlier.conversation("r").ingest([ImportedMessage("2", Message.of(item, "openai-responses"))])
        assert [(found.id, found.messages) for found in import_files(earlier, path).conversations] == [
            ("r", 0)
        ]


def test_an_aborted_turn_is_marked_even_after_it_was_imported(store, tmp_path):
    aborted = line("event_msg", type="turn_aborted")
    records = [
        *ROLLOUT[:6],
        said("user", "<turn_aborted>"),
        aborted,
        said("user", "Again"),
        said("assistant", "Done."),
        line("event_msg", type="task_complete"),
        aborted,
    ]
    for end in range(1, len(records) + 1):
        chat = imported(store, write(tmp_path / "r.jsonl", records[:end]))
    assert [m.text for m in chat.history() if m.header.status == "cancelled"] == ["List"]
    assert not any(turn.alternatives for turn in chat.transcript().turns)
    assert chat.transcript().turns[0].status == "cancelled"


@pytest.mark.parametrize(
    "unknown",
    [
        line("realtime_item", type="transcript_segment", text="Hello"),
        line("event_msg", type="spoken", text="Hello"),
        {"type": "note", "payload": "Hello"},
    ],
    ids=json.dumps,
)
def test_an_unknown_record_with_content_is_a_problem(store, tmp_path, unknown):
    report = import_files(store, write(tmp_path / "r.jsonl", [*ROLLOUT[:2], unknown, line("tick", id="t1")]))
    assert [problem.line for problem in report.problems] == [3]
