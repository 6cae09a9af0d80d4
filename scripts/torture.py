"""Tries to break a store, on both back ends, and prints what it did. It stops a part at its first failure.

python scripts/torture.py [PART...] [--on sqlite] [--rounds 20] [--seed 7] [--minutes 5] [--files] [--key]

A failure names its seed. Rounds with threads or kills depend on timing too, so may need several tries.
"""

import argparse
import itertools
import logging
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.faults.options import use_files, use_key
from tests.faults.parts import PARTS
from tests.postgres import any_server

BACK_ENDS = ("sqlite", "postgres")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--on", choices=BACK_ENDS, help="only this back end")
    parser.add_argument("--rounds", type=int, help="of each part on each back end; default: the long run")
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--minutes", type=float, default=30, help="for each part on each back end, at most")
    parser.add_argument("--files", action="store_true", help="put a shared file in users' messages")
    parser.add_argument("--key", action="store_true", help="encrypt every store")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    logging.getLogger("turnlog").setLevel(logging.ERROR)  # it rightly warns of every fault
    if options.files:
        use_files()
    if options.key:
        use_key()

    failed = False
    for name, back_end in itertools.product(
        options.parts or PARTS, [options.on] if options.on else BACK_ENDS
    ):
        part = PARTS[name]
        if back_end == "postgres" and not part.on_postgres:
            continue
        try:
            with targets(back_end) as new_target:
                rounds = seeds(options.seed, options.rounds or part.long, options.minutes)
                counts = part.play(new_target, rounds)
            outcome = "; ".join(f"{what}: {count:,}" for what, count in counts.items())
        except Exception:
            failed, outcome = True, f"FAILED\n{traceback.format_exc()}"
        print(f"{name} on {back_end}: {outcome}", flush=True)
    return int(failed)


def seeds(first: int, count: int, minutes: float) -> Iterator[int]:
    deadline = time.monotonic() + 60 * minutes
    for seed in range(first, first + count):
        if time.monotonic() > deadline:
            print(f"out of time after {seed - first:,} of {count:,} rounds")
            return
        yield seed


@contextmanager
def targets(back_end: str) -> Iterator[Callable[[], str]]:
    if back_end == "postgres":
        with any_server(fsync="off") as server:  # only clients are killed, never the machine
            yield server.schema
    else:
        with tempfile.TemporaryDirectory() as folder:
            numbers = itertools.count()
            yield lambda: f"{folder}/{next(numbers)}.db"


if __name__ == "__main__":
    sys.exit(main())
