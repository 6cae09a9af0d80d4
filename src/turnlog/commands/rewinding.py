"""Going back to an earlier position, or to another version of a turn."""

from collections.abc import Iterable

from turnlog.commands.batch import Batch
from turnlog.commands.settling import close_open_turn
from turnlog.errors import InvalidOptions
from turnlog.log.events import RewindHeader
from turnlog.log.messages import Flag
from turnlog.projections import versions
from turnlog.projections.fallback import surviving


def rewind(batch: Batch, to: int | str) -> int:
    log = batch.log
    if to is None:
        raise InvalidOptions("`to` is None; give a position, or the id of a turn or a message")
    position = log.find(to, "turn", "message").header.seq - 1 if isinstance(to, str) else log.check(to)
    close_open_turn(batch)
    abandoned, siblings = versions.links(log, log.head.position, position)
    go_back(batch, RewindHeader(to=position, abandoned=abandoned), siblings)
    return batch.position


def go_back(batch: Batch, header: RewindHeader, siblings: Iterable[tuple[int, int]]) -> None:
    """Append a rewind, with the context that stood where it goes to."""
    then = batch.state
    # Where only messages have changed the context since, as in most edits, the log need not be read again.
    if header.to < then.manifest_position or then.prefix_changed_at != then.manifest.prefix_changed_at:
        then = batch.log.state(header.to)
    stood = [message for message in then.messages if message.position <= header.to]
    excluded = batch.state.manifest.excluded
    messages = surviving(batch.log, header.to, stood, excluded, applied=then.manifest.excluded)
    untouched = [m.position for m in messages] == [m.position for m in stood]
    # A redaction since then has changed what later thinking was signed against, though no position moved.
    untouched = untouched and not any(message.header.flags & Flag.ERASED for message in messages)
    batch.add_manifest(
        header,
        messages,
        prefix_changed_at=then.prefix_changed_at if untouched else batch.position + 1,
        dropped=then.manifest.dropped,
        siblings=tuple(sorted(siblings)),
    )
