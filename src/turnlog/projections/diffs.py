"""Where two requests or contexts stop sharing a prefix, and which event caused that."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct

from turnlog import formats, values
from turnlog.formats import cache_marks
from turnlog.log.events import CallHeader, Header, Receipt, Record, manifest_of
from turnlog.log.outline import Outline
from turnlog.log.spans import Source, pick, singly
from turnlog.projections import receipts
from turnlog.projections.outline import EventRef, Glimpse
from turnlog.projections.stored import messages_in

T = TypeVar("T")

_ERASED = "(erased)"


class Diff(Struct, frozen=True):
    """Two calls or positions compared. With no `cause`, the later one begins with all of the earlier."""

    earlier: str | int
    later: str | int
    shared: int  # messages at the start that both have
    removed: list[Glimpse]  # the rest of the earlier one
    added: list[Glimpse]  # the rest of the later one
    fields: list[str]  # of two calls: the other fields of the request that differ
    cause: EventRef | None  # what broke the prefix; the later call, if it was its fields, format or `edit=`


def between_positions(source: Source, first: int, second: int) -> Diff:
    earlier, later = sorted((first, second))
    outline = Outline.read(source, later)
    sides = [_standing(outline, at) for at in (earlier, later)]
    shared = _shared(sides[0], sides[1])
    removed, added = (pick(source, singly(map(abs, side[shared:]))) for side in sides)
    cause = _breaker(outline, earlier, later)
    return Diff(earlier, later, shared, _glimpses(removed), _glimpses(added), [], _ref(cause))


def between_calls(
    source: Source, first: tuple[CallHeader, Receipt], second: tuple[CallHeader, Receipt]
) -> Diff:
    (earlier, before), (later, after) = sorted((first, second), key=lambda side: side[0].seq)
    (old_fields, old), (new_fields, new) = receipts.resolve(source, before), receipts.resolve(source, after)
    shared = _shared(old, new, _is_same)
    was, now = _fields(old_fields, before), _fields(new_fields, after)
    fields = sorted(
        name for name in {*was, *now} if not _is_same_value(was.get(name, ...), now.get(name, ...))
    )
    cause: Header | None = None
    if shared < len(old) and "summary" not in (earlier.purpose, later.purpose):
        cause = _breaker(Outline.read(source, after.rendered_from), before.rendered_from, after.rendered_from)
    cached = {"model", "tools", "prompt", _ERASED, *formats.get(later.format).system_fields}
    if cause is None and (shared < len(old) or earlier.format != later.format or cached & {*fields}):
        cause = later
    removed, added = _glimpses(old[shared:]), _glimpses(new[shared:])
    return Diff(earlier.id, later.id, shared, removed, added, fields, _ref(cause))


def _standing(outline: Outline, at: int) -> list[int]:
    """The context's positions, negative where a placeholder stood for an erased message."""
    return [-position if outline.is_erased(position, at) else position for position in outline.context(at)]


def _breaker(outline: Outline, earlier: int, later: int) -> Header | None:
    """The event since which the context no longer begins as it did at `earlier`."""
    if earlier >= later:
        return None
    was = _standing(outline, earlier)
    prefix = was[: _shared(was, _standing(outline, later)) + 1]
    breaker = None
    for header in outline.headers[earlier:later]:
        if manifest_of(header):
            holds = _standing(outline, header.seq)[: len(prefix)] == prefix
            breaker = None if holds else breaker or header
    return breaker


def _shared(first: Sequence[T], second: Sequence[T], is_same: Callable[[T, T], bool] = operator.eq) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if not is_same(a, b))
    return next(differing, min(len(first), len(second)))


def _is_same(first: Record, second: Record) -> bool:
    """Whether a provider's cache takes these for one message. It does not look at their cache marks."""
    if not (first.body and second.body):
        return first.header.seq == second.header.seq
    one, other = (message.wire for message in messages_in([first, second]))
    return one == other or (
        cache_marks.may_have_marks(one + other)
        and _is_same_value(*([values.decode(w)] for w in (one, other)))
    )


def _is_same_value(first: object, second: object) -> bool:
    return bool(cache_marks.ignored(first) == cache_marks.ignored(second))


def _fields(records: list[Record], receipt: Receipt) -> dict[str, object]:
    fields: dict[str, object] = {_ERASED: [record.header.seq for record in records if record.erased]}
    for record in receipts.named_fields(receipt, records):
        if record.body:
            fields.update({"prompt": record.body} if receipt.quoted else values.decode(record.body))
    return fields


def _ref(cause: Header | None) -> EventRef | None:
    return EventRef.of(cause) if cause else None


def _glimpses(records: list[Record]) -> list[Glimpse]:
    return [Glimpse.of(message) for message in messages_in(records)]
