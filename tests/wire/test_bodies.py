"""A receipt keeps a body byte for byte, however it was spelled."""

import io
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from turnlog import Store, TurnlogError
from turnlog.log import bodies

SPELLINGS = {
    "compact": lambda body: json.dumps(body, separators=(",", ":"), ensure_ascii=False),
    "default": json.dumps,
    "indented": lambda body: json.dumps(body, indent="\t").replace("\n", "\r\n") + "\n",
    "sorted": lambda body: " " + json.dumps(body, indent=2, sort_keys=True),
    "uneven": lambda body: json.dumps(body).replace("}, {", "} ,{", 1),
    "key twice": lambda body: '{"model": "old", "n": 1, ' + json.dumps(body)[1:],
    "half a pair": lambda body: json.dumps(body | {"user": "\ud83d"}),
}


def converse(chat, spell, turns):
    history, sent = [], {}
    for n in range(turns):
        history.append({"role": "user", "content": f"Grüße, question number {n}"})
        body = spell({"messages": history, "top_p": 1.0, "model": "any", "tools": [{"a": "é"}]}).encode()
        with chat.turn(history[-1]) as turn, turn.call(request=body) as call:
            history.append({"role": "assistant", "content": f"Answer {n}"})
            call.complete(history[-1])
        assert call.body == body
        assert call.request["messages"] == history[:-1]
        sent[call.id] = body
    return sent


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_any_spelling_is_replayed_exactly_even_after_an_export(tmp_path, spell):
    with Store(tmp_path / "a.db") as store, Store(tmp_path / "b.db") as copy:
        chat = store.conversation("c")
        sent = converse(chat, spell, 12)
        copy.restore(io.BytesIO(b"".join(store.export("c"))))
        for each in (store, copy):
            assert {id: each.conversation("c").replay(id, raw=True) for id in sent} == sent
            assert each.verify().ok
        *_, before, last = sent
        assert chat.replay(last)["model"] == "any"
        assert chat.diff(before, last).cause is None
        assert chat.explain(last).counts == {"kept": 23}
        chat.redact(chat.context().messages[2].id)
        assert b"question number 1" not in b"".join(store.export("c")).replace(b"number 10", b"").replace(
            b"number 11", b""
        )


@pytest.mark.parametrize("name", ["compact", "default", "indented"])
def test_a_spelled_history_is_stored_once(tmp_path, name):
    with Store(tmp_path / "a.db") as store:
        converse(store.conversation("c"), SPELLINGS[name], 20)
        assert b"".join(store.export("c")).count(b"question number 0") == (1 if name == "compact" else 2)


@pytest.mark.parametrize("body", [b"", b"[1]", b'{"a": NaN}', b'{"a": "\xff"}', b"[" * 100_000])
def test_bytes_that_are_no_request_are_refused(tmp_path, body):
    with Store(tmp_path / "a.db") as store, pytest.raises(TurnlogError) as raised:
        store.conversation("c").call(request=body).__enter__()
    assert raised.value.code in ("INVALID_MESSAGE", "INVALID_OPTIONS")


def test_the_body_follows_a_change_in_place_and_the_command_prints_it(tmp_path):
    with Store(tmp_path / "a.db") as store, store.conversation("c").turn("Hé") as turn:  # noqa: SIM117
        with turn.call(model="any", system="Be brief.") as call:
            assert json.loads(call.body) == call.request
            call.request["messages"][1]["content"] = "Hello"
            body = call.body
            call.complete("Hi")
    assert b"Hello" in body
    command = [sys.executable, "-m", "turnlog", "replay", tmp_path / "a.db", "c", "--raw"]
    assert subprocess.check_output(command) == body


def test_what_format_1_stored_replays_as_bytes(tmp_path):
    replayed = 0
    with Store(shutil.copy(Path(__file__).parents[1] / "fixtures/format-1.sqlite", tmp_path)) as store:
        for chat in [store.conversation(info.id) for info in store.conversations()]:
            for call in chat.calls():
                try:
                    assert json.loads(chat.replay(call.id, raw=True)) == chat.replay(call.id)
                    replayed += 1
                except TurnlogError as error:
                    assert error.code == "REDACTED"
    assert replayed


def test_any_body_is_laid_out_again_as_it_was():
    """Keys come twice, values repeat the history, and spacing varies."""
    rng = random.Random(1)

    def value(depth=0):
        kind = rng.randrange(3 if depth < 3 else 1)
        if kind == 0:
            return rng.choice([0, "a", "x\ny", '"messages":[', "the history goes here"])
        if kind == 1:
            return [value(depth + 1) for _ in range(rng.randrange(3))]
        return {rng.choice(["messages", "a"]): value(depth + 1)}

    for _ in range(3000):
        history, (comma, colon) = value(), rng.choice([(",", ":"), (",", ":"), (", ", ": "), (",\n", ":")])
        names = rng.sample(["a", "b", "messages"], rng.randrange(3))
        members = [("messages", history), *((name, rng.choice([history, value()])) for name in names)]
        rng.shuffle(members)
        spelt = [f'"{name}"{colon}{json.dumps(held, separators=(comma, colon))}' for name, held in members]
        body = ("{" + comma.join(spelt) + "}").encode()
        layout, fields, items = bodies.take_apart(body, "messages")
        assert bodies.laid_out(layout, fields, items or []) == body
        last = dict(members)["messages"]
        assert (items and [json.loads(item) for item in items]) == (last if isinstance(last, list) else None)
