"""What must not grow with the log, counted in events read and not in time."""

import pytest

from tests.scripted import assistant, exchange, sent, summarising, user
from turnlog import Store


@pytest.fixture
def events_read(chat, backend, monkeypatch):
    chat.append([user("q"), assistant("a")] * 2000)
    counts, read = [], type(backend).read

    def counted(backend, head, spans):
        counts.append(sum(last - first + 1 for first, last in spans))
        return read(backend, head, spans)

    monkeypatch.setattr(type(backend), "read", counted)
    return counts


def test_a_cold_load_reads_the_live_context_and_not_the_log(chat, target, events_read):
    chat.set_compaction(summarising())
    chat.compact()
    with Store(target) as cold:
        events_read.clear()
        exchange(cold.conversation("c"), "next", "fine")
        assert sent(cold.conversation("c")) == [user("SUMMARY"), user("next"), assistant("fine")]
    assert 0 < sum(events_read) < 20


def test_a_warm_read_takes_only_what_another_store_has_added(chat, target, events_read):
    with Store(target) as other:
        other.conversation("c").append(user("new"))
    events_read.clear()
    assert len(sent(chat)) == 4001
    assert events_read == [1]


def test_a_page_reads_a_page(target, events_read):
    with Store(target) as cold:
        assert len(cold.conversation("c").transcript(limit=20, before=3001).turns) == 20
    assert 0 < sum(events_read) < 200


@pytest.mark.parametrize("restarts", [False, True])
def test_a_regeneration_does_not_store_the_translated_history_again(target, store, restarts):
    def ask(chat, text=None, **options):
        with chat.turn(text, **options) as turn, turn.call("anthropic", model="m") as call:
            call.complete("An answer.")
        assert chat.replay(call.id) == call.request
        return turn

    chat = store.conversation("c")
    chat.append(
        [
            {"role": role, "content": [{"type": "text", "text": role}], "name": "n"}
            for role in ("user", "assistant")
        ]
        * 50
    )
    turn, before = ask(chat, "Why?"), chat.position()
    assert sum(event.kind == "derived" for event in chat.events()) >= 100
    for _ in range(3):
        with Store(target) as other:
            turn = ask(other.conversation("c") if restarts else chat, replace=turn.id)
    assert chat.position() - before < 30
    chat.redact(chat.history()[0].id)
    ask(chat, "And now?")
    assert store.verify("c").ok
