"""Times turnlog beside its peers, interleaved in one run, and prints Markdown tables.

pip install -e ".[bench]"
python scripts/bench.py [sqlite] [wire] [server] [busy] [growth] [erasure] [files] [encryption]
    [postgres] [citus] [features] [store] [inspector] [compaction] [adapters]
"""

import argparse
import asyncio
import compileall
import gc
import itertools
import os
import platform
import sqlite3
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from benchmarks import against_peers, files, growth
from benchmarks.against_peers import Race
from benchmarks.stores import ON_SQLITE
from benchmarks.workload import Workload, busy_thread

import turnlog

PARTS = (
    "sqlite",
    "store",
    "inspector",
    "wire",
    "recording",
    "adapters",
    "server",
    "busy",
    "growth",
    "erasure",
    "files",
    "encryption",
    "postgres",
    "citus",
    "features",
    "compaction",
)
PEERS = ("openai-agents", "eventsourcing", "langgraph-checkpoint-postgres")


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: sqlite growth")
    parser.add_argument(
        "--conversations", type=int, default=10_000, help="of the larger store, in `store` and `inspector`"
    )
    parser.add_argument("--frameworks", nargs="+", default=[], help="of `adapters`; default: all")
    parser.add_argument("--citus", metavar="URL", help="a superuser's, on the coordinator, for `citus`")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--corpus", type=Path, help='JSON Lines of {"messages": [...]} to take the text from')
    parser.add_argument("--folder", help="where the files go, which decides the disk that is synced")
    parser.add_argument(
        "--megabytes", type=int, nargs="+", default=[20, 200], help="the sizes of the stores to erase from"
    )
    parser.add_argument(
        "--logs", type=Path, default=Path(__file__).parents[2] / "shared/corpus", help="for `compaction`"
    )
    options = parser.parse_args()
    parts = options.parts or ["sqlite", "growth"]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    if "citus" in parts and not options.citus:
        parser.error("the part citus needs --citus URL")
    compileall.compile_dir(Path(turnlog.__file__).parent, quiet=1)  # as installing a wheel does
    work = Workload(options.corpus)
    gc.freeze()  # or whoever is being timed pays for collections that walk every peer's modules
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version},",
        end=" ",
    )
    print(", ".join(f"{name} {version(name)}" for name in PEERS), end="\n\n")

    with ExitStack() as stack:
        folder, numbers = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder))),
            itertools.count(),
        )
        targets = {"SQLite": lambda: folder / f"{next(numbers)}.db"}
        if {"postgres", "citus", "files", "encryption", "server", "features", "store", "inspector"} & set(
            parts
        ):
            sys.path.append(str(Path(__file__).parents[1]))
            from tests.postgres import Server

            server = stack.enter_context(Server())
            targets["PostgreSQL"] = lambda: server.url(server.database())
        for part in parts:
            print(f"## {part}\n")
            if part == "growth":
                await growth.run(targets["SQLite"], work, options.rounds)
            elif part == "server":
                from benchmarks import busy_server

                await busy_server.run(targets, work)
            elif part == "files":
                files.space_and_memory(targets)
            elif part == "encryption":
                await files.cost_of_a_key(targets, work, options.rounds)
            elif part == "erasure":
                from benchmarks import erasure

                erasure.run(targets["SQLite"], work, options.megabytes)
            elif part == "wire":
                from benchmarks import end_to_end

                await end_to_end.run(targets["SQLite"], work, options.rounds)
            elif part == "compaction":
                from benchmarks import compaction

                compaction.run(options.logs)
            elif part == "recording":
                from benchmarks import recording

                await recording.run(targets["SQLite"], work, options.rounds)
            elif part == "adapters":
                from benchmarks import adapters

                await adapters.run(targets["SQLite"], work, options.rounds, options.frameworks)
            elif part == "store":
                from benchmarks import whole_store

                whole_store.run(targets, options.conversations)
            elif part == "inspector":
                from benchmarks import inspector

                inspector.run(targets, options.conversations)
            elif part == "features":
                from benchmarks import features

                await features.run(targets, work, folder)
            elif part == "citus":
                from benchmarks import citus

                await citus.run(targets["PostgreSQL"], options.citus, work, options.rounds)
            elif part == "postgres":
                from benchmarks.postgres import ON_POSTGRES

                race = Race(ON_POSTGRES, targets["PostgreSQL"], work, options.rounds)
                await against_peers.main_rows(race)
                race.show()
            else:
                race = Race(ON_SQLITE, targets["SQLite"], work, options.rounds)
                if part == "busy":
                    race.times, race.rounds = 3, 1
                    with busy_thread():
                        await against_peers.main_rows(race)
                        await race.row("Cold context, 1,000 messages, ms", race.cold, 1000)
                else:
                    await against_peers.main_rows(race)
                    await against_peers.sqlite_rows(race)
                race.show()


if __name__ == "__main__":
    asyncio.run(main())
