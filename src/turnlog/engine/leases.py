"""Keeping work alive while this process owns it, and settling it when its owner could not."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from turnlog.commands.batch import Batch
from turnlog.commands.settling import is_running
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.log.events import WorkHeader
from turnlog.projections.state import State


class Lease(Tracked):
    """Renews the lease of a turn, a manual compaction or a side call, for as long as this process owns it."""

    def __init__(self, chat: Handle, work: WorkHeader, holder: int = 0) -> None:
        self.conversation, self.position = chat.id, work.seq
        self._chat, self._work, self._holder = chat, work, holder
        self._renewed = time.monotonic()
        self._renewing: Job[None] | None = None

    @property
    def id(self) -> str:
        return self._work.id

    def _is_held(self, state: State) -> bool:
        return is_running(state, self._work) and self._holder in (0, state.holder)

    def tick(self) -> None:
        due = time.monotonic() - self._renewed >= self._chat.engine.lease / 4 > 0
        if due and (self._renewing is None or self._renewing.done):
            self._renewing = self._chat.start(self._renew)

    def release(self) -> None:
        self._chat.write_unbatched(self._renew)  # the lease of a store that is closing is 0

    def _renew(self, batch: Batch) -> None:
        if self._is_held(batch.state):
            batch.lease(self.position, self._chat.engine.lease)
            batch.on_commit.append(lambda: setattr(self, "_renewed", time.monotonic()))
        elif batch.position >= max(self.position, self._holder):
            self._chat.engine.heartbeat.drop(self)


class PendingSettlement(Tracked):
    """Work that its owner could not settle, or that may have begun though its owner got an error.

    It is settled in the background, so that the conversation need not wait for a lease to run out.
    `settle` tells whether that is the end of it.
    """

    def __init__(self, chat: Handle, work: WorkHeader, settle: Callable[[Batch], bool]) -> None:
        self.conversation, self.position = chat.id, work.seq
        self._chat, self._work, self._settle = chat, work, settle
        self._since = self._due = time.monotonic()
        self._trying: Job[bool] | None = None

    @property
    def id(self) -> str:
        return self._work.id

    def tick(self) -> None:
        now = time.monotonic()
        if now < self._due or (self._trying and not self._trying.done):
            return
        over = False
        with suppress(Exception):
            over = self._trying is not None and self._trying.result()
        if over or now - self._since > self._chat.engine.lease > 0:
            self._chat.engine.heartbeat.drop(self)
        else:
            self._due = now + min((now - self._since) / 4, 1)
            self._trying = self._chat.start(self._settle)

    def release(self) -> None:
        self._chat.write_unbatched(self._settle)


def warn(text: str, *args: object) -> None:
    import logging

    logging.getLogger("turnlog").warning(text, *args, exc_info=sys.exc_info()[1])
