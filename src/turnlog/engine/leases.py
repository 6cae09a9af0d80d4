"""Keeping work alive while this process runs it, and settling it when its worker could not."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnlog.commands import live_rows
from turnlog.commands.batch import Batch
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.log.events import WorkHeader
from turnlog.log.lifecycle import Claim
from turnlog.projections.state import State


class Lease(Tracked):
    """Renews the lease of a turn, a manual compaction or a side call, for as long as this process runs it."""

    def __init__(self, chat: Handle, claim: Claim[Any]) -> None:
        self.conversation, self.position = chat.id, claim.work.seq
        self._chat, self._claim = chat, claim
        self._work: WorkHeader = claim.work
        self._renewed = time.monotonic()
        self._renewing: Job[bool] | None = None

    @property
    def id(self) -> str:
        return self._work.id

    def tick(self) -> None:
        due = time.monotonic() - self._renewed >= self._chat.engine.lease / 4 > 0
        if due and (self._renewing is None or self._renewing.done):
            self._renewing = self._chat.start(self._renew, self._after_renewal, needs_context=False)

    def release(self) -> None:
        self._chat.write_unbatched(self._renew)  # the lease of a store that is closing is 0

    def _renew(self, batch: Batch) -> bool:
        return live_rows.renew_lease(batch, self._claim, self._chat.engine.lease)

    def _after_renewal(self, is_over: bool, state: State) -> None:
        self._renewed = time.monotonic()
        if is_over:
            self._chat.engine.heartbeat.drop(self)


class PendingSettlement(Tracked):
    """Work that its worker could not settle, or that may have begun though its worker got an error.

    It is settled in the background, so that the conversation need not wait for a lease to run out.
    `settle` returns false while a commit that was cut off may yet arrive, and is then tried again.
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
