"""A reply as it streams: assembled in memory, and saved beside the log a few times a second."""

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.commands.settling import is_running
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Tracked
from turnlog.engine.jobs import Job
from turnlog.formats.base import Assembler
from turnlog.log.events import CallHeader, Delta
from turnlog.log.rows import Live


class Stream(Tracked):
    def __init__(self, chat: Handle, call: CallHeader, assembler: Assembler) -> None:
        self.conversation, self.position = chat.id, call.seq
        self.assembler = assembler
        self.deltas: list[Delta] = []
        self.stopped = False
        self._chat, self._call = chat, call
        self._saved = 0
        self._saving: Job[None] | None = None

    @property
    def id(self) -> str:
        return self._call.id

    def tick(self) -> None:
        if self._saved < len(self.deltas) and not self.stopped and (not self._saving or self._saving.done):
            self._saving = self._chat.start(self._save)

    def save(self) -> None:
        self._chat.write_unbatched(self._save)

    def release(self) -> None:
        self.stop()  # so that the next chunk hears that the store is closed
        self.save()

    def stop(self) -> None:
        self.stopped = True

    def _save(self, batch: Batch) -> None:
        first, last = self._saved, len(self.deltas)
        if not is_running(batch.state, self._call):
            self.stopped = self.stopped or batch.position >= self.position or not batch.log.head.key
        elif first < last:
            # A row is numbered by its first delta, so a stretch that is saved twice is never repeated.
            batch.live.append(Live(self.position, first + 1, values.encode(self.deltas[first:last])))
            batch.on_commit.append(lambda: setattr(self, "_saved", last))
