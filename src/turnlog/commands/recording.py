"""Writing receipts: a request becomes references to stored bytes, and only what is new is stored."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from msgspec import Struct

from turnlog import formats, tokens, values
from turnlog.commands.batch import Batch
from turnlog.commands.outgoing import Outgoing, Spelled, is_callers, large_fields
from turnlog.compaction.contract import Quote, SummaryRequest
from turnlog.errors import TurnlogError
from turnlog.formats.base import CallScope, Format, Rendering
from turnlog.log.derivation import sources_of
from turnlog.log.events import CallHeader, DerivedHeader, FieldsHeader, Header, MessageHeader, Receipt, Spans
from turnlog.log.messages import Flag, Message, shared_bodies
from turnlog.log.spans import spans_of
from turnlog.projections import receipts
from turnlog.projections.memo import Memo, SentRequest
from turnlog.projections.reader import Log
from turnlog.projections.receipts import Listing
from turnlog.projections.state import State
from turnlog.values import Json

Edit = Callable[[Json], Json | None]
Change = Edit | Json | bytes | None  # a dict or bytes is the whole request

_MOST_SPANS = 8  # a history in more pieces than this is stated as a change to the call before
_SHORTEST_QUOTE = 24


class Draft(Struct):
    """A request that is ready to be recorded."""

    format: Format
    state: State
    memo: Memo
    rendering: Rendering
    rendered: Outgoing
    outgoing: Outgoing  # `rendered` itself, unless the caller changed it
    prefix_changed_at: int = 0
    extra_tokens: int = 0  # see `CallHeader.extra_tokens`


def overhead(format: Format, fields: Json) -> tuple[int, int]:
    """Estimated tokens of the system prompt and of the tools."""
    system, tools = (_text_of([fields.get(name) for name in names]) for names in large_fields(format))
    return tokens.estimate_text(system), tokens.estimate_text(tools)


def added_by_edit(draft: Draft) -> int:
    """Estimated tokens by which the caller's edit has made the request larger."""
    before, after = draft.rendered, draft.outgoing
    sizes = {item.wire: item.header.tokens for item in before.items or ()}

    def size(request: Outgoing) -> int:
        items = [sizes.get(item.wire) or _estimate_item(item) for item in request.items or ()]
        return sum(overhead(draft.format, request.fields)) + sum(items)

    return size(after) - size(before)


def _estimate_item(item: Message) -> int:
    try:
        return tokens.estimate_parts(item.parts)
    except (TurnlogError, AttributeError):  # a caller may write what is no message of the format
        return tokens.estimate_text(item.wire.decode())


def _text_of(given: list[Any]) -> str:
    return "".join([v if isinstance(v, str) else values.freeze(v)[0].decode() for v in given if v])


def prepare(log: Log, state: State, memo: Memo, format: Format, call: CallScope, edit: Change) -> Draft:
    """Render the next request. If it changes what signed thinking was made under, that thinking goes."""
    draft = _render(state, memo, format, call, edit, 0)
    items = draft.rendering.items if format.signs_prefix else []
    signed = next((item for item in reversed(items) if item.header.flags & Flag.BOUND), None)
    if signed and not _keeps_prefix(log, signed, draft):
        draft = _render(state, memo, format, call, edit, state.position + 1)
    return draft


def _render(
    state: State,
    memo: Memo,
    format: Format,
    call: CallScope,
    edit: Change,
    prefix_changed_at: int,
) -> Draft:
    rendering = memo.render(state, format.name, call, prefix_changed_at, sending=True)
    rendered = Outgoing.rendered(format, rendering, call.fields, memo.last_sent.items[:1])
    return Draft(format, state, memo, rendering, rendered, with_edit(rendered, edit), prefix_changed_at)


def with_edit(rendered: Outgoing, edit: Change) -> Outgoing:
    if edit is None:
        return rendered
    if not callable(edit):
        return rendered.changed_to(edit)
    given = values.copy(rendered.decoded)
    returned = edit(given)
    return rendered.changed_to(given if returned is None else returned)


def _keeps_prefix(log: Log, signed: Message, draft: Draft) -> bool:
    """Whether the request that the newest signed thinking answered is still how this one begins."""
    call = max([source.header.work for source in (signed, *signed.sources)])
    if not call:
        return True  # it was appended, so what it answered is not known
    last, now = draft.memo.last_sent, draft.outgoing
    if last.call == call and last.fields is not None and _begins_with(now.items or (), last.items):
        return draft.format.keeps_prefix(last.fields, now.fields)
    receipt = log.receipt(call)
    try:
        earlier = receipts.join(receipt, *receipts.resolve(log, receipt))
    except TurnlogError as error:
        if error.code != "REDACTED":
            raise
        return False
    return draft.format.keeps_prefix(earlier, now.decoded)


def _begins_with(items: Sequence[Message], first: Sequence[Message]) -> bool:
    if len(first) > len(items):
        return False
    return all(map(operator.is_, first, items)) or all(
        a.wire == b.wire for a, b in zip(first, items, strict=False)
    )


def record(
    batch: Batch, draft: Draft, request: Outgoing, *, is_amendment: bool = False
) -> tuple[Receipt, SentRequest]:
    """Store what the request holds that is new. Gives its receipt, and what to remember of it.

    A call builds on the call before, and an amendment on that call's amendment: those are spelled alike.
    """
    memo = draft.memo if draft.state.manifest_position == batch.state.manifest_position else Memo()
    # What a caller wrote into the request may quote any of the context, so it is erased with any of it.
    is_plain = request.written is draft.rendered and not draft.extra_tokens
    context = () if is_plain else sources_of(draft.state.messages)
    parts = _fields(batch, memo, draft, request, context)
    call, last = (draft.state.call, memo.last_amended) if is_amendment else (batch.state.call, memo.last_sent)
    previous = cache(partial(_previous_request, batch.log, call, last, is_amendment))
    history = _history(batch, memo, last, request.items or (), context, previous)
    listing = last.listing.next(history)
    spans, base, keep = listing.spans, 0, 0
    if len(spans) > _MOST_SPANS:
        base, earlier = previous().call, previous().listing.headers
        keep = min(len(earlier), len(history))
        if earlier[:keep] != history[:keep]:
            keep = next((index for index in range(keep) if earlier[index].seq != history[index].seq), keep)
        base, keep, spans = (base, keep, spans_of(history[keep:])) if keep > _MOST_SPANS else (0, 0, spans)
    receipt = Receipt(
        digest=receipts.request_digest(parts, listing.digests),
        fields=tuple([header.seq for header in parts]),
        history=None if request.items is None else request.format.history_field,
        spans=spans,
        base=base,
        keep=keep,
        rendered_from=draft.state.position,
        partial=request.format.is_partial(request.fields),
        spelled=isinstance(request, Spelled),
    )
    return receipt, SentRequest(listing, request.items or (), request.fields)


def _fields(batch: Batch, memo: Memo, draft: Draft, request: Outgoing, context: Spans) -> list[Header]:
    """The events that hold a request's fields, and then its layout if it has one."""
    system, parts = large_fields(request.format)[0], []
    for names, body in request.groups:
        own = sources_of(draft.rendering.system) if names[0] in system else ()
        edited = any(draft.rendered.fields.get(name) != request.written.fields.get(name) for name in names)
        parts.append(
            _keep(batch, memo, FieldsHeader(sources=context if edited else own, edited=edited), body)
        )
    if isinstance(request, Spelled):
        header = FieldsHeader() if request.is_layout_bare else FieldsHeader(sources=context, edited=True)
        parts.append(_keep(batch, memo, header, values.encode(request.layout)))
    return parts


def record_late(batch: Batch, draft: Draft, request: Outgoing) -> tuple[Receipt, SentRequest]:
    """The receipt of a request that was changed in place. A redaction since its rendering must still hold."""
    since = (
        batch.log.records(draft.state.position)
        if batch.state.manifest_position != draft.state.manifest_position
        else ()
    )
    erased = {position for record in since for position in getattr(record.header, "erased", ())}
    gone = [message.header for message in draft.state.messages if message.position in erased]
    return redacted(draft, gone) if gone else record(batch, draft, request, is_amendment=True)


def redacted(draft: Draft, gone: Sequence[Header]) -> tuple[Receipt, SentRequest]:
    """A receipt that lists only these erased messages, so nothing is stored and its replay says why."""
    listing = Listing().next(gone)
    digest = receipts.request_digest(gone)
    return Receipt(digest, spans=listing.spans, rendered_from=draft.state.position), SentRequest(listing)


def _history(
    batch: Batch,
    memo: Memo,
    last: SentRequest,
    items: Sequence[Message],
    context: Spans,
    previous: Callable[[], SentRequest],
) -> list[Header]:
    """The events that hold a request's history. What no event holds yet is added to the batch."""
    erased = Flag.ERASED
    last_items, last_headers, known = last.items, last.listing.headers, len(last.items)

    @cache
    def sent_before() -> dict[tuple[bytes, Spans], Header]:
        """The state forgets translations and repairs at a manifest, but the last request lists them."""
        call = batch.state.call
        if call is None or call.seq > batch.state.manifest_position:
            return {}
        sent = zip(previous().items, previous().listing.headers, strict=False)
        return {
            (item.wire, h.sources): h
            for item, h in sent
            if type(h) is DerivedHeader and not (h.edited or h.original or h.stamp)
        }

    def holder(index: int, item: Message) -> Header:
        if is_callers(item):
            return _keep(
                batch, memo, DerivedHeader(format=item.format, sources=context, edited=True), item.wire
            )
        if index < known and last_items[index] is item:
            return last_headers[index]
        if item.header.flags & erased:
            item = formats.parse(shared_bodies([item])[0], item.format)
        # A placeholder says nothing of its message, so what is made of placeholders has no source to lose.
        sources = sources_of(source for source in item.sources if not source.header.flags & erased)
        return (sources and sent_before().get((item.wire, sources))) or _keep(
            batch, memo, DerivedHeader(role=item.role, format=item.format, sources=sources), item.wire
        )

    kept = known if known <= len(items) and all(map(operator.is_, last_items, items)) else 0
    added = [
        header if (header := item.header).seq and not header.flags & erased else holder(index, item)
        for index, item in enumerate(items[kept:], kept)
    ]
    return [*last_headers[:kept], *added]


def _keep(batch: Batch, memo: Memo, header: DerivedHeader | FieldsHeader, body: bytes) -> Header:
    """The event that holds this body: an earlier one where there is one."""
    known = memo.stored(batch.state, body, None if header.edited else header.sources)
    return known if known and type(known) is type(header) else batch.add(header, body)


def _previous_request(
    log: Log, call: CallHeader | None, remembered: SentRequest, is_amendment: bool
) -> SentRequest:
    """The history of the last call or its amendment, from the log where it is not remembered."""
    if call is None or call.receipt is None:
        return SentRequest()
    position = (is_amendment and log.amendment(call.seq)) or call.seq
    if remembered.call == position:
        return remembered
    records = receipts.resolve(log, call.receipt if position == call.seq else log.receipt(call.seq))[1]
    items = [Message(r.header, r.body) for r in records if isinstance(r.header, MessageHeader)]
    return SentRequest(Listing([record.header for record in records]), items, call=position)


def record_summary(batch: Batch, request: SummaryRequest, given: Sequence[Message], at: int) -> Receipt:
    """A summariser's request, with what it quotes from stored messages as slices of their bytes."""
    recipe: receipts.Recipe = []
    literal = [b'{"system":%b,"prompt":"' % values.encode(values.whole(request.system))]
    quoted: dict[int, MessageHeader] = {}
    for segment in request.segments:
        text = values.encode(values.whole(segment if isinstance(segment, str) else segment.text))[1:-1]
        message = segment.message if isinstance(segment, Quote) else None
        stored = message and message.position and not message.header.flags & Flag.ERASED
        place = _place_of(text, message.wire) if message and stored and len(text) >= _SHORTEST_QUOTE else None
        if message is None or place is None:
            literal.append(text)
        else:
            recipe += [b"".join(literal).decode(), (message.position, *place)]
            literal, quoted[message.position] = [], message.header
    recipe.append(b"".join([*literal, b'"}']).decode())
    row = batch.add(FieldsHeader(sources=sources_of(given)), values.encode(recipe))
    history = [quoted[position] for position in sorted(quoted)]
    digest = receipts.request_digest([row, *history])
    return Receipt(digest, (row.seq,), spans=spans_of(history), rendered_from=at, quoted=True)


def _place_of(text: bytes, wire: bytes) -> tuple[int, ...] | None:
    """Where a body holds this text: in a string, or as JSON, which is how some formats keep arguments."""
    if (start := wire.find(text)) >= 0:
        return start, start + len(text)
    plain = values.decode(b'"%b"' % text).encode()
    return (start, start + len(plain), 1) if (start := wire.find(plain)) >= 0 else None
