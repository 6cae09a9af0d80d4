"""A model call: recording its request before it leaves, and its reply when that is whole."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog import formats, tokens
from turnlog.commands import open_tool_round, queueing, recording, tools
from turnlog.commands.appending import keyed
from turnlog.commands.batch import Batch
from turnlog.commands.outgoing import Outgoing
from turnlog.commands.recording import Change, Draft
from turnlog.commands.settling import final, outcome_body
from turnlog.formats.base import CallScope, Format
from turnlog.formats.blocks import label
from turnlog.formats.profiles import Profile
from turnlog.log.events import AmendHeader, CallHeader, Outcome
from turnlog.log.lifecycle import Claim
from turnlog.log.messages import Message
from turnlog.projections.memo import Memo, SentRequest
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.values import Json


class CallOptions(Struct, frozen=True, kw_only=True):
    """What the caller asked for."""

    format: Format
    fields: Json = {}
    profile: Profile | None = None
    extra: Sequence[Message] = ()
    counts_edit: bool = False  # what `edit` adds is counted, as `extra` is, for this request alone
    edit: Change = None
    overhead: tuple[int, int] = (0, 0)  # estimated tokens of the system prompt and of the tools
    is_side_call: bool = False  # its reply does not join the context
    takes_queue: bool = True  # queued messages join the context before it is rendered
    framework: str | None = None
    job: str | None = None


class StartedCall(Claim[CallHeader], frozen=True):
    sent: SentRequest


class ContextChanged(Exception):
    """The context changed between rendering and recording, so the request must be rendered again."""


def prepare(log: Log, state: State, memo: Memo, options: CallOptions) -> Draft | None:
    """Render the next request; `None` if queued messages must be delivered first."""
    state = open_tool_round.for_next_call(log, state)
    if state.queued and options.takes_queue and not queueing.is_replying(state):
        return None
    call = CallScope(options.fields, options.profile, options.extra)
    draft = recording.prepare(log, state, memo, options.format, call, options.edit)
    draft.extra_tokens = tokens.estimate_messages(options.extra)
    if options.counts_edit:
        draft.extra_tokens = max(0, draft.extra_tokens + recording.added_by_edit(draft))
    return draft


def unstored(messages: Sequence[Message]) -> list[Message]:
    """Copies that have no place in any log, as retrieved messages may come from another conversation."""
    return [formats.get(message.format).parse(message.body, checked=False) for message in messages]


def start(batch: Batch, turn: int, draft: Draft, options: CallOptions) -> StartedCall:
    """Record a request, in the turn at this position (0: in none)."""
    # A reply must follow all that its request held, and nothing else.
    has_grown = not options.is_side_call and batch.state.count != draft.state.count
    if has_grown or batch.state.manifest_position != draft.state.manifest_position:
        raise ContextChanged
    receipt, sent = recording.record(batch, draft, draft.outgoing)
    call = CallHeader(
        status="running",
        turn=turn,
        format=options.format.name,
        receipt=replace(receipt, framework=options.framework) if options.framework else receipt,
        purpose="side" if options.is_side_call else "reply",
        job=options.job,
        model=label(draft.outgoing.written.fields.get("model") or options.fields.get("model")),
        system_tokens=options.overhead[0],
        tool_tokens=options.overhead[1],
        message_tokens=draft.state.tokens,
        extra_tokens=draft.extra_tokens,
        prefix_changed_at=draft.prefix_changed_at,
    )
    batch.add(call)
    return StartedCall(call, call, replace(sent, call=call.seq))


def amend(batch: Batch, call: CallHeader, draft: Draft, request: Outgoing) -> SentRequest:
    """Record a request that was changed in place. Even after a cancellation, it is what the model saw."""
    batch.log.find(call.id)  # refuses if the conversation was erased meanwhile
    receipt, sent = recording.record_late(batch, draft, request)
    return replace(sent, call=batch.add(AmendHeader(call=call.seq, receipt=receipt)).seq)


def complete(
    batch: Batch, call: CallHeader, reply: Sequence[Message], key: str | None = None, **fields: Any
) -> None:
    """Store a whole reply. `key` marks it as an append with that key would, unless the key is taken."""
    body = b""
    if call.purpose == "side":
        body = outcome_body(Outcome(reply=msgspec.Raw(b"[%b]" % b",".join([m.wire for m in reply]))))
    else:
        key = key if key and not keyed(batch, key) else None
        for message in tools.marked(reply, fields.get("stop_reason")):
            batch.add_message(message, turn=call.turn, work=call.seq, key=key, batch=len(reply) if key else 0)
            key = None
    batch.add(final(call, "complete", **fields), body)
    queueing.after_reply(batch)
    batch.sync = not call.turn  # in a turn, the next step or the turn's end syncs it
