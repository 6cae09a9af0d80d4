"""What leaves a conversation for someone else: a fork for another owner, and calls as examples."""

import json

import pytest
from click.testing import CliRunner

from tests.scripted import asks, assistant, exchange, refused, summarising, user
from turnlog import Message, Store
from turnlog.cli.moving import export


def texts(chat):
    return [message.text for message in chat.history()]


def test_another_owner_gets_only_what_is_shown(store):
    chat = store.conversation("PRIVATE-id", owner="PRIVATE-owner")
    chat.update(title="Orders", data={"note": "PRIVATE data"}, labels={"tenant": "PRIVATE label"})
    chat.append(
        [Message.user("Hello", metadata={"ip": "PRIVATE metadata"}), assistant("Hi")], key="PRIVATE key"
    )
    first, _ = exchange(chat, "PRIVATE branch", "No")
    with chat.turn("Where is it?", replace=first.id) as turn:
        with turn.call(model="m", system="PRIVATE prompt") as call:
            call.complete(asks("t1"))
        with turn.tool("t1") as tool:
            tool.conversation().append(user("PRIVATE child"))
            tool.complete("Shipped")
    exchange(chat, "PRIVATE redacted", "PRIVATE excluded")
    chat.annotate(turn.id, comment="PRIVATE annotation")
    at = chat.position()
    chat.redact(chat.history()[-2].id)
    chat.exclude(chat.history()[-1].id)
    chat.set_compaction(summarising("PRIVATE summary"))
    chat.compact()
    spent = store.usage()
    for shared in (chat.fork("now", owner="bob"), chat.fork("then", at, owner="bob")):
        assert texts(shared) == ["Hello", "Hi", "Where is it?", "", "Shipped", "[redacted]"]
        assert b"PRIVATE" not in b"".join(store.export(shared.id))
        assert (shared.owner, shared.info().title, shared.stats().calls) == ("bob", "Orders", 0)
        assert len(shared.transcript().turns) == 3
    assert store.usage() == spent
    chat.redact(turn.id)
    store.erase(owner="PRIVATE-owner")
    shared.set_compaction(None)
    exchange(shared, None, "Again", replace=shared.transcript().turns[1].id)
    assert texts(shared) == ["Hello", "Hi", "Where is it?", "Again"]
    assert store.verify().ok


def test_text_that_was_replaced_is_not_shared_from_any_position(store, chat):
    chat.mirror([user("Who?"), assistant("Mail PRIVATE@example.com."), user("Thanks")])
    at = chat.position()
    chat.mirror([user("Who?"), assistant("Mail [address]."), user("Thanks")])
    assert texts(chat.fork("shared", at, owner="bob")) == ["Who?", "Mail [address].", "Thanks"]


def test_shared_thinking_is_not_sent_under_another_prefix(store):
    chat = store.conversation("c", format="anthropic")
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "signed"}
    chat.append([user("Hello"), assistant([thinking, {"type": "text", "text": "Hi"}]), user("More")])
    shared = chat.fork("shared", owner="bob")
    assert [repair.kind for repair in shared.context().repairs()] == ["stale_thinking"]
    assert store.verify().ok


def test_an_owner_that_is_missing_is_refused(store, chat):
    chat.append(user("Hello"))
    with refused("INVALID_OPTIONS"):
        chat.fork("shared", owner=None)
    assert len(store.conversations()) == 1


def examples(store, *ids, **options):
    return [json.loads(line) for line in store.export_calls(*ids, **options)]


def test_calls_are_selected_by_annotation_once_and_without_redacted_text(store, chat):
    good, call = exchange(chat, "One", "1")
    exchange(chat, "Two", "2")
    chat.annotate(good.id, rating=1)
    chat.annotate(chat.history()[-1].id, rating=-1)
    exchange(chat, "My code is 4471-ZEBRA", "Noted")
    chat.redact(chat.history()[-2].id)
    chat.record({"model": "m", **chat.context().render()})
    chat.append(assistant("From a host"))
    chat.fork("fork")
    found = examples(store, everything=True)
    assert [one["reply"] for one in found] == [[assistant(text)] for text in ("1", "2", "From a host")]
    assert "ZEBRA" not in str(found) and found[0]["request"] == call.request
    for rating, expected in ((1, found[:1]), (-1, found[1:2]), (None, found[2:]), (True, [])):
        assert examples(store, "c", annotations={"rating": rating}) == expected
    for options in ({}, {"owner": None}, {"everything": True, "annotations": {}}):
        with refused("INVALID_OPTIONS"):
            store.export_calls(**options)


@pytest.mark.parametrize("format", ["openai-responses", "anthropic", "gemini"])
def test_an_example_is_translated_with_its_prompt_and_tools(format):
    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    tools = [
        {"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": schema}}
    ]
    with Store(":memory:") as store:
        chat = store.conversation("c")
        with chat.turn("Where?") as turn, turn.call(model="m", system="Be brief.", tools=tools) as call:
            call.complete(assistant("Here."))
        [there] = examples(store, "c", format=format)
        other = store.conversation("other", format=format)
        other.record(there["request"])
        other.append(there["reply"])
        [back] = examples(store, "other")
    assert back["request"] == {"messages": call.request["messages"], "tools": tools}
    assert back["reply"] == [assistant("Here.")]


def test_the_command_writes_examples(tmp_path):
    path = str(tmp_path / "chat.db")
    with Store(path) as store:
        for verdict in ("good", "bad"):
            chat = store.conversation(verdict, owner="ada")
            chat.annotate(exchange(chat, "Hello", "Hi")[0].id, verdict=verdict, rating=1)
    words = [path, "--owner", "ada", "--annotation", "verdict=good", "--annotation", "rating=1"]
    done = CliRunner().invoke(export, [*words, "--as", "anthropic"])
    assert [json.loads(line)["conversation"] for line in done.stdout.splitlines()] == ["good"]
    assert CliRunner().invoke(export, words).exit_code == 2


def test_an_earlier_part_is_shared_with_its_title_only_while_that_stands(store):
    chat = store.conversation("c", owner="ada")
    untitled = chat.append(Message.user("Hello"))
    titled = chat.update(title="Orders")
    chat.update(labels={"folder": "work"}, data={"starred": True})
    assert chat.fork("untitled", untitled, owner="bob").info().title is None
    assert chat.fork("titled", titled, owner="bob").info().title == "Orders"
    chat.update(title="My diagnosis")
    assert chat.fork("renamed", titled, owner="bob").info().title is None
