"""The exports of chat apps, layouts that are not supported, owners, and records of too many values."""

import json
import sys
import zipfile

import pytest

from tests.formats.samples import FORMATS
from tests.formats.validity import assert_valid
from tests.importers.logs import (
    CLAUDE_AI,
    NODES,
    OPEN_WEBUI,
    SESSION,
    TYPED,
    imported,
    node,
    shown,
    spoke,
    texts,
    tree,
    write,
)
from tests.importers.test_files import HI, ids, run_capped
from turnlog import Message, TurnlogError, Usage
from turnlog.importers import ImportedDetails, ImportedMessage, import_files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "conversations.json"


def test_a_claude_ai_zip(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", json.dumps([CLAUDE_AI]))
        archive.writestr("users.json", "[]")
    chat = imported(store, tmp_path / "data.zip")
    history = chat.history()
    assert texts(history) == ["[attachment: trip.txt]\nOslo\n\n[file: map.png]\n\nRain?", "", "Wet", "Yes."]
    assert [part.text for part in history[1].parts] == ["Look it up.", '{"query":"Oslo"}']
    assert history[3].metadata == {"citations": [{"url": "https://example.com"}]}
    assert list(map(shown, chat.transcript().turns[0].alternatives)) == [["No idea."]]
    assert (chat.id, chat.info().title, chat.info().created.year) == ("c", "Weather", 2026)
    for format in FORMATS:
        request = chat.context().render(format)
        assert_valid(request, format)
        assert "Look it up" not in str(request)


def test_an_older_claude_ai_export_has_only_text(store, path):
    said = [{"uuid": sender, "sender": sender, "text": f"I am {sender}"} for sender in ("human", "assistant")]
    chat = imported(store, write(path, [[{"uuid": "c", "chat_messages": said}]]))
    assert texts(chat.history()) == ["I am human", "I am assistant"]


def test_an_unknown_claude_ai_block_is_a_problem(store, path):
    said = [spoke("u", None, "human", "Hi", {"type": "sketch", "caption": "A cat"})]
    report = import_files(store, write(path, [[CLAUDE_AI | {"chat_messages": said}]]))
    assert ["`sketch` blocks" in problem.message for problem in report.problems] == [True]
    assert texts(store.conversation("c").history()) == ["Hi"]


@pytest.mark.parametrize(
    "value",
    [[OPEN_WEBUI], OPEN_WEBUI["chat"], {"messages": TYPED[:2]}, TYPED[:2]],
    ids=["export", "older export", "messages", "list"],
)
def test_an_apps_fields_are_kept_and_never_sent(store, path, value):
    chat = imported(store, write(path, [value]))
    sent = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert chat.context().render()["messages"][-2:] == sent
    last = chat.history()[-1]
    assert (last.metadata["parentId"], last.metadata["model"], last.header.usage) == ("u", "m", Usage(7, 2))
    assert chat.info().updated.year == 2023


def test_open_webui_keeps_its_branches_and_system_prompt(store, path):
    chat = imported(store, write(path, [[OPEN_WEBUI]]))
    [turn] = chat.transcript().turns
    assert (chat.id, chat.info().title, shown(turn)) == ("w", "Greetings", ["Be kind.", "Hi", "Hello"])
    assert [(part.text, part.status) for part in turn.alternatives[0].parts] == [("Hey", "cancelled")]


@pytest.mark.parametrize("time", ["1700000050.5", "2023-11-14T22:14:10.5Z", 1_700_000_050_500])
def test_a_chatgpt_time_in_another_form(store, path, time):
    said = NODES[0] | {"message": NODES[0]["message"] | {"create_time": time}}
    assert (
        imported(store, write(path, [tree(said)])).transcript().turns[0].started.timestamp() == 1700000050.5
    )


def test_chatgpt_content_of_an_unknown_type_is_kept_whole(store, path):
    content = {"content_type": "quiz", "title": "Cats", "questions": ["How many lives?"]}
    [message] = imported(store, write(path, [tree(node("a", "root", "assistant", content))])).history()
    assert (message.text, message.metadata) == ("Cats", {"content": [content]})


GEMINI = {"sessionId": "s", "projectHash": "9f"}
UNSUPPORTED = {
    "pi": [{"type": "session", "id": "s", "cwd": "/w"}, {"type": "message", "id": "1", "message": HI[0]}],
    "Qwen Code": [SESSION[0] | {"message": {"role": "user", "parts": [{"text": "Hi"}]}}],
    "Gemini CLI": [GEMINI | {"messages": [{"type": "user", "content": "Hi"}]}],
    "Gemini CLI log": [GEMINI, {"id": "1", "type": "user", "content": "Hi"}],
    "holds messages": [{"type": "session_start", "id": "s"}, {"type": "message", "message": HI[0]}],
    "it holds messages": [[{"conversations": [{"from": "human", "value": "Hi"}]}]],
}


@pytest.mark.parametrize("words", UNSUPPORTED)
def test_a_layout_that_is_not_supported_gets_one_error(store, tmp_path, words):
    path = write(tmp_path / "in/log.jsonl", UNSUPPORTED[words])
    with pytest.raises(TurnlogError, match=f"{words}.*is not supported"):
        import_files(store, path)
    write(tmp_path / "in/good.json", [HI])
    report = import_files(store, tmp_path / "in")
    assert (ids(report), [problem.file for problem in report.problems]) == (["good"], [str(path)])


@pytest.mark.parametrize("owner", [{}, {"owner": "bob"}])
def test_an_import_never_changes_another_owners_conversation(store, tmp_path, owner):
    import_files(store, write(tmp_path / "a/chat.json", [HI[:1]]), owner="alice")
    alices = store.conversation("chat", owner="alice")
    assert ids(import_files(store, write(tmp_path / "b/chat.json", [HI]), **owner)) == ["chat~2"]
    assert store.conversation("chat~2").info().owner == owner.get("owner")
    more = [ImportedMessage(str(n), Message.of(body)) for n, body in enumerate(HI)]
    for entries in (more, [ImportedDetails("Mine now")]):
        with pytest.raises(TurnlogError) as refused:
            store.conversation("chat", **owner).ingest(entries)
        assert refused.value.code == "WRONG_OWNER"
    assert alices.position() == 1
    assert alices.ingest(more).messages == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("record", [{"messages": HI}, SESSION[0], tree(*NODES)], ids=range(3))
def test_millions_of_empty_arrays_are_refused_under_a_cap_on_memory(tmp_path, path, record):
    path.write_text(
        json.dumps(record).replace('"content": ', f'"x": [{"[]," * 15_000_000}[]], "content": ', 1)
    )
    done = run_capped("import", tmp_path / "new.db", path, megabytes=1024)
    assert (done.returncode, b"LIMIT_EXCEEDED" in done.stderr) == (1, True)


def test_only_values_count_towards_the_limit(store, path):
    text = '[],\\"' * 2_100_000
    assert texts(imported(store, write(path, [[{"role": "user", "content": text}]])).history()) == [text]
    with pytest.raises(TurnlogError, match="4,000,000 JSON values"):
        Message.of({"role": "user", "content": "", "x": [0] * 4_000_000})
