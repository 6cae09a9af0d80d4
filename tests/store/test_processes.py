"""Real processes that share one store, and are killed, stalled and set against each other."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.formats.validity import problems
from tests.scripted import exchange, refused, sent, shown, user


class Worker:
    """It opens the store at its first line of input, so that rivals start together."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.store.worker", *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def tell(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def hear(self):
        return json.loads(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(target):
    """Start one worker for each job, which is its name in worker.py and its arguments."""
    started = []

    def start(*jobs, lease=30, conversations=None):
        ids = conversations or ["c"] * len(jobs)
        workers = [Worker(target, lease, id, *job.split()) for id, job in zip(ids, jobs, strict=True)]
        started.extend(workers)
        assert [worker.hear() for worker in workers] == ["ready"] * len(jobs)
        for worker in workers:
            worker.tell()
        return workers

    yield start
    for worker in started:
        with worker.process:
            worker.kill()


def watch(chat, wanted):
    """Follow from the start until the last turn is as wanted. Gives it, and the cursor there."""
    turns = []
    for update in chat.follow(timeout=30):
        update.apply(turns)
        if turns and wanted(turns[-1]):
            return turns[-1], update.cursor
    raise AssertionError(f"it never came: {turns}")


def streamed(chat, worker, text):
    worker.tell(text)
    return watch(chat, lambda turn: turn.parts[-1].text.endswith(text))[1]


def text_after(chat, cursor):
    return "".join(update.text for update in chat.follow(cursor, timeout=0))


def test_a_reader_that_goes_away_stops_nothing_and_misses_nothing(start, chat):
    [worker] = start("streams")
    worker.hear()
    cursor = streamed(chat, worker, "One,")
    streamed(chat, worker, "two,")
    assert text_after(chat, cursor) == "two,"
    worker.tell("three.")
    worker.tell()
    assert worker.hear() == "complete"
    assert text_after(chat, cursor) == "two,three."
    assert [event.kind for event in chat.events()].count("message") == 2


def test_a_worker_killed_in_mid_stream_leaves_its_text_and_an_error(start, store, chat):
    [worker] = start("streams", lease=1.5)
    worker.hear()
    cursor = streamed(chat, worker, "Once upon")
    worker.kill()
    position = chat.position()
    turn, _ = watch(chat, lambda turn: turn.status == "error")
    assert (turn.error.code, turn.parts[-1].text, chat.position()) == ("INTERRUPTED", "Once upon", position)

    exchange(chat, "Go on", "a time")
    assert [turn.status for turn in chat.transcript().turns] == ["error", "complete"]
    assert [message["content"] for message in sent(chat)] == ["Tell me", "Once upon", "Go on", "a time"]
    assert text_after(chat, cursor) == "a time"
    assert store.verify().ok


def test_a_worker_killed_in_a_tool_leaves_a_valid_request_and_no_tool_to_run_again(start, chat):
    [worker] = start("runs_a_tool", lease=1.5)
    worker.hear()
    worker.kill()
    with chat.turn("Did it work?") as turn:
        assert turn.pending() == []
        with turn.call(model="m") as call:
            assert problems(call.request, "openai-chat") == []
            call.complete("I cannot tell.")
    tool = chat.transcript().turns[0].parts[-1]
    assert (tool.status, tool.error.code, tool.result_id) == ("error", "INTERRUPTED", None)


def test_a_worker_killed_in_a_compaction_leaves_the_context_as_it_was(start, chat):
    exchange(chat, "Hi", "Hello")
    before = sent(chat)
    [worker] = start("compacts", lease=1.5)
    turn, _ = watch(chat, lambda turn: turn.parts[0].progress == 0.25)
    assert turn.parts[0].text == "Reading"
    worker.kill()
    turn, _ = watch(chat, lambda turn: turn.status == "error")
    assert (turn.parts[0].error.code, sent(chat)) == ("INTERRUPTED", before)


def test_what_a_killed_worker_had_acknowledged_is_whole(start, store, chat):
    [worker] = start("counts")
    while worker.hear() < 30:
        pass
    worker.kill()
    acknowledged = 31 + len(worker.process.stdout.readlines())
    texts = [message.text for message in chat.history()]
    assert len(texts) in (2 * acknowledged, 2 * acknowledged + 2)
    assert texts == [f"{n // 2}" for n in range(len(texts))]
    assert store.verify().ok


def stall(worker, backend):
    """Stop a worker between two commits, where it holds no lock: just after it has renewed its lease."""
    head = backend.head("c")
    while backend.head("c") == head:
        time.sleep(0.01)
    time.sleep(0.1)
    worker.process.send_signal(signal.SIGSTOP)


@pytest.mark.parametrize("job", ["streams", "runs_a_tool"])
def test_a_stalled_worker_that_wakes_cannot_write(start, store, backend, chat, job):
    [worker] = start(job, lease=2)
    worker.hear()
    stall(worker, backend)
    exchange(chat, "Anyone there?", "Yes")
    page = chat.transcript()
    worker.process.send_signal(signal.SIGCONT)
    worker.tell("too late\n")
    assert worker.hear() == "LEASE_LOST"
    assert chat.transcript() == page
    assert [turn.status for turn in page.turns] == ["error", "complete"]
    assert store.verify().ok


def test_a_quiet_worker_keeps_its_turn_past_its_lease_and_through_side_writes(start, chat):
    [worker] = start("streams", lease=1.5)
    worker.hear()
    chat.update(title="A story")
    chat.pin(chat.history()[0].id)
    with refused("BUSY"), chat.turn("Me too", timeout=2):
        pass
    worker.tell("The end\n")
    assert worker.hear() == "complete"
    assert shown(chat.transcript()) == [["Tell me", "The end"]]


def test_cancel_from_another_process_keeps_all_that_was_seen(start, chat):
    [worker] = start("rambles")
    turn_id = worker.hear()
    seen, cursor = watch(chat, lambda turn: " 20 " in turn.parts[-1].text)
    assert chat.cancel(turn_id) is True
    assert worker.hear() == "CANCELLED"
    [turn] = chat.transcript().turns
    reply = turn.parts[-1]
    assert (turn.status, reply.status) == ("cancelled", "cancelled")
    assert reply.text == seen.parts[-1].text + text_after(chat, cursor) == sent(chat)[-1]["content"]
    assert reply.text.split() == [f"{n}" for n in range(len(reply.text.split()))]
    assert chat.cancel(turn_id) is False


def test_an_approval_survives_a_restart_and_one_resumer_wins(start, chat):
    [worker] = start("asks_approval", lease=0.5)
    turn_id = worker.hear()
    worker.kill()
    assert list(chat.follow(chat.transcript().cursor, timeout=0.6)) == []
    [turn] = chat.transcript().turns
    assert (turn.status, turn.paused) == ("running", True)

    outcomes = [rival.hear() for rival in start(*[f"resumes {turn_id}"] * 4)]
    assert outcomes.count("complete") == 1
    assert set(outcomes) <= {"complete", "BUSY", "INVALID_TRANSITION"}
    assert shown(chat.transcript()) == [["Refund me", "refunded 7", "Done"]]


def test_one_key_starts_one_turn_however_many_workers_get_it(start, chat):
    outcomes = [worker.hear() for worker in start(*["retries"] * 4)]
    [turn] = chat.transcript().turns
    assert sorted(outcomes, key=str) == [{"found": turn.id}] * 3 + [{"ran": turn.id}]


def test_rival_appends_share_a_key_and_one_gets_the_expected_position(start, chat):
    outcomes = [worker.hear() for worker in start(*[f"appends w{n}" for n in range(4)])]
    assert sorted(outcomes, key=str) == ["POSITION_CONFLICT"] * 3 + [[1, 2]]
    assert sent(chat) == [user("Keyed"), user(f"w{outcomes.index([1, 2])}")]


def test_ten_processes_create_one_store_and_never_interleave_turns(start, request):
    conversations = ["shared"] * 5 + [f"own{n}" for n in range(5)]
    workers = start(*[f"talks w{n} 10" for n in range(10)], conversations=conversations)
    assert [worker.hear() for worker in workers] == ["complete"] * 10
    store = request.getfixturevalue("store")
    for id in set(conversations):
        turns = shown(store.conversation(id).transcript())
        for name in (f"w{n}" for n in range(10) if conversations[n] == id):
            own = [turn for turn in turns if turn[0].split()[0] == name]
            assert own == [[f"{name} {n}", f"to {name} {n}"] for n in range(10)]
        assert len(turns) == 10 * conversations.count(id)
    assert store.verify().ok
