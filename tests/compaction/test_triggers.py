"""When a compaction runs, what its policy sees, and where it shows."""

import pytest

from tests.compaction.samples import (
    Summariser,
    assistant,
    attempts,
    bodies,
    calls,
    chatter,
    context,
    layered,
    result,
    say,
    shrink,
    step,
    user,
)
from turnlog import AutoCompactor, Compacted, Compaction, LayeredCompactor, PromptCompactor, Store

SUMMARY = user("Summary.")


def two_steps(chat):
    with chat.turn("Go.") as turn:
        first = step(turn, "a")
        with turn.call() as call:
            call.complete(assistant("Done."))
    return first, call.request["messages"], [part.kind for part in chat.transcript().turns[-1].parts]


def test_before_turn(chat):
    chat.set_compaction(Compaction(shrink, triggers={"before_turn"}))
    first, second, kinds = two_steps(chat)
    assert first == [SUMMARY, user("Go.")]
    assert second[:2] == first
    assert kinds == ["text", "compaction", "tool", "text"]


def test_before_call_compacts_the_turns_steps_and_keeps_its_request(chat):
    seen = []
    chat.set_compaction(
        Compaction(
            lambda state, ctx: seen.extend(state.messages) or shrink(state, ctx), triggers={"before_call"}
        )
    )
    first, second, kinds = two_steps(chat)
    assert first == [*chatter(8), user("Go.")]
    assert bodies(seen) == [*chatter(8), calls("a"), result("a")]
    assert second == [SUMMARY, user("Go.")]
    assert kinds == ["text", "tool", "compaction", "text"]


def test_steps_that_are_kept_stay_after_their_request(chat):
    chat.set_compaction(
        Compaction(lambda state, ctx: Compacted([SUMMARY, *state.messages[-4:]]), triggers={"before_call"})
    )
    assert two_steps(chat)[1] == [SUMMARY, *chatter(2, 6), user("Go."), calls("a"), result("a")]


def test_after_turn(chat):
    chat.set_compaction(Compaction(shrink, triggers={"after_turn"}))
    _, second, kinds = two_steps(chat)
    assert second[:8] == chatter(8)
    assert kinds == ["text", "tool", "text", "compaction"]
    assert context(chat)[0] == SUMMARY
    assert [(event.kind, event.status) for event in chat.events()][-2:] == [
        ("compaction", "complete"),
        ("turn", "complete"),
    ]


def test_after_turn_needs_a_turn_that_succeeded(chat):
    chat.set_compaction(Compaction(shrink, triggers={"after_turn"}))
    with pytest.raises(KeyError), chat.turn("Go."):
        raise KeyError
    assert not attempts(chat)


def test_manual_skips_the_policy_and_has_a_turn_of_its_own(chat):
    chat.set_compaction(Compaction(shrink, should_compact=lambda state, ctx: False))
    assert chat.compact() is True
    assert context(chat) == [SUMMARY]
    assert [part.kind for part in chat.transcript().turns[-1].parts] == ["compaction"]
    assert bodies(chat.history()) == chatter(8)


@pytest.mark.parametrize("off", [None, Compaction(shrink, enabled=False)])
def test_turning_it_off(chat, off):
    chat.set_compaction(Compaction(shrink))
    chat.set_compaction(off)
    assert chat.compact() is False
    assert say(chat, "Go.") == [*chatter(8), user("Go.")]


def test_the_stores_default_is_replaced_for_one_handle_only(target):
    with Store(target, compaction=Compaction(shrink)) as store:
        plain = store.conversation("c")
        plain.append(chatter(8))
        plain.set_compaction(None)
        assert plain.compact() is False
        assert store.conversation("c").compact() is True


def test_a_declined_compaction_leaves_no_event(chat):
    asked = []
    triggers = {"before_turn", "before_call", "after_turn"}
    chat.set_compaction(
        Compaction(shrink, should_compact=lambda state, ctx: asked.append(ctx.trigger), triggers=triggers)
    )
    two_steps(chat)
    assert asked == ["before_turn", "before_call", "after_turn"]
    assert "compaction" not in {event.kind for event in chat.events()}


def test_nor_does_one_with_nothing_to_work_on(store):
    chat = store.conversation("new")
    chat.set_compaction(Compaction(shrink))
    assert chat.compact() is False
    chat.append([{"role": "system", "content": "Be brief."}])
    assert chat.compact() is False
    say(chat, "Go.")
    assert "compaction" not in {event.kind for event in chat.events()}


def test_append_alone_never_compacts(chat):
    chat.set_compaction(Compaction(shrink))
    chat.append(chatter(2, 8))
    assert context(chat) == chatter(10)


def test_usage_counts_the_whole_next_request(chat):
    seen = []

    def policy(state, ctx):
        assert ctx.estimate(state.messages) == ctx.usage.total
        seen.append(ctx.usage)

    chat.set_compaction(Compaction(shrink, should_compact=policy))
    tool = {"type": "function", "function": {"name": "lookup", "description": "t" * 8000}}
    say(chat, "u" * 12_000, system="s" * 4000, tools=[tool])
    [usage] = seen
    assert (usage.system, usage.tools, usage.messages) == pytest.approx((1000, 2000, 3000), rel=0.05)
    assert usage.total == usage.system + usage.tools + usage.messages


async def later():
    return False


@pytest.mark.parametrize("policy", [lambda state, ctx: 1 / 0, lambda state, ctx: later()])
def test_a_broken_policy_is_recorded_and_logged_and_the_turn_goes_on(chat, caplog, policy):
    chat.set_compaction(Compaction(shrink, should_compact=policy))
    assert say(chat, "Go.") == [*chatter(8), user("Go.")]
    assert [part.status for part in attempts(chat)] == ["error"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_built_in_brings_its_estimator_to_other_triggers(chat):
    compactor = layered(1000, summarize=Summariser(), estimator=lambda messages: 100 * len(messages))
    chat.set_compaction(
        Compaction(compactor.compact, should_compact=compactor.should_compact, triggers={"after_turn"})
    )
    say(chat, "Go.")
    assert context(chat)[0] == user("[Conversation Summary]\nThey talked.")


@pytest.mark.parametrize(
    ("compactor", "changes"),
    [
        (AutoCompactor(), True),
        (AutoCompactor(summarize=lambda request: "Summary."), True),
        (PromptCompactor(lambda request: "Summary.", "Summarise.", 10_000), True),
        (LayeredCompactor(max_tokens=10_000, summarize=lambda request: "Summary."), True),
        (LayeredCompactor(max_tokens=10_000), False),
    ],
)
def test_a_manual_run_with_nothing_to_do_leaves_no_event(chat, compactor, changes):
    chat.set_compaction(compactor)
    chat.append([message for n in range(5) for message in (user(f"Question {n}"), assistant("Answer."))])
    assert chat.compact() is changes
    position = chat.position()
    assert chat.compact() is False
    assert chat.position() == position
