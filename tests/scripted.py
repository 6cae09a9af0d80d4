"""Short ways to write openai-chat conversations in tests."""

import json
from contextlib import contextmanager

import pytest

from turnlog import Compacted, Compaction, Message, Stamp, TurnlogError


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def asks(*ids, name="lookup", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chunk(text=None, finish=None):
    delta = {} if text is None else {"content": text}
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def exchange(chat, question, answer, **options):
    """One turn with one call. Gives both, settled."""
    with chat.turn(question, **options) as turn, turn.call(model="m") as call:
        call.complete(assistant(answer))
    return turn, call


def summarising(text="SUMMARY", **options):
    """A configuration whose compactor replaces all that it is given."""

    def compact(state, ctx):
        return Compacted([Message.user(text, stamp=Stamp(ctx.id, "summary"))], summary="Shortened.")

    return Compaction(compact, **{"triggers": (), **options})


def sent(chat, at=None):
    return chat.context(at).render(profile="openai")["messages"]


def shown(transcript):
    return [[part.text for part in turn.parts] for turn in transcript.turns]


@contextmanager
def refused(code, match=None):
    with pytest.raises(TurnlogError, match=match) as raised:
        yield raised
    assert raised.value.code == code
