"""For a host that runs its own loop, such as an agent framework: operations that need no turn of ours."""

from msgspec.structs import replace

from turnlog import formats
from turnlog.commands import recording
from turnlog.commands.batch import Batch
from turnlog.commands.settling import final, recover
from turnlog.formats.base import origins
from turnlog.log.events import CallHeader, Receipt
from turnlog.log.messages import Flag, shared_bodies
from turnlog.projections import receipts
from turnlog.values import Json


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
