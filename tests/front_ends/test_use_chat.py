"""The Vercel AI SDK's own chat client, in versions 6 and 7."""

import json

import anyio
import pytest

from tests.front_ends.apps import App, comparable, save, speak, texts
from tests.loopback import Say
from tests.scripted import assistant, chunk, refused, summarising
from tests.store.test_following_random import Play
from turnlog import Message, Transcript
from turnlog.integrations import vercel

pytestmark = pytest.mark.anyio
GIF = {"type": "file", "mediaType": "image/gif", "url": "data:image/gif;base64,R0lGODlh"}
PDF = {
    "type": "file",
    "mediaType": "application/pdf",
    "filename": "a.pdf",
    "url": "data:application/pdf;base64,JVBE",
}


@pytest.fixture(params=[6, 7])
def version(request):
    return request.param


@pytest.fixture
async def start(astore, page, version):
    async with anyio.create_task_group() as tasks:

        async def start(*script, format="openai-chat", replaces=False, **options):
            app = App(
                astore.conversation("c", format=format), page, tasks, *script, version=version, **options
            )
            await app.load(replaces=replaces)
            return app

        yield start


def last_parts(page):
    return [part for part in page.state["messages"][-1]["parts"] if part["type"] != "step-start"]


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_a_turn_streams_and_equals_what_a_reload_gives(start, page, format):
    app = await start(
        Say("Let me look.", [("track", {"to": "Zoë"})], "Hm."), Say("On its way."), format=format
    )
    await app.chat.append(Message.system("SYSTEM PROMPT"))
    state = await page.call("sendMessage", {"text": "Where is it?"})
    assert texts(page) == ["Where is it?", "Let me look.", "On its way."]
    tool = last_parts(page)[-2]
    assert (tool["type"], tool["input"], tool["output"]) == (
        "tool-track",
        {"to": "Zoë"},
        {"status": "shipped"},
    )
    assert state["finishReason"] == "stop" and "tool-input-delta" in page.wire
    assert not [word for word in ("SYSTEM", "reset-step", "data-replace") if word in page.wire]
    await app.agrees_with_page()


async def test_edits_and_regenerations_find_their_turn_with_or_without_a_reload(start, page):
    app = await start(*(Say(f"A{n}") for n in range(1, 10)))

    async def act(expected, method, argument):
        await page.call(method, argument)
        assert " ".join(texts(page)) == expected
        await app.agrees_with_page()
        return [message["id"] for message in page.state["messages"]]

    ids = await act("Q A1", "sendMessage", {"text": "Q"})
    await act("R A2", "sendMessage", {"text": "R", "messageId": ids[0]})
    await act("R A2 R A3", "sendMessage", {"text": "R"})
    ids = await act("R A2 R A4", "regenerate", {})
    await act("R A2 S A5", "sendMessage", {"text": "S", "messageId": ids[2]})
    await act("R A6", "regenerate", {"messageId": ids[1]})
    await app.load()
    stored = page.state["messages"][0]["id"]
    await act("T A7", "sendMessage", {"text": "T", "messageId": stored})
    await act("U A8", "sendMessage", {"text": "U", "messageId": stored})
    kinds = "submit edit submit regenerate edit regenerate edit edit"
    assert [request.kind for request in app.requests] == kinds.split()


async def test_retrying_a_message_that_never_arrived_replaces_nothing(start, page):
    async def broken(body):
        yield vercel.encode({"type": "error", "errorText": "Bad gateway"})

    app = await start(Say("A1"), Say("A2"))
    await page.call("sendMessage", {"text": "Q1"})
    page.server = broken
    await page.call("sendMessage", {"text": "Q2"})
    page.server = app.use_chat
    await page.call("regenerate", {})
    assert texts(page) == ["Q1", "A1", "Q2", "A2"]
    await app.agrees_with_page()


@pytest.mark.parametrize("reloads", [False, True])
async def test_calls_that_share_a_name_are_approved_and_denied(start, page, reloads):
    app = await start(
        Say("Sure.", [("refund", {"n": 1}), ("refund", {"n": 2})]), Say("One is done."), format="gemini"
    )
    await page.call("sendMessage", {"text": "Refund both"})
    await app.agrees_with_page()
    if reloads:
        await app.load()
        await page.call("resumeStream")
        await app.agrees_with_page()
    first, second = (part["approval"]["id"] for part in last_parts(page)[1:])
    await page.call("addToolApprovalResponse", {"id": second, "approved": False, "reason": "Too much"})
    assert (await page.call("addToolApprovalResponse", {"id": first, "approved": True}))["answered"]
    posted = {"messages": page.state["messages"]}
    await page.call("sendMessage")
    assert [part["state"] for part in last_parts(page)] == [
        "done",
        "output-available",
        "output-denied",
        "done",
    ]
    [turn] = (await app.chat.transcript()).turns
    assert [part.text for part in turn.parts[2:]] == ["done", "Denied: Too much", "One is done."]
    with refused("NOT_FOUND"):
        await vercel.read(app.chat, posted)


async def test_the_page_runs_its_own_tool_once(start, page):
    app = await start(Say(calls=[("locate", {})]), Say("In Oslo."), client_tools=["locate"])
    await page.call("sendMessage", {"text": "Where am I?"})
    [part] = last_parts(page)
    await page.call(
        "addToolOutput", {"tool": "locate", "toolCallId": part["toolCallId"], "output": {"at": "Oslo"}}
    )
    assert (await page.call("sendMessage"))["toolCalls"] == ["locate"]
    await app.agrees_with_page()
    await app.load()
    assert (await page.call("resumeStream"))["toolCalls"] == []
    await app.agrees_with_page()


@pytest.mark.parametrize("ends_first", [False, True])
async def test_a_reload_in_mid_reply_resumes(start, page, ends_first):
    app = await start()
    go_on, ended = anyio.Event(), anyio.Event()

    async def answer(*, task_status):
        async with app.chat.turn("Hi") as turn, turn.call(model="m") as call:
            await call.feed(chunk("Hel"))
            await save(app.chat)
            task_status.started()
            await go_on.wait()
            await call.feed(chunk("lo", "length"))
        ended.set()

    async def server(body):
        async for data in app.use_chat(body):
            yield data
            go_on.set()

    await app.tasks.start(answer)
    await app.load()
    assert texts(page) == ["Hi", "Hel"]
    page.server = server
    if ends_first:
        go_on.set()
        await ended.wait()
    state = await page.call("resumeStream")
    assert (texts(page), state["finishReason"]) == (["Hi", "Hello"], "length")
    assert state["messages"][-1]["metadata"]["stopReason"] == "length"
    await app.agrees_with_page()


async def test_failures_keep_their_details_back_and_a_stop_is_no_failure(start, page):
    async def fail(turn):
        async with turn.tool((await speak(app.chat, turn, Say(calls=[("track", {})]))).tool_calls[0]):
            raise OSError("cannot reach db.internal")

    app = await start(fail, lambda turn: app.chat.cancel(turn.id), Say("Never"))
    state = await page.call("sendMessage", {"text": "One"})
    assert (state["error"], state["messages"][-1]["metadata"]["errorCode"]) == ("The turn failed.", "OSError")
    state = await page.call("sendMessage", {"text": "Two"})
    assert "error" not in state and state["messages"][-1]["metadata"]["status"] == "cancelled"
    assert "db.internal" not in page.wire
    await app.agrees_with_page()


@pytest.mark.parametrize("steps_later", [0, 1])
async def test_a_reply_that_is_replaced_leaves_the_page(start, page, version, steps_later):
    async def leak(turn):
        await speak(app.chat, turn, Say("Mail bob@example.com"))
        for _ in range(steps_later):
            await speak(app.chat, turn, Say("Next."))
        await page.until("finish-step" if steps_later else "text-end")
        held = [message.body for message in await app.chat.history()]
        await app.chat.mirror([held[0], assistant("Mail [hidden]"), *held[2:]])

    needs_help = version == 6 or steps_later > 0
    app = await start(leak, Say("Bye."), replaces=needs_help)
    await page.call("sendMessage", {"text": "Who?"})
    assert texts(page) == ["Who?", "Mail [hidden]", *["Next."] * steps_later, "Bye."]
    assert ("data-replace" in page.wire) == needs_help
    await app.agrees_with_page()


async def test_a_queued_message_waits_in_the_metadata_and_then_joins_the_reply(start, page):
    app = await start(Say(calls=[("track", {})]), lambda turn: app.chat.enqueue("For four"), Say("Booked."))
    state = await page.call("sendMessage", {"text": "Book it"})
    chunks = [json.loads(line[6:]) for line in page.wire.split("\n") if line.startswith("data: {")]
    queues = [c["messageMetadata"]["queued"] for c in chunks if "messageMetadata" in c]
    assert [m["parts"] for queue in queues for m in queue] == [[{"type": "text", "text": "For four"}]]
    assert state["messages"][-1]["metadata"]["queued"] == [] and "For four" in str(last_parts(page)[1])
    await app.agrees_with_page()


async def test_files_reach_the_model_and_come_back_after_a_reload(start, page):
    app = await start(Say("Two files."))
    await page.call("sendMessage", {"text": "Look", "files": [GIF, PDF]})
    await app.agrees_with_page()
    sent = json.dumps(await app.chat.replay((await app.chat.calls())[0].id))
    assert GIF["url"] in sent and PDF["url"] in sent
    linked = await vercel.history(app.chat, file_url=lambda part: f"/files/{part.id}")
    assert (await app.chat.file(linked[0]["parts"][0]["url"].removeprefix("/files/"))).data == b"GIF89a"


async def test_a_result_that_the_client_would_not_parse_comes_as_text(start, page):
    async def look_up(turn):
        async with turn.tool((await speak(app.chat, turn, Say(calls=[("track", {})]))).tool_calls[0]) as tool:
            await tool.complete('{"__proto__": 1}')

    app = await start(look_up, Say("Odd."))
    await page.call("sendMessage", {"text": "Look"})
    assert [part.get("output") for part in last_parts(page)] == ['{"__proto__": 1}', None]


class Recorder:
    """Keeps the responses of a page that resumes again and again, each with the messages at its end."""

    def __init__(self, chat):
        self.chat, self.translator, self.responses = chat, None, []

    def catch_up(self):
        if self.translator is None:
            transcript = self.chat.transcript()
            self.translator, self.cursor = vercel.Translator(transcript), transcript.cursor
            self.turns, self.chunks = transcript.turns, self.translator.start()
        for update in self.chat.follow(self.cursor, timeout=0):
            if self.translator.running:
                update.apply(self.turns)
                self.cursor = update.cursor
                self.chunks += self.translator.translate(update)
        if not self.translator.running:
            self.responses.append((self.chunks, vercel.messages(Transcript(self.turns, self.cursor))))
            self.translator = None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_whatever_happens_the_stream_rebuilds_the_message(store, page, format, seed):
    async def server(body):
        yield "".join(map(vercel.encode, chunks))

    chat = store.conversation("c", format=format)
    chat.set_compaction(summarising())
    play = Play(chat, f"useChat {format} {seed}", Recorder)
    for _ in range(8):
        play.move()
    compared = 0
    for chunks, stored in play.readers[0].responses:  # noqa: B007
        await page.open("useChat", server, messages=[], replaces=True)
        state = await page.call("resumeStream")
        assert state.get("error") in (None, "The turn failed.")
        for message in state["messages"]:
            for expected in (m for m in stored if m["id"] == message["id"]):
                assert comparable(message) == comparable(expected)
                compared += 1
    assert compared
