"""For a host that runs its own loop, such as an agent framework: operations that need no turn of ours."""

from msgspec.structs import replace

from turnlog import formats
from turnlog.commands import recording
from turnlog.commands.batch import Batch
from turnlog.commands.outgoing import checked_request
from turnlog.commands.settling import final, recover
from turnlog.formats.base import AS_STORED, origins
from turnlog.log.events import CallHeader, Receipt
from turnlog.log.messages import Flag, shared_bodies
from turnlog.projections.memo import Memo, SentRequest
from turnlog.values import Json


def record(
    batch: Batch, memo: Memo, request: Json, format_name: str, framework: str | None
) -> tuple[str, SentRequest]:
    """A receipt that is finished as it is written, since the reply will not pass through here.

    Gives the call's id, and what to remember of its request.
    """
    recover(batch)
    format, state = formats.get(format_name), batch.state
    draft = recording.prepare(batch.log, state, memo, format, AS_STORED, lambda _: checked_request(request))
    receipt, sent = _stale(draft) or recording.record(batch, draft, draft.outgoing)
    system_tokens, tool_tokens = recording.overhead(format, draft.outgoing.fields)
    call = CallHeader(
        status="running",
        turn=state.turn.seq if state.turn else 0,
        format=format.name,
        receipt=replace(receipt, framework=framework),
        system_tokens=system_tokens,
        tool_tokens=tool_tokens,
        message_tokens=state.tokens,
    )
    batch.add(call)
    batch.add(final(call, "complete"))
    return call.id, replace(sent, call=call.seq)


def _stale(draft: recording.Draft) -> tuple[Receipt, SentRequest] | None:
    """The receipt of a request that may hold erased text, as when the host read it before the redaction.

    Such a request lacks a placeholder, and has something that the context has not. None of it is stored.
    """
    if not any(message.header.flags & Flag.ERASED for message in draft.state.messages):
        return None
    sent = draft.outgoing.decoded.get(draft.format.history_field)
    sent = sent if isinstance(sent, list) else [sent]
    bodies = shared_bodies(draft.rendering.items)
    gone = [
        origin.header
        for item, body in zip(draft.rendering.items, bodies, strict=True)
        for origin in origins(item)
        if origin.header.flags & Flag.ERASED and body not in sent
    ][:1]
    if not gone or all(body in bodies for body in sent):
        return None
    return recording.redacted(draft, gone)
