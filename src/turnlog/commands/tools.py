"""Which tool calls are open, and so may be run."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnlog.formats.replies.stop_reasons import ending_of
from turnlog.log.derivation import original_of
from turnlog.log.events import CallHeader, MessageHeader
from turnlog.log.messages import Flag, Message
from turnlog.log.spans import Source, forwards
from turnlog.projections.last_step import LastStep, OpenCall, reply_calls
from turnlog.projections.state import State
from turnlog.projections.stored import as_message, stored_messages
from turnlog.values import Json


class ToolCall(Struct, frozen=True):
    """A tool that the model asked for. Where the provider gave no id, `id` is made of the name."""

    id: str
    name: str
    arguments: Json


def _wanted(calls: Sequence[OpenCall]) -> list[ToolCall]:
    return [ToolCall(call.id, call.part.name or "", call.part.arguments) for call in calls]


def tool_calls(reply: Sequence[Message], stop_reason: str | None) -> list[ToolCall]:
    """The calls of a reply that may be run: those that are whole, wanted and not yet answered."""
    ending = ending_of(stop_reason)
    if ending in ("stopped", "blocked") or not (calls := reply_calls(reply)):
        return []
    # A call that a limit cut can look whole: its input may be free text, or a server may close its JSON.
    if ending == "limit" and [part for message in reply for part in message.parts][-1].kind == "tool_call":
        calls.pop()
    answered = {key for message in reply for key in message.header.results}
    return _wanted([call for call in calls if not call.part.error and call.part.call_key not in answered])


def marked(reply: Sequence[Message], stop_reason: str | None) -> Sequence[Message]:
    """The reply, flagged if none of its calls may run, so that the next request can tell the model so."""
    if ending_of(stop_reason) in ("finished", "tools") or tool_calls(reply, stop_reason):
        return reply
    return [
        replace(m, header=replace(m.header, flags=m.header.flags | Flag.WITHHELD)) if m.header.calls else m
        for m in reply
    ]


def pending(source: Source, state: State) -> list[ToolCall]:
    """The calls that wait to be run. One from an earlier turn does not: it was declined, or may have run."""
    asked_since = False
    for message in reversed(state.messages):
        if message.role == "assistant":
            if asked_since and state.turn and message.position < state.turn.seq:
                return []
            break
        asked_since = asked_since or message.role == "user"
    calls = _wanted([call for call in LastStep(source, state).unanswered() if not call.part.error])
    withheld = _withheld(source, state) if calls else set()
    return [call for call in calls if call.id not in withheld]


def _withheld(source: Source, state: State) -> set[str]:
    """The calls of the last reply that its stop reason rules out. Its call's final event holds that."""
    last = next(message for message in reversed(state.messages) if message.role == "assistant")
    [stored] = stored_messages(source, [original_of(last) or last.position])
    if not (call := stored.header.work):
        return set()
    reply: list[Message] = []
    for record in forwards(source, call, state.position, 32):
        header = record.header
        if type(header) is MessageHeader and header.work == call:
            reply.append(as_message(header, record.body))
        elif isinstance(header, CallHeader) and header.start == call:
            allowed = {wanted.id for wanted in tool_calls(reply, header.stop_reason)}
            return {made.id for made in reply_calls(reply)} - allowed
    return set()
