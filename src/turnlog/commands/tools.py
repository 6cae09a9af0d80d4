"""Which tool calls are open, and so may be run."""

from collections.abc import Sequence

from msgspec import Struct

from turnlog.log.messages import Message
from turnlog.log.spans import Source
from turnlog.projections.last_step import LastStep, OpenCall, reply_calls
from turnlog.projections.state import State
from turnlog.values import Json


class ToolCall(Struct, frozen=True):
    """A tool that the model asked for. Where the provider gave no id, `id` is made of the name."""

    id: str
    name: str
    arguments: Json


def _runnable(calls: Sequence[OpenCall]) -> list[ToolCall]:
    """A call whose arguments were cut off must not run; the next request tells the model so."""
    return [
        ToolCall(call.id, call.part.name or "", call.part.arguments) for call in calls if not call.part.error
    ]


def tool_calls(reply: Sequence[Message], stop_reason: str | None) -> list[ToolCall]:
    """The calls of a reply that may be run, which leaves out a last call that the token limit cut off.

    Such a call can look whole: the cut may come before its arguments, and Anthropic closes the JSON it cuts.
    """
    calls = _runnable(reply_calls(reply))
    if calls and stop_reason in ("length", "max_output_tokens", "max_tokens"):
        last = [part for message in reply for part in message.parts][-1]
        if (
            last.kind == "tool_call"
            and not last.error
            and (stop_reason == "max_tokens" or not last.arguments)
        ):
            calls.pop()
    return calls


def pending(source: Source, state: State) -> list[ToolCall]:
    """The calls that wait to be run. One from an earlier turn does not: it was declined, or may have run."""
    asked_since = False
    for message in reversed(state.messages):
        if message.role == "assistant":
            if asked_since and state.turn and message.position < state.turn.seq:
                return []
            break
        asked_since = asked_since or message.role == "user"
    calls = _runnable(LastStep(source, state).unanswered())
    if calls and state.call and state.call_end:
        reply = [message for message in state.messages if message.header.work == state.call.seq]
        ended = source.read((state.call_end, state.call_end))[0].header
        whole = tool_calls(reply, getattr(ended, "stop_reason", None))
        cut = tool_calls(reply, None)[len(whole) :]
        calls = [call for call in calls if call not in cut]
    return calls
