import json
from pathlib import Path

import pytest

from tests.scripted import assistant, exchange, refused, sent, user
from tests.tampering import Tables, eventful
from turnlog import AsyncStore, Store
from turnlog.audit import salvage
from turnlog.export import merging


@pytest.fixture
def other(new_target):
    with Store(new_target()) as store:
        yield store


def lines_of(store, *names, **options):
    return b"".join(store.export(*names, everything=not names, **options)).splitlines(keepends=True)


def edited(lines, index, change):
    line = json.loads(lines[index])
    change(line)
    return [*lines[:index], json.dumps(line).encode(), *lines[index + 1 :]]


def test_nothing_is_lost(store, other):
    chat = eventful(store)
    chat.fork("fork")
    restored = other.restore(store.export(everything=True))
    assert restored.conversations == {info.id: info.position for info in store.conversations()}
    assert other.verify() == store.verify() and other.verify().ok
    assert other.conversations() == store.conversations()
    copy = other.conversation("c", owner="ann")
    assert (copy.events(), copy.transcript()) == (chat.events(), chat.transcript())
    for call in (chat.calls()[0], chat.calls()[-1]):
        assert copy.replay(call.id) == chat.replay(call.id)
    assert lines_of(other, "c", "fork") == lines_of(store, "c", "fork")
    exchange(copy, "and then?", "it goes on")
    assert other.verify().ok


@pytest.mark.anyio
async def test_async(store, new_target):
    eventful(store)
    async with AsyncStore(new_target()) as other:
        await other.restore(lines_of(store))
        assert b"".join([block async for block in other.export(everything=True)]) == b"".join(
            store.export(everything=True)
        )


def test_an_empty_store_and_an_unknown_id(store, other):
    assert other.restore(store.export(everything=True)).conversations == {}
    with refused("NOT_FOUND"):
        next(store.export("nobody"))


def test_only_what_is_new_is_added(store, other):
    chat = eventful(store)
    chat.fork("fork")
    early, position = lines_of(store), chat.position()
    other.restore(early)
    sent(other.conversation("c"))
    exchange(chat, "more", "yes")
    restored = other.restore(store.export(everything=True))
    assert (restored.events, restored.known) == (chat.position() - position, 2 * position + 1)
    assert sent(other.conversation("c")) == sent(chat)
    assert other.restore(early).events == 0
    assert other.verify() == store.verify()


def test_a_later_redaction_reaches_the_copy_and_its_forks(store, tmp_path):
    chat = store.conversation("c")
    exchange(chat, "my pin is zebra4471", "noted")
    early = lines_of(store)
    folder = tmp_path / "copy"
    folder.mkdir()
    with Store(folder / "copy.db") as other:
        other.restore(early)
        other.conversation("c").fork("local")
        assert len(other.search("zebra4471")) == 2
        chat.redact(chat.history()[0].id)
        other.restore(store.export(everything=True))
        other.restore(early)  # an old backup does not bring it back
        assert other.verify().ok and other.search("zebra4471") == []
        assert not any(b"zebra4471" in Path(file).read_bytes() for file in folder.iterdir())


def test_a_redaction_during_the_export_is_taken_along(store, other, monkeypatch):
    monkeypatch.setattr(salvage, "BLOCK", 64)
    chat = store.conversation("c")
    chat.append([user(f"{n} " + "x" * 5000) for n in range(200)])
    blocks = store.export(everything=True)
    first = next(blocks)
    chat.redact(chat.history()[0].id, chat.history()[-1].id)
    other.restore([first, *blocks])
    assert other.verify() == store.verify()
    assert other.conversation("c").events()[0].body is None


def test_an_erasure_during_the_export_is_not_taken_for_damage(store):
    store.conversation("c").append([user("x" * 5000) for _ in range(200)])
    blocks = store.export(everything=True, damaged=pytest.fail)
    next(blocks)
    store.erase(conversation="c")
    with refused("NOT_FOUND", "erased during"):
        list(blocks)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_diverged_log_is_refused_and_the_rest_restored(store, other, length):
    store.conversation("c").append([user("theirs"), assistant("one")])
    store.conversation("d").append([user("fine")])
    other.conversation("c").append([user("ours")] * length)
    with refused("CONVERSATION_EXISTS", "'c'"):
        other.restore(store.export(everything=True))
    assert sent(other.conversation("c")) == [user("ours")] * length
    assert sent(other.conversation("d")) == [user("fine")]


def test_running_work_restores_as_interrupted(store, other):
    with store.conversation("c").turn("hello") as turn, turn.call(model="m"):
        other.restore(store.export(everything=True))
    copy = other.conversation("c")
    assert copy.transcript().turns[0].error.code == "INTERRUPTED"
    exchange(copy, "again", "hi", timeout=0)
    assert other.verify().ok


def test_every_cut_is_noticed_and_leaves_whole_conversations(store):
    for name in "ab":
        exchange(store.conversation(name), "question", "answer")
    data, whole = b"".join(store.export(everything=True)), store.verify().heads
    ends = [index for index, byte in enumerate(data[:-1]) if byte == 10]
    with Store(":memory:") as other:
        for cut in sorted({0, *(end + 1 for end in ends), *(end - 7 for end in ends)}):
            with refused("INVALID_FILE", "cut off"):
                other.restore([data[:cut]])
            assert other.verify().ok and other.verify().heads.items() <= whole.items()
        other.restore([data])
        assert other.verify().heads == whole


def test_a_long_log_is_stored_in_stretches_and_resumes(store, other, monkeypatch):
    monkeypatch.setattr(merging, "HELD_BYTES", 3000)
    chat = eventful(store)
    lines = lines_of(store)
    with refused("INVALID_FILE"):
        other.restore(lines[:25])
    held = other.conversation("c").position()
    assert 0 < held < 25
    assert other.restore(lines).events == chat.position() - held
    assert other.verify() == store.verify()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda ls: edited(ls, 2, lambda e: e["body"].update(content="forged")), "line 3.*digest"),
        (lambda ls: edited(ls, 2, lambda e: e["header"].update(role="system")), "line 3.*hash chain"),
        (lambda ls: edited(ls, 2, lambda e: e.update(hash="not hex")), "line 3.*hash chain"),
        (lambda ls: edited(ls, 2, lambda e: (e.pop("body"), e.pop("salt"))), "no redaction"),
        (lambda ls: edited(ls, 1, lambda e: e.update(conversation="d")), "another conversation"),
        (lambda ls: edited(ls, 1, lambda e: e.update(conversation="")), "must be text"),
        (lambda ls: ls[:2] + ls[3:], "line 3"),
        (lambda ls: ls[:-3] + ls[-2:], "not the same"),
        (lambda ls: [ls[0], ls[-1]], "1 conversations were exported"),
        (lambda ls: ls[1:], "begins with"),
        (lambda ls: [b"[" * 100_000], "line 1"),
        (lambda ls: [b"".join(ls).decode().encode("utf-16")], "UTF-8"),
    ],
)
def test_a_spoilt_export_is_refused_with_nothing_stored(spoil, words):
    with Store(":memory:") as store, Store(":memory:") as other:
        exchange(store.conversation("c"), "question", "answer")
        with refused("INVALID_FILE", words):
            other.restore(spoil(lines_of(store)))
        assert other.conversations() == []


def test_a_newer_format_and_wrong_arguments(store):
    with refused("FORMAT_TOO_NEW"):
        store.restore([b'{"turnlog":"export","version":99}'])
    for wrong in ("export.jsonl", None, [1]):
        with refused("INVALID_OPTIONS"):
            store.restore(wrong)


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: [b"\xef\xbb\xbf" + lines[0], *lines[1:]],
        lambda lines: [line.rstrip() + b"\r\n\r\n" for line in lines],
        lambda lines: [json.dumps(json.loads(line)).encode() for line in lines],
        lambda lines: lines + lines,
    ],
    ids=["bom", "windows", "respelt", "twice"],
)
def test_as_people_save_it(save):
    with Store(":memory:") as store, Store(":memory:") as other:
        eventful(store)
        other.restore(save(lines_of(store)))
        assert other.verify() == store.verify()


def test_a_damaged_body_costs_only_that_message(store, target, other):
    chat = store.conversation("c")
    chat.append([user("one"), assistant("two"), user("three")])
    Tables(target).flip(2, "body")
    with refused("STORE_DAMAGED", "position 2"):
        lines_of(store)
    found = []
    lines = lines_of(store, damaged=found.append)
    assert [(problem.conversation, problem.position) for problem in found] == [("c", 2)]
    assert other.restore(lines).damaged == found
    other.restore(lines)
    parts = [part for turn in other.conversation("c").transcript().turns for part in turn.parts]
    assert [part.redacted or part.text for part in parts] == ["one", True, "three"]
    assert other.verify().ok and other.conversation("c").position() == 4


def test_a_damaged_export_takes_nothing_from_a_sound_copy(store, target, other):
    store.conversation("c").append([user("one"), assistant("two")])
    other.restore(store.export(everything=True))
    Tables(target).flip(2, "body")
    other.restore(store.export(everything=True, damaged=id))
    assert sent(other.conversation("c")) == [user("one"), assistant("two")]


def test_a_broken_chain_restores_up_to_the_break(store, target, other):
    last = eventful(store).position()
    store.conversation("sound").append([user("fine")])
    store.conversation("unlisted").append([user("found")])
    tables = Tables(target)
    tables.remove(last - 2, last - 2)
    tables.run("DELETE FROM {list} WHERE id = 'unlisted'")
    lines = lines_of(store, damaged=id)
    assert b"last answer" not in b"".join(lines) and b'"seq":%d,' % last in b"".join(lines)
    restored = other.restore(lines)
    assert restored.conversations == {"c": last - 3, "sound": 1, "unlisted": 1} and restored.skipped == 2
    exchange(other.conversation("c"), "again", "yes")
    assert other.verify().ok


def test_a_break_anywhere_leaves_a_conversation_that_works(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        for position in range(eventful(store).position(), 1, -1):
            Tables(str(tmp_path / "chat.db")).remove(position)
            with Store(":memory:") as other:
                other.restore(store.export(everything=True, damaged=id))
                exchange(other.conversation("c"), "again", "yes")
                assert other.verify().problems == []
                assert b"a secret" not in b"".join(other.export(everything=True))
