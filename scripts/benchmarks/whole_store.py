"""Pages, usage and a turn, as the store grows from 1,000 conversations to many."""

import os
import sqlite3
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec.structs import replace

from turnlog import Failure, Store, Usage, values
from turnlog.log.events import GENESIS, CallHeader, Details, Origin, Outcome, UpdateHeader
from turnlog.log.rows import Commit, Head, advanced
from turnlog.storage import open_backend

SMALL, CALLS, TENANTS, PAGE = 1000, 10, 20, 20
MODELS = ("gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro")
START, MONTH = datetime(2026, 3, 1, tzinfo=UTC), timedelta(30)
TENANT = {"tenant": "tenant-3"}
SUMS = ", ".join(f"sum({column})" for column in ("calls", *Usage.__struct_fields__))
BARE = f"SELECT model, {SUMS} FROM bare GROUP BY model"
PAGES = {
    "List, by label": lambda store: store.conversations(labels=TENANT, limit=PAGE),
    "List, by owner, without a label": lambda store: store.conversations(
        owner="user-3", labels={"hold": None}, limit=PAGE
    ),
    "Calls, by label": lambda store: store.calls(labels=TENANT, limit=PAGE),
    "Calls, by owner and period": lambda store: store.calls(
        owner="user-3", until=START + MONTH / 2, limit=PAGE
    ),
    "Failures, by label": lambda store: store.failures(labels=TENANT, limit=PAGE),
    "Failures, by period": lambda store: store.failures(since=START + MONTH / 2, limit=PAGE),
}


def fill(target: str, conversations: int) -> None:
    """A month of labelled conversations of ten calls, one of which failed. They hold no messages."""
    failed = values.encode(Outcome(Failure("PROVIDER_ERROR", "overloaded")))
    with closing(open_backend(target, readonly=False)) as backend:
        for first in range(0, conversations, 500):
            commits = []
            for n in range(first, min(first + 500, conversations)):
                id, now = f"c-{n}", int((START + MONTH * n / conversations).timestamp() * 1e6)
                details = Details(labels={"tenant": f"tenant-{n % TENANTS}"})
                events = [(UpdateHeader(origin=Origin(id, f"user-{n % TENANTS}")), values.encode(details))]
                for call in range(CALLS):
                    start, usage = len(events) + 1, Usage(1000 + n % 5000, 200, 500)
                    events.append((CallHeader(status="running", model=MODELS[n % len(MODELS)]), b""))
                    ending = CallHeader(start=start, usage=usage, status="complete" if call else "error")
                    events.append((ending, b"" if call else failed))
                writer, rows = backend.codec.writer(GENESIS, os.urandom), []
                for seq, (header, body) in enumerate(events, 1):
                    header.seq, header.time = seq, now + seq
                    header.id = f"{getattr(header, 'start', 0) or seq}-{n:08x}"
                    rows.append(writer.encode(header, body))
                head = advanced(Head(id), [header for header, _ in events], writer.hash)
                commits.append(Commit(replace(head, revision=1), rows))
            backend.commit(commits)


def connect(target: str):
    if "://" not in target:
        return closing(sqlite3.connect(target, isolation_level=None))
    import psycopg

    return psycopg.connect(target, autocommit=True)


def race(row: str, rounds: int, base: Callable[[], object], other: Callable[[], object]) -> None:
    """Prints the median milliseconds of each, taken in turns, and the second over the first."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for taken, run in zip(times, (base, other), strict=True):
            began = time.perf_counter()
            run()
            taken.append((time.perf_counter() - began) * 1000)
    one, two = map(statistics.median, times)
    print(f"| {row} | {one:,.2f} | {two:,.2f} | {two / one:.2f} |")


def heading(name: str, base: str, other: str) -> None:
    print(f"\n| {name}, ms | {base} | {other} | Ratio |\n|---|--:|--:|--:|")


def turn(store: Store, id: str) -> None:
    with store.conversation(id).turn("Hello") as turn, turn.call(model="gpt-4o") as call:
        call.complete({"role": "assistant", "content": "Hi"})


def run(targets: Mapping[str, Callable[[], object]], conversations: int) -> None:
    for name, new_target in targets.items():
        small, large, bare, plain = (str(new_target()) for _ in range(4))
        is_postgres = "://" in large
        fill(small, SMALL)
        fill(large, conversations)
        with Store(small) as few, Store(large) as many, connect(large) as database:
            few.usage()
            began = time.perf_counter()
            many.usage()
            print(
                f"\n{name} catalogued {conversations * CALLS:,} calls in {time.perf_counter() - began:.1f} s."
            )
            table = "turnlog_tallies" if is_postgres else "tallies"
            database.execute(f"CREATE TABLE bare AS SELECT * FROM {table} WHERE list = 1")
            for target in (small, large) if is_postgres else ():
                with connect(target) as each:
                    each.execute("VACUUM ANALYZE")  # as autovacuum soon would
            heading(name, f"{SMALL:,} conversations", f"{conversations:,}")
            for row, page in PAGES.items():
                assert len(page(few)) == len(page(many)) == PAGE
                race(row, 30, partial(page, few), partial(page, many))
            heading(name, "Bare GROUP BY", "turnlog")
            race(
                "A month's usage by model",
                5,
                lambda: database.execute(BARE).fetchall(),
                lambda: many.usage(by=["model"], since=START, until=START + MONTH),
            )
        with Store(bare) as without, Store(plain) as store, connect(bare) as database:
            for store_ in (without, store):
                store_.conversation("c").update(labels=TENANT)
            if is_postgres:
                database.execute("ALTER TABLE turnlog_conversations DROP uncatalogued, DROP catalogued")
            else:
                database.executescript("DROP TRIGGER uncatalogued_new; DROP TRIGGER uncatalogued_more")
            heading(name, "Without the catalog", "With it")
            race("A turn", 300, partial(turn, without, "c"), partial(turn, store, "c"))
    print()
