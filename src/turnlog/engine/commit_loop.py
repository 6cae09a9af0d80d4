"""Reads and writes conversations: the cache, the owner check and the optimistic retry. It blocks.

A write is a function that looks at a conversation's state and adds events to a batch. It is run on the
cached state; if the head has moved by the time of the commit, it is run again on the new one.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from turnlog.commands.batch import Batch
from turnlog.engine.cache import Cache
from turnlog.engine.heartbeat import Heartbeat
from turnlog.engine.jobs import Job, together
from turnlog.errors import TurnlogError
from turnlog.log.rows import Commit, Head
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.storage import open_backend
from turnlog.storage.contract import Backend

T = TypeVar("T")

_MAX_CONFLICTS = 2_000
_MAX_SHARED = 512  # writes in one commit


class Write(Generic[T]):
    """A write on its way."""

    __slots__ = ("conflicts", "decide", "id", "job", "overtaken", "owner")

    def __init__(self, id: str, owner: str | None, decide: Callable[[Batch], T], job: Job[T]) -> None:
        self.id, self.owner, self.decide, self.job = id, owner, decide, job
        self.conflicts = 0
        self.overtaken: tuple[Batch, Commit, T] | None = None  # its last decision


class Engine:
    def __init__(self, target: str, *, lease: float, readonly: bool) -> None:
        self.lease = lease
        self.readonly = readonly
        self.cache = Cache()
        self.heartbeat = Heartbeat(lease)
        self._target = target
        self._backend: Backend | None = None
        self._closed = False
        self._process = os.getpid()
        self._opening = threading.Lock()
        self._queue: list[Write[Any]] = []  # a write stays here until its job is done
        self._leading = threading.Lock()
        self._rounds: dict[object, int] = {}  # the commits under way, and their threads

    @property
    def backend(self) -> Backend:
        self.check_open()
        if self._backend is None:
            with self._opening:
                self.check_open()
                self._backend = self._backend or open_backend(self._target, readonly=self.readonly)
        return self._backend

    @property
    def shares_commits(self) -> bool:
        """Whether writes should queue for one commit. Never blocks."""
        return self._backend is not None and self._backend.shares_commits

    @property
    def is_open(self) -> bool:
        return not self._closed and self._process == os.getpid()

    def check_open(self) -> None:
        if self._closed:
            raise TurnlogError("STORE_CLOSED", "the store is closed; open a new one")
        if self._process != os.getpid():
            raise TurnlogError(
                "STORE_CLOSED", "the store was opened before this process forked; open a new one"
            )

    def check_writable(self) -> None:
        self.check_open()
        if self.readonly:
            raise TurnlogError(
                "READ_ONLY", "the store was opened with readonly=True; open it without to write"
            )

    def close(self) -> None:
        if not self.is_open:
            return
        if threading.get_ident() in self._rounds.copy().values():
            raise TurnlogError(
                "BUSY", "close() was called in the middle of a write; from a signal handler, raise instead"
            )
        self.lease = 0  # for all that is decided from now on; what was decided before is let go below
        try:
            under_way = set(self._rounds.copy())
            while not under_way.isdisjoint(self._rounds.copy()):
                time.sleep(0.001)
            self.heartbeat.close(give_up=lambda: setattr(self, "_closed", True))
            self.drain()
        finally:
            with self._opening:
                self._closed = True
            self.cache.clear()
            if self._backend:
                self._backend.close()

    # Reading

    def log(self, id: str, owner: str | None) -> Log:
        """The conversation as it is now. One that does not exist is an empty log."""
        backend = self.backend
        return Log(backend, owned(backend.head(id) or Head(id), owner))

    def state(self, log: Log, at: int | None = None) -> State:
        head = log.head
        if at is not None and log.check(at) != head.position:
            return log.state(at)
        if not head.key:
            self.cache.forget(head.id)
            return State()
        known, state = self.cache.get(head.id) or (None, None)
        if known is None or state is None or known.key != head.key or known.checkpoint != head.checkpoint:
            state = log.state(head.position)
        elif known.position < head.position:
            state = log.advance(state, head.position)
        elif known.hash != head.hash:  # another thread has seen further, or the file is an older copy
            self.cache.forget(head.id)
            state = log.state(head.position)
        self.cache.put(head, state)
        return state

    # Writing

    def write(self, id: str, owner: str | None, decide: Callable[[Batch], T]) -> T:
        """Commit a quick write, together with whatever else is queued."""
        if not self.shares_commits:
            return self.write_unbatched(id, owner, decide)
        self.check_writable()
        job: Job[T] = Job()
        try:
            self._queue.append(Write(id, owner, decide, job))
            self.drain(job)
        except BaseException as error:
            job.fail(error)  # so that it is not committed later, behind its caller's back
            with self._leading:  # another thread may be committing it now
                raise
        return job.result()

    def write_unbatched(self, id: str, owner: str | None, decide: Callable[[Batch], T]) -> T:
        """Commit a write that may be slow to decide, and so should hold up no other."""
        self.check_writable()
        write = Write(id, owner, decide, Job())
        while not write.job.done:
            if write.conflicts > 1:  # rivals that keep colliding are spread out
                time.sleep(os.urandom(1)[0] / 255 * 0.0005 * min(write.conflicts, 20))
            self._round([write])
        return write.job.result()

    def enqueue(self, write: Write[Any]) -> None:
        self.check_writable()
        self._queue.append(write)

    def drain(self, until: Job[Any] | None = None) -> None:
        """Commit what is queued. Whoever holds the lock does it for all, so they share one sync."""
        with self._leading:
            while self._queue and not (until and until.done):
                waiting = self._queue[:_MAX_SHARED]
                writes: dict[str, Write[Any]] = {}
                for write in waiting:  # a second write to a conversation is decided on the first one's result
                    if not write.job.done:
                        writes.setdefault(write.id, write)
                together(partial(self._round, list(writes.values())))
                self._queue[: len(waiting)] = [write for write in waiting if not write.job.done]

    def _round(self, writes: list[Write[Any]]) -> None:
        """Decide and commit writes to different conversations. One that was overtaken is left undone."""
        token = object()
        try:
            self._rounds[token] = threading.get_ident()
            decided = [(write, *made) for write in writes if (made := self._decide(write))]
            keys = self.backend.commit([commit for _, _, commit, _ in decided]) if decided else []
            for (write, batch, commit, value), key in zip(decided, keys, strict=True):
                if key:
                    self._committed(batch, commit.head if commit.head.key else replace(commit.head, key=key))
                    write.job.finish(value)
                elif write.conflicts < _MAX_CONFLICTS:
                    write.conflicts += 1
                    write.overtaken = batch, commit, value
                else:
                    write.job.fail(
                        TurnlogError("BUSY", f"other writers keep overtaking {write.id!r}; try again")
                    )
        except BaseException as error:
            unknown = TurnlogError("STORAGE_FAILED", "a commit was interrupted; retry it with the same key")
            for write in writes:
                write.job.fail(error if isinstance(error, Exception) else unknown)
            if not isinstance(error, Exception):
                raise
        finally:
            self._rounds.pop(token, None)

    def _decide(self, write: Write[T]) -> tuple[Batch, Commit, T] | None:
        """Run a write. If it refuses or changes nothing, that is its result and there is no commit."""
        cached = None if write.conflicts else self.cache.get(write.id)
        while True:
            try:
                log = (
                    Log(self.backend, owned(cached[0], write.owner))
                    if cached
                    else self.log(write.id, write.owner)
                )
                if write.overtaken and _still_holds(*write.overtaken[:2], log.head):
                    batch, same, value = write.overtaken
                    head = replace(same.head, revision=log.head.revision + 1)
                    return batch, replace(same, head=head), value
                batch = Batch(log, cached[1] if cached else self.state(log), write.owner)
                value = write.decide(batch)
                if commit := batch.seal():
                    return batch, commit, value
                # Only a commit proves the cache current, so any other answer must come from a fresh head.
                if not cached:
                    write.job.finish(value)
                    return None
            except Exception as error:
                if not cached:
                    write.job.fail(error)
                    return None
            cached = None

    def _committed(self, batch: Batch, head: Head) -> None:
        if batch.erased:
            self.cache.forget(head.id)
        else:
            self.cache.put(head, batch.state)
        for callback in batch.on_commit:
            callback()


def _still_holds(batch: Batch, commit: Commit, now: Head) -> bool:
    """Whether only live rows have changed since a decision that has nothing to do with them.

    A stream saves its text many times a second, and would otherwise overtake a slow write until it ends.
    """
    then = batch.log.head
    return not (commit.live or batch.log.has_read_live) and replace(now, revision=then.revision) == then


def owned(head: Head, owner: str | None) -> Head:
    if owner is not None and head.key and head.owner != owner:
        raise TurnlogError("WRONG_OWNER", f"conversation {head.id!r} does not belong to {owner!r}")
    return head
