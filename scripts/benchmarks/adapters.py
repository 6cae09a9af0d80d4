"""The CPU that turnlog adds to a framework's turn, beside what that framework's own store adds.

Each framework has a module, `adapter_NAME.py`, with a `TITLE` and a context manager, `sides`.
A turn is a question, a tool call, its result and the answer, from a model that answers at once.
"""

import gc
import importlib
import pkgutil
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import Workload, figure, interleaved, table

MESSAGES = 1_000
TIMES = 3
Turn = Callable[[], Awaitable[object]]


class Sides(NamedTuple):
    """The next turn of a conversation of `MESSAGES` messages, kept in each of three ways."""

    plain: Turn  # in a list
    rival: Turn
    turnlog: Turn


def _cpu(turn: Turn) -> Callable[[], Awaitable[float]]:
    async def measure() -> float:
        """The median of a few turns, in milliseconds of all threads."""
        gc.collect()
        taken = []
        for _ in range(TIMES):
            start = time.process_time()
            await turn()
            taken.append(time.process_time() - start)
        return statistics.median(taken) * 1000

    return measure


async def run(new_file: Callable[[], Path], work: Workload, rounds: int, only: list[str]) -> None:
    rows = []
    for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
        name = found.name.removeprefix("adapter_")
        if name == found.name or (only and name not in only):
            continue
        module = importlib.import_module(f"benchmarks.{found.name}")
        async with module.sides(new_file, work) as sides:
            for turn in sides:
                await turn()
            taken = await interleaved({side: _cpu(turn) for side, turn in sides._asdict().items()}, rounds)
        rival, ours = taken["rival"] - taken["plain"], taken["turnlog"] - taken["plain"]
        rows.append([module.TITLE, *map(figure, (taken["plain"], rival, ours)), f"{rival / ours:.1f}×"])
    header = ["With no store, ms", "The rival adds, ms", "turnlog adds, ms", "Ratio"]
    table([f"CPU of a turn at {MESSAGES:,} messages", *header], rows)
