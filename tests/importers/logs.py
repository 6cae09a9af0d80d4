"""Small logs in each layout, and ways to look at what became of them."""

import json

from turnlog.importers import import_files


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def imported(store, path, **options):
    """The handle of the first conversation in a file, which must be sound."""
    report = import_files(store, path, **options)
    assert report.problems == []
    return store.conversation(report.conversations[0].id)


def texts(messages):
    return [message.text for message in messages]


def shown(turn):
    return [part.text for part in turn.parts]


def everything(chat):
    """All that a reader sees, less ids and positions."""
    turns = [(shown(t), t.usage, sorted(map(shown, t.alternatives))) for t in chat.transcript().turns]
    history = [(m.body, m.header.usage) for m in chat.history()]
    return history, [m.body for m in chat.context().messages], turns


def stored_text(chat):
    return b"".join(event.wire for event in chat.events()).decode()


# Claude Code


def record(kind, uuid, parent, **fields):
    stamp = {"sessionId": "s", "timestamp": "2026-01-02T03:04:05.678Z"}
    return {"type": kind, "uuid": uuid, "parentUuid": parent, **stamp, **fields}


def user(uuid, parent, content, **fields):
    return record("user", uuid, parent, message={"role": "user", "content": content}, **fields)


def reply(uuid, parent, id, block, tokens=1, **fields):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": tokens}
    message = {"id": id, "role": "assistant", "model": "claude", "content": [block], "usage": usage}
    return record("assistant", uuid, parent, message=message, **fields)


def use(id):
    return {"type": "tool_use", "id": id, "name": "read", "input": {}}


def result(uuid, parent, id, text):
    return user(uuid, parent, [{"type": "tool_result", "tool_use_id": id, "content": text}])


def compaction(uuid, parent, summary, **facts):
    facts = {"trigger": "auto", "preTokens": 5000, **facts}
    fields = {"subtype": "compact_boundary", "logicalParentUuid": parent, "compactMetadata": facts}
    return [record("system", uuid, None, **fields), user(f"{uuid}s", uuid, summary, isCompactSummary=True)]


SESSION = [
    user("u1", None, "Read both"),
    reply("a1", "u1", "m1", "Reading."),
    reply("a2", "a1", "m1", use("t1"), 5),
    result("r1", "a2", "t1", "first file"),
    reply("a3", "r1", "m1", use("t2"), 9),
    reply("a4", "a3", "m1", use("t3"), 12),
    record("progress", "p1", "a4"),
    result("r3", "a4", "t3", "third file"),
    result("r2", "a3", "t2", "second file"),
    reply("a5", "r2", "m2", "Read."),
    user("u2", "a5", "A wrong turn"),
    reply("a6", "u2", "m3", "Lost."),
    user("u3", "a5", "The right turn"),
    reply("a7", "u3", "m4", "Found."),
    *compaction("c1", "a7", "They read files."),
    user("u4", "c1s", "Go on"),
    reply("a8", "u4", "m5", "Done."),
    {"type": "ai-title", "aiTitle": "Reading files", "sessionId": "s"},
]


def queue(operation, content=None, **fields):
    fields |= {"content": content} if content else {}
    return {"type": "queue-operation", "operation": operation, "sessionId": "s", **fields}


QUEUED = [
    user("u1", None, "Build"),
    reply("a1", "u1", "m1", use("t1")),
    queue("enqueue", "<task-notification>Done</task-notification>"),
    queue("enqueue", "Purple"),
    queue("popAll", "Purple"),
    queue("enqueue", "Green"),
    queue("remove"),
    result("r1", "a1", "t1", "built"),
    reply("a2", "r1", "m2", "Green it is."),
    queue("enqueue", "Thanks"),
    queue("dequeue"),
    user("u2", "a2", "Thanks"),
    reply("a3", "u2", "m3", "Welcome."),
]


# Codex


def line(kind, **payload):
    return {"timestamp": "2026-01-02T03:04:05Z", "type": kind, "payload": payload}


def said(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return line("response_item", type="message", role=role, content=[{"type": kind, "text": text}])


def count(tokens):
    usage = {"input_tokens": tokens, "output_tokens": 3}
    return line("event_msg", type="token_count", info={"last_token_usage": usage, "total_token_usage": usage})


ROLLOUT = [
    line("session_meta", id="r", base_instructions={"text": "Be brief."}),
    said("user", "List"),
    line("event_msg", type="user_message", message="List"),
    line("response_item", type="function_call", call_id="c1", name="ls", arguments="{}"),
    line("response_item", type="function_call_output", call_id="c1", output="a.txt"),
    count(100),
    said("assistant", "One file."),
    count(120),
    said("user", "Delete it"),
    count(120),
    said("assistant", "Deleted."),
    count(140),
    said("user", "<turn_aborted>"),
    line("event_msg", type="thread_rolled_back", num_turns=1) | {"timestamp": "2026-01-02T03:05:00Z"},
    said("user", "Keep it"),
    line(
        "compacted",
        message="One file is kept.",
        replacement_history=[said("user", text)["payload"] for text in ("Keep it", "One file is kept.")],
    ),
    said("assistant", "Kept."),
]


# ChatGPT


def node(id, parent, role, text, recipient="all", name=None):
    content = {"content_type": "text", "parts": [text]} if isinstance(text, str) else text
    message = {"author": {"role": role, "name": name}, "content": content, "recipient": recipient}
    return {"id": id, "parent": parent, "message": message | {"create_time": 1_700_000_000.5}}


def tree(*nodes, current=None, id="g", updated=1_700_000_100):
    mapping = {"root": {"id": "root", "parent": None, "message": None}} | {n["id"]: n for n in nodes}
    facts = {"id": id, "title": "Jokes", "create_time": 1_700_000_000, "update_time": updated}
    return facts | {"mapping": mapping, "current_node": current or nodes[-1]["id"]}


NODES = [
    node("u1", "root", "user", "A joke"),
    node("a1", "u1", "assistant", "Joke one"),
    node("a2", "u1", "assistant", "Joke two"),
    node("u2", "a2", "user", "Longer"),
    node("a3", "u2", "assistant", "Long joke"),
    node("u3", "a2", "user", "Shorter"),
    node("a4", "u3", "assistant", "Short joke"),
]


# Claude.ai


def spoke(uuid, parent, sender, *blocks, **fields):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    stamp = {"uuid": uuid, "parent_message_uuid": parent, "created_at": "2026-01-02T03:04:05.000000Z"}
    return stamp | {"sender": sender, "text": "", "content": content, **fields}


CLAUDE_AI = {
    "uuid": "c",
    "name": "Weather",
    "created_at": "2026-01-02T03:04:00Z",
    "updated_at": "2026-01-02T03:05:00Z",
    "chat_messages": [
        spoke(
            "u1",
            "00000000-0000-4000-8000-000000000000",
            "human",
            "Rain?",
            attachments=[{"file_name": "trip.txt", "extracted_content": "Oslo"}],
            files=[{"file_name": "map.png"}],
        ),
        spoke("a1", "u1", "assistant", "No idea."),
        spoke(
            "a2",
            "u1",
            "assistant",
            {"type": "thinking", "thinking": "Look it up."},
            {"type": "tool_use", "id": None, "name": "web:search", "input": {"query": "Oslo"}},
            {"type": "tool_result", "tool_use_id": None, "content": [{"type": "text", "text": "Wet"}]},
            {"type": "token_budget"},
            {"type": "text", "text": "Yes.", "citations": [{"url": "https://example.com"}]},
        ),
    ],
}


# Open WebUI


def typed(id, parent, role, content, **fields):
    stamp = {"id": id, "parentId": parent, "childrenIds": [], "timestamp": 1_700_000_005}
    return stamp | {"role": role, "content": content, **fields}


TYPED = [
    typed("u", None, "user", "Hi", models=["m"]),
    typed("a", "u", "assistant", "Hello", model="m", usage={"prompt_tokens": 7, "completion_tokens": 2}),
    typed("b", "u", "assistant", "Hey", done=False),
]
OPEN_WEBUI = {
    "id": "w",
    "created_at": 1_700_000_000,
    "updated_at": 1_700_000_009,
    "chat": {
        "title": "Greetings",
        "params": {"system": "Be kind."},
        "history": {"currentId": "a", "messages": {message["id"]: message for message in TYPED}},
        "messages": TYPED[:2],
    },
}
