"""Which tool calls are open, and so may be run."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnlog import formats
from turnlog.compaction.plan import original_of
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
    id: str
    part: Part
    format: str
    slot: int
    erased: bool


def _wanted(said: Sequence[Message]) -> list[OpenCall]:
    """The calls of one model step."""
    calls = [(m, part) for m in said if m.header.calls for part in m.parts if part.kind == "tool_call"]
    counts, seen = Counter([part.key for _, part in calls]), Counter[str]()
    wanted = []
    for message, part in calls:
        seen[part.key] += 1
        slot = seen[part.key] if counts[part.key] > 1 else 0
        id, erased = f"{part.key}#{slot}" if slot else part.key, bool(message.header.flags & Flag.ERASED)
        wanted.append(OpenCall(id, part, message.format, slot, erased))
    return wanted


def _last_reply(step: Sequence[Message]) -> list[OpenCall]:
    """Where the model was asked again with calls open, it was told that those were interrupted.

    A request joins its replies into one step, so slots count through them all.
    """
    calls = sorted({message.header.work for message in step} - {0})
    if len(calls) < 2:
        return _wanted(step)
    first = next(at for at, message in enumerate(step) if message.header.work == calls[-1])
    own = _wanted(step[first:])
    joined = _wanted(step)[-len(own) :] if own else []
    return [replace(wanted, slot=same.slot) for wanted, same in zip(own, joined, strict=True)]


def _public(wanted: Sequence[OpenCall]) -> list[ToolCall]:
    """A call whose arguments were cut off must not run; the next request tells the model so."""
    return [ToolCall(w.id, w.part.name or "", w.part.arguments) for w in wanted if not w.part.error]


def tool_calls(said: Sequence[Message], stop_reason: str | None) -> list[ToolCall]:
    """The token limit can cut a call before its arguments begin, and Anthropic closes those that it cuts."""
    calls = _public(_wanted(said))
    if calls and stop_reason in ("length", "max_output_tokens", "max_tokens"):
        last = [part for message in said for part in message.parts][-1]
        if (
            last.kind == "tool_call"
            and not last.error
            and (stop_reason == "max_tokens" or not last.arguments)
        ):
            calls.pop()
    return calls


def unanswered(source: Source, state: State) -> list[OpenCall]:
    """The calls of the model's last step that have no result. A redacted one has nothing left to run."""
    messages, end = state.shared.messages, state.length
    while end and messages[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and messages[start - 1].role == "assistant":
        start -= 1
    waiting = _last_reply(messages[start:end])
    if not waiting:
        return []
    # A result that was excluded is out of the context, but its tool has run.
    asked = original_of(messages[end - 1]) or messages[end - 1].position
    excluded = [position for position, _ in state.manifest.excluded if position > asked]
    since = [message for message in messages[end : state.length] if original_of(message) not in excluded]
    named = {(w.part.key, w.slot): w for w in waiting}
    for message in (*since, *stored_messages(source, excluded)):
        slot = message.header.slot
        for result in (part for part in message.parts if part.kind == "tool_result"):
            if named.pop((result.key, slot), None) is None:
                calls = [w.part if slot in (0, w.slot) else None for w in named.values()]
                if (index := formats.answered(calls, result)) is not None:
                    del named[list(named)[index]]
    return [wanted for wanted in named.values() if not wanted.erased]


def pending(source: Source, state: State) -> list[ToolCall]:
    """What an earlier turn left open is not a new request's to run: it was declined, or may have run."""
    asked_since = False
    for message in reversed(state.messages):
        if message.role == "assistant":
            if asked_since and state.turn and message.position < state.turn.seq:
                return []
            break
        asked_since = asked_since or message.role == "user"
    calls = _public(unanswered(source, state))
    if calls and state.call and state.call_end:
        said = [message for message in state.messages if message.header.work == state.call.seq]
        ended = source.read((state.call_end, state.call_end))[0].header
        whole = tool_calls(said, getattr(ended, "stop_reason", None))
        cut = tool_calls(said, None)[len(whole) :]
        calls = [call for call in calls if call not in cut]
    return calls
