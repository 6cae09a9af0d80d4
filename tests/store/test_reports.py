"""Calls, failures and usage across conversations, from the catalog and, read-only, from the logs."""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.postgres import sql
from tests.scripted import asks, assistant, refused, user
from tests.tampering import Tables
from turnlog import Compaction, LayeredCompactor, Message, Price, Redacted, Store, Usage, prices
from turnlog.importers import ImportedMessage

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
OWN = {"ours": Price(input=1, output=2)}


def spend(chat, model="ours", prompt=100, output=10):
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    with chat.turn("Hi") as turn, turn.call(model=model) as call:
        call.complete({"choices": [{"message": assistant("Hello")}], "usage": usage})
    return call


def fail(chat, text="boom"):
    with suppress(ValueError), chat.turn("Hi") as turn, turn.call(model="ours") as call:
        raise ValueError(text)
    return turn, call


@pytest.fixture
def now():
    return [START]


@pytest.fixture
def store(target, now):
    def clock():
        now[0] += timedelta(milliseconds=1)
        return now[0].timestamp()

    with Store(target, clock=clock) as store:
        yield store


@pytest.fixture(params=["writable", "readonly", "readonly, partly catalogued"])
def reader(request, store, target, now):
    """Three conversations: a call of each on one day, and a call of `a` and a failure of `b` on the next."""
    for id, owner, labels in [
        ("a", "ada", {"tenant": "acme"}),
        ("b", "ada", {"tenant": "bolt"}),
        ("c", "cy", {}),
    ]:
        chat = store.conversation(id, owner=owner)
        spend(chat, "gpt-4o" if id == "c" else "ours")
        chat.update(labels=labels)
    if request.param != "readonly":
        store.usage()
    now[0] += timedelta(1)
    spend(store.conversation("a"), prompt=300)
    fail(store.conversation("b"))
    with Store(target, readonly=request.param != "writable") as reader:
        yield reader


def groups(rows):
    return [(*row.group.values(), row.calls, row.usage.input_tokens) for row in rows]


def test_usage_by_any_groups(reader):
    assert groups(reader.usage()) == [(5, 600)]
    assert groups(reader.usage(by=["model"])) == [("gpt-4o", 1, 100), ("ours", 4, 500)]
    assert groups(reader.usage(by=["day", "owner", "label:tenant"])) == [
        ("2026-03-01", "ada", "acme", 1, 100),
        ("2026-03-01", "ada", "bolt", 1, 100),
        ("2026-03-01", "cy", None, 1, 100),
        ("2026-03-02", "ada", "acme", 1, 300),
        ("2026-03-02", "ada", "bolt", 1, 0),
    ]
    assert groups(reader.usage(by=["month", "purpose"], owner="cy")) == [("2026-03", "reply", 1, 100)]
    assert reader.usage()[0].usage == reader.stats().usage


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({}, "bacba"),
        ({"owner": "ada"}, "baba"),
        ({"labels": {"tenant": "acme"}}, "aa"),
        ({"labels": {"tenant": None}}, "c"),
        ({"labels": {"tenant": "bolt", "hold": None}, "owner": "ada"}, "bb"),
        ({"labels": {"tenant": "bolt"}, "owner": "cy"}, ""),
        ({"since": START + timedelta(hours=1)}, "ba"),
        ({"until": START + timedelta(hours=1), "owner": "ada"}, "ba"),
    ],
)
def test_calls_and_usage_take_the_same_words(reader, words, expected):
    paged = []
    while page := reader.calls(**words, limit=2, after=paged[-1] if paged else None):
        paged += page
    assert paged == reader.calls(**words)
    assert "".join(call.conversation for call in paged) == expected
    by_chat = {row.group["conversation"]: row.calls for row in reader.usage(by=["conversation"], **words)}
    assert by_chat == {id: expected.count(id) for id in expected}


def test_an_unknown_price_is_none_and_the_users_own_counts(reader):
    known, unknown = reader.usage(by=["model"])
    assert (known.cost, unknown.cost, reader.usage()[0].cost) == (pytest.approx(0.00035), None, None)
    assert reader.usage(prices=OWN)[0].cost == pytest.approx(0.00035 + 0.00056)
    assert [call.cost for call in reader.calls(labels={"tenant": "acme"}, prices=OWN)] == [0.00032, 0.00012]


def test_failures_say_where(reader):
    found = reader.failures(labels={"tenant": "bolt"})
    assert [(f.conversation, f.kind, f.code, f.message) for f in found] == [
        ("b", kind, "ValueError", "boom") for kind in ("turn", "call")
    ]
    assert reader.failures(kind="call") == reader.failures(after=found[0].cursor) == found[1:]
    assert found[1].id == reader.conversation("b").calls()[-1].id
    assert reader.failures(owner="cy") == reader.failures(until=START + timedelta(hours=1)) == []
    assert [info.id for info in reader.conversations(labels={"tenant": "bolt"})] == ["b"]


def test_a_sum_costs_what_its_calls_cost_across_tiers_and_hours(store, now):
    chat = store.conversation("c")
    for model in ("claude-sonnet-4-5", "deepseek-chat"):
        for prompt in (150_000, 150_000, 250_000):
            spend(chat, model, prompt)
            now[0] += timedelta(hours=3)
    assert prices.varies_by_hour("deepseek-chat")
    for row in store.usage(by=["model"]):
        costs = [call.cost for call in store.calls() if call.model == row.group["model"]]
        assert row.cost == pytest.approx(sum(costs))


def test_a_call_that_was_catalogued_while_it_ran_is_counted_once(store):
    with store.conversation("c", owner="ada").turn("Hi") as turn, turn.call(model="ours") as call:
        assert [c.status for c in store.calls(owner="ada")] == ["running"]
        call.complete(
            {"model": "served", "choices": [{"message": assistant("!")}], "usage": {"prompt_tokens": 7}}
        )
    assert [(c.id, c.status, c.model, c.usage) for c in store.calls(owner="ada")] == [
        (call.id, "complete", "served", Usage(7))
    ]


def test_calls_follow_their_conversations_labels(store):
    chat = store.conversation("c")
    spend(chat)
    for tenant, other in [("acme", "bolt"), ("bolt", "acme")]:
        chat.update(labels={"tenant": tenant})
        assert len(store.calls(labels={"tenant": tenant})) == 1
        assert store.calls(labels={"tenant": other}) == store.conversations(labels={"tenant": other}) == []


def test_what_a_fork_copied_is_not_counted_again(store):
    chat = store.conversation("c")
    spend(chat)
    fail(chat)
    spend(chat.fork("d"), prompt=5)
    assert groups(store.usage(by=["conversation"])) == [("c", 2, 100), ("d", 1, 5)]
    assert {failure.conversation for failure in store.failures()} == {"c"}


def test_an_imported_reply_that_grew_counts_once(store):
    for text, tokens in [("one", 1), ("one two", 2)]:
        reply = Message.of(assistant(text), metadata={"model": "ours"})
        store.conversation("c").ingest([ImportedMessage("1", reply, usage=Usage(tokens), growing=True)])
        assert groups(store.usage(by=["model"])) == [("ours", 1, tokens)]


def test_failed_tools_and_compactions_and_those_that_fell_back(store):
    def broken(*arguments):
        raise ValueError("no summary")

    chat = store.conversation("c")
    with chat.turn("Hi") as turn:
        with turn.call() as call:
            call.complete(asks("a"))
        with suppress(KeyError), turn.tool(call.tool_calls[0]):
            raise KeyError("lost")
    chat.append([say("word " * 200) for _ in range(20) for say in (user, assistant)])
    for compactor in (broken, LayeredCompactor(max_tokens=2000, summarize=broken).compact):
        chat.set_compaction(Compaction(compactor, triggers=()))
        with suppress(ValueError):
            chat.compact()
    found = [(f.kind, f.code) for f in store.failures() if f.kind != "call"]
    assert found == [("compaction", "FELL_BACK"), ("compaction", "ValueError"), ("tool", "KeyError")]
    assert store.usage()[0].calls == chat.stats().calls


def test_work_whose_worker_died_is_a_failure_before_and_after_it_is_settled(store, target):
    with Store(target, lease=0.01) as worker:
        turn = worker.conversation("c").turn("Hi").__enter__()
    time.sleep(0.02)
    for _ in range(2):
        assert [(f.id, f.kind, f.code) for f in store.failures()] == [(turn.id, "turn", "INTERRUPTED")]
        assert store.failures(owner="bob") == []
        store.conversation("c").append(user("Hello?"))


def catalog_rows(target):
    tables = Tables(target)
    prefix = "turnlog_" if "://" in target else ""
    return [tables.run(f"SELECT * FROM {prefix}{name}") for name in ("tallies", "labels", "labelled_tallies")]


def test_the_catalog_holds_no_text_and_erasure_empties_it(store, target):
    chat = store.conversation("c", owner="owner-secret")
    chat.update(labels={"name-secret": "value-secret"})
    turn, _ = fail(chat, "error-secret")
    assert {f.message for f in store.failures()} == {"error-secret"}
    assert all(catalog_rows(target)) and "secret" not in str(catalog_rows(target))
    chat.redact(turn.id)
    assert {(f.code, f.message) for f in store.failures()} == {("REDACTED", "")}
    store.erase(labels={"name-secret": "value-secret"})
    assert catalog_rows(target) == [[], [], []]
    assert store.failures() == store.usage() == []
    if "://" not in target:
        files = b"".join(path.read_bytes() for path in Path(target).parent.iterdir())
        assert b"value-secret" not in files and b"error-secret" not in files


def test_reindex_builds_the_catalog_again(store, target):
    chat = store.conversation("c", owner="ada")
    spend(chat)
    fail(chat)
    before = store.calls(owner="ada"), store.failures(), catalog_rows(target)
    Tables(target).run(f"DELETE FROM {'turnlog_' if '://' in target else ''}tallies")
    assert store.calls() == []
    store.reindex()
    assert (store.calls(owner="ada"), store.failures()) == before[:2]


@pytest.mark.parametrize("readonly", [True, False])
def test_format_1_is_covered(tmp_path, readonly):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures/format-1.sqlite", tmp_path)
    with Store(path, readonly=readonly) as store:
        chats = [store.conversation(info.id) for info in store.conversations()]
        asked = {(chat.id, call.id): chat for chat in chats for call in chat.calls()}
        compared = 0
        for call in store.calls():
            with suppress(KeyError, Redacted):
                assert call.model == asked[call.conversation, call.id].replay(call.id).get("model")
                compared += call.model is not None
        assert compared and store.failures()
        assert {change.conversation for change in store.changes(timeout=0)} == {chat.id for chat in chats}


def test_bad_arguments_are_refused(store):
    for method, arguments in [
        (store.calls, {"after": "nonsense"}),
        (store.calls, {"owner": None}),
        (store.calls, {"limit": 0}),
        (store.failures, {"kind": "'"}),
        (store.failures, {"since": "yesterday"}),
        (store.usage, {"by": ["colour"]}),
        (store.usage, {"by": ["label:"]}),
        (store.usage, {"by": None}),
        (store.usage, {"labels": {}}),
        (store.usage, {"prices": {"m": 1}}),
    ]:
        with refused("INVALID_OPTIONS"):
            method(**arguments)


def test_encrypting_a_store_keys_its_labels(target):
    with Store(target) as store:
        store.conversation("c").update(labels={"tenant": "acme"})
        spend(store.conversation("c"))
        [change] = store.changes(timeout=0)
    before = catalog_rows(target)[1]
    with Store(target, encryption_key=bytes(32)) as store:
        assert catalog_rows(target)[1] != before
        assert groups(store.usage(by=["label:tenant"], labels={"tenant": "acme"})) == [("acme", 1, 100)]
        assert [info.id for info in store.conversations(labels={"tenant": "acme"})] == ["c"]
        assert list(store.changes(change.cursor, timeout=0)) == []


def test_a_role_that_may_only_read_gets_the_same_reports(postgres):
    target = postgres.schema()
    with Store(target) as store:
        spend(store.conversation("c"))
        store.conversation("gone").append(user("hello"))
        store.erase(conversation="gone")
    [(schema,)] = sql(target, "SELECT current_schema()")
    sql(
        target,
        f"""CREATE ROLE {schema}_reader; GRANT USAGE ON SCHEMA {schema} TO {schema}_reader;
            GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}_reader""",
    )
    with Store(f"{target}%20-crole%3D{schema}_reader") as store:
        assert groups(store.usage()) == [(1, 100)]
        assert [(c.conversation, c.erased) for c in store.changes(timeout=0)] == [
            ("gone", True),
            ("c", False),
        ]
