"""For a host that runs its own loop, such as an agent framework: operations that need no turn of ours."""

from msgspec.structs import replace

from turnlog import formats
from turnlog.events import (
    CallHeader,
    CompactionHeader,
    MessageHeader,
    Receipt,
)
from turnlog.formats.base import origins
from turnlog.messages import Flag, Message, shared_bodies
from turnlog.projections import receipts
from turnlog.projections.source import backwards
from turnlog.store.changes import editing
from turnlog.store.core.batch import Batch
from turnlog.store.core.handle import Handle
from turnlog.store.work import compacting, recording, tools
from turnlog.store.work.base import Owner
from turnlog.store.work.lifecycle import final, recover
from turnlog.values import Json


def pop(batch: Batch) -> Message | None:
    """Take the last message off the context: by a rewind, unless that would undo more than the message."""
    editing.make_way(batch)
    if not batch.state.length:
        return None
    last = batch.state.messages[-1]
    earlier = (record.header for record in backwards(batch.log, batch.log.head.position, 8))
    newest = next((h for h in earlier if type(h) is MessageHeader or isinstance(h, CompactionHeader)), None)
    # There may be none: a regenerated turn's request is stored on another branch.
    if newest and newest.seq == last.position and not newest.turn:
        editing.rewind(batch, last.position - 1)
    else:
        editing.exclude(batch, last.header.id, None)
    return last


def record(batch: Batch, request: Json, format: str, framework: str | None) -> str:
    """A receipt that is finished as it is written, since the reply will not pass through here."""
    recover(batch)
    spelling, state = formats.get(format), batch.state
    made = recording.draft(batch.log, state, spelling, {}, lambda _: recording.checked_request(request))
    receipt, listing = _stale(made) or recording.record(batch, made, made.request)
    system_tokens, tool_tokens = recording.overhead(spelling, made.request)
    call = CallHeader(
        status="running",
        turn=state.turn.seq if state.turn else 0,
        format=spelling.name,
        receipt=replace(receipt, framework=framework),
        system_tokens=system_tokens,
        tool_tokens=tool_tokens,
        message_tokens=state.tokens,
    )
    batch.add(call)
    batch.add(final(call, "complete"))
    batch.on_commit.append(lambda: recording.remember(batch.state, call, made.request, listing))
    return call.id


def _stale(made: recording.Draft) -> tuple[Receipt, receipts.Listing] | None:
    """The receipt of a request that may hold erased text, as when the host read it before the redaction.

    Such a request lacks a placeholder, and has something that the context has not. None of it is stored.
    """
    if not any(message.header.flags & Flag.ERASED for message in made.state.messages):
        return None
    sent = made.request.get(made.format.history_field)
    sent = sent if isinstance(sent, list) else [sent]
    bodies = shared_bodies(made.rendering.items)
    gone = [
        origin.header
        for item, body in zip(made.rendering.items, bodies, strict=True)
        for origin in origins(item)
        if origin.header.flags & Flag.ERASED and body not in sent
    ][:1]
    if not gone or all(body in bodies for body in sent):
        return None
    return recording.redacted(made, gone)


async def compact_if_due(chat: Handle) -> bool:
    """Ask the policy, as a turn would before and after it runs."""
    log = await chat.runtime.run(chat.log)
    before = await chat.runtime.run(chat.engine.state, log)
    # A turn asks for itself, and a call that waits for approval must not be summarised as interrupted.
    if chat.compaction is None or before.turn:
        return False
    if await chat.runtime.run(tools.pending, log, before):
        return False
    for after in (True, False):
        await compacting.automatic(Owner.outside_turns(chat), None, after=after)
        attempt = (await chat.runtime.run(chat.state)).attempt
        if attempt and attempt.seq > before.position:
            return attempt.status == "complete"
    return False
