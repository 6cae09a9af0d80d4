"""Reading logs that may be damaged, trusting nothing that is derived. It blocks.

Only what the database itself calls damaged is passed over. Any other failure to read is raised.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from turnlog.engine.selecting import selected
from turnlog.errors import StoreDamaged, TurnlogError
from turnlog.log.codec import Checked, link
from turnlog.log.events import GENESIS
from turnlog.log.row_reader import RowReader
from turnlog.log.rows import Head, Row
from turnlog.log.spans import BLOCK
from turnlog.log.unpacking import whole_row
from turnlog.projections.selection import Selection
from turnlog.storage.contract import Backend

_BLOCK_BYTES = 4 * 1024 * 1024  # the size that a read aims for, so that large bodies come a few at a time

UNLISTED = "the conversation list has no sound entry for this log; `turnlog reindex` rebuilds it"
UNEXPLAINED = "the body is gone, and no redaction says why"


class Problem(Struct, frozen=True):
    """Damage, and where it is. With no `conversation`, it is the store's as a whole."""

    conversation: str
    position: int
    message: str

    def __str__(self) -> str:
        place = f"conversation {self.conversation!r}, position {self.position}: " if self.conversation else ""
        return place + self.message

    def error(self, fix: str = "run `turnlog verify`") -> TurnlogError:
        return TurnlogError("STORE_DAMAGED", f"{self}; {fix}")


class Stored(Struct):
    """A log as the tables hold it."""

    head: Head  # where it is not `listed`, only the id and the key are known
    last: int  # the last position that has a row
    listed: bool = True

    def is_erased(self, backend: Backend) -> bool:
        """Whether it has been removed since it was found, which is no damage."""
        return self.again(backend) is None

    def again(self, backend: Backend) -> "Stored | None":
        """The same log as it is now."""
        try:
            found = backend.log(self.head)
        except StoreDamaged:
            return self
        return _stored(backend, *found) if found else None

    def cut(self) -> tuple[int, str] | None:
        """The fault, if the conversation list knows of events past the last row."""
        return _missing(self.last + 1, self.head.position) if self.head.position > self.last else None


def stored_logs(backend: Backend, selection: Selection) -> Iterator[Stored | Problem]:
    """The selected logs. Those of the whole store include any that the list has lost."""
    if not selection.is_everything:
        heads = selected(backend, selection)
        yield from filter(None, (Stored(head, head.position).again(backend) for head in heads))
        return
    after = 0
    try:
        for head, last in backend.logs():
            after = head.key
            yield _stored(backend, head, last)
        # A bad page can hide whole conversations from every query, and no hash would be the wiser.
        faults = backend.integrity_errors()
        yield from (Problem("", 0, f"the database is damaged: {fault}") for fault in faults)
    except StoreDamaged as error:
        try:  # a bad page of the events does not hide what the list still knows
            rest = sorted((head for head, _ in backend.heads() if head.key > after), key=lambda h: h.key)
        except StoreDamaged:
            rest = []
        yield from filter(None, (_stored(backend, head, head.position).again(backend) for head in rest))
        yield Problem("", 0, error.message)


def _stored(backend: Backend, head: Head, last: int) -> Stored:
    try:
        if head.id and msgspec.convert(asdict(head), Head, builtin_types=[bytes]):
            return Stored(head, last)
    except msgspec.ValidationError:
        pass
    first = next(inspect_rows(backend, Head("", head.key), 1)).header
    id = first.origin.conversation if first and first.origin else f"(key {head.key})"
    return Stored(Head(id, head.key), last, listed=False)


def inspect_rows(backend: RowReader, head: Head, last: int, after: Row | None = None) -> Iterator[Checked]:
    """Each position up to `last`, and what is wrong with it, if anything."""
    position = after.seq if after else 0
    # After a mismatch, the damage may be in the header or in its hash. The next row may follow either.
    previous = [after.hash if after else GENESIS]
    for row in readable_rows(backend, head, position + 1, last):
        if row.seq != position + 1:
            yield _gap(position + 1, row.seq - 1)
            previous = []
        position = row.seq
        checked = backend.codec.check(_whole(backend, head, row), previous)
        yield checked
        previous = [row.hash, *([link(previous[0], row.header)] if checked.fault and previous else ())]
    if position < last:
        yield _gap(position + 1, last)


def _whole(backend: RowReader, head: Head, row: Row) -> Row:
    """A row whose file lies on a damaged page is left as it is stored, and so fails its digest."""
    try:
        return whole_row(backend, head, row)
    except StoreDamaged:
        return row


def _gap(first: int, last: int) -> Checked:
    return Checked(first, None, Row(first, None, b"", b"", None, None), _missing(first, last)[1])


def _missing(first: int, last: int) -> tuple[int, str]:
    return first, f"event {first} is missing" if first == last else f"events {first} to {last} are missing"


def readable_rows(backend: RowReader, head: Head, first: int, last: int) -> Iterator[Row]:
    """The rows that can be read. One that cannot is passed over, and so shows as missing."""
    count, misses = 64, 0
    while first <= last:
        try:
            rows = backend.rows(head, first, min(first + count - 1, last))
        except StoreDamaged:
            misses += 1  # after many misses in a row, skip ahead in growing steps
            first, count = (first + 2 ** max(misses - BLOCK, 0), 1) if count == 1 else (first, count // 2)
            continue
        misses = 0
        yield from (row for row in rows if first <= row.seq < first + count and row.header and row.hash)
        size = sum([len(row.body or b"") for row in rows]) + 1
        grown = 2 * count if not rows else min(2 * count, BLOCK, len(rows) * _BLOCK_BYTES // size + 1)
        first, count = first + count, grown
