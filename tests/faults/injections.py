"""An error, an outage or a cancellation at each storage step of a walk through the whole API."""

import asyncio
import random
import threading
from collections import Counter
from functools import partial
from itertools import islice

import anyio
import trio

from tests.faults.scenario import Scenario
from tests.faults.support import LONG_LEASE, allowing, noting
from turnlog import AsyncStore, Store, TurnlogError
from turnlog.storage import open_backend
from turnlog.storage.contract import Backend

MODES = (
    *(("sync", fault) for fault in ("error", "outage", "cancel")),
    *((api, fault) for api in ("asyncio", "trio") for fault in ("error", "cancel")),
)
_WRITES = ("commit", "delete", "repair_head", "purge_erased")


class Saboteur:
    """Counts a back end's steps, and strikes at one. A write is two steps: before it, and after it."""

    def __init__(self, at, *, lasting=False):
        self.at, self.lasting = at, lasting
        self.steps, self.struck = [], False

    def attach(self, backend, strike, thread=None):
        def step(name):
            if self.at is not None and thread in (None, threading.current_thread()):
                self.steps.append(name)
                if len(self.steps) > self.at and (self.lasting or not self.struck):
                    self.struck = True
                    strike()

        def stepping(name, method, *args, **kwargs):
            step(name)
            value = method(*args, **kwargs)
            if name in _WRITES:
                step(f"after {name}")
            return value

        for name in {*Backend.__abstractmethods__, "live_from"} - {"close"}:
            setattr(backend, name, partial(stepping, name, getattr(backend, name)))

    def leave(self):
        self.at = None


def _fail():
    raise TurnlogError("STORAGE_FAILED", "injected")


def _interrupt():
    raise KeyboardInterrupt


def run(new_target, seeds, modes=MODES):
    """Round `n` of each mode strikes the `n`th of the steps, writes first. Ends when all are struck."""
    counts = Counter()
    target = new_target()
    with Store(target) as other:
        steps = _blocking(target, other, "error", Saboteur(10**9), Scenario("whole"), Counter()).steps
        order = random.Random(0).sample(range(len(steps)), len(steps))
        order.sort(key=lambda at: "commit" not in steps[at])
        for seed in islice(seeds, len(order)):
            at = order[seed % len(order)]
            for api, fault in modes:
                play = _blocking if api == "sync" else partial(anyio.run, _asynchronous, backend=api)
                with noting(f"{api}, {fault} at step {at}, {steps[at]}"):
                    saboteur = Saboteur(at, lasting=fault == "outage")
                    play(target, other, fault, saboteur, Scenario(f"{api}-{fault}-{at}"), counts)
                counts[f"{api} {fault}"] += saboteur.struck
            counts[f"of {len(steps)} steps"] += 1
    return counts


def _blocking(target, other, fault, saboteur, scenario, counts):
    backend = open_backend(target, readonly=False)
    with Store(backend, lease=LONG_LEASE) as store:
        strike = (_interrupt, threading.current_thread()) if fault == "cancel" else (_fail,)
        saboteur.attach(backend, *strike)
        try:
            with allowing(counts, "STORAGE_FAILED"):
                scenario.play_blocking(store)
        except KeyboardInterrupt:
            assert fault == "cancel" and saboteur.struck
        else:
            assert fault != "cancel" or not saboteur.struck, "the interrupt was swallowed"
        saboteur.leave()
        scenario.check(other)  # while the store that was struck is still open
        assert store.conversation(scenario.name).position() == 0
    return saboteur


async def _asynchronous(target, other, fault, saboteur, scenario, counts):
    backend = open_backend(target, readonly=False)
    async with AsyncStore(backend, lease=LONG_LEASE) as store:
        if fault == "cancel":
            await _cancelling(store, backend, saboteur, scenario)
            assert not (saboteur.struck and scenario.finished), "the cancellation was swallowed"
        else:
            saboteur.attach(backend, _fail)
            with allowing(counts, "STORAGE_FAILED"):
                await scenario.play(store)
        saboteur.leave()
        scenario.check(other)
        assert await store.conversation(scenario.name).position() == 0


async def _cancelling(store, backend, saboteur, scenario):
    """Cancel as each library's users do, while the storage step is under way."""
    delivered = threading.Event()

    def strike(call_soon, cancel):
        call_soon(lambda: (cancel(), delivered.set()))
        delivered.wait(5)

    if trio.lowlevel.in_trio_run():
        with trio.CancelScope() as scope:
            call_soon = trio.lowlevel.current_trio_token().run_sync_soon
            saboteur.attach(backend, partial(strike, call_soon, scope.cancel))
            await scenario.play(store)
    else:
        task = asyncio.create_task(scenario.play(store))
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
        saboteur.attach(backend, partial(strike, call_soon, task.cancel))
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None
