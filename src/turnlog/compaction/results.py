"""Checks a compactor's result, so that all that is stored can be read back and traced to its sources."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from turnlog import formats, values
from turnlog.compaction.contract import Compacted
from turnlog.compaction.plan import Plan
from turnlog.compaction.validation import invalid, validate
from turnlog.errors import shown
from turnlog.log.messages import Flag, Message

_MOST_CALLS = 100_000


def accepted(returned: object, plan: Plan, format: str) -> Compacted:
    """The result with its record checked, its messages valid, and `tokens_after` by the plan's estimate."""
    if not isinstance(returned, Compacted):
        raise invalid(f"{shown(returned)}; return a Compacted")
    try:
        record = msgspec.to_builtins(replace(returned, messages=(), dropped=()))
        result = msgspec.convert(values.freeze(record, "the result")[1], Compacted)
        dropped = list(returned.dropped)
    except (msgspec.ValidationError, TypeError) as error:
        raise invalid(f"a Compacted with a bad field: {error}") from None
    if not 0 <= result.model_calls <= _MOST_CALLS:
        raise invalid(f"model_calls={result.model_calls}; give a count from 0 to {_MOST_CALLS}")
    if result.window is not None and not 0 < result.window < 2**31:
        raise invalid(f"window={result.window}; give a number of tokens above 0, or None")
    known = {id(message) for message in (*plan.context, *plan.offered)}
    if not all(isinstance(message, Message) and _is_from(message, known) for message in dropped):
        raise invalid("something under `dropped` that it was not given; list messages of `state`")
    stored = {id(message) for message in (*plan.context, *(plan.read_dropped or ()))}
    result.messages = []
    for message in _matched_to_offered(validate(returned.messages), plan.offered, known, format):
        # A repaired placeholder still has the position of the unrepaired one, so it must be stored anew.
        is_repaired = message.position and id(message) not in stored
        result.messages += _placeholder_as_new(message, known, format) if is_repaired else [message]
    result.dropped = dropped
    result.tokens_before, result.tokens_after = plan.usage.total, plan.estimate(result.messages)
    return result


def _matched_to_offered(
    messages: list[Message], offered: Sequence[Message], known: set[int], format: str
) -> list[Message]:
    """Match returned messages to the offered ones, even as dicts, so that only new ones are stored."""
    unused = {id(message) for message in offered}
    returned = {id(message) for message in messages}
    alike: dict[tuple[bytes, str], list[Message]] = {}
    has_copies = len(returned) < len(messages) or any(
        id(message) not in unused and not message.stamp for message in messages
    )
    for message in offered if has_copies else ():
        if id(message) not in returned:
            alike.setdefault((message.wire, message.format), []).append(message)
    adopted: list[Message] = []
    for message in reversed(messages):  # Of two equal messages, the later is taken as the kept one.
        is_bare = not (message.stamp or message.wire_metadata or message.sources)
        if id(message) in unused:
            unused.remove(id(message))
            adopted.append(message)
        elif is_bare and (same := alike.get((message.wire, message.format))):
            adopted.append(same.pop())
        else:
            adopted += reversed(_new(message, known, format))
    return adopted[::-1]


def _placeholder_as_new(placeholder: Message, known: set[int], format: str) -> list[Message]:
    """A placeholder as a new message. An erased result has no name, and openai-chat needs none."""
    if not placeholder.header.results:
        return _new(placeholder, known, format)
    return formats.compose(placeholder.role, placeholder.parts, "openai-chat")


def _new(message: Message, known: set[int], format: str) -> list[Message]:
    # With one source untraceable, none is kept: the message then counts as made from all that was given.
    sources = message.sources if all(_is_from(source, known) for source in message.sources) else ()
    if message.header.flags & Flag.ERASED:
        message = formats.parse(message.body, message.format)
    new = Message(replace(message.header, seq=0, id=""), message.wire, message.wire_metadata, sources)
    is_text = all(part.kind == "text" for part in new.parts)
    return (is_text and formats.convert(new, format)) or [new]


def _is_from(message: Message, known: set[int]) -> bool:
    """Whether a message is of this conversation or made from it. A position means nothing in another."""
    if id(message) in known:
        return True
    return not message.position and bool(message.sources) and all(_is_from(m, known) for m in message.sources)
