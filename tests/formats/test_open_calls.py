"""The rule for which call a result answers, and that all who use it agree."""

import pytest

from turnlog import Store
from turnlog.formats.open_calls import OpenCalls, key_and_slot, public_ids
from turnlog.integrations import ag_ui
from turnlog.log.messages import Part


def call(id=None, name=None):
    return Part("tool_call", id=id, name=name)


def result(id=None, name=None):
    return Part("tool_result", id=id, name=name)


@pytest.mark.parametrize(
    ("calls", "results", "answered"),
    [
        ([call("a", "f"), call("b", "f")], [result("b"), result("a"), result("a")], [1, 0, None]),
        ([call(None, "f"), call(None, "g"), call(None, "f")], [result(None, "f")] * 3, [0, 2, None]),
        ([call("a", "f"), call(None, "g")], [result("x", "g"), result(None, "f")], [1, 0]),
        ([call("a", "f")], [result("b", "f"), result(None, "g")], [None, None]),
        ([call("a")], [result(None, "f")], [0]),
    ],
    ids=["by id", "by name and order", "one side has no id", "another call's", "an erased call"],
)
def test_a_result_answers_the_first_open_call_that_fits(calls, results, answered):
    open_calls = OpenCalls(calls)
    assert [open_calls.answer(part) for part in results] == answered
    assert list(open_calls) == [index for index in range(len(calls)) if index not in answered]


def test_a_result_with_a_slot_never_answers_another_call():
    open_calls = OpenCalls([call(None, "f")] * 3)
    assert [open_calls.answer(result(None, "f"), slot) for slot in (2, 2, 0)] == [1, 1, 0]
    assert list(open_calls) == [2]


def test_public_ids_number_only_the_calls_that_share_a_key():
    assert public_ids(["f", "g", "f"]) == ["f#1", "g", "f#2"]
    assert list(map(key_and_slot, ["f#2", "g"])) == [("f", 2), ("g", 0)]


def test_request_transcript_pending_calls_and_interrupts_agree_on_calls_with_one_id():
    items = [
        {"type": "function_call", "call_id": "same", "name": "look", "arguments": f'{{"n": {n}}}'}
        for n in range(3)
    ]
    with Store(":memory:") as store:
        chat = store.conversation("c", format="openai-responses")
        with chat.turn("Go") as turn:
            with turn.call() as asked:
                asked.complete({"output": items, "status": "completed"})
            with turn.tool("same#2") as tool:
                tool.complete("second")
            assert [waiting.id for waiting in turn.pending()] == ["same#1", "same#3"]
            turn.pause()
        transcript, sent = chat.transcript(), chat.context().render()["input"]
    assert [part.text for part in transcript.turns[0].parts[1:]] == ["", "second", ""]
    outputs = {item["call_id"]: item["output"] for item in sent if "output" in item}
    assert [outputs[item["call_id"]] == "second" for item in sent[1:4]] == [False, True, False]
    interrupts = ag_ui.Translator("c", transcript).start()[-1].outcome.interrupts
    assert [interrupt.id for interrupt in interrupts] == [f"{turn.id}/same#1", f"{turn.id}/same#3"]
