"""What files take on disk and in memory, and what a key costs a turn."""

import base64
import os
import time
import tracemalloc
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.stores import Turnlog
from benchmarks.workload import Workload, figure, interleaved, table, timed
from turnlog import Conversation, Store

Targets = Mapping[str, Callable[[], Any]]


def space_and_memory(targets: Targets) -> None:
    rows = []
    for name, new_target in targets.items():
        rows.append([f"{name}: a 10 MB file in 50 chats, times its size", f"{_shared(new_target()):.2f}"])
        rows += [[f"{name}: {what}, peak MB", figure(peak)] for what, peak in _peaks(new_target()).items()]
    table(["", "turnlog"], rows)


def _shared(target: Path | str) -> float:
    """Every fifth chat sends the file in another format, edits the next message and is forked."""
    Store(target).close()
    before, message = _bytes_on_disk(target), _attached(os.urandom(10**7))
    with Store(target) as store:
        for number in range(50):
            chat = store.conversation(f"c{number}", owner="ada")
            chat.append(message)
            if number % 5 == 0:
                _turn(chat, "Or rather?", replace=_turn(chat, "And then?"))
                chat.fork(f"fork{number}")
    return (_bytes_on_disk(target) - before) / 10**7


def _peaks(target: Path | str) -> dict[str, float]:
    with Store(target, cache_bytes=0) as store:
        chat = store.conversation("c")
        for _ in range(60):
            chat.append([_attached(os.urandom(5 * 10**6)), {"role": "assistant", "content": "Noted."}])
        reads = {
            "a page of 20 turns": partial(chat.transcript, limit=20),
            "`calls`": chat.calls,
            "`stats`": chat.stats,
            "a first search": partial(store.search, "noted"),
            "one file": partial(chat.file, chat.transcript(limit=1).turns[0].parts[0].id),
        }
        return {f"{what}, among 60 files of 5 MB": _peak(read) for what, read in reads.items()}


def _peak(read: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        read()
        return tracemalloc.get_traced_memory()[1] / 10**6
    finally:
        tracemalloc.stop()


def _attached(data: bytes) -> dict[str, Any]:
    address = "data:application/pdf;base64," + base64.b64encode(data).decode()
    return {
        "role": "user",
        "content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": address}}],
    }


def _turn(chat: Conversation, text: str, replace: str | None = None) -> str:
    with chat.turn(text, replace=replace) as turn, turn.call("anthropic", model="m") as call:
        call.complete("Done.")
    return turn.id


def _bytes_on_disk(target: Path | str) -> int:
    if isinstance(target, Path):
        return target.stat().st_size
    from tests.postgres import sql

    return sql(target, "SELECT pg_database_size(current_database())")[0][0]


async def cost_of_a_key(targets: Targets, work: Workload, rounds: int) -> None:
    rows = []
    for name, new_target in targets.items():
        for in_cpu, unit in ((False, "ms"), (True, "ms of this process's CPU")):
            measures = {
                "plain": partial(_agent_turns, new_target, work, in_cpu),
                "encrypted": partial(_agent_turns, new_target, work, in_cpu, encryption_key=os.urandom(32)),
            }
            plain, encrypted = (await interleaved(measures, rounds)).values()
            rows.append(
                [f"{name}: a turn, {unit}", figure(plain), figure(encrypted), f"{encrypted / plain:.2f}"]
            )
    table(["", "no key", "with a key", "ratio"], rows)


async def _agent_turns(new_target: Callable[[], Any], work: Workload, in_cpu: bool, **options: Any) -> float:
    """Turns of two calls and a tool, in a chat that grows to 400 messages."""
    peer, turns = Turnlog(new_target(), **options), iter(work.turns(400))
    await peer.agent_turn("c", next(turns))
    began = time.process_time()
    median = await timed(lambda: peer.agent_turn("c", next(turns)), 99)
    cpu = (time.process_time() - began) * 1000 / 99
    await peer.close()
    return cpu if in_cpu else median
