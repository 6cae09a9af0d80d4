"""Which calls are still to be run, and which result the transcript shows with each."""

import pytest

from tests.formats.samples import FORMATS, step
from tests.scripted import asks, assistant, refused
from turnlog import Part, Store


@pytest.mark.parametrize("format", FORMATS)
def test_a_redacted_call_is_not_run(store, format):
    chat = store.conversation("c", format=format)
    with chat.turn("Go") as turn:
        with turn.call(model="m") as call:
            call.complete(step(format, calls="a"))
        turn.pause()
    chat.redact(chat.history()[-1].id)
    with chat.resume(turn.id) as turn:
        assert turn.pending() == []
        with refused("UNKNOWN_TOOL_CALL", "redacted"), turn.tool(call.tool_calls[0]):
            pass
        with turn.call(model="m") as call:
            call.complete("Sorry.")
    assert chat.transcript().turns[-1].status == "complete"


def test_a_tool_is_not_run_again_because_its_result_was_excluded(chat):
    with chat.turn("Go") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("a", "b"))
        with turn.tool("a") as tool:
            tool.complete("Charged.")
        chat.exclude(chat.history()[-1].id)
        assert [wanted.id for wanted in turn.pending()] == ["b"]
        with refused("UNKNOWN_TOOL_CALL"), turn.tool("a"):
            pass


@pytest.mark.parametrize(("on_call", "on_result"), [({"id": "x"}, {}), ({}, {"id": "x"})])
def test_a_gemini_result_answers_its_call_where_only_one_has_an_id(store, on_call, on_result):
    chat = store.conversation("c", format="gemini")
    calls = [{"functionCall": {"name": "pay", **on_call}}, {"functionCall": {"name": "ship"}}]
    paid = {"functionResponse": {"name": "pay", "response": {"output": "Paid."}, **on_result}}
    with chat.turn("Go") as turn:
        with turn.call() as call:
            call.complete({"role": "model", "parts": calls})
        chat.append({"role": "user", "parts": [paid]})
        assert [wanted.name for wanted in turn.pending()] == ["ship"]
    tools = chat.transcript().turns[0].parts[1:]
    assert [(p.name, p.status, p.text) for p in tools] == [
        ("pay", "complete", "Paid."),
        ("ship", "cancelled", ""),
    ]


def test_a_result_for_an_unknown_id_answers_no_call(chat):
    chat.append([asks("a"), {"role": "tool", "tool_call_id": "z", "content": "Stray."}, assistant("Hm.")])
    assert [part.text for part in chat.transcript().turns[0].parts] == ["", "Stray.", "Hm."]


def test_a_call_that_the_token_limit_cut_is_not_pending_after_a_pause(chat):
    reply = asks("whole", "cut", city="Oslo")
    reply["tool_calls"][1]["function"] = {"name": "lookup", "arguments": ""}
    with chat.turn("q") as turn:
        with turn.call(model="m") as call:
            call.complete({"choices": [{"message": reply, "finish_reason": "length"}]})
        turn.pause()
    with chat.resume(turn.id) as resumed:
        assert [wanted.id for wanted in resumed.pending()] == ["whole"]


def test_running_all_the_tools_of_a_step_costs_in_proportion_to_their_number(monkeypatch):
    looks, key = [], Part.call_key.fget
    monkeypatch.setattr(Part, "call_key", property(lambda part: looks.append(1) or key(part)))

    def cost(size):
        with Store(":memory:") as store, store.conversation("c").turn("Go") as turn:
            with turn.call(model="m") as call:
                call.complete(asks(*map(str, range(size))))
            looks.clear()
            for wanted in reversed(call.tool_calls):
                with turn.tool(wanted) as tool:
                    tool.complete("Done.")
            assert store.conversation("c").transcript().turns[0].parts[-1].text == "Done."
        return len(looks)

    assert cost(80) < 5 * cost(20)


@pytest.mark.parametrize("format", FORMATS)
def test_a_call_that_the_model_makes_again_is_run_once(store, format):
    chat = store.conversation("c", format=format)
    with chat.turn("Go") as turn:
        for _ in range(2):
            with turn.call(model="m") as call:
                call.complete(step(format, calls="a"))
        assert turn.pending() == call.tool_calls
        with turn.tool(call.tool_calls[0]) as tool:
            tool.complete("Charged.")
        assert turn.pending() == []
    tools = [part for part in chat.transcript().turns[0].parts if part.kind == "tool"]
    assert [part.text for part in tools] == ["", "Charged."]
    results = [
        str(part) for part in chat.context().render("openai-chat")["messages"] if part["role"] == "tool"
    ]
    assert ["Charged." in result for result in results] == [False, True]
