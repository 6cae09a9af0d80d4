"""A state follows from the log alone, and a memo changes no result."""

import pickle

import pytest

from tests.commands.conftest import MemoryLog
from tests.commands.steps import append, parsed, start_call, start_turn
from tests.scripted import assistant, user
from turnlog.commands import appending, calls, excluding, pinning, rewinding, settling
from turnlog.formats.base import CallScope
from turnlog.log.events import Usage
from turnlog.projections.memo import Memo


def exchange(memory, text, memo=None, format="openai-chat"):
    turn = start_turn(memory, text)
    started = start_call(memory, memo, format)
    if memo:
        memo.last_sent = started.sent
    memory.run(calls.complete, started.work, parsed(assistant(text.upper())), usage=Usage(100, 5))
    memory.run(settling.settle, turn.work, "complete", None)


def facts(state):
    texts = [message.text for message in state.messages]
    return texts, state.position, state.count, state.pinned, state.work, state.call, state.usage()


def test_a_cold_read_gives_the_state_that_the_commands_left(memory):
    changes = [
        lambda: exchange(memory, "one"),
        lambda: memory.run(pinning.pin, memory.state.messages[0].id, True),
        lambda: exchange(memory, "two"),
        lambda: memory.run(excluding.exclude, memory.state.messages[1].id, None),
        lambda: memory.run(rewinding.rewind, memory.state.messages[1].id),
        lambda: start_turn(memory, "three"),
        lambda: start_call(memory),
    ]
    states = [(change(), memory.state)[1] for change in changes]
    assert [facts(memory.log.state(state.position)) for state in states] == list(map(facts, states))
    assert memory.texts() == ["one", "three"]


def test_a_state_is_plain_data(memory):
    exchange(memory, "one")
    assert facts(pickle.loads(pickle.dumps(memory.state))) == facts(memory.state)


def test_an_append_does_not_copy_the_context(memory):
    append(memory, "a")
    before = memory.state
    append(memory, "b")
    assert memory.state.shared_messages is before.shared_messages
    assert [message.text for message in before.messages] == ["a"]


def test_a_decision_that_is_thrown_away_leaves_no_trace(memory):
    append(memory, "a")
    memo, lost = Memo(), memory.batch()
    appending.append(lost, parsed(user("lost")), None, None)
    memo.render(lost.state, "anthropic", CallScope())
    append(memory, "kept")
    assert memory.texts() == ["a", "kept"]
    assert (
        memo.render(memory.state, "anthropic", CallScope()).items
        == Memo().render(memory.state, "anthropic", CallScope()).items
    )
    assert [message.text for message in lost.state.messages] == ["a", "lost"]


@pytest.mark.parametrize("format", ["openai-chat", "anthropic", "gemini"])
def test_the_same_rows_are_written_with_and_without_a_memo(memory, format):
    other, memo = MemoryLog(), Memo()
    for text in "abcabcabcabc":
        exchange(memory, text, memo, format)
        exchange(other, text, None, format)
    assert memory.stored == other.stored
