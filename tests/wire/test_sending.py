"""`send` and `stream`, through each SDK's real client to a server on loopback."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import anthropic
import anyio
import openai
import pytest
from google.genai import errors as gemini_errors

import turnlog
from tests.loopback import Provider, Raw, Say, overflow, refusal, spell
from tests.wire.clients import CLIENTS, KEY, client_for, closed, fields_for
from turnlog import AsyncStore, Compacted, Compaction, Message, Store, TurnlogError

FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
SUMMARISE = Compaction(
    lambda state, ctx: Compacted([Message.user("We spoke.")]), should_compact=lambda *_: False
)
REPLAY = """
import json, sys, turnlog
with turnlog.Store(sys.argv[1], readonly=True) as store:
    chats = [store.conversation(info.id) for info in store.conversations()]
    print(json.dumps({c.id: [c.replay(call.id, raw=True).decode() for call in c.calls()] for c in chats}))
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        yield store


async def ask(turn, client, streamed, **fields):
    if not streamed:
        return await turn.send(client, **fields)
    async with turn.stream(client, **fields) as call:
        assert "".join([text async for text in call]) == call.text
    return call


async def whole_story(chat, name, streamed, is_async):
    """A tool loop, a compaction, an overflow, a redaction and a change of provider. Gives the bodies."""
    format = CLIENTS[name]
    other = "openai-chat" if format == "anthropic" else "anthropic"
    lookup = Say(calls=[("lookup", {"id": 7})], thinking="Let me see.")
    script = (
        lookup,
        Say("Shipped ✓ " * 20),
        Say("Two " * 50),
        overflow(format),
        Say("Three"),
        Say("Four"),
        Say("Five"),
    )
    with Provider(*script) as provider:
        clients = {each: client_for(each, provider.url, is_async) for each in (name, other)}

        async def say(text, by=name):
            async with chat.turn(text) as turn:
                while (call := await ask(turn, clients[by], streamed, **fields_for(CLIENTS[by]))).tool_calls:
                    async with turn.tool(call.tool_calls[0]) as tool:
                        await tool.complete({"status": "shipped"})
            assert call.body == provider.bodies[-1]
            assert call.request == provider.received[-1]
            return call.text

        assert await say("Wo ist Bestellung №7?") == "Shipped ✓ " * 20
        assert await chat.compact()
        await say("And then?")
        assert await say("And now?") == "Three"
        aside = await chat.append(Message.user("My card is 4111 1111."))
        await chat.redact((await chat.context()).messages[-1].id)
        assert aside
        assert await say("Go on.") == "Four"
        assert await say("Who are you?", other) == "Five"
        for client in clients.values():
            await closed(client, is_async)
    calls = await chat.calls()
    assert [call.status for call in calls] == [*["complete"] * 3, "error", *["complete"] * 3]
    assert all(call.usage and call.model for call in calls if call.status == "complete")
    assert b"4111" not in provider.bodies[-1]
    return [body.decode() for body in provider.bodies]


@pytest.mark.anyio
@pytest.mark.parametrize("name", CLIENTS)
async def test_what_the_server_received_is_the_raw_replay_in_a_new_process(tmp_path, name):
    path, received = tmp_path / "chat.db", {}
    for streamed in (False, True):
        with Store(path, compaction=SUMMARISE) as store:
            chat = turnlog.as_async(store.conversation(f"sync {streamed}", format=CLIENTS[name]))
            received[chat.id] = turnlog.drive(whole_story(chat, name, streamed, False))
        async with AsyncStore(path, compaction=SUMMARISE) as store:
            chat = store.conversation(f"async {streamed}", format=CLIENTS[name])
            received[chat.id] = await whole_story(chat, name, streamed, True)
            assert (await store.verify()).ok
    assert json.loads(subprocess.check_output([sys.executable, "-c", REPLAY, path])) == received
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def create(client, format, request):
    if format == "gemini":
        config = {"http_options": {"extra_body": request}, "automatic_function_calling": {"disable": True}}
        return client.models.generate_content(model=request.pop("model"), contents="-", config=config)
    api = {"anthropic": "messages", "openai-responses": "responses"}.get(format)
    return (getattr(client, api) if api else client.chat.completions).create(**request)


@pytest.mark.parametrize("name", CLIENTS)
def test_the_request_is_the_one_that_the_sdk_would_make(store, name):
    format = CLIENTS[name]
    fields = fields_for(format) | ({"generationConfig": {}} if format == "gemini" else {})
    headers = (
        {} if format == "gemini" else {"extra_headers": {"anthropic-beta": "b-1"}, "extra_query": {"q": "1"}}
    )
    with Provider(lambda *_: Say("Hi")) as provider, client_for(name, provider.url) as client:
        with store.conversation("a", format=format).turn("Hello") as turn, turn.call(**fields) as call:
            call.complete(create(client, format, call.request | headers))
        with store.conversation("b", format=format).turn("Hello") as turn:
            turn.send(client, **fields, **headers)
    assert provider.received[0] == provider.received[1]
    assert provider.paths[0] == provider.paths[1]
    theirs, ours = (
        {k.lower(): v for k, v in sent.items() if k != "Content-Length"} for sent in provider.headers
    )
    assert theirs == ours


@pytest.mark.parametrize("name", [*FORMATS, "vertex-gemini"])
def test_the_clients_retries_make_one_call_and_its_exception_is_raised(store, name):
    format = CLIENTS[name]
    busy = Raw(b'{"error": {"code": 503, "message": "busy"}}', 503, "application/json")
    expected = {"anthropic": anthropic.BadRequestError, "gemini": gemini_errors.ClientError}
    chat = store.conversation("c", format=format)
    with Provider(
        busy, Say("Hi"), refusal(format, f"no such key: {KEY}" if name in FORMATS else "no")
    ) as provider:
        with client_for(name, provider.url, retries=1) as client, chat.turn("Hello") as turn:
            call = turn.send(client, **fields_for(format))
            assert provider.bodies == [call.body] * 2
        with (
            client_for(name, provider.url) as client,
            pytest.raises(expected.get(format, openai.BadRequestError)),
            chat.turn("Again") as turn,
        ):
            turn.send(client, **fields_for(format))
    assert [call.status for call in chat.calls()] == ["complete", "error"]
    assert KEY.encode() not in b"".join(store.export("c"))


def test_a_timeout_is_the_clients_own(store):
    release = threading.Event()
    with Provider(lambda *_: release.wait(5) and Say("Late")) as provider:
        with pytest.raises(openai.APITimeoutError), store.conversation("c").turn("Hello") as turn:
            turn.send(provider.openai(), model="m", timeout=0.05, temperature=openai.omit)
        release.set()
    assert set(store.conversation("c").replay(store.conversation("c").calls()[0].id)) == {"model", "messages"}


@pytest.mark.parametrize("compaction", [None, Compaction(lambda state, ctx: Compacted(state.messages))])
def test_a_request_that_nothing_shrinks_is_not_sent_again(tmp_path, compaction):
    with (
        Store(tmp_path / "a.db", compaction=compaction) as store,
        Provider(overflow("openai-chat")) as provider,
    ):
        with pytest.raises(openai.BadRequestError), store.conversation("c").turn("Hello") as turn:
            turn.send(provider.openai(), model="m")
        assert [call.error.code for call in store.conversation("c").calls()] == ["CONTEXT_OVERFLOW"]


def paused(text, streamed):
    whole, chunks = spell("anthropic", Say(text), {})
    if streamed:
        events = "".join(f"event: {chunk['type']}\ndata: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return Raw(events.replace("end_turn", "pause_turn").encode())
    return Raw(json.dumps(whole | {"stop_reason": "pause_turn"}).encode(), content_type="application/json")


@pytest.mark.parametrize("record", [True, False])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("extra", [[], [Message.user("It is Monday.")]])
def test_a_paused_reply_goes_on(store, streamed, record, extra):
    chat = turnlog.as_async(store.conversation("c", format="anthropic"))

    async def run(client):
        async with chat.turn("Search for it.") as turn:
            call = await ask(
                turn, client, streamed, model="m", max_tokens=9, record=record, extra=iter(extra)
            )
        return call.text, [await chat.replay(info.id, raw=True) for info in await chat.calls()]

    with Provider(paused("One. ", streamed), paused("Two. ", streamed), Say("Three.")) as provider:
        assert turnlog.drive(run(provider.anthropic())) == ("One. Two. Three.", provider.bodies)
    assert provider.received[2]["messages"][-1]["role"] == "assistant"
    assert provider.bodies[2].count(b"Monday") == len(extra)
    assert provider.bodies[2].count(b"One. ") == provider.bodies[2].count(b"Two. ") == 1


def stalling(format):
    chunks = spell(format, Say("A story that never ends at all."), {})[1][: 2 if format == "gemini" else 4]
    events = [(f"event: {c['type']}\n" if "type" in c else "") + f"data: {json.dumps(c)}\n\n" for c in chunks]
    return Raw("".join(events).encode(), stalls=True)


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("how", ["leave", "cancel", "cancel elsewhere"])
@pytest.mark.parametrize("format", FORMATS)
async def test_stopping_closes_a_stream_that_has_stalled(store, tmp_path, format, how, is_async):
    async def run(chat, client):
        async with chat.turn("Tell me a story.") as turn, turn.stream(client, **fields_for(format)) as call:
            async for _ in call:
                if how == "leave":
                    break
                if not stops:
                    stops.append(threading.Timer(0.05, store.conversation("c").cancel, [turn.id]))
                    stops[0].start()

    stops = []
    async with AsyncStore(tmp_path / "chat.db") as async_store:
        with Store(tmp_path / "chat.db") as other, Provider(stalling(format)) as provider:
            client, code = client_for(format, provider.url, is_async), None
            worker = async_store if is_async else other if how == "cancel elsewhere" else store
            chat = worker.conversation("c", format=format)
            try:
                await run(chat, client) if is_async else turnlog.drive(run(turnlog.as_async(chat), client))
            except TurnlogError as error:
                code = error.code
            assert code == (None if how == "leave" else "CANCELLED")
            assert provider.hung_up.wait(3)
            await closed(client, is_async)
    for stop in stops:
        stop.join()
    assert [call.status for call in store.conversation("c").calls()] == ["cancelled"]
    assert store.conversation("c").transcript().turns[0].parts[-1].text.startswith("A story")


def test_a_stream_that_is_cut_or_is_no_reply_is_an_error(store):
    chat = store.conversation("c")
    with Provider(Say("A long story.", cut_after=2), Raw(b"<html>", content_type="text/html")) as provider:
        with (
            pytest.raises(TurnlogError) as cut,
            chat.turn("Hi") as turn,
            turn.stream(provider.openai(), model="m") as call,
        ):
            list(call)
        with pytest.raises(TurnlogError) as page, chat.turn("Hi") as turn:
            turn.send(provider.openai(), model="m")
    assert (cut.value.code, page.value.code) == ("STREAM_INCOMPLETE", "PROVIDER_ERROR")


def test_a_side_call_an_edit_and_a_whole_request_are_sent_as_recorded(store):
    chat = store.conversation("c")
    exact = b'{ "messages": [{"content": "Hi", "role": "user"}], "model": "m" }'
    with Provider(lambda *_: Say("Fine")) as provider, chat.turn("Hello") as turn:
        client = provider.openai()
        calls = [
            chat.send(client, purpose="title", model="m", extra_body={"top_k": 1}),
            turn.send(client, model="m", record=False, edit=lambda request: request.update(seed=1)),
            turn.send(client, request=exact),
        ]
    assert [chat.replay(call.id, raw=True) for call in calls] == provider.bodies
    assert (provider.received[0]["top_k"], provider.received[1]["seed"], provider.bodies[2]) == (1, 1, exact)
    assert [call.purpose for call in chat.calls()] == ["title", "side", "reply"]


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        (
            "anthropic",
            {"mcp_servers": [{"name": "crm", "authorization_token": "tool-secret"}], "betas": ["mcp"]},
        ),
        ("openai-responses", {"tools": [{"type": "mcp", "headers": {"X-Key": "tool-secret"}}]}),
        (
            "gemini",
            {"tools": [{"mcp_servers": [{"streamable_http_transport": {"headers": {"a": "tool-secret"}}}]}]},
        ),
    ],
)
def test_a_tools_credential_is_sent_and_not_stored(store, format, fields):
    chat = store.conversation("c", format=format)
    with (
        Provider(Say("Hi")) as provider,
        client_for(format, provider.url) as client,
        chat.turn("Hello") as turn,
    ):
        call = turn.send(client, **fields_for(format) | fields)
    assert b"tool-secret" in provider.bodies[0]
    assert chat.replay(call.id, raw=True) == provider.bodies[0].replace(b"tool-secret", b"[credential]")
    assert b"tool-secret" not in b"".join(store.export("c"))


def test_a_client_that_does_not_fit_is_refused_before_anything_is_stored(store):
    chat = store.conversation("c")
    with Provider() as provider, chat.turn("Hello") as turn:
        for client, fields in [
            (object(), {}),
            (client_for("openai-chat", provider.url, True), {"model": "m"}),
            (provider.openai(), {"model": "m", "format": "gemini"}),
            (provider.openai(), {"model": "m", "stream": True}),
            (provider.gemini(), {}),
            (provider.gemini(), {"model": "m", "config": {}}),
            (provider.anthropic().with_middleware(lambda request, go: go(request)), {"model": "m"}),
        ]:
            with pytest.raises(turnlog.InvalidOptions):
                turn.send(client, **fields)
    assert chat.calls() == provider.received == []


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_compactor_can_ask_the_same_client_with_a_receipt(tmp_path, is_async):
    def compact(state, ctx):
        return Compacted(
            [Message.user(ctx.ask([*state.messages, Message.user("Sum up.")], max_tokens=5).text)]
        )

    async def run(chat):
        await chat.append([Message.user("Hello"), Message.assistant("Hi")])
        async with chat.turn("Go on.") as turn:
            await turn.send(client, **fields_for("anthropic"))
        return [(call.purpose, await chat.replay(call.id, raw=True)) for call in await chat.calls()]

    with Provider(Say("We said hello."), Say("Yes.")) as provider:
        client = client_for("anthropic", provider.url, is_async)
        if is_async:
            async with AsyncStore(tmp_path / "a.db", compaction=Compaction(compact)) as store:
                calls = await run(store.conversation("c"))
        else:
            with Store(tmp_path / "a.db", compaction=Compaction(compact)) as store:
                calls = turnlog.drive(run(turnlog.as_async(store.conversation("c"))))
        await closed(client, is_async)
    assert calls == list(zip(["summary", "reply"], provider.bodies, strict=True))
    assert provider.received[0]["system"] == "Be brief."
    assert b"We said hello." in provider.bodies[1]


@pytest.mark.parametrize("page", ["README.md", "docs/reference/sending.md"])
def test_the_loop_in_the_manual_runs(store, tmp_path, monkeypatch, capsys, page):
    monkeypatch.chdir(tmp_path)
    [loop] = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.DOTALL)
    with Provider(Say(calls=[("look", {})]), lambda *_: Say("Done.")) as provider:
        exec(
            loop,
            {
                "store": store,
                "client": provider.openai(),
                "model": "m",
                "tools": [],
                "run": lambda *_: "found",
            },
        )
    assert provider.received[1]["messages"][-1]["content"] == "found"
    assert "Done." in capsys.readouterr().out


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("format", ["openai-chat", "anthropic"])
def test_cancelling_the_task_closes_its_stream(store, tmp_path, backend, format):
    async def run(provider):
        async with (
            AsyncStore(tmp_path / "chat.db") as async_store,
            client_for(format, provider.url, True) as client,
        ):
            with anyio.CancelScope() as scope:
                chat = async_store.conversation("c", format=format)
                async with chat.turn("Hi") as turn, turn.stream(client, **fields_for(format)) as call:
                    async for _ in call:
                        scope.cancel()
            assert provider.hung_up.wait(3)

    with Provider(stalling(format)) as provider:
        anyio.run(run, provider, backend=backend)
    assert [call.status for call in store.conversation("c").calls()] == ["cancelled"]


def test_bedrock_signs_the_bytes_that_are_recorded(store):
    keys = {"aws_access_key": "AKIDDUMMY", "aws_secret_key": KEY, "aws_region": "us-east-1"}
    with (
        Provider(Say("Hi")) as provider,
        anthropic.AnthropicBedrock(base_url=provider.url, **keys) as client,
        store.conversation("c").turn("Hello") as turn,
    ):
        call = turn.send(client, model="us.claude:0", max_tokens=9, betas=["b-1"])
    assert provider.headers[0]["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDDUMMY/")
    assert (provider.paths, provider.bodies) == (["/model/us.claude:0/invoke"], [call.body])
    assert call.request["anthropic_beta"] == ["b-1"]
    assert store.conversation("c").calls()[0].model == "us.claude:0"
