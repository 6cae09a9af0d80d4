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
