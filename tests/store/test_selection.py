"""A missing value never widens a request."""

import pytest

from tests.postgres import is_on_citus
from tests.scripted import refused, user
from turnlog import Store


@pytest.fixture
def store(store):
    for id, owner in [("a1", "ann"), ("b1", "bob"), ("shared", ...), ("a2", "ann")]:
        store.conversation(id, owner=owner).append(user(f"text of {id}"))
    return store


def held_by(export):
    with Store(":memory:") as copy:
        return list(copy.restore(export).conversations)


@pytest.mark.parametrize("missing", [None, "", []])
@pytest.mark.parametrize(
    "attempt",
    [
        lambda store, missing: store.conversation(missing),
        lambda store, missing: store.conversation("a1", owner=missing),
        lambda store, missing: store.conversations(owner=missing),
        lambda store, missing: store.search("text", owner=missing),
        lambda store, missing: store.verify(missing),
        lambda store, missing: store.verify(owner=missing),
        lambda store, missing: list(store.export(missing)),
        lambda store, missing: list(store.export(owner=missing)),
        lambda store, missing: list(store.export("a1", owner=missing)),
        lambda store, missing: list(store.export(everything=missing)),
        lambda store, missing: list(store.export(owner=missing, everything=True)),
        lambda store, missing: store.restore(store.export("a1"), owner=missing),
        lambda store, missing: store.erase(owner=missing),
        lambda store, missing: store.erase(conversation="a1", owner=missing),
        lambda store, missing: store.erase(conversation=missing, owner="ann"),
        lambda store, missing: store.erase(owner="ann", older_than=missing),
    ],
)
def test_a_missing_value_is_refused(store, attempt, missing):
    with refused("INVALID_OPTIONS"):
        attempt(store, missing)
    assert len(store.conversations()) == 4


def test_an_export_needs_one_kind_of_selection(store, target):
    for ids, options in [
        ([], {}),
        ([], {"everything": "false"}),
        (["a1"], {"everything": True}),
        ([], {"owner": "ann", "everything": True}),
    ]:
        with refused("INVALID_OPTIONS", "everything=True"):
            list(store.export(*ids, **options))
    found, oldest_first = held_by(store.export(everything=True)), ["a1", "b1", "shared", "a2"]
    # A cluster exports everything worker by worker.
    in_order = sorted if is_on_citus(target) else list
    assert in_order(found) == in_order(oldest_first)


def test_an_owner_narrows_export_and_verify(store):
    assert held_by(store.export(owner="ann")) == list(store.verify(owner="ann").heads) == ["a1", "a2"]
    assert held_by(store.export("a2", owner="ann")) == list(store.verify("a2", owner="ann").heads) == ["a2"]
    assert held_by(store.export(owner="nobody")) == list(store.verify(owner="nobody").heads) == []
    for id in ("b1", "shared"):
        with refused("WRONG_OWNER"):
            next(store.export("a1", id, owner="ann"))
        with refused("WRONG_OWNER"):
            store.verify(id, owner="ann")


def test_an_owner_restores_only_their_own(store, new_target):
    with Store(new_target()) as other:
        for export in (store.export("shared"), store.export(everything=True)):
            with refused("WRONG_OWNER"):
                other.restore(export, owner="ann")
        assert [info.id for info in other.conversations()] == ["a1"]
        assert other.restore(store.export(owner="ann"), owner="ann").conversations == {"a1": 0, "a2": 1}
