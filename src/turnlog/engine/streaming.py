"""A reply as it streams: assembled in memory, and saved beside the log a few times a second."""

import time
from collections.abc import Callable

from turnlog.commands import live_rows
from turnlog.commands.batch import Batch
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.formats.base import Assembler
from turnlog.log.events import CallHeader, Delta
from turnlog.projections.state import State

_CHECK_EVERY = 0.5  # seconds of silence after which a stream asks whether it was stopped from elsewhere


class Stream(Tracked):
    def __init__(self, chat: Handle, call: CallHeader, assembler: Assembler) -> None:
        self.conversation, self.position = chat.id, call.seq
        self.assembler = assembler
        self.deltas: list[Delta] = []
        self.stopped = False
        self.interrupt: Callable[[], None] | None = None  # ends a wait for the next chunk, from any thread
        self._checked = time.monotonic()
        self._chat, self._call = chat, call
        self._saved = 0
        self._saving: Job[tuple[bool, int]] | None = None

    @property
    def id(self) -> str:
        return self._call.id

    def tick(self) -> None:
        now = time.monotonic()
        is_due = self._saved < len(self.deltas) or (self.interrupt and now - self._checked >= _CHECK_EVERY)
        if is_due and not self.stopped and (not self._saving or self._saving.done):
            self._checked = now
            self._saving = self._chat.start(self._save, self._after_save, needs_context=False)

    def save(self) -> None:
        self._chat.write_unbatched(self._save, self._after_save)

    def release(self) -> None:
        self.stop()  # so that the next chunk hears that the store is closed
        self.save()

    def stop(self) -> None:
        self.stopped = True
        if self.interrupt:
            self.interrupt()

    def _save(self, batch: Batch) -> tuple[bool, int]:
        """What to save is chosen as this runs, so a delayed save never shortens a newer row."""
        first, last = self._saved, len(self.deltas)
        return live_rows.save_text(batch, self._call, first, self.deltas[first:last]), last

    def _after_save(self, outcome: tuple[bool, int], state: State) -> None:
        is_over, self._saved = outcome
        if is_over:
            self.stop()
