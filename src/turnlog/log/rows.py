"""A log as it is stored: its head, its rows, and the live rows beside it."""

from collections.abc import Sequence

from msgspec import Struct

from turnlog import values
from turnlog.log.events import AmendHeader, Header, MessageHeader, NoteHeader, UpdateHeader, manifest_of

LEASE = 0  # `Live.n` of a lease
PROGRESS = -1  # `Live.n` of a compaction's progress; a stream's rows are numbered from 1
LARGE_BYTES = 64 * 1024  # a read of many events leaves a larger body out, and so is bounded in bytes
LARGE = b"\0"  # stands in a `Block` for such a body, which `rows` gives
NOTE_STRETCH = 256  # so many positions share one list of notes
_CHILD_OF = "\x1fchild of "  # the index of families finds children too, under this and their parent's id


class Head(Struct, frozen=True, gc=False):
    """A conversation's row. All but `key` and `revision` can be worked out from its log."""

    id: str
    key: int = 0  # the back end's own, and new if the id is erased and used again; 0 before the first commit
    revision: int = 0  # rises with every commit, also one that changes only live rows
    position: int = 0
    hash: bytes = bytes(32)
    checkpoint: int = 0  # the last event with a manifest
    details: int = 0  # the last event with the title and the app's data
    created: int = 0
    updated: int = 0
    owner: str | None = None
    family: str | None = None  # of a fork: the conversation that its line began with. See `children_of`

    @property
    def parent(self) -> str | None:
        """Of a sub-agent's conversation: the one that it works for."""
        family = self.family or ""
        return family.removeprefix(_CHILD_OF) if family.startswith(_CHILD_OF) else None

    @property
    def line(self) -> str:
        """The `family` of its forks."""
        return self.id if self.parent else self.family or self.id


def children_of(parent: str) -> str:
    """The `family` of a conversation's children."""
    return _CHILD_OF + parent


class Row(Struct, gc=False):
    """An event as it is stored. The header is compact JSON, and the body may be any bytes."""

    seq: int
    lookup: str | None  # see `lookup_of`
    header: bytes
    hash: bytes
    salt: bytes | None
    body: bytes | None


class Block(Struct, gc=False):
    """Many events from one read, without their salts and hashes."""

    headers: bytes  # joined by newlines, which compact JSON never holds
    bodies: list[bytes]  # one for each header; empty where the event has none, and `LARGE` for a large one


class Live(Struct, frozen=True):
    """A row beside the log, for the work whose `running` event is at position `work`."""

    work: int
    n: int
    data: bytes = b""
    lease: float = 0.0  # seconds left, by the back end's clock; 0 or less once it has expired


class StoredFile(Struct, frozen=True):
    """A file that a commit's events use. It is stored unless the store has one with this id."""

    id: str
    data: bytes
    positions: list[int]


class Commit(Struct, gc=False):
    """One atomic change to one conversation, whose stored revision must be `head.revision - 1`."""

    head: Head  # as it will be; `created`, `owner` and `family` stay as the first commit set them
    rows: Sequence[Row] = ()
    live: Sequence[Live] = ()  # inserted, or replaced by (work, n)
    settled: Sequence[int] = ()  # work whose live rows are deleted, before `live` is written
    erased: Sequence[int] = ()  # positions whose salt and body are deleted
    sync: bool = True  # if not, it outlives the process, but may reach the disk only with the next sync
    files: Sequence[StoredFile] = ()  # each is deleted with the last body that uses it


# An event can be found without reading the log, by its row's `lookup` (the column `label`). There are four
# reasons to look one up. A row has one lookup at most, and an idempotency key comes first.

MANIFEST_LOOKUP = "manifest"  # finds the last event that restates the whole context


def idempotency_lookup(key: str) -> str:
    """Finds the write that was made with this key."""
    return "key:" + values.encode(key).decode()


def amendment_lookup(call: int) -> str:
    """Finds the last change to the request of the call at this position."""
    return f"amend:{call}"


def notes_lookup(target: int) -> str:
    """Finds the last note about the stretch of the log that this position is in."""
    return f"notes:{target // NOTE_STRETCH}"


def lookup_of(header: Header) -> str | None:
    if header.key is not None:
        return idempotency_lookup(header.key)
    if type(header) is MessageHeader:
        return None
    if type(header) is AmendHeader:
        return amendment_lookup(header.call)
    if isinstance(header, NoteHeader):
        return notes_lookup(header.target)
    return MANIFEST_LOOKUP if manifest_of(header) else None


def advanced(head: Head, headers: Sequence[Header], hash: bytes) -> Head:
    """The head after these events. This is all that the conversation list knows of the log."""
    if not headers:
        return head
    checkpoint, details, updated = head.checkpoint, head.details, head.updated
    created, owner, family = head.created, head.owner, head.family
    if origin := headers[0].origin:
        created = updated = headers[0].time
        owner, family = origin.owner, origin.ancestors[0] if origin.ancestors else None
        family = children_of(origin.parent) if origin.parent else family
    for header in headers:
        if type(header) is MessageHeader or header.kind == "fork":
            updated = header.time
        elif type(header) is UpdateHeader:
            details, updated = header.seq, updated if header.keeps_place else header.time
        elif manifest_of(header):
            checkpoint = header.seq
    last = headers[-1].seq
    return Head(
        head.id, head.key, head.revision, last, hash, checkpoint, details, created, updated, owner, family
    )
