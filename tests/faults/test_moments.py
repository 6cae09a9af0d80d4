"""Faults at moments too narrow for the random parts to hit often."""

import signal
import subprocess
import sys
import threading

import anyio
import pytest

from tests.faults.support import LONG_LEASE, eventually, unsettled
from tests.scripted import asks, chunk, exchange, refused, sent, shown, user
from turnlog import AsyncStore, DuplicateTurn, Store, TurnlogError
from turnlog.projections.reader import Log
from turnlog.storage import open_backend


@pytest.fixture
def store(backend):
    with Store(backend) as store:
        yield store


def around_next(backend, step, instead):
    """Have `instead(do)` stand for the back end's next step of this name, where `do()` takes it."""

    def once(*args):
        delattr(backend, step)
        return instead(lambda: getattr(backend, step)(*args))

    setattr(backend, step, once)


def then_raise(error):
    def instead(do):
        do()
        raise error

    return instead


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "cancelled"), (TurnlogError("STORAGE_FAILED", ""), "error")]
)
def test_a_turn_that_began_though_its_caller_got_an_error_blocks_nothing(backend, error, status):
    with Store(backend, lease=LONG_LEASE) as store:
        chat = store.conversation("c")
        around_next(backend, "commit", then_raise(error))
        with pytest.raises(type(error)):
            exchange(chat, "First", "Never")
        exchange(chat, "Second", "Yes", timeout=10)
        assert [turn.status for turn in chat.transcript().turns] == [status, "complete"]


def test_a_resume_that_never_committed_leaves_the_rival_s_turn_alone(store, backend, chat, target):
    with chat.turn("Refund me") as turn:
        turn.pause()

    with Store(target) as other:
        rival = other.conversation("c").resume(turn.id)

        def overtaken(do):
            rival.__enter__()
            raise KeyboardInterrupt

        around_next(backend, "commit", overtaken)
        with pytest.raises(KeyboardInterrupt), chat.resume(turn.id):
            pass
        store.close()
        rival.__exit__(None, None, None)
        assert other.conversation("c").transcript().turns[0].status == "complete"


def test_a_resume_that_committed_as_an_outage_began_is_settled_after_it(backend):
    with Store(backend, lease=LONG_LEASE) as store:
        chat = store.conversation("c")
        with chat.turn("Refund me") as turn:
            turn.pause()
        failures = []

        def fail(*args):
            failures.append(args)
            raise TurnlogError("STORAGE_FAILED", "")

        around_next(backend, "commit", lambda do: (do(), setattr(backend, "head", fail), fail()))
        with refused("STORAGE_FAILED"), chat.resume(turn.id):
            pass
        eventually(lambda: len(failures) > 2, "it is tried twice")
        del backend.head
        exchange(chat, "Again", "Yes", timeout=10)


def test_a_tool_whose_start_was_reported_as_failed_can_be_started_again(backend, chat):
    with chat.turn("Pay") as turn:
        with turn.call(model="m") as call:
            call.complete(asks("c1"))
        around_next(backend, "commit", then_raise(TurnlogError("STORAGE_FAILED", "")))
        with refused("STORAGE_FAILED"), turn.tool("c1"):
            pass
        eventually(lambda: len(unsettled(chat)) == 1, "only the turn is running")
        with turn.tool("c1") as tool:
            tool.complete("Paid")
    assert sent(chat)[-1]["content"] == "Paid"


def test_a_write_that_was_interrupted_in_the_queue_is_never_committed(tmp_path):
    backend = open_backend(str(tmp_path / "chat.db"), readonly=False)
    with Store(backend) as store:
        leading, appending, interrupted = threading.Event(), threading.Event(), threading.Event()

        def mine():
            yield user("Mine")
            appending.set()

        def slowly(do):
            leading.set()
            assert appending.wait(20)  # its messages are read, and next it joins the queue
            while not interrupted.wait(0.05):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            return do()

        def interrupt(*args):
            if not interrupted.is_set():
                interrupted.set()
                raise KeyboardInterrupt

        around_next(backend, "commit", slowly)
        leader = threading.Thread(target=store.conversation("other").append, args=(user("Theirs"),))
        before = signal.signal(signal.SIGUSR1, interrupt)
        leader.start()
        leading.wait()
        with pytest.raises(KeyboardInterrupt):
            store.conversation("mine").append(mine())
        leader.join()
        signal.signal(signal.SIGUSR1, before)
        store.conversation("other").append(user("More"))
        assert [info.id for info in store.conversations()] == ["other"]


def test_a_stream_does_not_keep_overtaking_a_slow_write(store, chat, target, monkeypatch):
    chat.append(user("Secret"))
    [secret], scans, records = chat.history(), [], Log.records
    with Store(target) as other, chat.turn("Tell me") as turn, turn.call(model="m") as call:

        def slowly(log, after=0):
            scans.append(after)
            assert len(scans) < 10, "it is decided again and again"
            call.feed(chunk("a"))
            eventually(lambda: shown(chat.transcript())[-1][-1] == call.text, "the text is saved")
            return records(log, after)

        with monkeypatch.context() as patch:
            patch.setattr(Log, "records", slowly)
            other.conversation("c").redact(secret.id)
        call.feed(chunk(finish="stop"))
    assert [message["content"] for message in sent(chat)] == ["[redacted]", "Tell me", "a" * len(scans)]
    assert scans and store.verify().ok


def test_closing_in_the_middle_of_a_write_as_a_signal_handler_would_is_refused(store, backend, chat):
    around_next(backend, "commit", lambda do: store.close())
    with refused("BUSY", "signal handler"):
        chat.append(user("Hello"))
    assert chat.append(user("Hello")) == 1


def test_a_stream_hears_at_its_next_chunk_that_the_store_is_closed(store, chat, target):
    with refused("STORE_CLOSED"), chat.turn("Tell me") as turn, turn.call(model="m") as call:
        call.feed(chunk("Once"))
        store.close()
        call.feed(chunk(" upon"))
        pytest.fail("the chunk was taken")
    with Store(target) as again:
        assert shown(again.conversation("c").transcript()) == [["Tell me", "Once"]]


def test_a_turn_that_ends_while_its_key_is_looked_up_is_not_called_failed(backend, chat, target):
    with Store(target) as other:
        first = other.conversation("c").turn("Hello", key="k").__enter__()
        around_next(backend, "live", lambda do: first.__exit__(None, None, None) or do())
        with pytest.raises(DuplicateTurn) as raised:
            exchange(chat, "Hello", "Again", key="k")
    assert raised.value.status in ("running", "complete")


@pytest.mark.anyio
async def test_slow_work_on_every_thread_holds_up_no_write(target):
    released, waiting = threading.Event(), []

    def entries():
        waiting.append(True)
        assert released.wait(20)
        yield from ()

    async with AsyncStore(target) as store, anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(store.conversation(f"slow-{n}").ingest, entries())
        while len(waiting) < 16:
            await anyio.sleep(0.01)
        assert await store.conversation("c").append(user("Hello")) == 1
        released.set()


_OUTLIVING = """
import sys, threading, time
from turnlog import Store

def work():
    threading.main_thread().join()
    with Store(sys.argv[1]) as store, store.conversation("c").turn("Hi") as turn, turn.call() as call:
        call.feed({"choices": [{"delta": {"content": "Saved"}}]})
        while store.conversation("c").transcript().turns[0].parts[-1].text != "Saved":
            time.sleep(0.01)
        print("saved")
        call.feed({"choices": [{"delta": {}, "finish_reason": "stop"}]})

Store(sys.argv[1]).close()
threading.Thread(target=work).start()
"""


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="it starts no thread once the main one has ended")
def test_a_thread_that_outlives_the_main_one_still_has_its_work_tended(target):
    done = subprocess.run([sys.executable, "-c", _OUTLIVING, target], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"saved\n", b"")
