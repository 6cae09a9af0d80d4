"""Changes to the context other than compaction: rewind, exclusion, pins, and forks."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from turnlog import formats, values
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.events import (
    Details,
    ExcludeHeader,
    MessageHeader,
    PinHeader,
    RewindHeader,
    UpdateHeader,
)
from turnlog.messages import Flag, Message
from turnlog.projections import versions
from turnlog.projections.derivation import stands_for
from turnlog.projections.fallback import less_excluded as less_excluded
from turnlog.projections.fallback import stored as stored
from turnlog.projections.fallback import surviving as surviving
from turnlog.projections.source import messages_in
from turnlog.store.core.batch import Batch
from turnlog.store.core.log import Log
from turnlog.store.work.lifecycle import recover, settle


class Busy(TurnlogError):
    def __init__(self, turn_id: str) -> None:
        super().__init__("BUSY", f"turn {turn_id} is still running; wait for it, or `cancel` it")


def make_way(batch: Batch) -> None:
    """Leave no turn open: an expired one is settled, a paused one cancelled, and a live one refuses."""
    recover(batch)
    if turn := batch.state.turn:
        if batch.state.holder:
            raise Busy(turn.id)
        settle(batch, turn, "cancelled", None)


def rewind(batch: Batch, to: int | str) -> int:
    log = batch.log
    if to is None:
        raise InvalidOptions("`to` is None; give a position, or the id of a turn or a message")
    position = log.find(to, "turn", "message").header.seq - 1 if isinstance(to, str) else log.check(to)
    make_way(batch)
    abandoned, siblings = versions.links(log, log.head.position, position)
    go_back(batch, RewindHeader(to=position, abandoned=abandoned), siblings)
    return batch.position


def go_back(batch: Batch, header: RewindHeader, siblings: Iterable[tuple[int, int]]) -> None:
    """Append a rewind, with the context that stood where it goes to."""
    then = batch.log.state(header.to)
    excluded = batch.state.manifest.excluded
    messages = surviving(batch.log, header.to, then.messages, excluded, applied=then.manifest.excluded)
    untouched = [m.position for m in messages] == [m.position for m in then.messages]
    # A redaction since then has changed what later thinking was signed against, though no position moved.
    untouched = untouched and not any(message.header.flags & Flag.ERASED for message in messages)
    batch.add_manifest(
        header,
        messages,
        stale_before=then.stale_before if untouched else batch.position + 1,
        dropped=then.manifest.dropped,
        siblings=tuple(sorted(siblings)),
    )


def exclude(batch: Batch, message_id: str, part: int | None) -> int:
    [named] = messages_in([batch.log.find(message_id, "message", "derived")])
    # A shortened form stands for its original, which a rewind brings back.
    target = stands_for(named.header, lambda position: batch.log.record(position).header).seq
    stand_in = dict(batch.state.manifest.excluded).get(target, target)
    if not stand_in:
        return batch.position
    rest = None
    if part is not None:
        [current] = stored(batch.log, [max(stand_in, named.position)])
        if (rest := _without(named, current, part)) is current:
            return batch.position
    return put_in_place_of(batch, target, rest)


def put_in_place_of(batch: Batch, target: int, rest: Message | None) -> int:
    """Exclude the message at a position. `rest` is what is left of it, where only a part goes."""
    stand_in = batch.add_derived(rest, ((target, target),), original=target).position if rest else 0
    state = batch.state
    excluded = tuple(sorted({**dict(state.manifest.excluded), target: stand_in}.items()))
    messages = surviving(batch, batch.position, state.messages, excluded, applied=state.manifest.excluded)
    same = [m.position for m in messages] == [m.position for m in state.messages]
    stale_before = state.stale_before if same else batch.position + 1
    batch.add_manifest(ExcludeHeader(target=target), messages, excluded=excluded, stale_before=stale_before)
    return batch.position


def _without(original: Message, current: Message, index: int) -> Message | None:
    """`current` less a part. Parts are numbered as in the original, whatever has been excluded before."""
    if type(index) is not int or not 0 <= index < len(original.parts):
        raise InvalidOptions(
            f"part is {shown(index)}, and the message has {len(original.parts)}, counted from 0"
        )
    if original.header.flags & Flag.ERASED:
        return None
    if current is original or current.position == original.position:
        return formats.without_part(original, index)
    part = original.parts[index]
    return formats.without_part(current, current.parts.index(part)) if part in current.parts else current


def pin(batch: Batch, message_id: str, pinned: bool) -> int:
    target = batch.log.find(message_id, "message", "derived").header
    assert isinstance(target, MessageHeader)
    if (target.seq in batch.state.pinned) != pinned:
        batch.add(PinHeader(target=target.seq, pinned=pinned))
    return batch.position


def decode_details(body: bytes | None) -> Details:
    return msgspec.json.decode(body, type=Details) if body else Details()


def details(log: Log) -> Details:
    return decode_details(log.record(log.head.details).body if log.head.details else None)


def update(batch: Batch, changes: dict[str, object]) -> int:
    if changes:
        batch.add(UpdateHeader(), values.encode(replace(details(batch.log), **changes)))
    return batch.position
