"""Making bodies whole again, from the forms in which they are stored. Each such form ends with a NUL."""

import msgspec
from msgspec.structs import replace

from turnlog.errors import StoreDamaged
from turnlog.log.files import Skeleton
from turnlog.log.row_reader import RowReader
from turnlog.log.rows import LARGE, Head, Row


class Unreadable(Exception):
    """A stored body is damaged, or one of its files is not there."""


def skeleton_of(reader: RowReader, head: Head, position: int, stored: bytes) -> Skeleton:
    if stored == LARGE:
        rows = reader.rows(head, position, position)
        if not rows:
            raise Unreadable
        stored = rows[0].body or b""
    try:
        return Skeleton.parse(reader.codec.decrypted(stored))
    except (msgspec.DecodeError, UnicodeDecodeError, StoreDamaged):
        raise Unreadable from None


def filled(reader: RowReader, skeleton: Skeleton, only_in: str | None = None) -> bytes:
    def fetch(id: str) -> bytes:
        data = reader.file(id)
        if data is None:
            raise Unreadable
        try:
            return reader.codec.decrypted_file(id, data)
        except StoreDamaged:
            raise Unreadable from None

    return skeleton.filled(fetch, only_in)


def whole_row(reader: RowReader, head: Head, row: Row) -> Row:
    """The row with its body as it was written. One that cannot be read is left, and so fails its digest."""
    if not row.body or row.body[-1]:
        return row
    try:
        body = filled(reader, skeleton_of(reader, head, row.seq, row.body))
        return replace(row, salt=reader.codec.plain_salt(row.salt), body=body)
    except Unreadable:
        # Since the row was read, its body may have been redacted or encrypted, and its files gone with it.
        changed = [now for now in reader.rows(head, row.seq, row.seq) if now.body != row.body]
        return whole_row(reader, head, changed[0]) if changed else row
