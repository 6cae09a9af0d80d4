"""Changes to the context other than compaction: rewind, exclusion, pins, and forks."""

from turnlog import formats
from turnlog.commands.batch import Batch
from turnlog.errors import InvalidOptions, shown
from turnlog.log.derivation import stands_for
from turnlog.log.events import ExcludeHeader
from turnlog.log.messages import Flag, Message
from turnlog.projections.fallback import surviving
from turnlog.projections.stored import messages_in, stored_messages


def exclude(batch: Batch, message_id: str, part: int | None) -> int:
    [named] = messages_in([batch.log.find(message_id, "message", "derived")])
    # A shortened form stands for its original, which a rewind brings back.
    target = stands_for(named.header, lambda position: batch.log.record(position).header).seq
    stand_in = dict(batch.state.manifest.excluded).get(target, target)
    if not stand_in:
        return batch.position
    rest = None
    if part is not None:
        [current] = stored_messages(batch.log, [max(stand_in, named.position)])
        if (rest := _without(named, current, part)) is current:
            return batch.position
    return put_in_place_of(batch, target, rest)


def put_in_place_of(batch: Batch, target: int, rest: Message | None, *, is_replaced: bool = False) -> int:
    """Exclude the message at a position. `rest` is what is left of it, where only a part goes."""
    stand_in = batch.add_derived(rest, ((target, target),), original=target).position if rest else 0
    state = batch.state
    excluded = tuple(sorted({**dict(state.manifest.excluded), target: stand_in}.items()))
    replaced = tuple(
        sorted({**dict(state.manifest.replaced), **({target: stand_in} if is_replaced else {})}.items())
    )
    messages = surviving(batch, batch.position, state.messages, excluded, applied=state.manifest.excluded)
    same = [m.position for m in messages] == [m.position for m in state.messages]
    prefix_changed_at = state.prefix_changed_at if same else batch.position + 1
    batch.add_manifest(
        ExcludeHeader(target=target),
        messages,
        excluded=excluded,
        replaced=replaced,
        prefix_changed_at=prefix_changed_at,
    )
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
