"""What every back end must do."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.scripted import refused
from turnlog.log.rows import LARGE, Block, Commit, Head, Live, Row
from turnlog.projections.selection import Selection
from turnlog.projections.tallies import CALLS, Tally
from turnlog.storage import open_backend
from turnlog.storage.catalog import Entry


@pytest.fixture
def backend(target):
    with closing(open_backend(target, readonly=False)) as backend:
        yield backend


def step(head, *bodies, lookup=None, live=(), settled=(), erased=(), **fields):
    """A commit on top of a head."""
    rows = [
        Row(seq, lookup, b'{"seq":%d}' % seq, os.urandom(32), body and os.urandom(16), body)
        for seq, body in enumerate(bodies, head.position + 1)
    ]
    moved = replace(head, revision=head.revision + 1, position=head.position + len(rows), **fields)
    return Commit(replace(moved, hash=rows[-1].hash) if rows else moved, rows, live, settled, erased)


def apply(backend, commit):
    [key] = backend.commit([commit])
    assert key
    return replace(commit.head, key=key)


def test_a_commit_comes_back_as_it_was_given(backend):
    assert backend.head("c") is None
    body = '"\\u0000 é 東京 🙂 \\\\x"'.encode()
    commit = step(
        Head("c"), body, None, lookup="é", checkpoint=1, created=-5, updated=2**60, owner="ö", family="f"
    )
    head = apply(backend, commit)
    assert backend.head("c") == head
    assert backend.rows(head, 1, 9) == commit.rows
    assert backend.read(head, [(1, 2)]) == Block(b'{"seq":1}\n{"seq":2}', [body, b""])


def test_a_body_may_be_any_bytes(backend):
    bodies = [b"\0", b"\n\n", None, bytes(range(256)), b" \xff\xfe\0a \n", os.urandom(100_000)]
    head = apply(backend, step(Head("c"), *bodies))
    assert backend.read(head, [(1, 6)]).bodies == [*(body or b"" for body in bodies[:5]), LARGE]
    assert backend.read(head, [(1, 2), (4, 5)]).bodies == bodies[:2] + bodies[3:5]
    assert [row.body for row in backend.rows(head, 1, 6)] == bodies


def test_spans_are_read_in_order(backend):
    head = apply(backend, step(Head("c"), *(b"%d" % n for n in range(1, 301))))
    apply(backend, step(Head("d"), b"0", b"0"))
    assert backend.read(head, [(2, 3), (99, 101), (300, 305)]).bodies == b"2 3 99 100 101 300".split()
    assert backend.read(head, [(301, 302)]) == backend.read(head, []) == Block(b"", [])


def test_a_commit_on_a_head_that_has_moved_changes_nothing(backend):
    first = apply(backend, step(Head("c"), b"1"))
    second = apply(backend, step(first, live=[Live(1, 0, b"", 30)]))
    late = [step(first, b"2", settled=[1], erased=[1]), step(Head("d"), b"1")]
    assert [bool(key) for key in backend.commit(late)] == [False, True]
    assert backend.commit([step(Head("c"), b"9")]) == [0]
    assert backend.head("c") == second
    assert backend.read(second, [(1, 9)]).bodies == [b"1"]
    assert len(backend.live(second)) == 1


@pytest.mark.parametrize("overtaken", [(), (0, 131)])
def test_commits_that_come_together_apply_as_they_would_alone(backend, overtaken):
    firsts = [step(Head(f"c{n}"), b"1", live=[Live(1, 0, b"old", 30)]) for n in range(140)]
    heads = [replace(c.head, key=key) for c, key in zip(firsts, backend.commit(firsts), strict=True)]
    rivals = {n: apply(backend, step(heads[n], b"9")) for n in overtaken}
    commits = [step(head, b"2", None, settled=[1], live=[Live(2, 0, b"new", 30)]) for head in heads]
    *keys, new = backend.commit([*commits, step(Head("new"), b"1")])
    assert new == backend.head("new").key
    for n, (commit, key) in enumerate(zip(commits, keys, strict=True)):
        head = backend.head(f"c{n}")
        found = key, head, backend.read(head, [(1, 9)]).bodies, [live.data for live in backend.live(head)]
        if n in rivals:
            assert found == (0, rivals[n], [b"1", b"9"], [b"old"])
        else:
            assert found == (head.key, commit.head, [b"1", b"2", b""], [b"new"])


def test_one_of_many_rivals_wins_each_round(backend):
    with ThreadPoolExecutor(8) as threads:
        for _ in range(10):
            rivals = [step(backend.head("c") or Head("c"), b"%d" % n) for n in range(8)]
            keys = list(threads.map(lambda commit: backend.commit([commit])[0], rivals))
            [winner] = [commit for commit, key in zip(rivals, keys, strict=True) if key]
            head = backend.head("c")
            assert backend.rows(head, head.position, 99) == winner.rows


def test_a_commit_that_fails_halfway_leaves_nothing(backend):
    head = apply(backend, step(Head("c"), b"1"))
    commit = step(head, b"2", b"3", live=[Live(1, 1, b"x")])
    commit.rows[1].seq = 1
    with refused("STORAGE_FAILED"):
        backend.commit([commit])
    assert (backend.head("c"), backend.live(head), len(backend.rows(head, 1, 9))) == (head, [], 1)


def test_lookups_are_found_up_to_a_position(backend):
    id, long = os.urandom(512).hex(), os.urandom(3000).hex()
    head = Head(id, owner=os.urandom(512).hex())
    for lookup in ("a", None, "a", long, "A"):
        head = apply(backend, step(head, b"0", lookup=lookup))
    apply(backend, step(Head("other"), b"0", lookup="b"))
    assert [backend.look_up(head, "a", at) for at in range(6)] == [0, 1, 1, 3, 3, 3]
    assert [backend.look_up(head, lookup, 5) for lookup in (long, long[:-1], "b")] == [4, 0, 0]


def test_live_rows_are_replaced_and_settled(backend):
    rows = [Live(2, 1, b"\0a"), Live(1, 0, b"", 3600), Live(2, -1, b"p"), Live(3, 0, b"", float("inf"))]
    head = apply(backend, step(Head("c"), b"1", live=rows))
    head = apply(backend, step(head, live=[Live(2, 1, b"x"), Live(2, 1, b"\0b")]))
    found = backend.live(head)
    assert [(row.work, row.n, row.data) for row in found] == [
        *((1, 0, b""), (2, -1, b"p"), (2, 1, b"\0b"), (3, 0, b""))
    ]
    assert 3000 < found[0].lease <= 3600 < found[3].lease and found[1].lease <= 0
    assert [row.n for row in backend.live_from(head, 2, 0)] == [1]
    head = apply(backend, step(head, settled=[2, 3], live=[Live(2, 5, b"new")]))
    assert [(row.work, row.n) for row in backend.live(head)] == [(1, 0), (2, 5)]


def test_erasing_takes_salt_and_body_alone(backend):
    commit = step(Head("c"), b"1", b"2", b"3")
    other = apply(backend, step(Head("d"), b"1"))
    head = apply(backend, step(apply(backend, commit), b"4", erased=[1, 3]))
    backend.purge_erased()
    assert backend.read(head, [(1, 4)]).bodies == [b"", b"2", b"", b"4"]
    assert backend.rows(head, 1, 1) == [replace(commit.rows[0], salt=None, body=None)]
    assert backend.read(other, [(1, 1)]).bodies == [b"1"]


def test_heads_are_listed_by_time_then_by_the_bytes_of_the_id(backend):
    for id, updated, owner in [
        ("B", 5, "u"),
        ("a", 5, "u"),
        ("é", 5, "U"),
        ("old", 1, "u"),
        ("new", 9, None),
    ]:
        family, details = ("f", 2) if id == "a" else (None, 0)
        apply(
            backend, step(Head(id), b"1", b"2", updated=updated, owner=owner, family=family, details=details)
        )

    def ids(**filters):
        return [head.id for head, _ in backend.heads(**filters)]

    assert ids() == ["new", "é", "a", "B", "old"]
    assert ids(owner="u") == ["a", "B", "old"]
    assert ids(before=(5, "é"), limit=2) == ["a", "B"]
    assert ids(owner="u", before=(5, "")) == ["old"]
    assert backend.heads(family="f") == [(backend.head("a"), b"2")]
    assert backend.heads(limit=1) == [(backend.head("new"), None)]


def test_a_deleted_conversation_is_not_confused_with_its_successor(backend):
    stale = apply(backend, step(Head("c"), b"1", lookup="k"))
    old = apply(backend, step(stale, b"2", live=[Live(1, 1, b"x")]))
    assert not backend.delete(stale)
    assert backend.delete(old)
    assert backend.head("c") is None
    new = apply(backend, step(Head("c"), b"7", lookup="k", live=[Live(5, 0)]))
    assert new.key != old.key and new.revision == stale.revision
    assert backend.commit([step(stale, b"2")]) == [0]
    assert not backend.delete(stale)
    assert (backend.rows(old, 1, 9), backend.live(old), backend.look_up(old, "k", 9)) == ([], [], 0)
    assert (backend.read(new, [(1, 9)]).bodies, len(backend.live(new))) == ([b"7"], 1)


def test_logs_are_surveyed_in_the_order_they_began(backend):
    first, second = (apply(backend, step(Head(id), b"1", b"2")) for id in "ba")
    assert [backend.next_log(key) for key in (0, first.key, second.key)] == [(first, 2), (second, 2), None]


def test_a_head_is_mended_only_to_fit_its_log(backend):
    head = apply(backend, step(Head("c"), b"1", b"2", lookup="old"))
    apply(backend, step(Head("taken"), b"1"))
    assert not backend.repair_head(replace(head, position=1), {})
    assert not backend.repair_head(replace(head, id="taken"), {})
    assert backend.repair_head(replace(head, owner="u"), {1: "new", 2: None})
    mended = backend.head("c")
    assert mended == replace(head, owner="u", revision=mended.revision) and mended.revision > head.revision
    assert [row.lookup for row in backend.rows(head, 1, 2)] == ["new", None]


def test_a_reader_reads_and_cannot_write(backend, target):
    head = apply(backend, step(Head("c"), b"1"))
    with closing(open_backend(target, readonly=True)) as reader:
        assert reader.head("c") == head
        with refused("READ_ONLY"):
            reader.commit([step(head, b"2")])
        with refused("READ_ONLY"):
            reader.delete(head)
    assert backend.head("c") == head


def test_many_can_create_a_store_at_once(target):
    def create(n):
        with closing(open_backend(target, readonly=False)) as backend:
            return apply(backend, step(Head(f"c{n}"), b"1"))

    with ThreadPoolExecutor(8) as threads:
        heads = set(threads.map(create, range(8)))
    with closing(open_backend(target, readonly=True)) as backend:
        assert {head for head, _ in backend.heads()} == heads and len(heads) == 8


def test_a_closed_back_end_says_so(backend):
    backend.close()
    with refused("STORE_CLOSED"):
        backend.head("c")


def catalogued(backend, id, *times, owner=None, labels=(), after=0, head=None):
    """Commit an event for each time, and give the entry that has a call for each."""
    head = apply(backend, step(head or Head(id), *[b"1"] * len(times), owner=owner, updated=times[-1]))
    calls = [
        Tally(CALLS, n, time, f"{n}-a", "call", "complete", "m", "reply", 1, 10)
        for n, time in enumerate(times, after + 1)
    ]
    return Entry(head, after, dict(labels), calls)


def listed(catalog, **selection):
    return [
        (id, tally.time)
        for id, _, tally in catalog.page(CALLS, Selection(**selection), (), None, (99, 0, 0), 9)
    ]


def test_the_catalog_selects_by_owner_labels_and_time(backend):
    catalog = backend.catalog
    entries = [catalogued(backend, "a", 1, 3, owner="ö", labels={"t": "x"}), catalogued(backend, "b", 2)]
    assert catalog.behind() == [(entry.head, 0) for entry in entries]
    catalog.fill(entries)
    assert catalog.behind() == []
    assert listed(catalog) == [("a", 3), ("b", 2), ("a", 1)]
    assert listed(catalog, owner="ö", labels={"t": "x"}, until=3) == [("a", 1)]
    assert listed(catalog, labels={"t": None}) == [("b", 2)]
    assert catalog.labelled(catalog.term("t", "x"), (4, ""), 9) == [(3, "a")]
    assert [head.id for head, _ in backend.heads(ids=["a", "z"])] == ["a"] and backend.heads(ids=[]) == []


def test_the_catalog_passes_over_an_entry_that_is_outdated_or_erased(backend):
    catalog = backend.catalog
    old = catalogued(backend, "c", 1, labels={"t": "old"})
    new = catalogued(backend, "c", 2, labels={"t": "new"}, after=1, head=old.head)
    catalog.fill([old])
    assert catalog.behind() == [(new.head, 1)]
    catalog.fill([replace(new, after=0, tallies=[*old.tallies, *new.tallies]), old])
    assert (listed(catalog, labels={"t": "new"}), catalog.behind()) == ([("c", 2), ("c", 1)], [])
    [before] = catalog.changes(0, 9)
    assert backend.delete(new.head)
    catalog.fill([new], force=True)
    assert listed(catalog) == catalog.labelled(catalog.term("t", "new"), (9, ""), 9) == []
    assert [(row.id, row.position) for row in catalog.changes(before.number, 9)] == [("c", 0)]
