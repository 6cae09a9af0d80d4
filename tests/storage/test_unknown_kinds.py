"""An event of a kind that a later release added is never reported as damage."""

import json

import pytest

from tests.scripted import refused, user
from tests.tampering import Tables
from turnlog import Store

PATHS = {
    "context": lambda store: store.conversation("c").context(),
    "transcript": lambda store: store.conversation("c").transcript(),
    "events": lambda store: store.conversation("c").events(),
    "append": lambda store: store.conversation("c").append(user("more")),
    "fork": lambda store: store.conversation("c").fork("d"),
    "verify": lambda store: store.verify(),
    "export": lambda store: list(store.export("c", damaged=print)),
    "search": lambda store: store.search("apple"),
    "reindex": lambda store: store.reindex(),
}


@pytest.fixture
def tables(target):
    with Store(target) as store:
        store.conversation("a").append(user("pear"))
        store.conversation("c").append([user("apple")] * 3)
    return Tables(target)


@pytest.mark.parametrize("position", [1, 3])
def test_every_path_says_to_upgrade(tables, target, position):
    tables.forge(position, lambda header: header.update(kind="hologram"), 3)
    with Store(target) as store:
        for path in PATHS.values():
            with refused("FORMAT_TOO_NEW", "hologram"):
                path(store)


def test_so_does_a_restore_which_keeps_what_came_before(tables, target, new_target):
    with Store(target) as store:
        lines = [json.loads(line) for line in b"".join(store.export(everything=True)).splitlines()]
    tables.forge(3, lambda header: header.update(kind="hologram"), 3)
    lines[-3] |= {"header": json.loads(tables.get(3, "header")), "hash": tables.get(3, "hash").hex()}
    with Store(new_target()) as other:
        with refused("FORMAT_TOO_NEW", "hologram"):
            other.restore([json.dumps(line).encode() for line in lines])
        assert [info.id for info in other.conversations()] == ["a"]


def test_a_kind_that_damage_changed_is_still_damage(tables, target):
    tables.set(2, "header", tables.get(2, "header").replace(b'"message"', b'"messagd"'))
    with Store(target) as store:
        with refused("STORE_DAMAGED", "event 2"):
            store.conversation("c").context()
        assert [problem.position for problem in store.verify().problems] == [2]
        assert len(store.search("apple")) == 2
