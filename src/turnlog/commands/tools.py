"""Which tool calls are open, and so may be run."""

from collections.abc import Sequence

from msgspec import Struct

from turnlog.formats.matching import calls_of
from turnlog.formats.open_calls import OpenCalls, public_ids, slots
from turnlog.log.derivation import original_of
from turnlog.log.messages import Flag, Message, Part
from turnlog.log.spans import Source
from turnlog.projections.state import State
from turnlog.projections.stored import stored_messages
from turnlog.values import Json


class ToolCall(Struct, frozen=True):
    """A tool that the model asked for. Where the provider gave no id, `id` is made of the name."""

    id: str
    name: str
    arguments: Json


class OpenCall(Struct, frozen=True):
    """A tool call of the model's last reply. `id` is the one that the app knows it by."""

    id: str
    part: Part
    format: str
    slot: int
    erased: bool


def _calls(reply: Sequence[Message], earlier: Sequence[Part] = ()) -> list[OpenCall]:
    """The calls of a reply. Their slots also count the `earlier` calls, which a request joins to them."""
    calls = [(message, part) for message in reply for part in calls_of([message])]
    keys = [part.key for _, part in calls]
    own_slots = slots([part.key for part in earlier] + keys)[len(earlier) :]
    return [
        OpenCall(id, part, message.format, slot, bool(message.header.flags & Flag.ERASED))
        for (message, part), id, slot in zip(calls, public_ids(keys), own_slots, strict=True)
    ]


def _last_reply_start(step: Sequence[Message]) -> int:
    """A step holds several replies if the model was asked again before any of its tools gave a result."""
    model_calls = {message.header.work for message in step} - {0}
    if len(model_calls) < 2:
        return 0
    return [message.header.work for message in step].index(max(model_calls))


def _runnable(calls: Sequence[OpenCall]) -> list[ToolCall]:
    """A call whose arguments were cut off must not run; the next request tells the model so."""
    return [
        ToolCall(call.id, call.part.name or "", call.part.arguments) for call in calls if not call.part.error
    ]


def tool_calls(reply: Sequence[Message], stop_reason: str | None) -> list[ToolCall]:
    """The calls of a reply that may be run, which leaves out a last call that the token limit cut off.

    Such a call can look whole: the cut may come before its arguments, and Anthropic closes the JSON it cuts.
    """
    calls = _runnable(_calls(reply))
    if calls and stop_reason in ("length", "max_output_tokens", "max_tokens"):
        last = [part for message in reply for part in message.parts][-1]
        if (
            last.kind == "tool_call"
            and not last.error
            and (stop_reason == "max_tokens" or not last.arguments)
        ):
            calls.pop()
    return calls


def unanswered(source: Source, state: State) -> list[OpenCall]:
    """The calls of the model's last step that have no result. A redacted one has nothing left to run."""
    messages, end = state.shared_messages, state.length
    while end and messages[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and messages[start - 1].role == "assistant":
        start -= 1
    last = start + _last_reply_start(messages[start:end])
    earlier = calls_of(messages[start:last])
    calls = _calls(messages[last:end], earlier)
    if not calls:
        return []
    open_calls = OpenCalls([*earlier, *(call.part for call in calls)])
    for index in range(len(earlier)):  # The model has been told that these were interrupted.
        open_calls.close(index)
    # A result that was excluded is out of the context, but its tool has run.
    asked = original_of(messages[end - 1]) or messages[end - 1].position
    excluded = {position for position, _ in state.manifest.excluded if position > asked}
    since = [message for message in messages[end : state.length] if original_of(message) not in excluded]
    for message in (*since, *stored_messages(source, sorted(excluded))):
        for part in message.parts:
            if part.kind == "tool_result":
                open_calls.answer(part, message.header.slot)
    still_open = [calls[index - len(earlier)] for index in open_calls]
    return [call for call in still_open if not call.erased]


def pending(source: Source, state: State) -> list[ToolCall]:
    """The calls that wait to be run. One from an earlier turn does not: it was declined, or may have run."""
    asked_since = False
    for message in reversed(state.messages):
        if message.role == "assistant":
            if asked_since and state.turn and message.position < state.turn.seq:
                return []
            break
        asked_since = asked_since or message.role == "user"
    calls = _runnable(unanswered(source, state))
    if calls and state.call and state.call_end:
        reply = [message for message in state.messages if message.header.work == state.call.seq]
        ended = source.read((state.call_end, state.call_end))[0].header
        whole = tool_calls(reply, getattr(ended, "stop_reason", None))
        cut = tool_calls(reply, None)[len(whole) :]
        calls = [call for call in calls if call not in cut]
    return calls
