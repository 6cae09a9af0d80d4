"""Whether each header makes sense after those before it: transitions, references, manifests and receipts.

It keeps no body, and about 60 bytes an event.
"""

from binascii import b2a_base64
from collections import defaultdict
from hashlib import sha256
from itertools import chain
from typing import assert_never

from turnlog.errors import TurnlogError
from turnlog.log.codec import body_digest
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    Manifest,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    Receipt,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    Span,
    Spans,
    Status,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.log.lifecycle import check_transition
from turnlog.log.receipts import apply_receipt
from turnlog.log.spans import SpanIndex, singly

_WIDTH = len(body_digest(b"", b""))
_LISTED = (MessageHeader, DerivedHeader, FieldsHeader)  # the kinds that a span can list


class Ledger:
    """Give it every header of a log, in order."""

    def __init__(self, conversation: str) -> None:
        self._conversation = conversation
        self._running: dict[int, tuple[str, str]] = {}
        self._kinds: list[type[Header]] = [ForkHeader]  # by position; no span may list position 0
        self._index = SpanIndex(self._kinds.__getitem__)
        self._digests: dict[type[Header], bytearray] = defaultdict(bytearray)
        # The last reply call and the last amendment, each with the digests of its history.
        self._bases = dict.fromkeys((CallHeader, AmendHeader), (0, bytearray()))
        self._hashed, self._hash = b"", sha256()
        self._sound = Manifest(())

    def add(self, header: Header) -> str:
        """What is wrong with the next header, or nothing."""
        fault = self._misplaced(header) or self._dangling(header)
        self._kinds.append(kind := type(header))
        if kind in _LISTED:
            self._index.add(header)
            self._digests[kind] += header.digest.encode().ljust(_WIDTH)[:_WIDTH]
        return fault

    def matches_digest(self, header: CallHeader | AmendHeader, receipt: Receipt) -> bool:
        """Whether the events that a receipt lists match its digest. If not, only a replay can tell why."""
        fields = singly(receipt.fields)
        base, earlier = self._bases[type(header)]
        if receipt.base not in (0, base) or not all(map(self._lists, (*fields, *receipt.spans))):
            return False
        history = bytearray(earlier)
        apply_receipt(history, receipt, b"".join(map(self._covered, receipt.spans)), _WIDTH)
        if isinstance(header, AmendHeader) or header.purpose == "reply":
            self._bases[type(header)] = header.seq, history
        # A request mostly extends the one before, so hashing goes on from there.
        text = b"".join([*map(self._covered, fields), history])
        if not text.startswith(self._hashed):
            self._hashed, self._hash = b"", sha256()
        self._hash.update(text[len(self._hashed) :])
        self._hashed = text
        return b2a_base64(self._hash.digest(), newline=False).decode() == receipt.digest

    def _covered(self, span: Span) -> memoryview:
        kind, start, stop = self._index.locate(span)
        return memoryview(self._digests[kind])[start * _WIDTH : stop * _WIDTH]

    def _lists(self, span: Span) -> bool:
        first, last = span
        kinds = self._kinds
        return 0 < first <= last < len(kinds) and kinds[first] is kinds[last] and kinds[first] in _LISTED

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
            return error.message
        return ""

    def _dangling(self, header: Header) -> str:
        count = len(self._digests[MessageHeader]) // _WIDTH
        match header:
            case MessageHeader():
                if type(header) is MessageHeader and header.n != count + 1:
                    return f"it is message {count + 1}, and says {header.n}"
            case RewindHeader() if not 0 <= header.to < header.seq:
                return f"it rewinds to position {header.to}, which does not lie before it"
            case (
                TurnHeader()
                | CompactionHeader()
                | RewindHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | RedactHeader()
            ):
                return self._unsound(header.manifest, count) if header.manifest else ""
            case AmendHeader():
                if self._running.get(header.call, "")[:1] != ("call",):
                    return f"it amends event {header.call}, which is not a running call"
            case (
                FieldsHeader()
                | CallHeader()
                | ToolHeader()
                | PauseHeader()
                | ResumeHeader()
                | PinHeader()
                | UpdateHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass
            case _:
                assert_never(header)
        return ""

    def _unsound(self, manifest: Manifest, count: int) -> str:
        # A manifest mostly repeats the one before, and what was sound then still is.
        last, self._sound = self._sound, Manifest(())
        named = [*manifest.pinned, *filter(None, chain(*_past(last.excluded, manifest.excluded)))]
        for span in (*_past(last.spans, manifest.spans), *manifest.dropped, *singly(named)):
            if not self._lists(span) or self._kinds[span[0]] is FieldsHeader:
                return f"its manifest lists events {span[0]} to {span[1]}, which are not earlier messages"
        self._sound = manifest
        if not all(0 < position < len(self._kinds) for position in manifest.carry):
            return "its manifest carries an event that does not lie before it"
        return "" if manifest.count == count else f"its manifest counts {manifest.count} of {count} messages"


def _past(earlier: Spans, later: Spans) -> Spans:
    """`later`, less a beginning that it shares with `earlier`, whose last span may have grown."""
    shared = earlier[:-1]
    return later[len(shared) :] if later[: len(shared)] == shared else later
