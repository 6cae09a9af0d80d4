import copy
import cProfile
import json
import pstats
from contextlib import suppress

import anyio
import pytest
from ag_ui.core import Event
from ag_ui.encoder import EventEncoder
from pydantic import TypeAdapter

from tests.loopback import Say, spell
from tests.scripted import asks, assistant, chunk, exchange, refused, result, summarising, user
from tests.store.test_following_random import Play
from turnlog import AsyncStore
from turnlog.integrations import ag_ui

EVENT = TypeAdapter(Event)


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def comparable(messages):
    """A result's event has no field for an error, and arguments may stream with other spaces."""
    shown = [copy.deepcopy(m) for m in messages if (m["role"], m.get("content")) != ("reasoning", "")]
    for message in shown:
        message.pop("error", None)
        for call in message.get("toolCalls", ()):
            with suppress(ValueError):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return {message["id"]: message for message in shown}


class Client:
    """Holds events to the protocol's types and sequence, and builds messages as a front end does."""

    def __init__(self):
        self.events, self.messages, self.calls = [], {}, {}
        self.run, self.runs, self.open = None, set(), set()

    def take(self, events):
        for made in events:
            wire = EventEncoder().encode(made).removeprefix("data: ")
            event = plain(EVENT.validate_json(wire))
            self.events.append(event)
            self.check(event)
            self.apply(event)
        return self

    def check(self, event):
        kind = event["type"]
        assert (self.run is None) == (kind == "RUN_STARTED")
        family, _, step = kind.rpartition("_")
        stream = (family, event.get("toolCallId") or event.get("messageId"))
        if kind == "RUN_STARTED":
            assert event["runId"] not in self.runs
            self.run = event["runId"]
            self.runs.add(self.run)
        elif family == "RUN":
            assert not self.open and event.get("runId", self.run) == self.run
            self.run = None
        elif step == "START":
            assert stream not in self.open
            self.open.add(stream)
        elif step == "END":
            self.open.remove(stream)
        elif step in ("CONTENT", "ARGS"):
            assert stream in self.open and event["delta"]

    def apply(self, event):
        kind, id = event["type"], event.get("messageId")
        if kind == "MESSAGES_SNAPSHOT":
            assert all(family == "TOOL_CALL" for family, _ in self.open)
            held = {id: m for id, m in self.messages.items() if m["role"] == "reasoning"}
            self.messages = {message["id"]: message for message in copy.deepcopy(event["messages"])}
            assert len(self.messages) == len(event["messages"])
            if not any(message["role"] == "reasoning" for message in event["messages"]):
                self.messages |= held
            self.calls = {c["id"]: c for m in self.messages.values() for c in m.get("toolCalls", ())}
        elif kind.endswith("MESSAGE_START"):
            self.messages.setdefault(id, {"id": id, "role": event["role"], "content": ""})
            self.messages[id] |= {"metadata": event["metadata"]} if "metadata" in event else {}
        elif kind.endswith("MESSAGE_CONTENT"):
            self.messages[id]["content"] += event["delta"]
        elif kind == "TOOL_CALL_START":
            id, parent = event["toolCallId"], event["parentMessageId"]
            assert id not in self.calls
            function = {"name": event["toolCallName"], "arguments": ""}
            self.calls[id] = {"id": id, "type": "function", "function": function}
            message = self.messages.setdefault(parent, {"id": parent, "role": "assistant"})
            message.setdefault("toolCalls", []).append(self.calls[id])
        elif kind == "TOOL_CALL_ARGS":
            self.calls[event["toolCallId"]]["function"]["arguments"] += event["delta"]
        elif kind == "TOOL_CALL_RESULT":
            assert event["toolCallId"] in self.calls and id not in self.messages
            self.messages[id] = {"id": id, "role": "tool", **{k: event[k] for k in ("content", "toolCallId")}}
        elif kind == "ACTIVITY_SNAPSHOT":
            self.messages[id] = {"id": id, "role": "activity"}
            self.messages[id] |= {key: event[key] for key in ("activityType", "content")}

    @property
    def kinds(self):
        return [event["type"] for event in self.events]

    def agrees_with(self, transcript):
        assert comparable(self.messages.values()) == comparable(map(plain, ag_ui.messages(transcript)))


class Reader:
    def __init__(self, chat):
        page = chat.transcript()
        self.chat, self.cursor, self.translator = chat, page.cursor, ag_ui.Translator(chat.id, page)
        self.client = Client().take(self.translator.start())

    def catch_up(self):
        for update in self.chat.follow(self.cursor, timeout=0):
            self.cursor = update.cursor
            self.client.take(self.translator.translate(update))
        self.client.agrees_with(self.chat.transcript())
        return self.client


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
def test_a_turn_with_thinking_and_a_tool_is_one_run(store, format):
    chat = store.conversation("c", format=format)
    reader = Reader(chat)
    with chat.turn("Where is it?") as turn:
        for said in (Say("Let me look.", [("track", {"order": 7})], thinking="Hm."), Say("On its way.")):
            with turn.call(model="m") as call:
                for piece in spell(format, said, call.request)[1]:
                    call.feed(piece)
            for wanted in call.tool_calls:
                with turn.tool(wanted) as tool:
                    tool.complete("shipped")
    client = reader.catch_up()
    assert client.kinds[3:].count("RUN_STARTED") == 1 and "MESSAGES_SNAPSHOT" not in client.kinds[3:]
    assert client.events[-1]["outcome"] == {"type": "success"}
    seen = [(m["role"], m["content"], len(m.get("toolCalls", ()))) for m in client.messages.values()]
    assert [message for message in seen if message[0] != "reasoning"] == [
        ("user", "Where is it?", 0),
        ("assistant", "Let me look.", 1),
        ("tool", "shipped", 0),
        ("assistant", "On its way.", 0),
    ]
    assert format == "openai-chat" or seen[1] == ("reasoning", "Hm.", 0)


def test_a_pause_is_an_interrupt_that_names_the_turn_and_its_pending_calls(store):
    chat = store.conversation("c", format="gemini")
    reader = Reader(chat)
    with chat.turn("Refund both") as turn:
        with turn.call() as call:
            call.complete({"parts": [{"functionCall": {"name": "refund", "args": {"n": n}}} for n in (1, 2)]})
        turn.pause()
    outcome = reader.catch_up().events[-1]["outcome"]
    assert Reader(chat).client.events[-1]["outcome"] == outcome
    assert [interrupt["toolCallId"] for interrupt in outcome["interrupts"]] == list(reader.client.calls)
    named = [interrupt["id"].split("/", 1) for interrupt in outcome["interrupts"]]
    with chat.resume(named[0][0]) as turn:
        for _, call_id in reversed(named):
            with turn.tool(call_id) as tool:
                tool.complete(call_id)
    assert reader.catch_up().kinds[-4:] == ["RUN_STARTED", *["TOOL_CALL_RESULT"] * 2, "RUN_FINISHED"]


def test_a_stopped_turn_is_cancelled_and_a_failed_one_keeps_its_details_back(chat):
    reader = Reader(chat)
    with chat.turn("One") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("c1"))
        turn.pause()
    reader.catch_up()
    chat.cancel(turn.id)
    assert Reader(chat).client.events[-1]["outcome"] == {"type": "cancelled"}
    with pytest.raises(OSError), chat.turn("Two") as turn, turn.call(model="m") as call:
        call.feed(chunk("Half"))
        raise OSError("cannot reach db.internal")
    client = reader.catch_up()
    assert (client.kinds[-1], client.events[-1]["code"]) == ("RUN_ERROR", "OSError")
    assert "Half" in str(client.messages) and "db.internal" not in str(client.events)


def test_changes_between_turns_come_as_runs_of_their_own(chat):
    exchange(chat, "My secret", "Noted")
    chat.set_compaction(summarising())
    reader = Reader(chat)
    chat.compact()
    divider = list(reader.catch_up().messages.values())[-1]
    assert divider["content"] == {"status": "complete", "progress": 1.0, "summary": "Shortened."}
    chat.redact(chat.history()[0].id)
    assert reader.catch_up().kinds[-3:] == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    assert "secret" not in str(reader.client.messages)


def test_redacted_thinking_leaves_the_client(chat):
    chat.append([user("Hi"), {**assistant("Hello"), "reasoning_content": "A secret"}])
    reader = Reader(chat)
    assert "A secret" in str(reader.client.messages)
    chat.redact(chat.history()[1].id)
    assert "secret" not in str(reader.catch_up().messages)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
def test_whatever_happens_the_events_are_in_order_and_rebuild_the_messages(store, format, seed):
    chat = store.conversation("c", format=format)
    chat.set_compaction(summarising())
    play = Play(chat, f"ag-ui {format} {seed}", Reader)
    for _ in range(10):
        play.move()
    play.turn(chat.turn("The end"))
    assert all(reader.catch_up().runs for reader in play.readers)


@pytest.mark.anyio
async def test_a_client_that_joins_in_mid_stream_gets_one_whole_run(target):
    async with AsyncStore(target) as store, anyio.create_task_group() as tasks:
        chat, joined = store.conversation("c"), anyio.Event()

        async def answer():
            async with chat.turn("Hi") as turn, turn.call(model="m") as call:
                await call.feed(chunk("Hel"))
                await joined.wait()
                await call.feed(chunk("lo", "stop"))

        await chat.append([user("Old"), assistant("Older")])
        updates = chat.follow((await chat.transcript()).cursor, timeout=10)
        tasks.start_soon(answer)
        while not (await anext(updates)).text:
            pass
        await updates.aclose()
        client = Client()
        async for event in ag_ui.events(chat, run_id="run-1", limit=1):
            client.take([event])
            joined.set()
        assert [event["delta"] for event in client.events if "delta" in event] == ["Hel", "lo"]
        assert (client.runs, client.kinds[-1]) == ({"run-1"}, "RUN_FINISHED")
        client.agrees_with(await chat.transcript(limit=1))


@pytest.mark.anyio
async def test_follow_goes_on_from_run_to_run(target):
    async with AsyncStore(target) as store:
        chat, client, questions = store.conversation("c"), Client(), ["One", "Two"]
        async for event in ag_ui.follow(chat, timeout=0):
            if client.take([event]).run is None and questions:
                async with chat.turn(questions.pop(0)) as turn, turn.call(model="m") as call:
                    await call.complete("Yes")
        assert len(client.runs) == 3
        assert [message["content"] for message in client.messages.values()] == ["One", "Yes", "Two", "Yes"]


@pytest.mark.anyio
async def test_a_blocking_conversation_is_refused(chat):
    with refused("INVALID_OPTIONS", "AsyncStore"):
        await anext(ag_ui.events(chat))


def test_a_long_tool_loop_is_translated_in_step_with_its_length(store):
    def cost(steps):
        chat = store.conversation(f"c{steps}")
        translator = ag_ui.Translator(chat.id, chat.transcript())
        translator.start()
        with chat.turn("Go") as turn:
            for n in range(steps):
                chat.append([{**asks(f"c{n}"), "content": "Next."}, result(f"c{n}", "done")])
                with turn.call(model="m") as call:
                    call.complete("Still here.")
        updates, profile = list(chat.follow(timeout=0)), cProfile.Profile()
        for update in updates:
            profile.runcall(translator.translate, update)
        return pstats.Stats(profile).total_calls

    assert cost(40) < 4.5 * cost(10)
