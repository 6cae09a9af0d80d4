"""Writing receipts: a request becomes references to stored bytes, and only what is new is stored."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from turnlog import formats, tokens, values
from turnlog.commands.batch import Batch
from turnlog.compaction.contract import Quote, SummaryRequest
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.base import Format, Rendering
from turnlog.log.derivation import sources_of
from turnlog.log.events import DerivedHeader, FieldsHeader, Header, MessageHeader, Receipt, Spans
from turnlog.log.messages import Flag, Message, shared_bodies
from turnlog.log.spans import spans_of
from turnlog.projections import receipts
from turnlog.projections.context import shared_request
from turnlog.projections.memo import Memo, SentRequest
from turnlog.projections.reader import Log
from turnlog.projections.receipts import Listing
from turnlog.projections.state import State
from turnlog.values import Json

Edit = Callable[[Json], Json | None]

_MOST_SPANS = 8  # a history in more pieces than this is stated as a change to the call before
_SHORTEST_QUOTE = 24


class Draft(Struct):
    """A request that is ready to be recorded."""

    format: Format
    state: State
    memo: Memo
    rendering: Rendering
    rendered: Json  # on the messages' own bodies
    request: Json  # private: `rendered` itself, unless the caller changed it
    prefix_changed_at: int = 0


def overhead(format: Format, fields: Json) -> tuple[int, int]:
    """Estimated tokens of the system prompt and of the tools."""
    system, tools = (_text_of([fields.get(name) for name in names]) for names in _counted(format))
    return tokens.estimate_text(system), tokens.estimate_text(tools)


def _counted(format: Format) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple({"system", *format.system_fields}), ("tools",)


def _text_of(given: list[Any]) -> str:
    return "".join([v if isinstance(v, str) else values.freeze(v)[0].decode() for v in given if v])


def prepare(log: Log, state: State, memo: Memo, format: Format, fields: Json, edit: Edit | None) -> Draft:
    """Render the next request. If it changes what signed thinking was made under, that thinking goes."""
    draft = _render(state, memo, format, fields, edit, 0)
    items = draft.rendering.items if format.signs_prefix else []
    signed = next((item for item in reversed(items) if item.header.flags & Flag.BOUND), None)
    if signed and not _keeps_prefix(log, signed, draft):
        draft = _render(state, memo, format, fields, edit, state.position + 1)
    return draft


def _render(
    state: State, memo: Memo, format: Format, fields: Json, edit: Edit | None, prefix_changed_at: int
) -> Draft:
    rendering = memo.render(state, format.name, prefix_changed_at, sending=True)
    request = rendered = shared_request(format, rendering, fields)
    if edit:
        given = values.copy(rendered)
        edited = edit(given)
        request = frozen_request(given if edited is None else edited, rendered, format)
    return Draft(format, state, memo, rendering, rendered, request, prefix_changed_at)


def _keeps_prefix(log: Log, signed: Message, draft: Draft) -> bool:
    """Whether the request that the newest signed thinking answered is still how this one begins."""
    call = max([source.header.work for source in (signed, *signed.sources)])
    if not call:
        return True  # it was appended, so what it answered is not known
    last = draft.memo.last_sent
    earlier = last.request if last.call == call else None
    if earlier is None:
        receipt = log.receipt(call)
        try:
            earlier = receipts.join(receipt, *receipts.resolve(log, receipt))
        except TurnlogError as error:
            if error.code != "REDACTED":
                raise
            return False
    return draft.format.keeps_prefix(earlier, draft.request)


def checked_request(request: object) -> Json:
    if not isinstance(request, dict):
        raise InvalidOptions(f"the request is {shown(request)}, and must be a dict: the body that is sent")
    return request


def frozen_request(request: Json, known: Json, format: Format) -> Json:
    """A private copy of a caller's request. History items that are as in `known` are shared with it."""
    request, field = checked_request(request), format.history_field
    history = request.get(field)
    if not isinstance(history, list):
        whole: Json = values.freeze(request, "the request")[1]
        return whole
    frozen: Json = values.freeze({**request, field: []}, "the request")[1]
    before = known[field] if isinstance(known.get(field), list) else []
    frozen[field] = [
        before[index] if index < len(before) and item == before[index] else values.freeze(item)[1]
        for index, item in enumerate(history)
    ]
    return frozen


def record(batch: Batch, draft: Draft, request: Json) -> tuple[Receipt, SentRequest]:
    """Store what the request holds that is new. Gives its receipt, and what to remember of it."""
    memo = draft.memo if draft.state.manifest_position == batch.state.manifest_position else Memo()
    format, field = draft.format, draft.format.history_field
    # What a caller wrote into the request may quote any of the context, so it is erased with any of it.
    context = () if request is draft.rendered else sources_of(draft.state.messages)
    listed = isinstance(request.get(field), list)
    fields = {name: value for name, value in request.items() if not (listed and name == field)}
    parts: list[Header] = []
    for names in (*_counted(format), None):  # the large fields seldom change, so each is stored apart
        group = {name: fields.pop(name) for name in sorted(names or fields) if name in fields}
        if group:
            own = sources_of(draft.rendering.system) if names and "tools" not in names else ()
            edited = any(draft.rendered.get(name) != value for name, value in group.items())
            header = FieldsHeader(sources=context if edited else own, edited=edited)
            parts.append(_keep(batch, memo, header, values.encode(group)))
    items = _items_behind(draft, request[field]) if listed else []
    history = _history(batch, memo, format, items, request[field], context) if listed else []
    listing = memo.last_sent.listing.next(history)
    spans, base, keep = listing.spans, 0, 0
    if len(spans) > _MOST_SPANS:
        base, earlier = _last_history(batch, memo.last_sent)
        keep = min(len(earlier), len(history))
        if earlier[:keep] != history[:keep]:
            keep = next((index for index in range(keep) if earlier[index].seq != history[index].seq), keep)
        base, keep, spans = (base, keep, spans_of(history[keep:])) if keep > _MOST_SPANS else (0, 0, spans)
    receipt = Receipt(
        digest=receipts.request_digest(parts, listing.digests),
        fields=tuple([header.seq for header in parts]),
        history=field if listed else None,
        spans=spans,
        base=base,
        keep=keep,
        rendered_from=draft.state.position,
        partial=format.is_partial(request),
    )
    return receipt, SentRequest(listing, items, request)


def record_late(batch: Batch, draft: Draft, request: Json) -> Receipt:
    """The receipt of a request that was changed in place. A redaction since its rendering must still hold."""
    since = (
        batch.log.records(draft.state.position)
        if batch.state.manifest_position != draft.state.manifest_position
        else ()
    )
    erased = {position for record in since for position in getattr(record.header, "erased", ())}
    gone = [message.header for message in draft.state.messages if message.position in erased]
    return (redacted(draft, gone) if gone else record(batch, draft, request))[0]


def redacted(draft: Draft, gone: Sequence[Header]) -> tuple[Receipt, SentRequest]:
    """A receipt that lists only these erased messages, so nothing is stored and its replay says why."""
    listing = Listing().next(gone)
    digest = receipts.request_digest(gone)
    return Receipt(digest, spans=listing.spans, rendered_from=draft.state.position), SentRequest(listing)


def _items_behind(draft: Draft, bodies: list[Any]) -> Sequence[Message | None]:
    """For each entry of a request's history, its rendered message; `None` if the caller wrote it."""
    items = draft.rendering.items
    rendered = draft.rendered[draft.format.history_field]
    preamble = [formats.parse(body, draft.format.name) for body in rendered[: len(rendered) - len(items)]]
    items = [*preamble, *items]
    if bodies is rendered:
        return items
    by_bytes = {item.wire: item for item in items}
    return [
        items[index]
        if index < len(rendered) and body is rendered[index]
        else by_bytes.get(values.encode(body))
        for index, body in enumerate(bodies)
    ]


def _history(
    batch: Batch,
    memo: Memo,
    format: Format,
    items: Sequence[Message | None],
    bodies: list[Any],
    context: Spans,
) -> list[Header]:
    """The events that hold a request's history. What no event holds yet is added to the batch."""
    last, erased = memo.last_sent, Flag.ERASED
    last_items, last_headers, known = last.items, last.listing.headers, len(last.items)

    def holder(index: int, item: Message | None) -> Header:
        if item is None:
            edited = DerivedHeader(format=format.name, sources=context, edited=True)
            return _keep(batch, memo, edited, values.encode(bodies[index]))
        if index < known and last_items[index] is item:
            return last_headers[index]
        if item.header.flags & erased:
            item = formats.parse(shared_bodies([item])[0], item.format)
        # A placeholder says nothing of its message, so what is made of placeholders has no source to lose.
        sources = sources_of(source for source in item.sources if not source.header.flags & erased)
        return _keep(
            batch, memo, DerivedHeader(role=item.role, format=item.format, sources=sources), item.wire
        )

    return [
        header
        if item is not None and (header := item.header).seq and not header.flags & erased
        else holder(index, item)
        for index, item in enumerate(items)
    ]


def _keep(batch: Batch, memo: Memo, header: DerivedHeader | FieldsHeader, body: bytes) -> Header:
    """The event that holds this body: an earlier one where there is one."""
    known = memo.stored(batch.state, body, None if header.edited else header.sources)
    return known if known and type(known) is type(header) else batch.add(header, body)


def _last_history(batch: Batch, last: SentRequest) -> tuple[int, Sequence[Header]]:
    call = batch.state.call
    if call is None or call.receipt is None:
        return 0, []
    if last.call == call.seq:
        return call.seq, last.listing.headers
    return call.seq, [record.header for record in receipts.resolve(batch.log, call.receipt)[1]]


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
