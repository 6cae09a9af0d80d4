"""Whatever a caller passes is stored so that it can be read again, or refused with a code."""

import enum
from datetime import datetime, timedelta
from functools import reduce

import pydantic
import pytest

from tests.scripted import asks, exchange, refused, sent, user
from turnlog import Message, Stamp, Store, TurnlogError, Usage
from turnlog.importers import ImportedBranch, ImportedCompaction, ImportedMessage

HELLO = Message.user("hello")


class Text(str):
    pass


class Tenant(str, enum.Enum):  # noqa: UP042 (this older kind prints as its name)
    ONE = "u-1"


class Mean(float):  # as numpy.float64 is
    pass


class Count(int):
    pass


class Answer(pydantic.BaseModel):
    value: object = None


@pytest.mark.parametrize("stamp", ["summary", {"id": "a"}, Stamp(1, "summary"), Stamp("a", None)], ids=str)
def test_a_bad_stamp_is_refused_before_it_can_damage_the_log(store, chat, stamp):
    with refused("INVALID_MESSAGE", "stamp"):
        chat.append([user("fine"), Message.user("x", stamp=stamp)])
    assert chat.position() == 0


def test_a_stamp_s_text_is_made_whole(chat):
    chat.append(Message.user("x", stamp=Stamp(Text("a"), "b\ud83d")))
    assert chat.history()[0].stamp == Stamp("a", "b\ufffd")


@pytest.mark.parametrize(
    "entries",
    [
        None,
        [ImportedMessage("r", HELLO, usage={"input_tokens": 1})],
        [ImportedMessage("r", HELLO, usage=Usage(None))],
        [ImportedMessage("r", HELLO, status=["error"])],
        [ImportedMessage("r", HELLO, time=datetime.min)],
        [ImportedCompaction("r", None)],
        [ImportedCompaction("r", [user("x")])],
        [ImportedCompaction("r", [HELLO], trigger="auto")],
        [ImportedCompaction("r", [HELLO], summary=1)],
        [ImportedCompaction("r", [HELLO], tokens_before=1.5)],
        [ImportedBranch(["r"])],
    ],
)
def test_a_bad_entry_is_refused_before_it_can_damage_the_log(chat, entries):
    with refused("INVALID_OPTIONS"):
        chat.ingest(entries)
    assert chat.position() == 0


def test_a_subclass_of_str_stands_for_its_text(store):
    chat = store.conversation(Text("c"), owner=Tenant.ONE)
    first = chat.append(user("a"), key=Text("k"))
    turn, _ = exchange(chat, "q", "a", key=Text("t"))
    with chat.turn(replace=Text(turn.id)) as again, again.call(framework=Text("f")) as call:
        call.complete("b", key=Text("r"))
    chat.record({}, format=Text("gemini"), framework=Text("f"))
    chat.fork(Text("fork"))
    chat.rebuild(None, into=Text("rebuilt"))
    assert chat.key_position(Text("k")) == chat.append(user("a"), key="k") == first
    assert {info.id for info in store.conversations(owner="u-1")} == {"c", "fork", "rebuilt"}
    assert store.verify().ok


def test_a_subclass_of_a_number_stands_for_its_value(chat):
    with chat.turn("q") as turn:
        with turn.call(temperature=Mean(0.5), stream=False) as call:
            call.complete(asks("c1"))
        with turn.tool("c1") as tool:
            tool.complete({"mean": Mean(1.5), "n": Count(2)})
    assert sent(chat)[-1]["content"] == '{"mean":1.5,"n":2}'
    assert chat.replay(call.id)["temperature"] == 0.5
    assert chat.replay(call.id)["stream"] is False


@pytest.mark.parametrize(
    ("value", "code"),
    [(Answer, "INVALID_MESSAGE"), (Answer(value=object()), "INVALID_MESSAGE"), (10**5000, "LIMIT_EXCEEDED")],
    ids=["class", "model", "number"],
)
def test_what_cannot_become_json_is_refused(chat, value, code):
    with refused(code):
        chat.update(data=value)
    with chat.turn("q") as turn, refused(code):
        turn.call(response_format=value)


def test_metadata_is_an_object():
    with refused("INVALID_MESSAGE", "metadata"):
        Message.user("x", metadata="vip")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda store, chat, turn: chat.record(None),
        lambda store, chat, turn: turn.call(edit={"model": "m"}),
        lambda store, chat, turn: store.verify(["c"]),
        lambda store, chat, turn: list(store.export(["c"])),
        lambda store, chat, turn: list(store.export(everything=True, damaged=True)),
        lambda store, chat, turn: store.erase(older_than=timedelta.max),
        lambda store, chat, turn: store.erase(older_than=datetime.min),
        lambda store, chat, turn: Store("half a pair \ud83d.db"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(store, chat, attempt):
    with chat.turn("q") as turn:
        with refused("INVALID_OPTIONS"):
            attempt(store, chat, turn)
        assert chat.position() == 2


@pytest.mark.parametrize(
    "value", [10**5000, reduce(lambda inner, _: [inner], range(5000), [])], ids=["long", "deep"]
)
def test_a_value_that_cannot_be_printed_is_refused_all_the_same(store, chat, value):
    exchange(chat, "q", "a")
    for method in (store.conversation, store.search, chat.context, chat.replay, chat.events, chat.record):
        with pytest.raises(TurnlogError):
            method(value)
    with chat.turn("q") as turn, refused("UNKNOWN_TOOL_CALL"), turn.tool(value):
        pass
    with pytest.raises(TurnlogError):
        Store(":memory:", lease=[value])


def test_an_exception_that_cannot_be_printed_still_ends_its_turn(chat):
    class Broken(Exception):
        def __str__(self):
            return self.never_set

    with pytest.raises(Broken), chat.turn("q") as running, running.call():
        raise Broken
    [turn] = chat.transcript().turns
    assert (turn.status, turn.error.code) == ("error", "Broken")


def test_a_call_has_its_one_request_from_the_start_of_its_block(chat):
    with chat.turn("q") as turn:
        call = turn.call()
        with refused("INVALID_TRANSITION", "`with`"):
            print(call.request)
        with call:
            call.complete("a")
        with refused("INVALID_TRANSITION", "twice"), call:
            pass
    assert call.request == chat.replay(call.id) == {"messages": [user("q")]}
