"""Whether each header makes sense after those before it: transitions, references, manifests and receipts.

It keeps no body, and about 50 bytes an event.
"""

from array import array
from binascii import b2a_base64
from collections import defaultdict
from hashlib import sha256
from itertools import chain

from turnlog.errors import TurnlogError
from turnlog.log.events import (
    AmendHeader,
    CallHeader,
    DerivedHeader,
    FieldsHeader,
    Header,
    Manifest,
    MessageHeader,
    Receipt,
    RewindHeader,
    Span,
    Spans,
    Status,
    WorkHeader,
    body_digest,
    manifest_of,
)
from turnlog.log.lifecycle import check_transition
from turnlog.log.spans import singly

_WIDTH = len(body_digest(b"", b""))
_LISTED = {MessageHeader: 1, DerivedHeader: 2, FieldsHeader: 3}  # the kinds that a span can list


class Ledger:
    """Give it every header of a log, in order."""

    def __init__(self, conversation: str) -> None:
        self._conversation = conversation
        self._running: dict[int, tuple[str, str]] = {}
        self._kinds = bytearray(1)  # by position
        self._ranks = array("I", [0])  # by position: how many of its kind came before it
        self._digests: dict[int, bytearray] = defaultdict(bytearray)  # by kind
        self._base: tuple[int, bytes] = (0, b"")  # the last reply call, and the digests of its history
        self._hashed, self._hash = b"", sha256()
        self._sound = Manifest(())

    def add(self, header: Header) -> str:
        """What is wrong with the next header, or nothing."""
        fault = self._misplaced(header) or self._dangling(header)
        kind = _LISTED.get(type(header), 0)
        self._kinds.append(kind)
        self._ranks.append(len(self._digests[kind]) // _WIDTH)
        if kind:
            self._digests[kind] += header.digest.encode().ljust(_WIDTH)[:_WIDTH]
        return fault

    def vouches(self, header: CallHeader | AmendHeader, receipt: Receipt) -> bool:
        """Whether the events that a receipt lists match its digest. If not, only a replay can tell why."""
        fields = singly(receipt.fields)
        if receipt.base not in (0, self._base[0]) or not all(map(self._lists, (*fields, *receipt.spans))):
            return False
        kept = self._base[1][: receipt.keep * _WIDTH] if receipt.base else b""
        history = b"".join([kept, *map(self._covered, receipt.spans)])
        if type(header) is CallHeader and header.purpose == "reply":
            self._base = header.seq, history
        # A request mostly extends the one before, so hashing goes on from there.
        text = b"".join([*map(self._covered, fields), history])
        if not text.startswith(self._hashed):
            self._hashed, self._hash = b"", sha256()
        self._hash.update(text[len(self._hashed) :])
        self._hashed = text
        return b2a_base64(self._hash.digest(), newline=False).decode() == receipt.digest

    def _covered(self, span: Span) -> memoryview:
        first, last = span
        digests = memoryview(self._digests[self._kinds[first]])
        return digests[self._ranks[first] * _WIDTH : (self._ranks[last] + 1) * _WIDTH]

    def _lists(self, span: Span) -> bool:
        first, last = span
        return 0 < first <= last < len(self._kinds) and 0 != self._kinds[first] == self._kinds[last]

    def _misplaced(self, header: Header) -> str:
        if header.seq == 1 and (not header.origin or header.origin.conversation != self._conversation):
            return "the log belongs to another conversation"
        before: Status | None = None
        if isinstance(header, WorkHeader) and header.start:
            started = self._running.pop(header.start, None)
            before = "running" if started == (header.kind, header.id) else "complete"
        if header.status == "running":
            self._running[header.seq] = header.kind, header.id
        try:
            check_transition(header.kind, before, header.status)
        except TurnlogError as error:
            return str(error)
        return ""

    def _dangling(self, header: Header) -> str:
        count = len(self._digests[_LISTED[MessageHeader]]) // _WIDTH
        if type(header) is MessageHeader:
            return "" if header.n == count + 1 else f"it is message {count + 1}, and says {header.n}"
        if type(header) is RewindHeader and not 0 <= header.to < header.seq:
            return f"it rewinds to position {header.to}, which does not lie before it"
        if type(header) is AmendHeader and self._running.get(header.call, "")[:1] != ("call",):
            return f"it amends event {header.call}, which is not a running call"
        manifest = manifest_of(header)
        return self._unsound(manifest, count) if manifest else ""

    def _unsound(self, manifest: Manifest, count: int) -> str:
        # A manifest mostly repeats the one before, and what was sound then still is.
        last, self._sound = self._sound, Manifest(())
        named = [*manifest.pinned, *filter(None, chain(*_past(last.excluded, manifest.excluded)))]
        for span in (*_past(last.spans, manifest.spans), *manifest.dropped, *singly(named)):
            if not self._lists(span) or self._kinds[span[0]] == _LISTED[FieldsHeader]:
                return f"its manifest lists events {span[0]} to {span[1]}, which are not earlier messages"
        self._sound = manifest
        if not all(0 < position < len(self._kinds) for position in manifest.carry):
            return "its manifest carries an event that does not lie before it"
        return "" if manifest.count == count else f"its manifest counts {manifest.count} of {count} messages"


def _past(earlier: Spans, later: Spans) -> Spans:
    """`later`, less a beginning that it shares with `earlier`, whose last span may have grown."""
    shared = earlier[:-1]
    return later[len(shared) :] if later[: len(shared)] == shared else later
