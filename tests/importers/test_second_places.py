"""Content that a file keeps in a second place, beside the usual one."""

import json

import pytest

from tests.importers.logs import imported, texts
from tests.scripted import assistant, user
from turnlog.importers import import_files


@pytest.fixture
def read(store, tmp_path):
    def read(value):
        (tmp_path / "chat.json").write_text(json.dumps(value))
        return texts(imported(store, tmp_path / "chat.json").history())

    return read


@pytest.mark.parametrize("text", ["Yes.", "Hm.\nYes."])
def test_claude_ai_text_and_files_are_each_read_once(read, text):
    files = {"files": [{"file_name": "a"}], "files_v2": [{"file_name": "a"}, {"file_name": "b"}]}
    said = [
        {"sender": "human", "text": "Rain?", **files},
        {"sender": "assistant", "text": text, "content": [{"type": "thinking", "thinking": "Hm."}]},
    ]
    assert read([{"uuid": "c", "chat_messages": said}]) == ["[file: a]\n\n[file: b]\n\nRain?", "Yes."]


@pytest.mark.parametrize("known", [0, 1, 2])
@pytest.mark.parametrize("with_ids", [True, False])
def test_open_webui_messages_that_only_the_list_holds(read, known, with_ids):
    nodes = [user("q") | {"id": "0"}, assistant("a") | {"id": "1", "parentId": "0"}]
    history = {"messages": {node["id"]: node for node in nodes[:known]}, "currentId": str(known - 1)}
    listed = nodes if with_ids else [user("q"), assistant("a")]
    assert read([{"id": "c", "chat": {"history": history, "messages": listed}}]) == ["q", "a"]


@pytest.mark.parametrize(
    "response",
    [
        "a",
        {"choices": [{"message": assistant("a")}]},
        {"status_code": 200, "body": {"choices": [{"message": assistant("a")}]}},
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "a"}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "a"}]}}]},
    ],
)
def test_a_logged_response_is_the_answer(read, response):
    assert read({"request": {"messages": [user("q")]}, "response": response}) == ["q", "a"]


def test_a_response_that_cannot_be_read_is_reported(store, tmp_path):
    log = {"request": {"messages": [user("q")]}, "response": {"text": "Words in a shape of its own"}}
    (tmp_path / "chat.json").write_text(json.dumps(log))
    assert not import_files(store, tmp_path / "chat.json").ok
