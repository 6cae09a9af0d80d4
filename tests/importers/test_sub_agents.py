"""An imported sub-agent is a child of its session, whichever comes first."""

import json

import pytest

from turnlog import ImportedMessage, ImportedParent, Message
from turnlog.importers import import_files


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def claude_code(folder):
    def records(prefix, contents, **fields):
        for n, (role, content) in enumerate(contents):
            message = {"role": role, "content": content, "id": f"{prefix}{n}"}
            link = {"uuid": f"{prefix}{n}", "parentUuid": f"{prefix}{n - 1}" if n else None}
            yield {"type": role, "sessionId": "s", "message": message, **link, **fields}

    calls = [
        {"type": "tool_use", "id": t, "name": "Task", "input": {"prompt": f"Find the {t}."}}
        for t in ("okapi", "zebra")
    ]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Done."} for call in calls]
    session = records("p", [("user", "Go."), ("assistant", calls), ("user", results)])
    agent = records(
        "c", [("user", "Find the zebra."), ("assistant", "Kenya.")], isSidechain=True, agentId="a"
    )
    return [write(folder / "s.jsonl", session), write(folder / "agent-a.jsonl", agent)], "s.agent-a"


def codex(folder):
    def records(meta, *items):
        yield {"timestamp": "2026-01-01T00:00:00Z", "type": "session_meta", "payload": meta}
        yield from (
            {"timestamp": "2026-01-01T00:00:01Z", "type": "response_item", "payload": i} for i in items
        )

    def said(text):
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}

    def spawned(call, agent):
        yield {"type": "function_call", "call_id": call, "name": "spawn_agent", "arguments": "{}"}
        yield {"type": "function_call_output", "call_id": call, "output": json.dumps({"agent_id": agent})}

    session = records({"id": "s"}, said("Go."), *spawned("okapi", "other"), *spawned("zebra", "a"))
    agent = records({"id": "a", "parent_thread_id": "s"}, said("Find the zebra."))
    return [write(folder / "rollout-1.jsonl", session), write(folder / "rollout-2.jsonl", agent)], "a"


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("layout", [claude_code, codex])
def test_it_is_linked_from_its_tool_call(store, tmp_path, layout, step):
    paths, child = layout(tmp_path)
    for path in paths[::step]:
        assert import_files(store, path, owner="ada").ok
    chat = store.conversation("s")
    page = chat.transcript()
    links = {part.call_id: part.conversation for part in page.turns[0].parts if part.kind == "tool"}
    assert links == {"okapi": None, "zebra": child}
    assert [info.id for info in store.conversations()] == ["s"]
    import_files(store, paths, owner="ada")
    assert chat.transcript() == page
    import_files(store, paths, owner="bob")
    assert [info.id for info in store.conversation("s~2").children()] == [f"{child}~2"]
    assert store.erase(conversation="s") == ["s", child]


def test_two_conversations_cannot_be_each_others_children(store):
    for id, parent in ("ab", "ba"):
        store.conversation(id).ingest([ImportedParent(parent), ImportedMessage("m", Message.user("Hello"))])
    assert [info.id for info in store.conversations()] == ["b"]
    assert store.conversation("b").transcript().turns[0].conversations == ["a"]
