"""Beginning a conversation as a copy of what someone else's shows.

Nothing of the other log is copied as it is. Its messages are written anew, so the copy has no call, no
abandoned branch, no summary and no id in common with it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.commands.forking import refuse_existing
from turnlog.commands.settling import final
from turnlog.formats.citations import GEMINI_FIELDS
from turnlog.log.branches import backwards, with_reused
from turnlog.log.events import (
    Details,
    ForkHeader,
    MessageHeader,
    RewindHeader,
    Status,
    TurnHeader,
    UpdateHeader,
)
from turnlog.log.messages import Flag, Message
from turnlog.projections.details import decode_details, details
from turnlog.projections.reader import Log
from turnlog.projections.stored import as_message

_Said = tuple[MessageHeader, Message]  # where a message stood, and what is shown there


def share(batch: Batch, source: Log, at: int) -> None:
    refuse_existing(batch)
    shown = list(_shown(source, at))
    said = {item[0].seq for item in shown if isinstance(item, tuple)}
    original = 0  # the position in the source of the turn that is open
    for item in shown:
        if isinstance(item, tuple):
            header, message = item
            if header.turn != original:
                _end_turn(batch, "cancelled", header.time)
            turn = batch.state.turn.seq if batch.state.turn else 0
            batch.add_message(message, turn=turn, time=header.time, status=header.status, slot=header.slot)
        elif item.start:
            _end_turn(batch, item.status, item.time)
        else:
            _end_turn(batch, "cancelled", item.time)
            request = item.reuses or range(item.seq + 1, item.seq + 1 + item.inputs)
            batch.add(TurnHeader(status="running", time=item.time, inputs=len(said.intersection(request))))
            original = item.seq
    _end_turn(batch, "cancelled", 0)
    messages = list(batch.state.messages)
    if any(message.header.flags & Flag.BOUND for message in messages):  # it was signed under another prefix
        batch.add_manifest(RewindHeader(to=batch.position), messages, prefix_changed_at=batch.position + 1)
    if title := _title(source, at):
        batch.add(UpdateHeader(), values.encode(Details(title)))
    batch.add(ForkHeader())


def _title(source: Log, at: int) -> str | None:
    """The present title, if it was the title at `at` too. A later one may tell of what is not shared."""
    title = details(source).title
    if title and source.head.details > at:
        updates = [header.seq for header in source.headers((1, at)) if isinstance(header, UpdateHeader)]
        if not updates or decode_details(source.record(updates[-1]).body).title != title:
            return None
    return title


def _end_turn(batch: Batch, status: Status, time: int) -> None:
    if turn := batch.state.turn:
        batch.add(replace(final(turn, status), time=time))


def _shown(source: Log, at: int) -> Iterator[TurnHeader | _Said]:
    """The turns and messages of the branch at `at`, less all that has been excluded or replaced by now."""
    stand_ins: dict[int, int] = {}
    for position in (at, source.head.position):
        manifest = source.manifest(position)[1]
        stand_ins |= dict(manifest.excluded) | dict(manifest.replaced)
    branch = [r for r in backwards(source, at) if type(r.header) in (MessageHeader, TurnHeader)][::-1]
    source.check_bodies(branch)
    for record in with_reused(source, branch):
        header = record.header
        if isinstance(header, TurnHeader):
            yield header
        elif isinstance(header, MessageHeader) and (position := stand_ins.get(header.seq, header.seq)):
            held = record if position == header.seq else source.record(position)
            assert isinstance(held.header, MessageHeader)
            message = as_message(held.header, held.body)
            sources = {name: value for name, value in message.metadata.items() if name in GEMINI_FIELDS}
            yield header, Message.of(message, metadata=sources)
