"""Short ways to take a `MemoryLog` through a conversation."""

from tests.scripted import user
from turnlog import formats
from turnlog.commands import appending, calls, live_rows, turns
from turnlog.projections.memo import Memo


def parsed(*bodies):
    return appending.parse_all(list(bodies), "openai-chat")


def append(memory, *texts, key=None, expected=None):
    return memory.run(appending.append, parsed(*map(user, texts)), key, expected)


def start_turn(memory, text="Hello", lease=30):
    claim = memory.run(turns.start, parsed(user(text)))
    memory.run(live_rows.renew_lease, claim, lease)
    return claim


def draft_call(memory, memo=None, format="openai-chat"):
    options = calls.CallOptions(format=formats.get(format), fields={"model": "m", "system": "Be brief."})
    return calls.prepare(memory.log, memory.state, memo or Memo(), options), options


def start_call(memory, memo=None, format="openai-chat"):
    return memory.run(calls.start, memory.state.turn.seq, *draft_call(memory, memo, format))
