from datetime import UTC, date, datetime, timedelta

import pytest

from tests.scripted import refused, user
from turnlog import Store

DAY = 86_400
START = datetime(2026, 3, 1, 12, tzinfo=UTC)
LABELS = {
    "a": {"tenant": "acme"},
    "b": {"tenant": "acme", "hold": "case 7"},
    "c": {"tenant": "bolt"},
    "d": {},
}


@pytest.fixture
def store(target):
    """Four conversations, a day apart. Ada has the first three."""
    now = [START.timestamp()]
    with Store(target, clock=lambda: now[0]) as store:
        for id in LABELS:
            store.conversation(id, owner="bob" if id == "d" else "ada").append(user("an order"))
            now[0] += DAY
        for id in reversed(LABELS):
            store.conversation(id).update(labels=LABELS[id])
        yield store


def ids(found):
    return "".join(info.id for info in found)


def test_labels_merge_and_keep_the_conversation_in_its_place(store):
    chat = store.conversation("a")
    chat.update(labels={"folder": "x", "tenant": None})
    assert ids(store.conversations()) == "dcba"
    assert ids(store.conversations(labels={"tenant": "acme"})) == "b"
    chat.update(title="T")
    assert (chat.info().labels, chat.info().title) == ({"folder": "x"}, "T")
    assert ids(store.conversations()) == "adcb"
    assert store.verify().ok


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({"labels": {"tenant": "acme"}}, "ab"),
        ({"labels": {"tenant": "acme", "hold": None}}, "a"),
        ({"labels": {"tenant": "acme"}, "owner": "bob"}, ""),
        ({"labels": {"hold": None}, "until": START + timedelta(3)}, "ac"),
        ({"since": START + timedelta(1), "owner": "ada"}, "bc"),
        ({"since": timedelta(2)}, "cd"),
        ({"until": date(2020, 1, 1)}, ""),
    ],
)
def test_the_same_words_select_the_same_everywhere(store, target, words, expected):
    assert ids(store.conversations(**words))[::-1] == expected
    assert "".join(hit.conversation for hit in store.search("order", **words))[::-1] == expected
    assert "".join(store.verify(**words).heads) == expected
    with Store(":memory:") as other:
        assert "".join(other.restore(store.export(**words)).conversations) == expected
    assert "".join(sorted(store.erase(**words))) == expected
    assert set(ids(store.conversations())) == set("abcd") - set(expected)


def test_a_selection_is_paged(store):
    for labels, expected in [({"tenant": "acme"}, "ba"), ({"hold": None}, "dca")]:
        found = []
        while page := store.conversations(labels=labels, limit=1, after=found[-1] if found else None):
            found += page
        assert ids(found) == expected


@pytest.mark.parametrize(
    "words",
    [{"labels": bad} for bad in (None, {}, "", {"": "x"}, {"a": ""}, {"a": 1}, {"a=b": "c"}, {"a": "\0"})]
    + [{name: bad} for name in ("since", "until") for bad in (None, "", 0, timedelta(-1), timedelta.max)],
)
def test_an_empty_or_bad_value_never_widens_a_request(store, words):
    for method in (store.conversations, store.verify, store.export, store.erase):
        with refused("INVALID_OPTIONS"):
            method(owner="ada", **words)
    with refused("INVALID_OPTIONS"):
        store.search("order", **words)


def test_the_lack_of_a_label_is_not_enough_to_erase(store):
    with refused("INVALID_OPTIONS"):
        store.erase(labels={"tenant": None})
    assert store.erase(conversation="b", labels={"hold": None}) == []
    assert store.erase(older_than=timedelta(0), labels={"hold": None}) == ["d", "c", "a"]


def test_a_hold_survives_a_redaction(store):
    chat = store.conversation("b")
    chat.update(title="an order")
    chat.redact(chat.history()[0].id)
    assert (chat.info().title, chat.info().labels) == (None, LABELS["b"])


def test_an_update_can_expect_a_position(store):
    chat = store.conversation("a")
    position = chat.position()
    chat.update(data={"n": 1}, expected=position)
    with refused("POSITION_CONFLICT"):
        chat.update(data={"n": 2}, expected=position)
    assert chat.info().data == {"n": 1}


def test_a_conversation_has_a_limited_number_of_labels(store):
    with refused("LIMIT_EXCEEDED"):
        store.conversation("a").update(labels={str(n): "x" for n in range(50)})


def test_a_fork_of_an_earlier_position_has_the_present_labels(store, chat):
    chat.update(title="Then")
    position = chat.append({"role": "user", "content": "Hi"})
    chat.update(title="Now", labels={"tenant": "globex"})
    info = chat.fork("fork", position).info()
    assert (info.title, info.labels) == ("Then", {"tenant": "globex"})
    assert sorted(store.erase(labels={"tenant": "globex"})) == ["c", "fork"]
