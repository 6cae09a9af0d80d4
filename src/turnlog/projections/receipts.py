"""Reading receipts. A replay joins stored bytes and checks them; it never runs a renderer."""

import operator
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar, cast

import msgspec
from msgspec import Struct

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.log import bodies
from turnlog.log.codec import body_digest
from turnlog.log.events import (
    AmendHeader,
    CallHeader,
    Failure,
    Header,
    Receipt,
    Record,
    Spans,
    Status,
    Usage,
)
from turnlog.log.format_table import FormatName
from turnlog.log.receipts import apply_receipt, receipt_chain, unreadable_receipt
from turnlog.log.spans import Picked, Source, singly, spans_of
from turnlog.projections.records import moment, outcome_of
from turnlog.projections.stored import messages_in
from turnlog.projections.usage import estimated_tokens
from turnlog.values import Json

T = TypeVar("T")

# Text, and slices (position, start, end). A fourth number marks JSON that the prompt holds as text.
Recipe = list[str | tuple[int, ...]]


class CallInfo(Struct):
    """One model request, and how it ended."""

    id: str
    position: int
    time: datetime
    format: FormatName
    purpose: str  # "reply", "summary" (a compactor's), "side", or what `chat.call` was given
    rendered_from: int  # the position whose context it was rendered from
    partial: bool
    estimated_tokens: int
    turn_id: str | None
    status: Status = "running"
    usage: Usage | None = None
    stop_reason: str | None = None
    error: Failure | None = None
    framework: str | None = None  # the receipt holds what it was handed, not the provider's request
    model: str | None = None  # the one that served, or else the one that was asked for
    response_id: str | None = None
    raw_usage: Json | None = None  # in the provider's own words


def calls_in(records: Iterable[Record]) -> list[CallInfo]:
    calls: dict[int, CallInfo] = {}
    turns: dict[int, str] = {}
    for record in records:
        header = record.header
        if header.kind == "turn":
            turns[header.seq] = header.id
        elif isinstance(header, AmendHeader):
            calls[header.call].partial = header.receipt.partial
            if header.receipt.spelled:  # it is the provider's request itself
                calls[header.call].framework = None
        if not isinstance(header, CallHeader):
            continue
        if header.start:
            call = calls[header.start]
            call.status, call.usage, call.stop_reason = header.status, header.usage, header.stop_reason
            call.model, call.response_id = header.model, header.response_id
            call.raw_usage = values.copy(header.raw_usage)
            call.error = outcome_of(record).error
        elif receipt := header.receipt:
            calls[header.seq] = CallInfo(
                id=header.id,
                position=header.seq,
                time=moment(header.time),
                format=cast("FormatName", header.format),
                purpose=header.job or header.purpose,
                rendered_from=receipt.rendered_from,
                partial=receipt.partial,
                estimated_tokens=estimated_tokens(header),
                turn_id=turns.get(header.turn),
                framework=receipt.framework,
                model=header.model,
            )
    return list(calls.values())


class Listing(Struct, frozen=True):
    """A request's history, as a receipt lists it."""

    headers: Sequence[Header] = ()
    spans: Spans = ()
    digests: bytes = b""

    def next(self, headers: Sequence[Header]) -> "Listing":
        """The listing of the next request. That mostly extends this one, and then costs only what is new."""
        known = len(self.headers)
        if not 0 < known <= len(headers) or not all(map(operator.is_, self.headers, headers)):
            return Listing(headers, spans_of(headers), _digests(headers))
        (_, last), *more = spans_of(headers[known - 1 :])
        spans = (*self.spans[:-1], (self.spans[-1][0], last), *more)
        return Listing(headers, spans, self.digests + _digests(headers[known:]))


def request_digest(headers: Iterable[Header], more: bytes = b"") -> str:
    """Salted through the events' own digests, so an erased body leaves nothing to test guesses against."""
    return body_digest(b"", _digests(headers) + more)


def _digests(headers: Iterable[Header]) -> bytes:
    return "".join([header.digest for header in headers]).encode()


def resolve(source: Source, receipt: Receipt) -> tuple[list[Record], list[Record]]:
    """The events that a receipt lists, checked against its digest: its fields, and its history."""
    known: dict[int, Header] = {}

    def header_at(base: int) -> Header:
        nonlocal known
        if base not in known:  # the earlier calls are usually close by, so one read serves several
            known = {record.header.seq: record.header for record in source.read((max(1, base - 127), base))}
        return known[base]

    chain = receipt_chain(receipt, header_at)
    picked = Picked(source, [*singly(receipt.fields), *(span for link in chain for span in link.spans)])
    history: list[Record] = []
    for link in chain:
        apply_receipt(history, link, picked(link.spans))
    fields = picked(singly(receipt.fields))
    if request_digest(record.header for record in (*fields, *history)) != receipt.digest:
        raise unreadable_receipt("the events that it lists do not match its digest")
    return fields, history


def join(receipt: Receipt, fields: list[Record], history: list[Record]) -> Json:
    """The request that these events make up."""
    return msgspec.json.decode(_compact(receipt, fields, _wires(fields, history)), type=Json)


def join_bytes(receipt: Receipt, fields: list[Record], history: list[Record]) -> bytes:
    """The same request, byte for byte as it was sent."""
    wires = _wires(fields, history)
    if not receipt.spelled:
        return _compact(receipt, fields, wires)
    named = {
        name: raw for r in named_fields(receipt, fields) for name, raw in bodies.split_fields(r.body).items()
    }
    layout = msgspec.json.decode(fields[-1].body, type=bodies.Layout)
    return bodies.laid_out(layout, named, [wire for _, wire in wires])


def named_fields(receipt: Receipt, fields: Sequence[T]) -> Sequence[T]:
    """A receipt's fields without its layout."""
    return fields[:-1] if receipt.spelled else fields


def _wires(fields: list[Record], history: list[Record]) -> list[tuple[int, bytes]]:
    for record in (*history, *fields):
        if record.erased:
            raise TurnlogError("REDACTED", f"the request held {record.header.id}, which has been erased")
    return [(message.position, message.wire) for message in messages_in(history)]


def _compact(receipt: Receipt, fields: list[Record], wires: list[tuple[int, bytes]]) -> bytes:
    if receipt.quoted:
        quoted, recipe = dict(wires), msgspec.json.decode(fields[0].body, type=Recipe)
        return b"".join(p.encode() if isinstance(p, str) else _slice(quoted, *p) for p in recipe)
    objects = [record.body for record in named_fields(receipt, fields)]
    return bodies.compact_body(objects, receipt.history, [wire for _, wire in wires])


def _slice(wires: dict[int, bytes], position: int, start: int, end: int, is_json: int = 0) -> bytes:
    piece = wires[position][start:end]
    return values.encode(piece.decode())[1:-1] if is_json else piece
