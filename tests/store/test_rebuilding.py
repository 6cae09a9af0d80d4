import random
from contextlib import suppress

import anyio
import pytest

from tests.scripted import asks, assistant, exchange, refused, result, sent, shown, summarising, user
from tests.shared_data import shared
from turnlog import AsyncStore, Compaction, LayeredCompactor, Message, PromptCompactor, Store, TurnlogError
from turnlog.importers import import_files
from turnlog.ingest.entries import ImportedCompaction, ImportedMessage
from turnlog.log.outline import Outline

TOOLS = [{"type": "function", "function": {"name": "lookup", "description": "Looks things up. " * 20}}]


def digest(request):
    """A summary that differs with whatever the summariser was given."""
    return f"Summary of {len(request.prompt)} characters."


def response(call, message, reports):
    """The provider counts three characters a token, so its figures are not the estimates."""
    usage = {"prompt_tokens": len(str(call.request)) // 3, "completion_tokens": 5} if reports else None
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def talk(chat, seed=0, turns=25, *, reports=True, edits=False, window=None):
    """A tool-using conversation that depends on the seed alone. Gives the requests that it sent."""
    dice, requests, last = random.Random(seed), [], None
    for n in range(turns):
        change = dice.choice(["edit", "again", "pin", "exclude", *[None] * 4]) if edits and last else None
        question = None if change == "again" else f"Question {n}. " + "why " * dice.randrange(60)
        with chat.turn(question, replace=last if change in ("edit", "again") else None) as turn:
            last = turn.id
            for step in range(dice.randrange(4), -1, -1):
                reply = (
                    asks(f"c{n}-{step}") if step else assistant(f"Answer {n}. " + "so " * dice.randrange(99))
                )
                for retry in (False, True):
                    with (
                        suppress(TurnlogError),
                        turn.call(model="m", system="Be brief.", tools=TOOLS) as call,
                    ):
                        requests.append(call.request)
                        if window and not retry and len(str(call.request)) > window:
                            raise TurnlogError("CONTEXT_OVERFLOW", "too long")
                        call.complete(response(call, reply, reports))
                        break
                if step:
                    with turn.tool(call.tool_calls[0]) as tool:
                        tool.complete("row  of   data " * dice.randrange(80))
        if change in ("pin", "exclude"):
            getattr(chat, change)(dice.choice(chat.history()[-3:]).id)
    return requests


def layered(**options):
    return LayeredCompactor(**{"max_tokens": 2_000, "max_tool_result_chars": 200, **options})


def on(compactor, *triggers):
    return Compaction(compactor.compact, should_compact=compactor.should_compact, triggers=triggers)


def failing(request):
    raise RuntimeError("the summariser is down")


CONFIGS = {
    "none": None,
    "layered": layered(summarize=digest),
    "dropping": layered(),
    "falling back": layered(summarize=failing),
    "prompt": PromptCompactor(digest, "Keep facts.", 1_500),
    "backing off": PromptCompactor(failing, "Keep facts.", 1_500),
    "after the turn": on(PromptCompactor(digest, "Keep facts.", 1_500), "after_turn"),
    "before the turn": on(layered(summarize=digest), "before_turn"),
}
FIGURES = ("requests", "input_tokens", "peak_tokens", "repeated_tokens", "compactions", "failed_compactions")


def figures(totals):
    return {name: getattr(totals, name) for name in (*FIGURES, "summarizer_calls")}


def histories(rebuilt, profile="openai"):
    return [call.context.render(profile=profile)["messages"] for call in rebuilt.calls]


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    "how",
    [{}, {"reports": False, "seed": 1}, {"edits": True, "seed": 2}, {"window": 4_000, "seed": 3}],
    ids=str,
)
def test_the_live_configuration_gives_the_live_contexts(chat, name, how):
    chat.set_compaction(CONFIGS[name])
    requests = talk(chat, **how)

    rebuilt = chat.rebuild(CONFIGS[name])

    assert histories(rebuilt, profile=None) == [request["messages"][1:] for request in requests]
    assert [call.id for call in rebuilt.calls] == [c.id for c in chat.calls() if c.purpose == "reply"]
    assert figures(rebuilt) == figures(rebuilt.recorded)
    assert rebuilt.context.render() == chat.context().render()
    assert (rebuilt.compactions + rebuilt.failed_compactions > 0) == (name != "none")


@pytest.mark.parametrize("name", ["none", "dropping", "prompt"])
def test_another_configuration_gives_what_a_live_run_under_it_has(store, name):
    source, other = store.conversation("source"), store.conversation("other")
    source.set_compaction(CONFIGS["layered"])
    other.set_compaction(CONFIGS[name])
    talk(source, reports=False, edits=True)
    requests = talk(other, reports=False, edits=True)

    rebuilt = source.rebuild(CONFIGS[name])

    assert histories(rebuilt, profile=None) == [request["messages"][1:] for request in requests]
    assert figures(rebuilt) == figures(other.rebuild(None).recorded) != figures(rebuilt.recorded)


@pytest.mark.parametrize(("live", "tried"), [("layered", "none"), ("none", "layered")])
def test_sizes_follow_what_the_provider_reported(store, live, tried):
    source, other = store.conversation("source"), store.conversation("other")
    source.set_compaction(CONFIGS[live])
    other.set_compaction(CONFIGS[tried])
    talk(source)
    talk(other)

    billed = sum(call.usage.input_tokens for call in other.calls() if call.purpose == "reply")
    assert source.rebuild(CONFIGS[tried]).input_tokens == pytest.approx(billed, rel=0.1)


def test_a_request_repeats_the_one_before_until_its_opening_changes(chat):
    for system, tools in [("At 09:00.", []), ("At 09:00.", []), ("At 09:01.", []), ("At 09:01.", TOOLS)]:
        with chat.turn("Hello") as turn, turn.call(system=system, tools=tools, seed=chat.position()) as call:
            call.complete(assistant("Hi"))

    rebuilt = chat.rebuild(None)

    assert [call.repeated_tokens for call in rebuilt.calls] == [0, rebuilt.calls[0].input_tokens, 0, 0]
    assert rebuilt.repeated_share == rebuilt.calls[0].input_tokens / rebuilt.input_tokens


def test_with_no_recorded_call_each_assistant_step_is_a_request(chat):
    history = [
        user("one"),
        asks("a"),
        result("a", "found"),
        assistant("first"),
        user("two"),
        assistant("second"),
    ]
    chat.append(history)
    triggers = []
    watching = summarising(
        should_compact=lambda state, ctx: triggers.append(ctx.trigger),
        triggers={"before_turn", "before_call", "after_turn"},
    )

    assert histories(chat.rebuild(watching)) == [history[:1], history[:3], history[:5]]
    assert triggers == ["before_turn", "before_call", "after_turn", "before_turn", "after_turn"]
    assert histories(chat.rebuild(summarising(triggers={"before_turn"})))[-1] == [
        user("SUMMARY"),
        user("two"),
    ]


def test_a_step_that_spans_several_items_is_one_request(store):
    chat = store.conversation("c", format="openai-responses")
    calls = [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in "ab"]
    outputs = [{"type": "function_call_output", "call_id": id, "output": "ok"} for id in "ab"]
    chat.append([user("go"), assistant("Looking."), *calls, *outputs, assistant("Done.")])

    assert [len(call.context.messages) for call in chat.rebuild(None).calls] == [1, 6]


def test_seed_history_and_side_calls_are_not_requests(chat):
    chat.append([user("example"), assistant("example")])
    with chat.turn("real") as turn:
        with turn.call(record=False) as side:
            side.complete(assistant("a title"))
        with turn.call() as call:
            call.complete(assistant("answer"))

    assert [rebuilt.id for rebuilt in chat.rebuild(None).calls] == [call.id]


def test_a_manual_compaction_is_repeated_only_for_the_manual_trigger(chat):
    chat.set_compaction(summarising())
    exchange(chat, "one", "first")
    chat.compact()
    exchange(chat, "two", "second")

    assert histories(chat.rebuild(summarising()))[-1] == [user("one"), assistant("first"), user("two")]
    assert histories(chat.rebuild(summarising(triggers={"manual"})))[-1] == [user("SUMMARY"), user("two")]


def test_an_excluded_part_stays_out(chat):
    texts = [{"type": "text", "text": text} for text in ("keep", "poison")]
    exchange(chat, [user(texts)], "first")
    chat.exclude(chat.history()[0].id, part=1)
    exchange(chat, "two", "second")

    first, second = map(str, histories(chat.rebuild(None)))
    assert "poison" in first and "keep" in second and "poison" not in second


def test_it_only_reads(target, chat):
    talk(chat, turns=10)
    before = chat.info()
    streamed = []

    with Store(target, readonly=True) as store:
        rebuilt = store.conversation("c").rebuild(CONFIGS["layered"], each=streamed.append)
        with refused("READ_ONLY"):
            store.conversation("c").rebuild(None, into="copy")

    assert rebuilt.compactions and rebuilt.calls == [] and len(streamed) == rebuilt.requests
    assert chat.info() == before


def test_nothing_to_rebuild_and_bad_arguments(store, chat):
    assert chat.rebuild(CONFIGS["layered"]).requests == 0
    with refused("NOT_FOUND"):
        chat.rebuild(None, into="copy")
    exchange(chat, "one", "first")
    with refused("CONVERSATION_EXISTS"):
        chat.rebuild(None, into="c", each=pytest.fail)
    for arguments in ({"into": ""}, {"each": 3}, {"each": lambda call: anyio.sleep(0)}):
        with refused("INVALID_OPTIONS"):
            chat.rebuild(None, **arguments)
    assert [info.id for info in store.conversations()] == ["c"]


def test_into_stores_a_conversation_that_can_go_on(store):
    chat = store.conversation("c", owner="ann")
    chat.update(title="Orders", data={"plan": 1})
    talk(chat, edits=True)

    rebuilt = chat.rebuild(CONFIGS["layered"], into="copy")

    copy = store.conversation("copy", owner="ann")
    assert (copy.info().owner, copy.info().title, copy.info().data) == ("ann", "Orders", {"plan": 1})
    assert copy.history() == chat.history()
    assert sent(copy) == rebuilt.context.render(profile="openai")["messages"] != sent(chat)
    assert [turn.started for turn in copy.transcript().turns] == [t.started for t in chat.transcript().turns]
    assert [call.purpose for call in copy.calls()] == ["summary"] * rebuilt.summarizer_calls != []
    exchange(copy, "more", "gladly")
    assert store.verify().ok


def test_into_keeps_a_plain_history_plain_and_ends_an_open_turn(store, chat):
    chat.append([user("one"), assistant("first"), user("two"), assistant("second")])
    with chat.turn("three"):
        chat.rebuild(summarising(triggers={"before_turn"}), into="copy")

    transcript = store.conversation("copy").transcript()
    assert shown(transcript) == [["one", "first"], ["two", "Shortened.", "second"], ["three"]]
    assert [turn.status for turn in transcript.turns] == ["complete", "complete", "cancelled"]


def test_a_rebuild_that_fails_stores_nothing(store, chat):
    talk(chat, turns=3)
    with pytest.raises(ZeroDivisionError):
        chat.rebuild(None, into="copy", each=lambda call: 1 / 0)
    assert store.conversation("copy").position() == 0


@pytest.mark.parametrize("when", ["before", "meanwhile", "after"])
def test_redaction_follows_into_the_copy(store, chat, when):
    exchange(chat, "my pin is 98765", "noted")
    talk(chat, turns=8)
    secret = chat.history()[0].id
    quoting = PromptCompactor(
        lambda request: "pin 98765" if "98765" in request.prompt else "none", "Keep.", 900
    )

    def redact(now):
        return now == when and chat.redact(secret)

    redact("before")
    assert chat.rebuild(quoting, into="copy", each=lambda call: redact("meanwhile")).compactions
    redact("after")

    assert not [event for event in store.conversation("copy").events() if b"98765" in event.wire]
    assert store.verify().ok


def test_erasing_the_source_meanwhile_leaves_no_copy(store, chat):
    exchange(chat, "one", "first")
    with refused("NOT_FOUND"):
        chat.rebuild(None, into="copy", each=lambda call: store.erase(conversation="c"))
    assert store.conversations() == []


@pytest.mark.anyio
async def test_async_summarisers_and_listeners_run_on_the_callers_loop(target, chat):
    talk(chat, turns=10)
    loop, seen = anyio.lowlevel.current_token(), []

    async def summarize(request):
        await anyio.sleep(0)
        assert anyio.lowlevel.current_token() == loop
        return digest(request)

    async def each(call):
        await anyio.sleep(0)
        seen.append(call.context.render()["messages"])

    async with AsyncStore(target) as store:
        config = PromptCompactor(summarize, "Keep facts.", 1_500)
        rebuilt = await store.conversation("c").rebuild(config, into="copy", each=each)

    assert rebuilt.summarizer_calls and seen == histories(chat.rebuild(CONFIGS["prompt"]), profile=None)


@pytest.mark.anyio
async def test_cancelling_stops_the_summariser_and_stores_nothing(target, chat):
    talk(chat, turns=10)

    async def summarize(request):
        scope.cancel()
        await anyio.sleep_forever()

    async with AsyncStore(target) as store:
        with anyio.CancelScope() as scope:
            await store.conversation("c").rebuild(PromptCompactor(summarize, "Keep.", 900), into="copy")
        assert scope.cancelled_caught and await store.conversation("copy").position() == 0


def wander(store, seed):
    """A conversation of random turns, appends, pauses, rewinds to anywhere, exclusions and forks."""
    dice, chat = random.Random(seed), store.conversation(str(seed))
    chat.set_compaction(CONFIGS["dropping"] if seed % 2 else None)
    for n in range(40):
        move = dice.choice(["turn"] * 5 + ["append", "pause", "rewind", "again", "exclude", "pin", "fork"])
        text, history = f"{n} " * dice.randrange(1, 600), chat.history()
        if move == "turn" or not history:
            exchange(chat, text, text)
        elif move == "append":
            chat.append([user(text), assistant(text)])
        elif move == "pause":
            with chat.turn(text) as turn:
                turn.pause()
        elif move == "rewind":
            chat.rewind(dice.choice(history).position - dice.randrange(2))
        elif move == "again":
            exchange(chat, None, text, replace=chat.transcript().turns[-1].id)
        elif move == "fork":
            chat = chat.fork(f"{seed}-{n}")
        else:
            getattr(chat, move)(dice.choice(history).id)
    return chat


@pytest.mark.parametrize("seed", range(8))
def test_branches_and_forks_are_played_as_they_happened(seed):
    with Store(":memory:") as store:
        chat = wander(store, seed)

        rebuilt = chat.rebuild(CONFIGS["dropping"] if seed % 2 else None, into="copy")

        assert histories(rebuilt) == [sent(chat, call.rendered_from) for call in chat.calls()]
        copy = store.conversation("copy")
        assert (copy.history(), sent(copy)) == (chat.history(), sent(chat))
        assert store.verify().ok


@pytest.mark.parametrize("seed", range(4))
def test_the_context_from_headers_alone_is_the_one_that_the_store_folds(seed):
    with Store(":memory:") as store:
        chat = wander(store, seed)
        outline = Outline(event.header for event in chat.events())

        for at in range(chat.position() + 1):
            assert outline.context(at) == [message.position for message in chat.context(at).messages]


def test_thinking_that_a_new_system_prompt_made_stale_stays_out_of_the_copy(store):
    chat = store.conversation("c", format="anthropic")
    for system in ("First.", "Second."):
        thinking = {"type": "thinking", "thinking": f"Under {system}", "signature": "c2ln"}
        with chat.turn("Hello") as turn, turn.call(system=system) as call:
            call.complete(assistant([thinking, {"type": "text", "text": "Hi"}]))

    chat.rebuild(None, into="copy")

    copied = store.conversation("copy", format="anthropic").context().render()
    assert copied == chat.context().render() and "Under First" not in str(copied)


def test_imported_logs_are_rebuilt_and_stored():
    with Store(":memory:") as store:
        import_files(store, [shared("corpus/logs")])
        compactions = 0
        for info in store.conversations():
            chat = store.conversation(info.id)
            plain = chat.rebuild(None)
            if not plain.recorded.compactions:
                assert figures(plain) == figures(plain.recorded)
            rebuilt = chat.rebuild(LayeredCompactor(60_000, summarize=digest), into=f"copy of {info.id}")
            assert store.conversation(f"copy of {info.id}").history() == chat.history()
            assert rebuilt.requests == plain.requests and not rebuilt.failed_compactions
            compactions += rebuilt.compactions
        assert compactions and store.verify().ok


def test_a_log_that_opens_with_a_summary_keeps_it(chat):
    said = [
        ImportedMessage(role, Message.of({"role": role, "content": role})) for role in ("user", "assistant")
    ]
    chat.ingest([ImportedCompaction("start", [Message.user("What came before.")]), *said])

    assert histories(chat.rebuild(None)) == [[user("What came before."), user("user")]]
