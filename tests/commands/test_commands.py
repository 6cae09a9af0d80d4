"""Each command gives its events and its value from a state and arguments alone."""

import pytest

from tests.commands.steps import append, draft_call, parsed, start_call, start_turn
from tests.scripted import asks, assistant, refused, user
from turnlog.commands import appending, calls, live_rows, settling, tool_runs, turns
from turnlog.log import lifecycle
from turnlog.log.events import Delta
from turnlog.projections import receipts
from turnlog.projections.memo import Memo
from turnlog.projections.records import outcome_of


def test_deciding_twice_gives_the_same_commit_and_changes_nothing(memory):
    turn = start_turn(memory)
    draft, options = draft_call(memory)
    position, remembered = memory.state.position, draft.memo.last_sent
    first, second = memory.batch(), memory.batch()
    for batch in (first, second):
        started = calls.start(batch, turn.work.seq, draft, options)
        calls.complete(batch, started.work, parsed(assistant("Hi")))
    assert first.seal() == second.seal()
    assert [message.text for message in second.state.messages] == ["Hello", "Hi"]
    assert (memory.state.position, memory.texts(), memory.state.call) == (position, ["Hello"], None)
    assert draft.memo.last_sent is remembered


def test_a_repeated_key_adds_nothing_and_other_content_is_refused(memory):
    assert append(memory, "a", "b", key="k") == append(memory, "a", "b", key="k") == 2
    with refused("KEY_CONFLICT"):
        append(memory, "c", key="k")
    with refused("POSITION_CONFLICT"):
        append(memory, "c", expected=1)
    assert memory.texts() == ["a", "b"]


def test_a_receipt_joins_to_the_request(memory):
    start_turn(memory)
    started = start_call(memory)
    receipt = started.work.receipt
    assert receipts.join(receipt, *receipts.resolve(memory.log, receipt)) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, user("Hello")],
    }


def test_a_request_that_misses_a_message_is_not_recorded(memory):
    turn = start_turn(memory)
    draft, options = draft_call(memory)
    append(memory, "And this")
    with pytest.raises(calls.ContextChanged):
        memory.run(calls.start, turn.work.seq, draft, options)


def test_a_message_appended_during_a_reply_follows_it(memory):
    start_turn(memory)
    call = start_call(memory).work
    append(memory, "Also")
    assert memory.texts() == ["Hello"]
    memory.run(calls.complete, call, parsed(assistant("Hi")))
    assert memory.texts() == ["Hello", "Hi", "Also"]


def test_a_tool_call_runs_once(memory):
    turn = start_turn(memory).work.seq
    memory.run(calls.complete, start_call(memory).work, parsed(asks("c1")))
    run = memory.run(tool_runs.start, Memo(), turn, "c1")
    with refused("UNKNOWN_TOOL_CALL"):
        memory.run(tool_runs.start, Memo(), turn, "c1")
    result = tool_runs.result_message(run.wanted, "Done", "complete")
    memory.run(tool_runs.finish, run.work, result, "complete", None)
    assert memory.state.messages[-1].header.results == ("c1",)
    with refused("UNKNOWN_TOOL_CALL"):
        memory.run(tool_runs.start, Memo(), turn, "c1")


def test_cancelling_a_turn_ends_its_call_first_and_keeps_the_saved_text(memory):
    turn = start_turn(memory)
    call = start_call(memory).work
    assert memory.run(live_rows.save_text, call, 0, [Delta(0, "text", "Once")]) is False
    assert memory.run(settling.cancel, turn.work.seq) == {turn.work.id, call.id}
    assert memory.events(call.seq) == [("message", "cancelled"), ("call", "cancelled"), ("turn", "cancelled")]
    assert (memory.texts(), memory.live_rows) == (["Hello", "Once"], {})
    assert memory.run(live_rows.save_text, call, 1, [Delta(0, "text", " upon")]) is True
    with refused("CANCELLED"):
        memory.run(settling.check_claim, turn)
    with refused("INVALID_TRANSITION"):
        memory.run(lambda batch: batch.add(settling.final(turn.work, "complete")))


def test_a_live_turn_refuses_the_next_and_an_expired_one_is_ended_by_it(memory):
    turn = start_turn(memory)
    with refused("BUSY"):
        start_turn(memory)
    memory.run(live_rows.renew_lease, turn, 0)
    position = memory.state.position
    start_turn(memory)
    assert memory.events(position)[:2] == [("turn", "error"), ("turn", "running")]
    assert outcome_of(memory.log.record(position + 1)).error == lifecycle.INTERRUPTED
    with refused("LEASE_LOST"):
        memory.run(settling.check_claim, turn)


def test_a_paused_turn_needs_no_lease_and_only_its_newest_claim_holds(memory):
    first = start_turn(memory)
    with refused("BUSY"):
        memory.run(turns.resume, first.work.id)
    call = start_call(memory).work
    with refused("INVALID_TRANSITION", "pause outside"):
        memory.run(turns.pause, first.work)
    memory.run(calls.complete, call, parsed(assistant("Hi")))
    memory.run(turns.pause, first.work)
    memory.run(appending.append, parsed(user("Meanwhile")), None, None)
    assert (memory.live_rows, memory.state.turn) == ({}, first.work)
    second = memory.run(turns.resume, first.work.id)
    assert [lifecycle.holds(memory.state, claim) for claim in (first, second)] == [False, True]
