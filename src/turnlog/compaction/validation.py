"""The check of what a compactor returns. Nothing is applied unless all of it passes."""

from collections.abc import Sequence
from typing import Any

from turnlog import formats
from turnlog.errors import TurnlogError
from turnlog.formats.open_calls import OpenCalls
from turnlog.log.events import Stamp
from turnlog.log.messages import Flag, Message, Part

_FIX = "keep each tool call with its results directly after it, or drop them together"
_BETWEEN = "between tool calls and their results"


def validate(returned: object) -> list[Message]:
    """The conversation that a compactor returned. `Message`s stay the same objects; dicts are openai-chat."""
    if not isinstance(returned, Sequence) or isinstance(returned, str | bytes):
        raise invalid(f"messages of type {type(returned).__name__}; return a list of messages")
    messages = [_message(item, index) for index, item in enumerate(returned)]
    if not messages:
        raise invalid("no messages; return the whole new conversation, which has at least one")
    _check_pairing(messages)
    return messages


def _message(item: Any, index: int) -> Message:
    if not isinstance(item, Message):
        try:
            return Message.of(item)
        except TurnlogError as error:
            raise invalid(f"something that is not a message at index {index}: {error.message}") from error
    match item.stamp:
        case None | Stamp(id=str(), kind=str()):
            pass
        case stamp:
            raise invalid(f"the stamp {stamp!r} at index {index}; use Stamp(ctx.id, kind), both text")
    if not all(isinstance(source, Message) for source in item.sources):
        raise invalid(f"a source that is not a Message at index {index}; use derived_from(*messages)")
    return item


def _check_pairing(messages: Sequence[Message]) -> None:
    for step in formats.exchanges(messages):
        calls = _calls(messages, step)
        open_calls = OpenCalls(calls)
        for index in step:
            message = messages[index]
            for result in _parts(message, "tool_result") if message.header.results else ():
                if open_calls.answer(result) is None:
                    raise invalid(
                        f"a result at index {index} that answers no call: {result.call_key!r}; {_FIX}"
                    )
            if message.header.results and message.role != "tool":
                _require_answered(calls, open_calls, f"text at index {index} {_BETWEEN}")
        if step.stop < len(messages):
            _require_answered(calls, open_calls, f"a message at index {step.stop} {_BETWEEN}")
        _require_answered(
            calls, open_calls, f"tool calls that are still open at the end, index {step.stop - 1}"
        )


def _calls(messages: Sequence[Message], step: range) -> list[Part]:
    calls: list[Part] = []
    ids: set[str | None] = set()
    for index in step:
        message = messages[index]
        # Gemini pairs by name and order, and the placeholder of an erased message gets its ids when rendered.
        needs_ids = formats.get(message.format).max_id_length and not message.header.flags & Flag.ERASED
        for call in _parts(message, "tool_call") if message.header.calls else ():
            if needs_ids and call.id and call.id in ids:
                raise invalid(
                    f"a call at index {index} whose id is open already: {call.id!r}; give it its own"
                )
            ids.add(call.id)
            calls.append(call)
    return calls


def _parts(message: Message, kind: str) -> list[Part]:
    return [part for part in message.parts if part.kind == kind]


def _require_answered(calls: Sequence[Part], open_calls: OpenCalls, problem: str) -> None:
    if keys := [repr(calls[index].call_key) for index in open_calls]:
        raise invalid(f"{problem}: {', '.join(keys)}; {_FIX}")


def invalid(what: str) -> TurnlogError:
    return TurnlogError("COMPACTION_INVALID_MESSAGES", f"the compactor returned {what}")
