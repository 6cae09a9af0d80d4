"""Finding a format, and the ways from a provider's JSON to a `Message`."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from turnlog.errors import TurnlogError
from turnlog.formats import shapes
from turnlog.formats.base import Format, origins
from turnlog.formats.blocks import invalid
from turnlog.log import format_table
from turnlog.log.messages import Message, Part
from turnlog.values import Json

get: Callable[[str], Format] = format_table.load


def parse(value: object, format: str) -> Message:
    """An unstored message from a provider's dict or SDK object. Another provider's is refused."""
    return value if isinstance(value, Message) else get(format).parse(value)


def derive(body: Json, format: str, sources: Sequence[Message]) -> Message:
    """A message that names its sources. Its shape is not checked, since it may repeat a stored one."""
    unique = {id(origin): origin for source in sources for origin in origins(source)}
    return get(format).parse(body, checked=False).derived_from(*unique.values())


def revise(message: Message, body: Json) -> Message:
    """The message with another body. Its stamp and metadata stay."""
    revised = derive(body, message.format, (message,))
    header = replace(revised.header, stamp=message.stamp)
    return replace(revised, header=header, wire_metadata=message.wire_metadata)


def recognise(request: object) -> str:
    """The format of a request body, or of a bare list of messages. Plain text counts as openai-chat."""
    candidates: Sequence[str] = format_table.NAMES
    history = request
    if isinstance(request, dict):
        candidates = [name for name in candidates if get(name).history_field in request]
        if not candidates:
            raise invalid("a request", request, "an object with `messages`, `input` or `contents`")
        history = request[get(candidates[0]).history_field]
    bodies = [body for body in history if isinstance(body, dict)] if isinstance(history, list) else []
    candidates = shapes.narrow(candidates, bodies)
    if isinstance(request, dict) and "anthropic" in candidates:
        claude = str(request.get("model")).startswith("claude") and all(
            b.get("role") != "system" for b in bodies[:1]
        )
        if "system" in request or "anthropic_version" in request or claude:
            return "anthropic"
    return candidates[0]


def read_request(request: object, format: str) -> list[Message]:
    """The history of a request body or a bare list. A separate system prompt becomes its first message."""
    target = get(format)
    field = target.history_field
    fields = request if isinstance(request, dict) else {field: request}
    if not isinstance(fields.get(field), list | str):
        raise invalid(f"`{field}`", fields.get(field), f"a list of {format} messages")
    if isinstance(text := fields[field], str):
        fields = {**fields, field: target.write("user", [Part("text", text)])}
    messages = []
    for index, body in enumerate(target.history(fields)):
        try:
            messages.append(parse(body, format))
        except TurnlogError as error:
            raise TurnlogError(error.code, f"message {index}: {error.message}") from None
    return messages
