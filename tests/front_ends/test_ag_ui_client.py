"""AG-UI's own client, which also checks the order of events."""

import anyio
import pytest
from ag_ui.encoder import EventEncoder

from tests.front_ends.apps import App, speak
from tests.integrations.test_ag_ui import comparable, plain
from tests.loopback import Say
from tests.scripted import assistant, summarising
from tests.store.test_following_random import Play
from turnlog import Message
from turnlog.integrations import ag_ui

pytestmark = pytest.mark.anyio


async def ask(page, chat, *script):
    async with anyio.create_task_group() as tasks:
        await page.open("agUi", App(chat, page, tasks, *script).ag_ui)
        state = await page.call("runAgent", {"forwardedProps": {"question": "Where is it?"}})
    stored = map(plain, ag_ui.messages(await chat.transcript()))
    assert list(comparable(state["messages"]).items()) == list(comparable(stored).items())
    return state


@pytest.mark.parametrize("to", ["New York", "Zoë"])
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
async def test_arguments_stream_and_the_call_ends_once_they_are_whole(astore, page, format, to):
    chat = astore.conversation("c", format=format)
    await chat.append(Message.system("SYSTEM PROMPT"))
    state = await ask(page, chat, Say("Let me look.", [("track", {"to": to})], "Hm."), Say("On its way."))
    assert len(state["partialArguments"]) > 1 and state["calls"] == [["track", {"to": to}]]
    assert "SYSTEM" not in page.wire and state["ends"][0]["metadata"]["stopReason"]
    assert page.wire.count("MESSAGES_SNAPSHOT") == 1 or not to.isascii()


async def test_a_call_that_broke_off_never_ends_as_a_call(achat, page):
    async def break_off(turn):
        call = {
            "index": 0,
            "id": "c1",
            "type": "function",
            "function": {"name": "pay", "arguments": '{"sum": 1'},
        }
        async with turn.call(model="m") as reply:
            await reply.feed({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]})
            await page.until("TOOL_CALL_ARGS")
            raise OSError("reset")

    state = await ask(page, achat, break_off)
    assert (state["calls"], state["ends"][0]["code"]) == ([], "OSError")


async def test_a_queued_message_takes_its_place_and_a_replaced_reply_goes(achat, page):
    async def leak(turn):
        await page.until("MESSAGES_SNAPSHOT")  # or the reply may come whole in that, and never stream
        await speak(achat, turn, Say("Mail bob@example.com"))
        await page.until("TEXT_MESSAGE_END")
        await achat.mirror([(await achat.history())[0].body, assistant("Mail [hidden]")])

    state = await ask(page, achat, leak, lambda turn: achat.enqueue("Thanks"), Say("Bye."))
    assert [m["content"] for m in state["messages"]] == ["Where is it?", "Mail [hidden]", "Thanks", "Bye."]


class Recorder:
    def __init__(self, chat):
        page = chat.transcript()
        self.chat, self.cursor, self.translator = chat, page.cursor, ag_ui.Translator(chat.id, page)
        self.events = self.translator.start()

    def catch_up(self):
        for update in self.chat.follow(self.cursor, timeout=0):
            self.cursor = update.cursor
            self.events += self.translator.translate(update)


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_whatever_happens_the_client_takes_the_events_and_holds_the_messages(store, page, format):
    async def server(body):
        yield "".join(map(EventEncoder().encode, reader.events))

    chat = store.conversation("c", format=format)
    chat.set_compaction(summarising())
    play = Play(chat, f"client {format}", Recorder)
    for _ in range(8):
        play.move()
    play.turn(chat.turn("The end"))
    reader = play.readers[0]
    reader.catch_up()
    await page.open("agUi", server)
    state = await page.call("runAgent")
    assert comparable(state["messages"]) == comparable(map(plain, ag_ui.messages(chat.transcript())))
