"""Storing checked events of another store, onto whatever part of their logs is here. It blocks."""

import os
from collections import Counter
from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from turnlog.commands.redacting import write_off
from turnlog.engine.commit_loop import Engine
from turnlog.erasure.redacting import redact_forks_of
from turnlog.errors import TurnlogError
from turnlog.log.events import Header, WorkHeader
from turnlog.log.redactions import erased_by
from turnlog.log.rows import Commit, Head, Row, advanced

# What is held before it is committed. A smaller conversation is stored whole or not at all.
HELD_BYTES = 8 * 1024 * 1024
_HELD_LOGS = 256


class _Stretch(Struct):
    """Events in a row of one conversation, and the hash that they follow."""

    id: str
    follows: bytes
    headers: list[Header] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    size: int = 0


class Merger:
    def __init__(self, engine: Engine) -> None:
        self.added: Counter[str] = Counter()
        self.known = 0
        self._engine, self._backend = engine, engine.backend
        self._open: _Stretch | None = None
        self._ready: dict[str, _Stretch] = {}
        self._size = 0
        self._diverged: dict[str, None] = {}
        self._redacted: dict[str, set[int]] = {}  # positions, by conversation
        self._must_purge = False

    def add(self, id: str, follows: bytes, header: Header, row: Row) -> None:
        stretch = self._open = self._open or _Stretch(id, follows)
        stretch.headers.append(header)
        stretch.rows.append(row)
        stretch.size += len(row.header) + len(row.body or b"") + 400
        if stretch.size >= HELD_BYTES:
            self._queue_open_stretch()

    def end(self, id: str, position: int, lost: Collection[int]) -> None:
        """The conversation's last event has been added. The bodies at `lost` were lost to damage."""
        self.added[id] += 0
        self._queue_open_stretch()
        if lost:
            self._commit()
            if id not in self._diverged:
                self._engine.write_unbatched(id, None, lambda batch: write_off(batch, position, lost))

    def abandon(self) -> None:
        """Store the conversations that have ended, and no more of the one in hand."""
        self._open = None
        self._commit()

    def close(self) -> None:
        if self._must_purge:
            self._must_purge = False
            self._backend.purge_erased()

    def finish(self) -> None:
        self._commit()
        # Last, since a fork in the export brings its own redaction, and would diverge from one made here.
        for id, positions in self._redacted.items():
            if redact_forks_of(self._engine, self._engine.log(id, None), positions):
                self._must_purge = True
        self.close()
        if names := ", ".join(map(repr, self._diverged)):
            raise TurnlogError(
                "CONVERSATION_EXISTS",
                f"this store has other events than the export under {names:.300}; "
                "all else is restored. Erase those conversations first, or restore into a new store",
            )

    def _queue_open_stretch(self) -> None:
        if stretch := self._open:
            if stretch.id in self._ready:
                self._commit()
            self._ready[stretch.id], self._open = stretch, None
            self._size += stretch.size
        if self._size >= HELD_BYTES or len(self._ready) >= _HELD_LOGS:
            self._commit()

    def _commit(self) -> None:
        stretches, self._ready, self._size = list(self._ready.values()), {}, 0
        while planned := [(stretch, commit) for stretch in stretches if (commit := self._plan(stretch))]:
            keys = self._backend.commit([commit for _, commit in planned])
            stretches = [stretch for (stretch, _), key in zip(planned, keys, strict=True) if not key]
            for (stretch, commit), key in zip(planned, keys, strict=True):
                if key:
                    self._engine.cache.forget(stretch.id)
                    self.added[stretch.id] += len(commit.rows)
                    self.known += len(stretch.rows) - len(commit.rows)
                    self._must_purge = self._must_purge or bool(commit.erased)

    def _plan(self, stretch: _Stretch) -> Commit | None:
        """The commit that adds what is new of a stretch, if anything is."""
        head = self._backend.head(stretch.id) or Head(stretch.id)
        before = stretch.rows[0].seq - 1
        known = min(head.position - before, len(stretch.rows))
        shared = stretch.rows[known - 1].hash if known > 0 else stretch.follows
        if known < 0 or shared != self._hash_at(head, before + known):
            self._diverged[stretch.id] = None
            return None
        if erased := erased_by(stretch.headers):
            self._redacted.setdefault(stretch.id, set()).update(erased)
        headers, rows = stretch.headers[known:], stretch.rows[known:]
        if not rows:
            self.known += known
            return None
        erased = erased_by(headers)
        commit = Commit(
            replace(advanced(head, headers, rows[-1].hash), revision=head.revision + 1),
            [replace(row, salt=None, body=None) if row.seq in erased else row for row in rows],
            settled=[h.start for h in headers if isinstance(h, WorkHeader) and 0 < h.start <= head.position],
            erased=sorted(position for position in erased if position <= head.position),
        )
        return self._backend.codec.pack(commit, headers, self._backend.file_salt, os.urandom)

    def _hash_at(self, head: Head, position: int) -> bytes:
        if position == head.position:
            return head.hash
        return b"".join([row.hash for row in self._backend.rows(head, position, position)])
