"""Erasing and redacting in a small and a large SQLite store, while another process takes turns."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.against_peers import NewTarget
from benchmarks.workload import Workload, figure, table
from turnlog import Store

MESSAGES = 100  # in each chat
TIMES = 15  # of each kind of erasure, over all rounds
ROUNDS = 3
Span = tuple[float, float]


def run(new_target: NewTarget, work: Workload, megabytes: Sequence[int]) -> None:
    with ExitStack() as stack:
        paths = [Path(new_target()) for _ in megabytes]
        stores = [stack.enter_context(Store(path)) for path in paths]
        chats = [_fill(*given, work, size) for *given, size in zip(stores, paths, megabytes, strict=True)]
        taken: list[list[dict[str, float]]] = [[] for _ in megabytes]
        for number in range(ROUNDS):  # the stores take turns, so that drift hits all alike
            for store, path, count, rounds in zip(stores, paths, chats, taken, strict=True):
                ids = [f"c{n * count // (2 * TIMES)}" for n in range(number, 2 * TIMES, ROUNDS)]
                rounds.append(_measure(store, path, ids))
        rows = {title: [statistics.median(r[title] for r in one) for one in taken] for title in taken[0][0]}
        rows["Vacuum, ms"] = [_median([_span(store.vacuum)]) for store in stores]
    table(
        ["Work", *(f"{size:,} MB" for size in megabytes), "Largest to smallest"],
        [[title, *map(figure, cells), f"{cells[-1] / cells[0]:.2f}"] for title, cells in rows.items()],
    )


def _measure(store: Store, path: Path, ids: list[str]) -> dict[str, float]:
    """Redact a message in half of these chats, and erase the others."""
    chats = [store.conversation(id) for id in ids[::2]]
    messages = [(chat, chat.history()[MESSAGES // 2].id) for chat in chats]
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    load = context.Process(target=_take_turns, args=(path, there), daemon=True)
    load.start()
    here.recv()
    spans = {
        "Redact a message": [_span(chat.redact, id) for chat, id in messages],
        "Erase a chat": [_span(store.erase, conversation=id) for id in ids[1::2]],
    }
    here.send("stop")
    turns = here.recv()
    load.join()
    figures = {}
    for title, taken in spans.items():
        figures[f"{title}, ms"] = _median(taken)
        figures[f"{title}: the slowest turn beside it, ms"] = _median([_slowest(turns, s) for s in taken])
    return figures


def _fill(store: Store, path: Path, work: Workload, megabytes: int) -> int:
    """Add indexed chats until the file is that large, and give their number."""
    chats, turns = 0, MESSAGES // 4
    while chats < 2 * TIMES or path.stat().st_size < megabytes * 10**6:
        messages = [message for n in range(turns) for message in work.turn(chats * turns + n)]
        store.conversation(f"c{chats}", owner=f"u{chats // 10}").append(messages)
        if (chats := chats + 1) % 10 == 0:
            store.search("unheard", owner=f"u{chats // 10 - 1}")
    return chats


def _take_turns(path: Path, pipe: Connection) -> None:
    def take_turn() -> None:
        with store.conversation(f"load{len(turns) // 20}").turn("And?") as turn, turn.call(model="m") as call:
            call.complete("That is all.")

    turns: list[Span] = []
    with Store(path) as store:
        take_turn()
        pipe.send("ready")
        while not pipe.poll():
            turns.append(_span(take_turn, pause=0.002))
    pipe.send(turns)


def _span(work: Callable[..., object], *given: object, pause: float = 0.05, **named: object) -> Span:
    time.sleep(pause)
    began = time.monotonic()
    work(*given, **named)
    return began, time.monotonic()


def _slowest(turns: list[Span], beside: Span) -> Span:
    overlapping = [turn for turn in turns if turn[0] < beside[1] and turn[1] > beside[0]]
    return max(overlapping, key=lambda turn: turn[1] - turn[0], default=(0, 0))


def _median(spans: list[Span]) -> float:
    return statistics.median(end - began for began, end in spans) * 1000
