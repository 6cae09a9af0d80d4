"""Real logs. What each holds is counted here from its JSON, with none of the importers' code."""

import json
import statistics

import pytest

from tests.formats.samples import FORMATS
from tests.formats.validity import HISTORY, assert_valid, problems
from tests.importers.logs import everything, imported
from tests.shared_data import shared, shared_lines
from turnlog import Store
from turnlog.importers import import_files


@pytest.fixture(scope="module")
def corpus():
    """Each file's name, with the conversations that it became."""
    folder = shared("corpus/logs")
    with Store(":memory:") as store:
        report = import_files(store, folder)
        assert report.problems == []
        chats = {str(path.relative_to(folder)): [] for path in sorted(folder.glob("*/*"))}
        for found in report.conversations:
            chats[found.file.removeprefix(f"{folder}/")].append(store.conversation(found.id))
        yield chats
        assert store.verify().ok
        assert not any(found.events for found in import_files(store, folder).conversations)


def files(corpus, kind):
    found = [(f"corpus/logs/{name}", chats) for name, chats in corpus.items() if name.startswith(kind)]
    assert found
    return found


def bodies(chats, kinds=("message",)):
    """Of every branch."""
    events = [event for chat in chats for event in chat.events() if event.kind in kinds]
    return [event.body["message"] if event.header.wrapped else event.body for event in events]


def blocks(messages):
    contents = [(m["role"], m["content"]) for m in messages]
    return sorted(json.dumps([role, b]) for role, c in contents for b in (c if isinstance(c, list) else [c]))


def test_claude_code_loses_no_block_and_counts_usage_once(corpus):
    for name, chats in files(corpus, "claude-code"):
        messages = [r["message"] for r in shared_lines(name) if r["type"] in ("user", "assistant")]
        if name.endswith("compact-auto-long.jsonl"):  # only its queue has two prompts that the model acted on
            queued = [r["content"] for r in shared_lines(name) if r.get("operation") == "enqueue"]
            messages += [{"role": "user", "content": text} for text in queued if not text.startswith("<")]
        stored = bodies(chats, ("message", "derived"))
        assert blocks(stored) == blocks(messages), name
        replies = {m["id"]: m["usage"]["output_tokens"] for m in messages if m["role"] == "assistant"}
        assert len(stored) == len(replies) + sum(m["role"] == "user" for m in messages), name
        usage = [e.header.usage for chat in chats for e in chat.events() if e.kind == "message"]
        assert sum(u.output_tokens for u in usage if u) == sum(replies.values()), name


@pytest.mark.parametrize("name", ["compact-auto-long", "parallel-subagents"])
def test_parallel_results_are_on_the_live_branch(corpus, name):
    [chat] = corpus[f"claude-code/{name}.jsonl"]
    data = shared(f"corpus/logs/claude-code/{name}.jsonl").read_text("utf-8").splitlines()
    contents = [r["message"]["content"] for r in map(json.loads, data) if r["type"] == "user"]
    results = [b["tool_use_id"] for c in contents if isinstance(c, list) for b in c if "tool_use_id" in b]
    tools = [part for turn in chat.transcript().turns for part in turn.parts if part.kind == "tool"]
    assert sorted(part.call_id for part in tools if part.result_id) == sorted(results)


def test_codex_loses_no_item(corpus):
    for name, chats in files(corpus, "codex"):
        records = shared_lines(name)
        items = [r["payload"] for r in records if r.get("type") == "response_item"]
        items = items or [r for r in records if "type" in r]
        items = [
            {name: value for name, value in item.items() if "metadata" not in name}  # Codex's own fields
            for item in items
            if item["type"] != "ghost_snapshot"
        ]
        stored = [body for body in bodies(chats) if "instructions" not in body]
        changed = [(new, old) for new, old in zip(stored, items, strict=True) if new != old]
        if "redacted" in name:  # its ids, one output and one call's arguments are not as the API takes them
            changed = [(new, old) for new, old in changed if new | {"id": old["id"]} != old]
            new, old = changed.pop([old["type"] for _, old in changed].index("agent_message"))
            assert new == {"type": "message", "role": "user", "content": old["content"]}
        assert len(changed) == (2 if "redacted" in name else 0), name
        [chat] = chats
        compactions = sum(record.get("type") == "compacted" for record in records)
        assert sum(event.kind == "compaction" for event in chat.events()) == compactions


def test_chatgpt_loses_no_text_and_follows_the_current_branch(corpus):
    def said(message):
        content = message["content"] if message else {}
        fields = [content.get(name) for name in ("text", "result", "user_instructions")]
        return [text for text in [*content.get("parts", ()), *fields] if text and isinstance(text, str)]

    def text_of(body):
        calls = [call["function"]["arguments"] for call in body.get("tool_calls", ())]
        return body["content"] or "".join(json.loads(call).get("input", call) for call in calls)

    for name, chats in files(corpus, "chatgpt"):
        given = json.loads(shared(name).read_bytes())
        for conversation, chat in zip(given if isinstance(given, list) else [given], chats, strict=True):
            mapping, stored = conversation["mapping"], "".join(map(text_of, bodies([chat])))
            assert all(text in stored for node in mapping.values() for text in said(node["message"])), name
            live, key = (
                "".join(map(text_of, chat.context().render()["messages"])),
                conversation["current_node"],
            )
            while key:
                for text in reversed(said(mapping[key]["message"])):
                    live = live[: live.rindex(text)]
                key = mapping[key]["parent"]
            assert (live, chat.info().title) == ("", conversation["title"]), name


@pytest.mark.parametrize("format", FORMATS)
def test_every_log_renders_validly(corpus, format):
    for chat in [chat for chats in corpus.values() for chat in chats]:
        end = chat.position()
        for position in {*range(1, end, 1 + end // 25), end}:
            assert_valid(chat.context(at=position).render(format), format)
        assert chat.calls() == []


@pytest.mark.parametrize("name", ["claude-code/parallel-subagents.jsonl", "codex/v0.118-long.jsonl"])
def test_a_real_log_that_grows(corpus, store, tmp_path, name):
    data, path = shared(f"corpus/logs/{name}").read_bytes(), tmp_path / "log.jsonl"
    for end in range(40_000, len(data), len(data) // 25):
        path.write_bytes(data[:end])
        import_files(store, path)
    path.write_bytes(data)
    assert everything(imported(store, path)) == everything(corpus[name][0])
    assert len(store.conversations()) == 1


def estimate_errors(chat):
    """For each reply, the error of the estimate just before it, and whether a reported count anchored it."""
    anchored = False
    for event in chat.events():
        if event.kind == "compaction":
            anchored = False
        elif event.kind == "message" and (usage := event.header.usage):
            yield abs(chat.context(at=event.seq - 1).usage.total / usage.input_tokens - 1), anchored
            anchored = True


def test_the_estimate_of_the_next_call(corpus):
    """The log has no system prompt or tools, so nothing tells the size of the first call."""
    errors = list(estimate_errors(corpus["claude-code/compact-auto-long.jsonl"][0]))
    anchored = [error for error, anchored in errors if anchored]
    assert (len(errors), len(anchored)) == (152, 150)
    assert statistics.median(error for error, _ in errors) < 0.005
    assert max(anchored) < 0.08
    [_, after_compaction] = [error for error, anchored in errors if not anchored]
    assert after_compaction < 0.1


def answer_in(response):
    """How many messages a logged response holds."""
    if response.get("object") == "response":
        return len(response["output"])
    return int(any(response.get(field) for field in ("choices", "content", "candidates")))


@pytest.mark.parametrize("name", [*(f"wire/{format}" for format in FORMATS), "agent-runs"])
def test_plain_files_come_back_equal(store, name):
    format = name.partition("/")[2] or "openai-chat"
    report = import_files(store, shared(f"corpus/{name}.jsonl"))
    assert report.ok
    for found, line in zip(report.conversations, shared_lines(f"corpus/{name}.jsonl"), strict=True):
        sent, field = line.get("request", line), HISTORY[format]
        expected = {k: sent[k] for k in (field, "system", "instructions", "systemInstruction") if k in sent}
        if isinstance(sent[field], str):
            expected[field] = [{"role": "user", "content": sent[field]}]
        chat = store.conversation(found.id)
        context = chat.context()
        if answer := answer_in(line.get("response") or {}):
            history = chat.history()
            assert [message.role for message in history[-answer:]] == ["assistant"] * answer
            context = chat.context(history[-answer].position - 1)
        assert [message.body for message in context.messages][-len(expected[field]) :] == expected[field]
        assert problems(expected, format) or context.render(format) == expected
