"""Faults that people have reported of other conversation stores, each across several features."""

import json

import pytest

from turnlog import LayeredCompactor, Store


def user(text):
    return {"role": "user", "content": text}


def calls(id):
    call = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chatter(count):
    return [body for n in range(count) for body in (user(f"Hi {n}"), {"role": "assistant", "content": "Hi"})]


def test_a_gemini_signature_survives_an_approval_and_a_restart(tmp_path):
    signed = {"functionCall": {"name": "delete", "args": {"path": "a"}}, "thoughtSignature": "Cv8-_w=="}
    with Store(tmp_path / "chat.db") as store:
        chat = store.conversation("c", format="gemini")
        with chat.turn("Delete it") as turn:
            with turn.call() as call:
                call.complete({"role": "model", "parts": [signed]})
            turn.pause()
    with Store(tmp_path / "chat.db") as store:
        chat = store.conversation("c", format="gemini")
        with chat.resume(turn.id) as resumed:
            [approved] = resumed.pending()
            with resumed.tool(approved) as tool:
                tool.complete("deleted")
        _, reply, answer = chat.context().render()["contents"]
    assert reply == {"role": "model", "parts": [signed]}
    assert answer["parts"][0]["functionResponse"] == {"name": "delete", "response": {"output": "deleted"}}


def test_a_final_result_whose_call_was_compacted_is_kept_and_listed_as_left_out():
    with Store(":memory:", compaction=LayeredCompactor(1000, summarize=lambda request: "So far.")) as store:
        chat = store.conversation("c")
        chat.append([user("Start the job"), calls("job"), result("job", "pending"), *chatter(4)])
        assert chat.compact()
        chat.append(result("job", "the job is done"))
        context = chat.context()
        assert "tool" not in [message["role"] for message in context.render()["messages"]]
        assert [repair.kind for repair in context.repairs()] == ["orphan_result", "alternation"]
        assert chat.transcript().turns[-1].parts[-1].text == "the job is done"


def test_thinking_that_was_interrupted_before_its_signature_is_shown_and_never_sent():
    with Store(":memory:") as store:
        chat = store.conversation("c", format="anthropic")
        with pytest.raises(ConnectionError), chat.turn("Go") as turn, turn.call() as call:
            block = {"type": "thinking", "thinking": "", "signature": ""}
            call.feed({"type": "content_block_start", "index": 0, "content_block": block})
            delta = {"type": "thinking_delta", "thinking": "pondering"}
            call.feed({"type": "content_block_delta", "index": 0, "delta": delta})
            raise ConnectionError
        chat.append(user("Well?"))
        thinking = chat.transcript().turns[0].parts[1]
        assert (thinking.kind, thinking.text, thinking.status) == ("thinking", "pondering", "error")
        assert "pondering" not in json.dumps(chat.context().render())


def test_old_tool_results_change_only_when_a_compaction_is_recorded():
    compactor = LayeredCompactor(4000, max_tool_result_chars=100, summarize=lambda request: "So far.")
    with Store(":memory:", compaction=compactor) as store:
        chat = store.conversation("c")
        earlier, compactions = [], 0
        for n in range(30):
            with chat.turn(f"Look at {n}") as turn:
                with turn.call() as call:
                    sent = call.request["messages"]
                    call.complete(calls(f"c{n}"))
                with turn.tool(f"c{n}") as tool:
                    tool.complete("a long result " * 100)
            recorded = chat.stats().compactions
            assert (sent[: len(earlier)] == earlier) == (recorded == compactions)
            earlier, compactions = sent, recorded
    assert 0 < compactions < 15
