"""The tool calls of the model's last step, and which of them have no result yet."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from turnlog.formats.matching import calls_of
from turnlog.formats.open_calls import OpenCalls, public_ids, slots
from turnlog.log.derivation import original_of
from turnlog.log.messages import Flag, Message, Part
from turnlog.log.spans import Source
from turnlog.projections.state import State
from turnlog.projections.stored import stored_messages


class OpenCall(Struct, frozen=True):
    """A tool call of the model's last reply. `id` is the one that the app knows it by."""

    id: str
    part: Part
    format: str
    slot: int
    erased: bool
    position: int = 0  # of the message that the transcript shows it in, if that is stored
    nth: int = 0  # how many of that message's calls with its key come before it


def reply_calls(reply: Sequence[Message], earlier: Sequence[Part] = ()) -> list[OpenCall]:
    """The calls of a reply. Their slots also count the `earlier` calls, which a request joins to them."""
    calls = [(message, part) for message in reply for part in calls_of([message])]
    keys = [part.call_key for _, part in calls]
    own_slots = slots([part.call_key for part in earlier] + keys)[len(earlier) :]
    found = []
    seen: dict[tuple[int, str], int] = {}
    for (message, part), id, slot in zip(calls, public_ids(keys), own_slots, strict=True):
        position = original_of(message) or (message.position if message.header.kind == "message" else 0)
        nth = seen[position, part.call_key] = seen.get((position, part.call_key), -1) + 1
        erased = bool(message.header.flags & Flag.ERASED)
        found.append(OpenCall(id, part, message.format, slot, erased, position, nth))
    return found


def _last_reply_start(step: Sequence[Message]) -> int:
    """A step holds several replies if the model was asked again before any of its tools gave a result."""
    model_calls = {message.header.work for message in step} - {0}
    if len(model_calls) < 2:
        return 0
    return [message.header.work for message in step].index(max(model_calls))


class LastStep:
    """It can follow a context as results are appended, so that starting each of many tools costs little."""

    def __init__(self, source: Source, state: State) -> None:
        self._messages, self._length = messages, end = state.shared_messages, state.length
        while end and messages[end - 1].role != "assistant":
            end -= 1
        start = end
        while start and messages[start - 1].role == "assistant":
            start -= 1
        last = start + _last_reply_start(messages[start:end])
        earlier = calls_of(messages[start:last])
        self._calls = dict(enumerate(reply_calls(messages[last:end], earlier), len(earlier)))
        self._open = OpenCalls([*earlier, *(call.part for call in self._calls.values())])
        for index in range(len(earlier)):  # The model has been told that these were interrupted.
            self._open.close(index)
        self._by_id: dict[str, list[int]] = {}
        for index, call in self._calls.items():
            self._by_id.setdefault(call.id, []).append(index)
        if self._calls:
            self._take_results(_messages_since(source, state, end))

    def catch_up(self, state: State) -> bool:
        """Take in the messages that a later state adds. False if it does not go on from this step."""
        if state.shared_messages is not self._messages or state.length < self._length:
            return False
        added = self._messages[self._length : state.length]
        if any(message.role == "assistant" for message in added):
            return False
        self._take_results(added)
        self._length = state.length
        return True

    def unanswered(self, id: str | None = None) -> list[OpenCall]:
        """The calls that have no result: all, or those with one id. A redacted call cannot be run."""
        indices = self._open if id is None else self._by_id.get(id, ())
        calls = [self._calls[index] for index in indices if index in self._open]
        return [call for call in calls if not call.erased]

    def _take_results(self, messages: Iterable[Message]) -> None:
        for message in messages:
            for part in message.parts if message.header.results else ():
                if part.kind == "tool_result":
                    self._open.answer(part, message.header.slot)


def _messages_since(source: Source, state: State, end: int) -> list[Message]:
    """What followed the reply that ends at index `end`. An excluded result counts, since its tool has run."""

    def position(message: Message) -> int:
        return original_of(message) or message.position

    reply = position(state.shared_messages[end - 1])
    excluded = {at for at, _ in state.manifest.excluded if at > reply}
    kept = [m for m in state.shared_messages[end : state.length] if original_of(m) not in excluded]
    return sorted([*kept, *stored_messages(source, sorted(excluded))], key=position) if excluded else kept
