"""A program with a loop of its own, on the real SDK clients, gains receipts by two lines."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import pytest

from tests.loopback import Provider, Raw, Say, overflow
from tests.scripted import assistant, user
from tests.wire.clients import CLIENTS, KEY, client_for, closed
from turnlog import AsyncStore, InvalidOptions, Redacted, Store, TurnlogError, as_async, drive, recorded
from turnlog.wire.client import settled

FOUR = ("openai-chat", "openai-responses", "anthropic", "gemini")
BUSY = Raw(b'{"error": {"message": "Busy", "code": 503}}', 503, "application/json")
REPLAY = """
import json, sys, turnlog
with turnlog.Store(sys.argv[1], readonly=True) as store:
    chat = store.conversation("c")
    print(json.dumps([chat.replay(call.id, raw=True).decode() for call in chat.calls()]))
"""


class Program:
    """It keeps plain text as its history, in the way of many programs."""

    def __init__(self, name, provider, is_async=False, retries=0):
        self.client = recorded(client_for(name, provider.url, is_async, retries))
        self.format, self.is_async, self.history = CLIENTS[name], is_async, []

    def say(self, role, text):
        gemini = {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
        self.history.append(gemini if self.format == "gemini" else {"role": role, "content": text})

    def create(self, stream):
        client, history = self.client, self.history
        if self.format == "gemini":
            models = client.aio.models if self.is_async else client.models
            create = models.generate_content_stream if stream else models.generate_content
            return create(model="model-1", contents=history)
        if self.format == "anthropic":
            return client.messages.create(model="model-1", max_tokens=9, messages=history, stream=stream)
        if self.format == "openai-responses":
            return client.responses.create(model="model-1", input=history, stream=stream)
        return client.chat.completions.create(model="model-1", messages=history, stream=stream)

    async def ask(self, text, stream=False):
        self.say("user", text)
        response = await settled(self.create(stream))
        if stream:
            assert [chunk async for chunk in response] if self.is_async else list(response)
        self.say("assistant", f"Olá, {text}")


def echo(format, body):
    last = body.get("messages", body.get("input", body.get("contents")))[-1]
    return Say(f"Olá, {last.get('content') or last['parts'][0]['text']}", input_tokens=11)


def story(chat):
    return [(turn.status, [part.text for part in turn.parts]) for turn in chat.transcript().turns]


def replays(chat):
    return [chat.replay(call.id, raw=True) for call in chat.calls()]


def complete(client, messages, **options):
    return client.chat.completions.create(model="m", messages=messages, **options)


@pytest.fixture
def chat(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        yield store.conversation("c")
        assert store.verify().ok


def stored(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        return b"".join(store.export("c"))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_the_server_got_what_a_new_process_replays(tmp_path, chat, name, is_async):
    async def run(chat, program):
        async with chat.recording():
            await program.ask("one")
            await program.ask("two", stream=name != "bedrock")  # that stream needs botocore
            del program.history[:2]
            await program.ask("three")
        await closed(program.client, is_async)

    async def on_a_loop(program):
        async with AsyncStore(tmp_path / "chat.db") as store:
            await run(store.conversation("c"), program)

    with Provider(BUSY, echo) as provider:
        program = Program(name, provider, is_async, retries=1)
        asyncio.run(on_a_loop(program)) if is_async else drive(run(as_async(chat), program))

    replayed = subprocess.check_output([sys.executable, "-c", REPLAY, tmp_path / "chat.db"])
    assert [body.encode() for body in json.loads(replayed)] == provider.bodies
    assert story(chat) == [("complete", [text, f"Olá, {text}"]) for text in ("one", "two", "three")]
    calls = chat.calls()
    assert [call.status for call in calls] == ["error", "complete", "complete", "complete"]
    assert [(call.usage.input_tokens, call.model) for call in calls[1:]] == [(11, "model-1")] * 3
    assert chat.explain(calls[-1].id).counts == {"dropped": 2, "kept": 3}
    assert KEY.encode() not in stored(tmp_path)


@pytest.mark.parametrize("name", FOUR)
def test_the_log_grows_by_what_is_new_and_redaction_holds(tmp_path, chat, name):
    with Provider(echo) as provider, chat.recording():
        program = Program(name, provider)
        for n in range(8):
            del program.history[:-8]
            drive(program.ask(f"note-{n}-of-the-day"))
        assert stored(tmp_path).count(b"note-2-") <= 4  # the question and its echo, each in two spellings
        chat.redact(*(message.id for message in chat.history()[-2:]))
        for n in range(8, 14):
            del program.history[:-8]
            drive(program.ask(f"note-{n}-of-the-day"))
    assert b"note-7-" not in stored(tmp_path)
    with pytest.raises(Redacted):
        chat.replay(chat.calls()[8].id)
    assert chat.replay(chat.calls()[-1].id, raw=True) == provider.bodies[-1]
    assert len(story(chat)) == 14


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_tool_loop_is_one_turn(chat, blocks):
    with Provider(Say(calls=[("find", {})]), Say("Shipped.")) as provider:
        client, history = recorded(provider.openai()), [user("Where?")]
        with chat.recording():
            history.append(complete(client, history).choices[0].message)
            history.append({"role": "tool", "tool_call_id": "call_1_0", "content": "found"})
            if blocks == 1:
                complete(client, history)
        if blocks == 2:
            with chat.recording():
                complete(client, history)
    assert story(chat) == [("complete", ["Where?", "found", "Shipped."])]
    assert replays(chat) == provider.bodies


def test_an_overflow_and_its_retry_are_one_turn(chat):
    history = [user("q0"), assistant("a0"), user("q1")]
    with Provider(overflow("openai-chat"), Say("a1")) as provider, chat.recording():
        client = recorded(provider.openai())
        with pytest.raises(openai.BadRequestError):
            complete(client, history)
        complete(client, history[2:])
    assert story(chat)[-1] == ("complete", ["q1", "a1"])
    assert chat.calls()[0].error.code == "CONTEXT_OVERFLOW"


def test_streams_that_do_not_finish(chat):
    with Provider(Say("A long story", cut_after=2), Say("A long story", cut_after=2), Say("x")) as provider:
        client = recorded(provider.openai())
        with chat.recording():
            list(complete(client, [user("cut")], stream=True))
        with chat.recording(), complete(client, [user("left")], stream=True) as stream:
            next(stream)
        with chat.recording():
            stream = complete(client, [user("read later")], stream=True)
        list(stream)
    assert story(chat) == [
        ("error", ["cut", "A long s"]),
        ("cancelled", ["left", "A long s"]),
        ("complete", ["read later", "x"]),
    ]


def test_no_credential_is_stored(tmp_path, chat):
    secrets = [KEY, "query-secret-1", "header-secret-1", "tool-secret-1"]
    refusal = Raw(json.dumps({"error": {"message": " ".join(secrets)}}).encode(), 401, "application/json")
    tool = {"type": "mcp", "server_label": "s", "authorization": secrets[3]}
    options = {"extra_query": {"key": secrets[1]}, "extra_headers": {"X-Token": secrets[2]}}
    with Provider(refusal, refusal) as provider:
        client = recorded(client_for("openai-responses", provider.url))
        with pytest.raises(openai.AuthenticationError), chat.recording():
            client.responses.create(model="m", input="Hi", tools=[tool], **options)
        with suppress(openai.APIError), chat.turn("Hi") as turn, turn.call("openai-responses") as call:
            client.responses.create(model="m", tools=[tool], **call.request, **options)
    assert all(secrets[3].encode() in body for body in provider.bodies)
    assert [status for status, _ in story(chat)] == ["error", "error"]
    assert not [secret for secret in secrets if secret.encode() in stored(tmp_path)]


def test_threads_and_tasks_keep_to_their_own_conversations(tmp_path):
    async def talk(chat, client):
        async with chat.recording():
            await settled(complete(client, [user(chat.id)]))

    async def tasks(url):
        async with AsyncStore(tmp_path / "chat.db") as store, client_for("openai-chat", url, True) as client:
            await asyncio.gather(*(talk(store.conversation(id), recorded(client)) for id in "abcd"))

    with Provider(echo) as provider, Store(tmp_path / "chat.db") as store, ThreadPoolExecutor() as pool:
        asyncio.run(tasks(provider.url))
        client = recorded(provider.openai())
        list(pool.map(lambda id: drive(talk(as_async(store.conversation(id)), client)), "efgh"))
        complete(client, [user("outside")])
        assert len(store.conversations()) == 8
        for id in "abcdefgh":
            assert story(store.conversation(id)) == [("complete", [id, f"Olá, {id}"])]


def test_within_a_call_the_body_is_its_receipt(chat):
    with Provider(echo) as provider:
        client = recorded(provider.openai())
        with chat.turn("Hi") as turn, turn.call("langchain", framework="mine") as call:
            complete(client, [user("Is this safe? Hi")])
            complete(client, [user("Hi")], temperature=0)
            complete(client, [user("Hi")], temperature=1)
            call.complete("Hello")
    assert [call.purpose for call in chat.calls()] == ["reply", "side", "side"]
    assert replays(chat) == [provider.bodies[at] for at in (1, 0, 2)]
    assert story(chat) == [("complete", ["Hi", "Hello"])]


def test_the_programs_own_turn_is_used_and_send_is_recorded_once(chat):
    with Provider(echo) as provider, chat.recording():
        client = recorded(provider.openai())
        with chat.turn("Hi"):
            complete(client, [user("Think of a title.")])
            complete(client, [user("Hi")])
        with chat.turn("Again") as turn:
            turn.send(client, model="m")
    assert story(chat) == [("complete", ["Hi", "Olá, Hi"]), ("complete", ["Again", "Olá, Again"])]
    assert replays(chat) == provider.bodies


def test_a_history_that_the_provider_holds(chat):
    with Provider(Say("a0"), Say("a1")) as provider, chat.recording():
        client = recorded(provider.openai())
        first = client.responses.create(model="m", input="q0")
        client.responses.create(model="m", input="q1", previous_response_id=first.id)
    assert [message.text for message in chat.context().messages] == ["q0", "a0", "q1", "a1"]
    assert replays(chat) == provider.bodies


def test_a_cancellation_stops_the_stream(chat):
    with Provider(Say("A long story")) as provider, chat.recording():
        stream = complete(recorded(provider.openai()), [user("Go")], stream=True)
        chat.cancel(chat.transcript().turns[0].id)
        with suppress(TurnlogError):
            list(stream)
    assert story(chat) == [("cancelled", ["Go"])]


def test_what_is_no_client_is_refused():
    with pytest.raises(InvalidOptions, match="openai"):
        recorded("client")


def test_a_history_that_cannot_be_read_still_leaves_with_a_receipt(chat):
    with Provider() as provider, chat.recording():
        client = recorded(httpx.Client(base_url=provider.url))
        provider.answer = lambda *request: BUSY
        for body in (
            b'{"messages": [{"role": "alien"}]}',
            b'{"messages": [{"role":"user","content":"\\ud83d"}]}',
        ):
            client.post("/chat/completions", content=body, headers={"content-type": "application/json"})
    assert replays(chat) == provider.bodies
    assert [call.status for call in chat.calls()] == ["error", "error"]
