"""Encrypting what a store held before it had a key. It blocks, and goes on where a kill has stopped it.

Headers and hashes stay as they are. The database already refuses new text that is not encrypted.
"""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.audit.salvage import readable_rows
from turnlog.engine import cataloguing
from turnlog.log.cipher import ENCRYPTED
from turnlog.log.rows import Commit, Head, Row
from turnlog.log.unpacking import whole_row
from turnlog.storage.contract import Backend

_BYTES_AT_ONCE = 4 * 1024 * 1024


def encrypt_all(backend: Backend) -> None:
    key = 0
    while found := backend.next_log(key):
        head, last = found
        if _encrypt_log(backend, head, last):  # otherwise someone has written to it, and it is read again
            key = head.key
    if key:
        backend.index.clear()
        cataloguing.reset(backend)
    backend.purge_erased()


def _encrypt_log(backend: Backend, head: Head, last: int) -> bool:
    codec = backend.codec
    for rows in _plain_rows(backend, head, last):
        headers = [codec.check(replace(row, salt=None, body=None)).header for row in rows]
        if not backend.replace_bodies(codec.pack(Commit(head, rows), headers, backend.file_salt, os.urandom)):
            return False
    live = [row for row in backend.live(head) if _is_plain(row.data)] if head.id else []
    commit = Commit(replace(head, revision=head.revision + 1), live=live)
    return not live or all(backend.commit([codec.pack(commit, [], backend.file_salt, os.urandom)]))


def _plain_rows(backend: Backend, head: Head, last: int) -> Iterator[list[Row]]:
    rows, size = [], 0
    for row in readable_rows(backend, head, 1, last):
        if _is_plain(row.body):
            rows.append(whole_row(backend, head, row))
            size += len(rows[-1].body or b"")
        if size >= _BYTES_AT_ONCE:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _is_plain(stored: bytes | None) -> bool:
    return bool(stored and not stored.startswith(ENCRYPTED))
