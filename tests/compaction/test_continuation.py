"""With no summariser, `AutoCompactor` asks the client that the turn sends through."""

import pytest

from tests.compaction.samples import chatter, records, user
from tests.formats.validity import HISTORY
from tests.loopback import Provider, Say, overflow, refusal
from tests.wire.clients import client_for, closed, fields_for
from turnlog import AsyncStore, AutoCompactor, Store, recall

FORMATS = pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
HISTORY_SO_FAR = [user("The code is ZX81Q."), *chatter(29, 1, " And so on." * 25)]


@pytest.fixture
def two_turns():
    """Runs a turn that fits, and one that compacts. Gives the conversation and the provider."""
    with Store(":memory:", compaction=AutoCompactor(4000)) as store:

        def run(format, *script, second="More. " * 600, **fields):
            chat = store.conversation("c", format=format)
            chat.append(HISTORY_SO_FAR, format="openai-chat")
            with Provider(Say("First.", input_tokens=2500), *script) as provider:
                client = client_for(format, provider.url)
                for text in ("One.", second):
                    with chat.turn(text) as turn:
                        call = turn.send(
                            client, format, **fields_for(format), tools=[recall.tool(format)], **fields
                        )
                client.close()
            assert call.text == "Done."
            assert [chat.replay(call.id, raw=True) for call in chat.calls()] == provider.bodies
            return chat, provider

        yield run


@FORMATS
def test_the_summary_is_asked_for_as_a_continuation_of_the_last_request(two_turns, format):
    chat, provider = two_turns(format, Say("They talked."), Say("Done."))
    last, asking, after = provider.received
    history = last[HISTORY[format]]
    assert asking[HISTORY[format]][: len(history)] == history
    assert all(asking[name] == last[name] for name in last.keys() - {HISTORY[format], "max_tokens"})
    assert "They talked." in str(after) and "ZX81Q" in str(after) and "Summarise" not in str(after)
    assert [call.purpose for call in chat.calls()] == ["reply", "summary", "reply"]


def test_a_redaction_of_anything_that_the_model_saw_erases_the_summary(two_turns):
    chat, _ = two_turns("anthropic", Say("They asked for more."), Say("Done."))
    chat.redact(chat.history()[-2].id)
    assert not any(b"They asked for more." in event.wire for event in chat.events())


@FORMATS
def test_a_model_that_calls_a_tool_instead_is_given_a_transcript(two_turns, format):
    chat, provider = two_turns(format, Say(calls=[("recall", {})]), Say("They talked."), Say("Done."))
    assert "tools" not in provider.received[2] and "They talked." in str(provider.received[3])
    assert "ZX81Q" in str(provider.received[2])
    chat.redact(chat.history()[0].id)
    assert not any(b"ZX81Q" in event.wire for event in chat.events())


def test_what_shapes_a_reply_is_left_out(two_turns):
    fields = {"response_format": {"type": "json_object"}, "tool_choice": "required", "max_tokens": 20}
    _, provider = two_turns("openai-chat", Say("They talked."), Say("Done."), **fields)
    assert fields.keys() & provider.received[1].keys() == {"max_tokens"}
    assert provider.received[1]["max_tokens"] > 1000 and fields.items() <= provider.received[2].items()


def test_a_provider_that_fails_leaves_the_index(two_turns):
    chat, provider = two_turns("anthropic", refusal("anthropic", "Overloaded"), Say("Done."))
    [record] = records(chat)
    assert (record.header.strategy, record.body["error"]["code"]) == ("index", "COMPACTION_GENERATION_FAILED")
    assert "ZX81Q" in str(provider.received[-1])


def test_after_a_refusal_the_summariser_gets_less_than_was_refused(two_turns):
    def answer(format, body):
        sizes.append(len(str(body)))
        return overflow(format) if sizes[-1] >= sizes[0] else Say("Done.")

    sizes = []
    chat, _ = two_turns("openai-chat", answer, second="Two.")
    assert max(sizes[1:]) < sizes[0] and records(chat)[0].header.strategy == "summary"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stream_of_an_async_client(anyio_backend):
    with Provider(Say("They talked."), Say("Done.")) as provider:
        client = client_for("anthropic", provider.url, is_async=True)
        async with AsyncStore(":memory:", compaction=AutoCompactor(2600)) as store:
            chat = store.conversation("c")
            await chat.append(HISTORY_SO_FAR)
            async with chat.turn("Go.") as turn, turn.stream(client, **fields_for("anthropic")) as call:
                assert "".join([text async for text in call]) == "Done."
        await closed(client, True)
    assert "They talked." in str(provider.received[1])
