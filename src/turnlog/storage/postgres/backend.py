"""The storage contract on PostgreSQL. Each method is one round trip."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import astuple, replace

from turnlog.errors import TurnlogError, message_of
from turnlog.log.events import Span
from turnlog.log.rows import LARGE_BYTES, Block, Commit, Head, Live, Row
from turnlog.storage.contract import Backend
from turnlog.storage.postgres import encryption, files
from turnlog.storage.postgres.catalog import PostgresCatalog
from turnlog.storage.postgres.connections import Connections
from turnlog.storage.postgres.index import PostgresIndex
from turnlog.storage.postgres.notifications import Notifications
from turnlog.storage.postgres.wire import BIGINT, BYTEA, FLOAT, TEXT, Value, array

_HEAD = ", ".join(f"c.{name}" for name in Head.__struct_fields__)
_OWN = "conversation = $1 AND key = $2"  # an id that was erased and used again has another key
_READ_HEAD = f"SELECT {_HEAD} FROM turnlog_conversations c WHERE id = $1"
_RANGE = f"FROM turnlog_events WHERE {_OWN} AND position BETWEEN $3 AND $4 ORDER BY position"
_BODY = f"CASE WHEN octet_length(body) > {LARGE_BYTES} THEN decode('00', 'hex') ELSE body END"  # `rows.LARGE`
_READ_ONE = f"SELECT header, {_BODY} {_RANGE}"
_READ_MANY = f"""SELECT header, {_BODY}
FROM unnest($3::bigint[], $4::bigint[]) AS span (first, last), LATERAL (
    SELECT * FROM turnlog_events WHERE {_OWN} AND position BETWEEN span.first AND span.last OFFSET 0
) AS event ORDER BY position"""
_LOOK_UP = f"""SELECT position FROM turnlog_events
    WHERE {_OWN} AND hashtextextended(label, 0) = hashtextextended($3 COLLATE "C", 0) AND label = $3
    AND position <= $4 ORDER BY position + 0 DESC LIMIT 1"""  # + 0: never walk the whole log backwards
_LIVE = f"""SELECT work, n, data, expires - date_part('epoch', clock_timestamp())
    FROM turnlog_live WHERE {_OWN}"""
_ID_OF_KEY = "SELECT conversation FROM turnlog_events WHERE key = $1 AND position = 1"
# An id is taken from the log before the list, which is derived from it.
_LOGS_AFTER = """SELECT DISTINCT ON (key) key, id FROM (
        (SELECT key, conversation AS id, 1 AS rank FROM turnlog_events
            WHERE key > $1 AND position = 1 ORDER BY key LIMIT $2) UNION ALL
        (SELECT key, id, 2 FROM turnlog_conversations WHERE key > $1 ORDER BY key LIMIT $2)
    ) AS log ORDER BY key, rank LIMIT $2"""
_LOG = f"""SELECT log.last, {_HEAD}
    FROM (SELECT max(position) AS last FROM turnlog_events WHERE {_OWN}) AS log
    LEFT JOIN turnlog_conversations c ON c.id = $1 AND c.key = $2"""
_LOGS_AT_ONCE = 1000  # finding them asks every shard, and reading one asks only its own


class PostgresBackend(Backend):
    shares_commits = False

    def __init__(self, url: str, *, readonly: bool) -> None:
        self._connections = Connections(url, readonly=readonly)
        self._run, self._call = self._connections.run, self._connections.call
        self._notifications = Notifications(self._connections)
        self.catalog = PostgresCatalog(self._connections)
        self.index = PostgresIndex(self._connections)

    def head(self, id: str) -> Head | None:
        found = self._run(_READ_HEAD, id)
        return Head(*found[0]) if found else None

    def read(self, head: Head, spans: Sequence[Span]) -> Block:
        if len(spans) == 1:
            found = self._run(_READ_ONE, self._id(head), head.key, *spans[0])
        else:
            firsts, lasts = (array(BIGINT, [span[end] for span in spans]) for end in (0, 1))
            found = self._run(_READ_MANY, self._id(head), head.key, firsts, lasts)
        return Block(b"\n".join([row[0] for row in found]), [row[1] or b"" for row in found])

    def rows(self, head: Head, first: int, last: int) -> list[Row]:
        sql = f"SELECT position, label, header, hash, salt, body {_RANGE}"
        return [Row(*row) for row in self._run(sql, self._id(head), head.key, first, last)]

    def _id(self, head: Head) -> str:
        """A log whose conversation's row is gone is known by its key alone."""
        return head.id or "".join(id for (id,) in self._run(_ID_OF_KEY, head.key))

    def file(self, id: str) -> bytes | None:
        return files.read(self._run, id)

    def file_salt(self) -> bytes:
        return bytes(self._run("SELECT file_salt FROM turnlog_format")[0][0])

    def look_up(self, head: Head, lookup: str, at: int) -> int:
        found = self._run(_LOOK_UP, head.id, head.key, lookup, at)
        return found[0][0] if found else 0

    def live(self, head: Head) -> list[Live]:
        return [Live(*row) for row in self._run(f"{_LIVE} ORDER BY work, n", head.id, head.key)]

    def live_from(self, head: Head, work: int, first: int) -> list[Live]:
        sql = f"{_LIVE} AND work = $3 AND n >= $4 ORDER BY n"
        return [Live(*row) for row in self._run(sql, head.id, head.key, work, first)]

    def commit(self, commits: Sequence[Commit]) -> list[int]:
        return [self._commit(commit) for commit in commits]

    def _commit(self, commit: Commit) -> int:
        """A commit whose reply was lost is sent again. The check of the revision lets one try apply at most.
        If the last try is refused, no earlier one can still apply, so the stored rows tell whether one did.
        """
        head = commit.head
        lost: list[bool] = []
        try:
            key: int = self._call(
                "turnlog_commit",
                *astuple(head),
                *_columns(commit),
                then=files.after_commit(commit),
                on_lost_reply=lambda: lost.append(True),
            )
            if lost and not key:
                key = self._key_if_stored(commit)
        except TurnlogError as error:
            if not lost:
                raise
            raise TurnlogError(
                "STORAGE_FAILED",
                f"a write to {head.id!r} may or may not be stored, so repeat it with the same key: "
                + message_of(error),
            ) from None
        if key:
            self._notifications.announce(head.id)
        return key

    def _key_if_stored(self, commit: Commit) -> int:
        """The conversation's key if this commit is stored, or else 0.

        A commit of live rows alone may have been overwritten since. It gives 0, and is harmless to repeat.
        """
        head = commit.head
        key = head.key or (self.head(head.id) or head).key
        if commit.rows:
            sql = f"SELECT key FROM turnlog_events WHERE {_OWN} AND position = $3 AND hash = $4"
            return key if self._run(sql, head.id, key, commit.rows[-1].seq, commit.rows[-1].hash) else 0
        sql = f"SELECT key FROM turnlog_live WHERE {_OWN} AND (revision, work, n, data) = ($3, $4, $5, $6)"
        for live in commit.live:
            if self._run(sql, head.id, key, head.revision, live.work, live.n, live.data):
                return key
        return 0

    def heads(
        self,
        *,
        owner: str | None = None,
        family: str | None = None,
        ids: Sequence[str] | None = None,
        before: tuple[int, str] | None = None,
        limit: int | None = None,
    ) -> list[tuple[Head, bytes | None]]:
        updated, id = before or (None, None)
        # Planned for each call, which drops the conditions that were not given.
        found = self._run(
            f"""SELECT {_HEAD}, (
                    SELECT body FROM turnlog_events
                    WHERE conversation = c.id AND key = c.key AND position = c.details
                ) FROM turnlog_conversations c
                WHERE ($1::text IS NULL OR owner = $1) AND ($2::text IS NULL OR family = $2)
                AND ($3::bigint IS NULL OR (updated, id) < ($3, $4))
                AND ($6::text[] IS NULL OR id = ANY ($6))
                ORDER BY updated DESC, id DESC LIMIT $5""",
            *(owner, family, updated, id, limit, None if ids is None else array(TEXT, ids or [""])),
            reuse_plan=False,
        )
        return [(Head(*row[:-1]), row[-1]) for row in found]

    def delete(self, head: Head) -> bool:
        lost: list[bool] = []
        deleted: bool = self._call(
            "turnlog_erase",
            head.id,
            head.key,
            head.revision,
            on_lost_reply=lambda: lost.append(True),
        )
        if lost and not deleted:
            deleted = (self.head(head.id) or Head(head.id)).key != head.key
        if deleted:
            self._notifications.announce(head.id)
        return deleted

    def next_log(self, after: int) -> tuple[Head, int] | None:
        return next(self._logs(after, 1), None)

    def logs(self) -> Iterator[tuple[Head, int]]:
        return self._logs(0, _LOGS_AT_ONCE)

    def log(self, head: Head) -> tuple[Head, int] | None:
        return self._log(head.id, head.key) or super().log(head)

    def _logs(self, after: int, at_once: int) -> Iterator[tuple[Head, int]]:
        while page := self._run(_LOGS_AFTER, after, at_once):
            yield from filter(None, (self._log(id, key) for key, id in page))
            after = page[-1][0]

    def _log(self, id: str, key: int) -> tuple[Head, int] | None:
        [(last, *row)] = self._run(_LOG, id, key)
        if row[1]:
            return Head(*row), last or 0
        return (Head("", key), last) if last else None

    def repair_head(self, head: Head, lookups: Mapping[int, str | None]) -> bool:
        changes = array(BIGINT, [*lookups]), array(TEXT, [*lookups.values()])
        return bool(self._call("turnlog_mend", *astuple(head), *changes))

    def purge_erased(self) -> None:
        """Nothing: old rows go with the server's vacuum, and to force one would stall every writer."""

    def revisions(self, ids: Sequence[str]) -> Mapping[str, tuple[int, int]]:
        sql = "SELECT id, key, revision FROM turnlog_conversations WHERE id = ANY ($1::text[])"
        return {id: (key, revision) for id, key, revision in self._run(sql, array(TEXT, ids))}

    def data_key(self) -> bytes | None:
        return next((key for (key,) in self._run(encryption.READ_DATA_KEY)), None)

    def swap_data_key(self, old: bytes | None, new: bytes) -> None:
        self._call("turnlog_swap_data_key", old, new)

    def replace_bodies(self, commit: Commit) -> bool:
        head, positions = replace(commit.head, id=self._id(commit.head)), [row.seq for row in commit.rows]
        salts, bodies = [row.salt for row in commit.rows], [row.body for row in commit.rows]
        given = array(BIGINT, positions), array(BYTEA, salts), array(BYTEA, bodies)
        then = files.after_commit(replace(commit, head=head), positions)
        return bool(self._call("turnlog_replace_bodies", head.id, head.key, head.revision, *given, then=then))

    def watch(self, id: str, wake: Callable[[], object]) -> Callable[[], None] | None:
        return self._notifications.watch(id, wake) if self._connections.can_listen else None

    def close(self) -> None:
        self._notifications.close()
        self._connections.close()


def _columns(commit: Commit) -> list[Value]:
    """The arrays that `turnlog_commit` takes."""
    columns: list[Value] = [None] * 10
    if commit.rows:
        cells = zip(*map(astuple, commit.rows), strict=True)
        columns[:6] = map(array, (BIGINT, TEXT, BYTEA, BYTEA, BYTEA, BYTEA), cells)
    if commit.live:
        cells = zip(*[(live.work, live.n, float(live.lease), live.data) for live in commit.live], strict=True)
        columns[6:] = map(array, (BIGINT, BIGINT, FLOAT, BYTEA), cells)
    return [*columns, array(BIGINT, commit.settled), array(BIGINT, commit.erased)]
