"""The receipts that a recorded client gives to an adapter's calls."""

import json

from tests.loopback import Provider, Say
from tests.scripted import refused
from turnlog import Store, recorded


def converse(target, provider, first, last):
    """Every other message is spelled alike in the log and on the wire, so no span covers two."""
    client = recorded(provider.openai())
    with Store(target) as store:
        chat = store.conversation("c")
        for n in range(first, last):
            with chat.turn(f"question {n}") as turn, turn.call(model="m", framework="mine") as call:
                messages = [
                    m if m["role"] == "user" else {**m, "name": "x"} for m in call.request["messages"]
                ]
                client.chat.completions.create(model="m", messages=messages)
                call.complete(f"answer {n}")


def test_a_receipt_lists_only_what_the_one_before_lacks(target):
    with Provider(*[Say("Yes.")] * 30) as provider:
        converse(target, provider, 0, 20)
        converse(target, provider, 20, 30)
    with Store(target) as store:
        chat = store.conversation("c")
        lines = [json.loads(line).get("header", {}) for line in b"".join(store.export("c")).splitlines()]
        spans = [len(header["receipt"]["spans"]) for header in lines if header.get("kind") == "amend"]
        assert len(spans) == 29 and max(spans[10:]) == 2  # the first request was sent as it was built
        assert [chat.replay(call.id, raw=True) for call in chat.calls()] == provider.bodies
        assert {call.framework for call in chat.calls()[1:]} == {None}
        chat.redact(chat.history()[40].id)
        assert chat.replay(chat.calls()[19].id, raw=True) == provider.bodies[19]
        with refused("REDACTED"):
            chat.replay(chat.calls()[29].id)
        assert store.verify().ok
