"""The engine: how a command becomes a commit. All of it blocks; a `Runtime` decides on which thread.

A command is a pure function, from `commands/`. It looks at a conversation's state, adds events to a `Batch`
and returns a value. The engine gives it the state, the time and randomness, and then does the rest:

1. Decide. The command runs on the cached state, with no read of the database.
2. Commit. The back end stores the batch, but only if the conversation's revision is still the one that the
   command saw. No lock is held between deciding and committing.
3. If another writer got there first, read what is new and go back to 1. This is why a command may have no
   effects: it can run many times, and only its last run counts.
4. Otherwise cache the new state, call the write's `then`, and hand the command's value to the caller.

Only a commit proves that the cache was current. So when a command refuses, or changes nothing, on a cached
state, it runs once more on a fresh one before that answer is believed.

Where a back end has one writer at a time, as SQLite has, writes queue. Whichever thread gets the lock commits
for all who wait, in one transaction with one sync. A command that may be slow goes round the queue, through
`write_unbatched`, so that it holds up no other.

An interrupt or a cancellation can reach the caller in place of the value, even though the commit was made.
What must follow a commit therefore goes in `then`, which runs on the committing thread. If the interrupt or a
storage failure strikes the commit itself, nobody knows whether it was made; `Write.decision` then tells the
caller what may be in the log, and `engine/work.py` settles that.

A read fetches the head, checks the conversation's owner, and folds only the events that the cache lacks.
A write of live rows alone, such as a stream's text, needs only the running work, and so loads no context.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from turnlog.commands.batch import Batch
from turnlog.engine.cache import DEFAULT_BYTES, Cache
from turnlog.engine.heartbeat import Heartbeat
from turnlog.engine.jobs import Job, together
from turnlog.engine.watcher import Watcher
from turnlog.errors import TurnlogError
from turnlog.log.rows import Commit, Head
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.storage import open_backend
from turnlog.storage.contract import Backend

T = TypeVar("T")

_MAX_CONFLICTS = 2_000
_MAX_SHARED = 512  # writes in one commit


Command = Callable[[Batch], T]
Then = Callable[[T, State], object]  # gets a command's value, and the state after it
Clock = Callable[[], float]  # seconds since 1970, as from `time.time`


def _system_time() -> float:
    """`time.time` is looked up at each reading, so that a test which freezes time is obeyed."""
    return time.time()


class Decision(Struct, Generic[T]):
    """One run of a command that has something to commit."""

    batch: Batch
    commit: Commit
    value: T


class Write(Generic[T]):
    """A command on its way to a conversation."""

    __slots__ = ("command", "conflicts", "decision", "id", "job", "needs_context", "owner", "then")

    def __init__(
        self,
        id: str,
        owner: str | None,
        command: Command[T],
        then: Then[T] | None = None,
        *,
        needs_context: bool = True,
    ) -> None:
        self.needs_context = needs_context
        self.id, self.owner, self.command, self.then = id, owner, command, then
        self.job: Job[T] = Job()
        self.conflicts = 0
        self.decision: Decision[T] | None = None  # of its last run, unless that refused or changed nothing


class Engine:
    def __init__(
        self,
        target: str | Backend,
        *,
        lease: float,
        readonly: bool,
        clock: Clock | None = None,
        cache_bytes: int = DEFAULT_BYTES,
        unlock: Callable[[Backend], None] = lambda backend: None,
    ) -> None:
        # It gives events their times. Leases go by the back end's clock, which all workers share.
        self.clock = clock or _system_time
        self.lease = lease
        self.readonly = readonly
        self.cache = Cache(cache_bytes)
        self.watcher = Watcher(lambda: self.backend)
        self.heartbeat = Heartbeat(lease)
        self._target = target
        self._unlock = unlock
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
                self._backend = self._backend or self._open()
        return self._backend

    def _open(self) -> Backend:
        backend = open_backend(self._target, readonly=self.readonly)
        try:
            self._unlock(backend)
        except BaseException:
            backend.close()
            raise
        return backend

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
            self.watcher.close()
            if isinstance(backend := self._backend or self._target, Backend):
                backend.close()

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

    def open_work(self, log: Log) -> State:
        """The current state, for a caller that needs only its running work. It may lack the context."""
        head = log.head
        known, state = self.cache.get(head.id, needs_context=False) or (None, None)
        if known is None or state is None or known.key != head.key or state.has_context:
            return self.state(log)
        if known.hash != head.hash:
            # A manifest may have redacted a queued message, so after one the state is read anew.
            if known.checkpoint != head.checkpoint or known.position >= head.position:
                return self.state(log)
            state = log.advance(state, head.position).without_context()
        self.cache.put(head, state)
        return state

    # Writing

    def batch(self, log: Log, state: State, owner: str | None) -> Batch:
        return Batch(log, state, owner, round(self.clock() * 1_000_000), os.urandom)

    def commit(self, write: Write[T]) -> T:
        """Commit a quick write, together with whatever else is queued."""
        if not self.shares_commits:
            return self.commit_alone(write)
        self.check_writable()
        try:
            self._queue.append(write)
            self.drain(write.job)
        except BaseException as error:
            write.job.fail(error)  # so that it is not committed later, behind its caller's back
            with self._leading:  # another thread may be committing it now
                raise
        return write.job.result()

    def write_unbatched(
        self, id: str, owner: str | None, command: Command[T], then: Then[T] | None = None
    ) -> T:
        """Commit a command that may be slow to decide, and so should hold up no other."""
        return self.commit_alone(Write(id, owner, command, then))

    def commit_alone(self, write: Write[T]) -> T:
        self.check_writable()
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
            decided = [(write, decision) for write in writes if (decision := self._decide(write))]
            keys = self.backend.commit([decision.commit for _, decision in decided]) if decided else []
            for (write, decision), key in zip(decided, keys, strict=True):
                if key:
                    self._committed(write, decision, key)
                elif write.conflicts < _MAX_CONFLICTS:
                    write.conflicts += 1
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

    def _decide(self, write: Write[T]) -> Decision[T] | None:
        """Run a command. If it refuses or changes nothing, that is its result and there is no commit."""
        cached = None if write.conflicts else self.cache.get(write.id, needs_context=write.needs_context)
        while True:
            try:
                log = (
                    Log(self.backend, owned(cached[0], write.owner))
                    if cached
                    else self.log(write.id, write.owner)
                )
                if (last := write.decision) and _still_holds(last.batch, last.commit, log.head):
                    head = replace(last.commit.head, revision=log.head.revision + 1)
                    return replace(last, commit=replace(last.commit, head=head))
                write.decision = None
                read = self.state if write.needs_context else self.open_work
                batch = self.batch(log, cached[1] if cached else read(log), write.owner)
                value = write.command(batch)
                if commit := batch.seal():
                    write.decision = Decision(batch, commit, value)
                    return write.decision
                if not cached:
                    if write.then:
                        write.then(value, batch.state)
                    write.job.finish(value)
                    return None
            except Exception as error:
                if not cached:
                    write.job.fail(error)
                    return None
            cached = None

    def _committed(self, write: Write[T], decision: Decision[T], key: int) -> None:
        head, state = decision.commit.head, decision.batch.state
        if decision.batch.erased:
            self.cache.forget(head.id)
        else:
            self.cache.put_committed(head if head.key else replace(head, key=key), state)
        if write.then:
            write.then(decision.value, state)
        write.job.finish(decision.value)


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
