import copy
import gc
import threading
import time
from collections import Counter
from functools import partial

import anyio
import pytest

from tests.scripted import asks, assistant, chunk, exchange, refused, result, shown, summarising, user
from turnlog import AsyncStore, Compacted, Compaction, Message, Store
from turnlog.engine import heartbeat, watcher


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(heartbeat, "TICK", 0.005)


def new(chat, cursor=0):
    return list(chat.follow(cursor, timeout=0))


def said(updates, kind="text"):
    return "".join(update.text for update in updates if update.kind == kind)


def applied(transcript, updates):
    turns = copy.deepcopy(transcript.turns)
    for update in updates:
        update.apply(turns)
    return turns


def until(updates, wanted):
    return next(update for update in updates if wanted(update))


def stream(chat, call, text):
    """Feed text, and wait until any process can see it."""
    call.feed(chunk(text))
    while not chat.transcript().turns[-1].parts[-1].text.endswith(call.text):
        time.sleep(0.002)


def test_what_remains_of_a_stream_comes_as_a_last_delta(chat):
    with chat.turn("Hi") as turn, turn.call(model="m") as call:
        stream(chat, call, "One 🙂, ")
        page = chat.transcript()
        stream(chat, call, "two, ")
        [second] = new(chat, page.cursor)
        assert (second.kind, second.text, second.turn_id) == ("text", "two, ", turn.id)
        assert [part.text for part in applied(page, [second])[0].parts] == ["Hi", "One 🙂, two, "]
        call.feed(chunk("three.", "stop"))
    rest = new(chat, second.cursor)
    assert [(u.kind, u.text) for u in rest] == [("text", "three."), ("turn", ""), ("turn", "")]
    assert said(new(chat, page.cursor)) == "two, three."
    assert applied(page, [second, *rest]) == chat.transcript().turns
    assert rest[-1].cursor == chat.transcript().cursor


def test_replies_that_were_never_streamed_come_as_deltas_too(chat):
    exchange(chat, "Hi", "Hello. ")
    chat.append([user("And?"), {**assistant("That is all."), "reasoning_content": "Hm."}])
    updates = new(chat)
    assert (said(updates), said(updates, "thinking")) == ("Hello. That is all.", "Hm.")
    for index, update in enumerate(updates):
        assert new(chat, update.cursor) == updates[index + 1 :]


def test_thinking_that_was_cut_off_is_not_repeated(chat):
    with chat.turn("Hi") as turn, pytest.raises(OSError), turn.call(model="m") as call:
        updates = chat.follow(timeout=5)
        call.feed({"choices": [{"delta": {"reasoning_content": "Let me "}}]})
        first = until(updates, lambda update: update.kind == "thinking")
        call.feed({"choices": [{"delta": {"reasoning_content": "think."}}]})
        raise OSError("reset")
    assert [first.text, said(new(chat, first.cursor), "thinking")] == ["Let me ", "think."]


def test_a_long_turn_is_not_sent_again_at_each_step(chat):
    with chat.turn("Go") as turn:
        for step in range(30):
            with turn.call(model="m") as call:
                call.complete(asks(f"c{step}"))
            with turn.tool(f"c{step}") as tool:
                tool.complete(f"result {step}")
    sent = Counter(part.text for u in new(chat) for turn in u.turns for part in turn.parts if part.text)
    assert sent == {"Go": 1, **{f"result {step}": 1 for step in range(30)}}


def test_a_result_that_comes_late_reaches_its_own_turn(chat):
    chat.append([user("One"), asks("c1"), user("Two")])
    page = chat.transcript()
    chat.append(result("c1", "late"))
    assert applied(page, new(chat, page.cursor)) == chat.transcript().turns
    assert shown(chat.transcript()) == [["One", "late"], ["Two"]]


def test_a_result_with_no_id_belongs_to_the_latest_call_of_that_name(store):
    chat = store.conversation("c", format="gemini")
    for answered in (False, True):
        with chat.turn("Look it up") as turn:
            with turn.call() as call:
                call.complete({"role": "model", "parts": [{"functionCall": {"name": "lookup", "args": {}}}]})
            if answered:
                with turn.tool("lookup") as tool:
                    tool.complete("found")
    for turns in (chat.transcript().turns, applied(chat.transcript(0), new(chat))):
        assert [turn.parts[1].status for turn in turns] == ["cancelled", "complete"]


def test_compaction_progress_is_told_once(store, chat):
    exchange(chat, "Hi", "Hello")
    go_on = threading.Event()

    def compact(state, ctx):
        ctx.emit(progress=0.5, summary="Summarising")
        go_on.wait(10)
        return Compacted([Message.user("Short")])

    chat.set_compaction(Compaction(compact, triggers=()))
    updates = chat.follow(chat.transcript().cursor, timeout=5)
    worker = threading.Thread(target=chat.compact)
    worker.start()
    half = until(updates, lambda update: update.turns[0].parts[0].progress == 0.5)
    assert half.turns[0].parts[0].text == "Summarising"
    assert new(chat, half.cursor) == new(chat, chat.transcript().cursor) == []
    go_on.set()
    worker.join()
    [part] = until(updates, lambda update: update.turns[0].status == "complete").turns[0].parts
    assert (part.kind, part.progress) == ("compaction", 1.0)


def test_work_whose_lease_runs_out_is_shown_as_interrupted_with_no_write(target):
    with Store(target, lease=0.3) as store:
        chat = store.conversation("c")
        turn = chat.turn("Hi").__enter__()
        call = turn.call(model="m").__enter__()
        stream(chat, call, "Half")
        page, position = chat.transcript(), chat.position()
        del turn, call  # nothing renews the lease of a handle that was dropped
        gc.collect()
        update = until(chat.follow(page.cursor, timeout=5), lambda update: update.kind == "turn")
        [turn] = applied(page, [update])
        assert (turn.status, turn.error.code) == ("error", "INTERRUPTED")
        assert [(part.text, part.status) for part in turn.parts] == [("Hi", "complete"), ("Half", "error")]
        assert chat.position() == position
        assert new(chat, update.cursor) == new(chat, chat.transcript().cursor) == []
        exchange(chat, "Again", "Whole")
        assert said(new(chat, update.cursor)) == "Whole"


def test_a_rewind_takes_turns_out_and_brings_them_back(chat):
    turns = [exchange(chat, f"Q{n}", f"A{n}")[0].id for n in range(12)]
    end, page = chat.position(), chat.transcript()
    chat.rewind(turns[1])
    chat.rewind(end)
    back, forth = new(chat, page.cursor)
    assert (back.kind, back.removed, back.turns) == ("rewind", turns[1:], [])
    assert ([turn.id for turn in forth.turns], forth.removed) == (turns[1:], [])


def test_every_version_stays_reachable_while_a_reader_switches_between_them(chat):
    versions = [exchange(chat, "Q", "A0")[0].id]
    for n in (1, 2):
        versions.append(exchange(chat, None, f"A{n}", replace=versions[-1])[0].id)
    page = chat.transcript()
    for wanted in (1, 0, 2, 0):
        chat.rewind(next(t.end for t in chat.transcript().turns[0].alternatives if t.id == versions[wanted]))
        [turn] = applied(page, new(chat, page.cursor))
        assert [other.id for other in turn.alternatives] == [id for id in versions if id != versions[wanted]]
    exchange(chat, "Edited", "A3", replace=versions[0])
    assert [other.id for other in applied(page, new(chat, page.cursor))[0].alternatives] == versions


def test_a_redaction_restates_only_the_turns_that_showed_the_text(chat):
    first, _ = exchange(chat, "My secret", "Noted")
    exchange(chat, None, "Kept safe", replace=first.id)
    for n in range(12):
        exchange(chat, f"Q{n}", f"A{n}")
    page, short = chat.transcript(), chat.transcript(limit=2)
    chat.redact(page.turns[0].parts[0].message_id)
    [update] = new(chat, page.cursor)
    assert (update.kind, [turn.id for turn in update.turns]) == ("redact", [page.turns[0].id])
    assert "secret" not in repr(applied(page, [update])) + repr(new(chat))
    assert applied(short, [update]) == short.turns


def test_a_compaction_that_began_long_ago_is_followed_to_its_end(chat):
    exchange(chat, "Hi", "Hello")
    pages = []

    def compact(state, ctx):
        for n in range(25):
            exchange(chat, f"Q{n}", f"A{n}")
            pages.append(chat.transcript())
        return summarising().compact(state, ctx)

    chat.set_compaction(Compaction(compact, triggers=()))
    chat.compact()
    for page in (pages[0], pages[-1]):
        assert applied(page, new(chat, page.cursor)) == chat.transcript().turns


@pytest.fixture
def store(backend):
    with Store(backend) as store:
        yield store


@pytest.fixture
def reads(backend, monkeypatch):
    """The back end's reads, each as its name and what it gave."""
    reads = []

    def spy(name, read, *args):
        reads.append((name, found := read(*args)))
        return found

    for name in ("head", "read", "look_up", "live", "live_from"):
        monkeypatch.setattr(backend, name, partial(spy, name, getattr(backend, name)))
    return reads


def test_an_idle_follower_reads_only_the_head(chat, reads):
    exchange(chat, "Hi", "Hello")
    updates = chat.follow(timeout=0.2)
    until(updates, lambda update: update.turns and update.turns[0].status == "complete")
    reads.clear()
    assert list(updates) == []
    assert {name for name, _ in reads} == {"head"}


def test_a_long_stream_is_not_read_again_at_each_poll(target, chat, reads, monkeypatch):
    monkeypatch.setattr(watcher, "POLL", 0.002)
    with Store(target) as other, other.conversation("c").turn("Go") as turn, turn.call(model="m") as call:
        updates = chat.follow(timeout=5)
        for n in range(60):
            call.feed(chunk(f"{n} "))
            assert until(updates, lambda update: update.text).text == f"{n} "
        call.feed(chunk(finish="stop"))
    rows = sum(len(found) for name, found in reads if name.startswith("live"))
    assert 60 <= rows <= 5 * 60


def test_a_wake_up_ends_the_wait_and_a_lost_one_only_delays_it(backend, chat, monkeypatch):
    watching = []

    def watch(id, wake):
        watching.append(wake)
        return watching.clear

    def later(text, wake):
        threading.Timer(0.05, lambda: (chat.append(assistant(text)), wake())).start()

    monkeypatch.setattr(backend, "watch", watch)
    chat.append(user("Hi"))
    updates = chat.follow()
    next(updates)
    for poll, wake in ((3600, watching[0]), (0.1, lambda: None)):
        monkeypatch.setattr(watcher, "ANNOUNCED_IDLE_POLL", poll)
        later(f"after {poll}", wake)
        assert until(updates, lambda update: update.text).text == f"after {poll}"
    updates.close()
    assert watching == []


@pytest.mark.parametrize("cursor", ["", "x", "-1", -1, "3_1.2", "1.5", None, True, "9" * 5000])
def test_a_bad_cursor_is_refused_at_the_call(chat, cursor):
    with refused("INVALID_OPTIONS", "not a cursor"):
        chat.follow(cursor)


@pytest.mark.parametrize("timeout", [-1, "1", float("nan")])
def test_a_bad_timeout_is_refused_at_the_call(chat, timeout):
    with refused("INVALID_OPTIONS", "timeout"):
        chat.follow(timeout=timeout)


def test_a_cursor_past_the_end_is_refused(chat):
    exchange(chat, "Hi", "Hello")
    with refused("NOT_FOUND", "no position 99"):
        new(chat, 99)


def test_a_follower_that_came_first_never_sees_another_owners_conversation(store):
    updates = store.conversation("c", owner="eve").follow(timeout=5)
    threading.Timer(0.05, store.conversation("c", owner="ann").append, [user("Private")]).start()
    with refused("WRONG_OWNER"):
        next(updates)


def test_erasing_ends_a_follower_even_if_the_id_is_used_again(store, chat):
    chat.append(user("Hi"))
    updates = chat.follow(timeout=5)
    next(updates)
    store.erase(conversation="c")
    exchange(chat, "Someone else", "Hello")
    with refused("NOT_FOUND", "erased"):
        next(updates)


@pytest.mark.anyio
async def test_a_task_follows_a_conversation_from_before_it_exists(target):
    async with AsyncStore(target) as store, anyio.create_task_group() as tasks:
        chat, heard = store.conversation("c"), anyio.Event()

        async def answer():
            async with chat.turn("Hi") as turn, turn.call(model="m") as call:
                await call.feed(chunk("Hel"))
                await heard.wait()
                await call.feed(chunk("lo", "stop"))

        tasks.start_soon(answer)
        turns, deltas, updates = [], [], chat.follow(timeout=5)
        while not turns or turns[0].status == "running":
            update = await anext(updates)
            update.apply(turns)
            if update.text:
                deltas.append(update.text)
                heard.set()
        assert (deltas, turns) == (["Hel", "lo"], (await chat.transcript()).turns)
        with anyio.move_on_after(0.05) as waiting:
            await anext(updates)
        assert waiting.cancelled_caught
