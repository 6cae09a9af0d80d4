"""How an event becomes a stored row, and back: salts, digests, the hash chain and the framing of a read.

Nothing else turns one into the other, so a change to how bodies are kept is made here.
Digests are of whole bodies: `pack` comes after them, and `unpacking.py` undoes it.
"""

import hmac
import io
from binascii import b2a_base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog import values
from turnlog.errors import TurnlogError, shown
from turnlog.log.cipher import ENCRYPTED, Cipher
from turnlog.log.events import CallHeader, FieldsHeader, Header, MessageHeader
from turnlog.log.files import MIN_CHARACTERS, Skeleton
from turnlog.log.rows import Block, Commit, Row, StoredFile, lookup_of

_SALT_BYTES = 16
_KINDS = frozenset(kind.__struct_config__.tag for kind in get_args(Header))
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ENCRYPTED_FILE = "encrypted-"  # begins the id of such a file
_HOLD_FILES = (MessageHeader, FieldsHeader, CallHeader)
_OFF_THE_CHAIN = "the header does not match the hash chain"
_headers: msgspec.json.Decoder[Header] = msgspec.json.Decoder(Header)


def body_digest(salt: bytes, body: bytes) -> str:
    return b2a_base64(sha256(salt + body).digest(), newline=False).decode()


def link(previous: bytes, header: bytes) -> bytes:
    """The next hash of the chain."""
    return sha256(previous + header).digest()


def missing_key() -> TurnlogError:
    return TurnlogError(
        "WRONG_ENCRYPTION_KEY",
        "the store is encrypted; open it with `encryption_key=`, or for a command set TURNLOG_ENCRYPTION_KEY",
    )


class Checked(Struct, gc=False):
    """One position of a log, or the first of several that have no row, and what is wrong with it."""

    position: int
    header: Header | None  # `None` unless it is on the chain
    row: Row
    fault: str = ""


class RowWriter:
    """Makes the rows of one commit, each chained to the one before."""

    def __init__(self, previous: bytes, random: Callable[[int], bytes]) -> None:
        self._fetch = random
        self.hash = previous
        self._random = io.BytesIO(random(7 * _SALT_BYTES))

    def random_bytes(self, count: int) -> bytes:
        """They are fetched in bulk, because each `os.urandom` gives up the interpreter lock."""
        taken = self._random.read(count)
        if len(taken) < count:
            self._random = io.BytesIO(self._fetch(count + 64 * _SALT_BYTES))
            taken = self._random.read(count)
        return taken

    def encode(self, header: Header, body: bytes) -> Row:
        """The row of a new event. This fills in the header's digest."""
        salt = None
        if body:
            salt = self.random_bytes(_SALT_BYTES)
            header.digest = body_digest(salt, body)
        return self._chain(header, values.encode(header), salt, body)

    def copy(self, header: Header, row: Row) -> Row:
        """The row for another log's event, which keeps its id, time and salt."""
        return self._chain(header, row.header, row.salt, row.body)

    def _chain(self, header: Header, encoded: bytes, salt: bytes | None, body: bytes | None) -> Row:
        self.hash = link(self.hash, encoded)
        return Row(header.seq, lookup_of(header), encoded, self.hash, salt, body or None)


class Codec:
    """Each store has one, as `backend.codec`."""

    def __init__(self, cipher: Cipher | None = None) -> None:
        self._cipher = cipher
        self.has_key = cipher is not None

    def writer(self, previous: bytes, random: Callable[[int], bytes]) -> RowWriter:
        """A writer for the events that follow the one with this hash. `random(n)` gives n secret bytes."""
        return RowWriter(previous, random)

    def pack(
        self,
        commit: Commit,
        headers: Sequence[Header | None],
        file_salt: Callable[[], bytes],
        random: Callable[[int], bytes],
    ) -> Commit:
        """The commit as it is stored: files are taken out of bodies, and with a key all text is encrypted.

        `headers` are those of its rows.
        """
        cipher = self._cipher
        files: dict[str, StoredFile] = {}

        def keep(position: int, data: bytes) -> str:
            # Each owner has ids of their own, so nobody can learn whether someone else has stored a file.
            salt = cipher.file_secret if cipher else file_salt()
            secret = hmac.digest(salt, values.encode(commit.head.owner), "sha256")
            id = (_ENCRYPTED_FILE if cipher else "") + hmac.digest(secret, data, "sha256").hex()
            if id not in files:
                files[id] = StoredFile(id, cipher.encrypt(data, random) if cipher else data, [])
            if position not in files[id].positions[-1:]:
                files[id].positions.append(position)
            return id

        rows = [
            replace(row, body=Skeleton.of(row.body, partial(keep, row.seq)).stored())
            if row.body and len(row.body) > MIN_CHARACTERS and isinstance(header, _HOLD_FILES)
            else row
            for header, row in zip(headers, commit.rows, strict=True)
        ]
        if not cipher:
            return replace(commit, rows=rows, files=[*files.values()]) if files else commit
        # With a readable salt, a body's digest would let anyone test guesses of it.
        rows = [
            replace(row, salt=cipher.encrypt(row.salt or b"", random), body=cipher.encrypt(row.body, random))
            if row.body
            else row
            for row in rows
        ]
        live = [
            replace(row, data=cipher.encrypt(row.data, random)) if row.data else row for row in commit.live
        ]
        return replace(commit, rows=rows, live=live, files=[*files.values()])

    def decrypted(self, stored: bytes) -> bytes:
        """A stored body or live row, which need not be encrypted."""
        if not stored.startswith(ENCRYPTED):
            return stored
        if self._cipher is None:
            raise missing_key()
        plain = self._cipher.decrypt(stored)
        if plain is None:
            raise TurnlogError("STORE_DAMAGED", "encrypted text has been changed; run `turnlog verify`")
        return plain

    def decrypted_file(self, id: str, stored: bytes) -> bytes:
        """A file may begin with any bytes, so it is its id that tells whether it is encrypted."""
        return self.decrypted(stored) if id.startswith(_ENCRYPTED_FILE) else stored

    def index_terms(self, terms: Sequence[str]) -> Sequence[str]:
        """Search terms as the index holds them."""
        return self._cipher.blind(terms) if self._cipher else terms

    def decode(self, block: Block) -> tuple[list[Header], list[bytes]] | None:
        """Headers and bodies, with no hash checked. `None` if any cannot be read; `check` says why."""
        with suppress(*_UNREADABLE):
            headers = _headers.decode_lines(block.headers)
            if len(headers) == len(block.bodies):
                return headers, block.bodies
        return None

    def check(self, row: Row, previous: Sequence[bytes] = ()) -> Checked:
        """Decode a row, and check it against its digest and the hash before it, where that is known.

        `previous` holds each hash that the row may follow. A row that is on the chain, and of a kind that
        this release does not know, is no damage: it raises `FORMAT_TOO_NEW`.
        """
        is_chained = not previous or row.hash in [link(hash, row.header) for hash in previous]
        try:
            header = _headers.decode(row.header)
        except _UNREADABLE as error:
            if is_chained:
                _refuse_unknown_kind(row)
            return Checked(row.seq, None, row, f"the header cannot be read ({error})")
        if header.seq != row.seq or not is_chained:
            return Checked(row.seq, None, row, _OFF_THE_CHAIN)
        if (row.body or row.salt) and not self.matches_digest(header, row.salt, row.body):
            return Checked(row.seq, header, row, "the body does not match its digest")
        return Checked(row.seq, header, row)

    def matches_digest(self, header: Header, salt: bytes | None, body: bytes | None) -> bool:
        return body_digest(salt or b"", body or b"") == header.digest

    def plain_salt(self, salt: bytes | None) -> bytes | None:
        """One that cannot be decrypted is left, and so fails its digest."""
        return (self._cipher.decrypt(salt) or salt) if self._cipher and salt else salt


class _AnyHeader(Struct):
    """What the header of every kind has, in every format version."""

    kind: str
    seq: int


def _refuse_unknown_kind(row: Row) -> None:
    try:
        header = msgspec.json.decode(row.header, type=_AnyHeader)
    except _UNREADABLE:
        return
    if header.kind not in _KINDS and header.seq == row.seq:
        raise TurnlogError(
            "FORMAT_TOO_NEW",
            f"event {row.seq} is of the kind {shown(header.kind)}, which a later release wrote; "
            "upgrade turnlog",
        ) from None
