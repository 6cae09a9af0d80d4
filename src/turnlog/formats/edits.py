"""The messages that turnlog writes itself, and the changes that it makes to copies of stored ones."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from turnlog import tokens, values
from turnlog.errors import InvalidOptions
from turnlog.formats.registry import get, parse, revise
from turnlog.log.events import MessageHeader, Role
from turnlog.log.messages import Flag, Message, Part, body_of

REDACTED = "[redacted]"


def compose(role: Role, parts: Sequence[Part], format: str) -> list[Message]:
    return [parse(body, format) for body in get(format).write(role, parts)]


def tool_result(call: Part, output: object, *, error: bool = False, format: str) -> Message:
    """The answer to a call. `output` is text, any JSON value, or a list of the format's content blocks."""
    output = values.whole(output) if type(output) is str else values.freeze(output, "the tool's output")[1]
    target = get(format)
    target.check_output(output)
    return target.parse(target.result(call, output, error), checked=False)


def opaque(item: object, format: str) -> Message:
    """An item that takes no part in pairing, such as a call that the server has answered itself."""
    wire = values.freeze(item)[0]
    size = tokens.estimate_text(wire.decode())
    header = MessageHeader(role="assistant", format=format, tokens=size, rough_tokens=size, flags=Flag.OPAQUE)
    return Message(header, wire)


def placeholder(header: MessageHeader) -> Message:
    """The stand-in for an erased message. It has the same calls and results, so the rest still pair."""
    parts = [Part("tool_result", REDACTED, key) for key in header.results]
    if header.role != "tool" or not parts:
        parts.append(Part("text", REDACTED))
    parts += [Part("tool_call", "{}", key) for key in header.calls]
    # This body is only displayed. A renderer writes a new one from the parts, as in a translation.
    shown = [replace(part, name="redacted") if part.id else part for part in parts]
    body = get(header.format).write(header.role, shown)[-1]
    header = replace(
        header, flags=Flag.IRREGULAR | Flag.ERASED, tokens=tokens.estimate_parts(parts), rough_tokens=0
    )
    return Message(header, values.encode(body), None, (), body, tuple(parts))


def map_results(message: Message, change: Callable[[str], str]) -> Message:
    """The message with the text of each tool result changed: the same object, if that changes nothing."""
    if not message.header.results or message.header.flags & Flag.ERASED:
        return message
    body = body_of(message)
    changed = get(message.format).map_results(body, change)
    return message if changed == body else revise(message, changed)


def select(message: Message, indices: Sequence[int]) -> Message:
    """The message with only these of its parts."""
    parts = message.parts
    if len(indices) == len(parts) and list(indices) == list(range(len(parts))):
        return message
    if message.header.flags & Flag.ERASED:
        results = tuple([parts[index].call_key for index in indices if parts[index].kind == "tool_result"])
        role: Role = "tool" if len(results) == len(indices) else "user"
        return placeholder(replace(message.header, role=role, results=results))
    return revise(message, get(message.format).select(body_of(message), indices))


def without_part(message: Message, index: int) -> Message | None:
    """The message without one part. A result with files loses only those, and still answers its call."""
    parts = message.parts
    if not 0 <= index < len(parts):
        raise InvalidOptions(f"part {index} is out of range; the message has {len(parts)}, counted from 0")
    if parts[index].files:
        return revise(message, get(message.format).without_files(body_of(message), index))
    rest = [other for other in range(len(parts)) if other != index]
    return select(message, rest) if rest else None
