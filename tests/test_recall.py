import pytest
from anthropic.types import ToolParam
from google.genai.types import Tool
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

from tests.scripted import asks, exchange, refused, result, summarising, user
from turnlog import AsyncStore, recall


@pytest.fixture
def chat(store):
    chat = store.conversation("c")
    chat.set_compaction(summarising())
    return chat


def test_each_provider_s_sdk_takes_the_definition():
    for format, kind in [
        ("openai-chat", ChatCompletionFunctionToolParam),
        ("openai-responses", FunctionToolParam),
        ("anthropic", ToolParam),
    ]:
        assert TypeAdapter(kind).validate_python(recall.tool(format)).keys() == recall.tool(format).keys()
    [function] = Tool.model_validate(recall.tool("gemini")).function_declarations
    assert (function.name, [*function.parameters.properties]) == (recall.NAME, ["query", "handle", "page"])
    for format in ("other", "langchain", "pydantic-ai"):
        with refused("UNKNOWN_FORMAT"):
            recall.tool(format)


def test_a_model_recalls_what_was_compacted_from_its_own_conversation(store, chat):
    store.conversation("other").append([user("Their locker code is 9999")])
    exchange(chat, "My locker code is 4417", "Noted")
    chat.compact()
    with chat.turn("What was my locker code?") as turn:
        with turn.call(model="m", tools=[recall.tool()]) as call:
            call.complete(asks("1", name=recall.NAME, query="locker code"))
        [wanted] = call.tool_calls
        with turn.tool(wanted) as tool:
            tool.complete(first := recall.run(chat, wanted.arguments))
    assert first.split("\n\n")[1:] == ["[user, position 2] My locker code is 4417"]
    chat.compact()
    assert recall.run(chat, {"query": "4417"}) == first  # and not its own earlier result


def test_what_was_taken_from_the_model_on_purpose_stays_away(chat):
    chat.append([user("code kept"), user("code excluded"), user("code redacted"), user("code rewound")])
    _, excluded, redacted, rewound = chat.history()
    chat.rewind(rewound.id)
    chat.exclude(excluded.id)
    chat.redact(redacted.id)
    chat.compact()
    assert recall.run(chat, {"query": "code"}).split("\n\n")[1:] == ["[user, position 1] code kept"]
    assert recall.run(chat, {"query": "excluded"}).startswith("No earlier message")


def test_the_result_is_bounded(chat):
    for n in range(9):
        chat.append([asks("1"), result("1", "hay " * 5000 + f"needle {n} " + "hay " * 5000)])
    chat.compact()
    answer = recall.run(chat, {"query": "needle"})
    assert len(answer) < 7000 and "needle 8" in answer and "needle 3" not in answer and "Older" in answer


def test_bad_arguments_are_explained_to_the_model(chat):
    for arguments in ({}, {"query": 5}, {"query": " "}, {"query": "a" * 200_000}, ["query"]):
        assert '"query"' in recall.run(chat, arguments)


@pytest.mark.anyio
async def test_async_recall(target):
    async with AsyncStore(target, compaction=summarising()) as store:
        chat = store.conversation("c")
        await chat.append([user("code 4417")])
        assert "4417" not in await recall.run_async(chat, {"query": "code"})
        await chat.compact()
        assert "4417" in await recall.run_async(chat, {"query": "code"})


LONG = "".join(f"line {n}:\t secret  words\n" for n in range(1000))


def pages(chat, position):
    found = [recall.run(chat, {"handle": f"#{position}", "page": page, "query": ""}) for page in range(1, 5)]
    assert all(f"Page {number} of 4" in page for number, page in enumerate(found, 1))
    return found


def test_a_handle_fetches_a_result_whole_in_pages(chat):
    chat.append([asks("1"), result("1", LONG + LONG[:500]), user("Thanks")])
    chat.compact()
    assert "".join(page.split("\n\n", 3)[3] for page in pages(chat, 2)) == LONG + LONG[:500]
    assert "The next message is #3." in recall.run(chat, {"handle": 2})
    assert "last page" in recall.run(chat, {"handle": "2", "page": 5})
    for arguments in ({"handle": "x"}, {"handle": "#2", "page": -1}, {"handle": 10**30}):
        assert '"handle"' in recall.run(chat, arguments)


def test_a_handle_reaches_nothing_that_was_taken_on_purpose(chat):
    chat.append([user("kept"), user("excluded"), user("redacted"), user("rewound")])
    _, excluded, redacted, rewound = chat.history()
    chat.rewind(rewound.id)
    chat.exclude(excluded.id)
    chat.redact(redacted.id)
    assert [n for n in range(1, 12) if not recall.run(chat, {"handle": n}).startswith("No message")] == [1]


def test_a_redaction_erases_every_page_in_a_copy_too(store, chat):
    exchange(chat, "Hello", "Hi")
    chat.append([asks("1"), result("1", LONG + LONG[:500])])
    secret = chat.history()[-1]
    for page in pages(chat, secret.position):
        chat.append([asks("2", name=recall.NAME), result("2", page)])
    chat.rebuild(None, into="copy")
    chat.redact(secret.id)
    for id in ("c", "copy"):
        assert not any(b"secret" in event.wire for event in store.conversation(id).events())
