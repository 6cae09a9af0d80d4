"""Translation: read a message's parts, keep what the target can take, and write them."""

from binascii import a2b_base64
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.formats.base import Format, Note, RenderScope
from turnlog.formats.blocks import NO_OUTPUT, base64_of
from turnlog.formats.registry import derive, get
from turnlog.log.events import Role
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

_AROUND_ARGUMENTS = 5  # the most levels of a body that hold a call's arguments


def portable(message: Message, target: Format, note: Note) -> list[Part]:
    """The parts of a message that the target format can hold. Each loss is listed as a repair."""
    parts: list[Part] = []
    moved: list[Part] = []
    for part in message.parts:
        if part.kind == "text" or (part.kind == "compaction" and part.text):
            if part.text.strip():
                parts.append(part if part.kind == "text" else Part("text", part.text))
        elif part.kind == "tool_call":
            if cut := part.error or _is_too_deep(part):
                note("cut_arguments", f"the arguments of {part.call_key} are not a JSON object; {{}} is sent")
            whole = part.text if not cut and part.text.strip() else "{}"
            parts.append(replace(part, text=whole, error=False, type=None))
        elif part.kind == "tool_result":
            files = [file for held in part.files for file in _file(held, "user", target, note)]
            text = "\n".join([piece.text for piece in (part, *files) if piece.text])
            files = [file for file in files if file.kind == "file"]
            if files and not target.files_in_results:
                note("moved_file", f"the files in the result of {part.call_key} follow it, as a user message")
                moved += [Part("text", f"[Files in the result of tool call {part.call_key}]"), *files]
                files = []
            if not text.strip() and not files:
                note("blank", f"the result of {part.call_key} has no text; a placeholder is sent")
                text = NO_OUTPUT
            parts.append(replace(part, text=text, files=tuple(files)))
        elif part.kind == "file":
            parts += _file(part, message.role, target, note)
        elif part.kind == "thinking":
            note("foreign_thinking", f"{target.name} cannot take {message.format} reasoning; it is left out")
        else:
            note("unsupported", f"{target.name} cannot take its {part.name or part.kind}; it is left out")
    if not parts and all(part.kind == "text" for part in message.parts):
        note("blank", "it says nothing, and is left out")
    if parts and not message.header.flags & Flag.ERASED:
        for name in _private_fields(body_of(message), get(message.format).private_fields):
            if name != "name" or message.role != "tool":  # a result's name only repeats its call's
                note("unsupported", f"{target.name} cannot take its `{name}`; it is left out")
    results = [part for part in parts if part.kind == "tool_result"]
    return [*results, *moved, *[part for part in parts if part.kind != "tool_result"]] if results else parts


def _is_too_deep(call: Part) -> bool:
    """Whether arguments that were stored as text would, as an object, nest deeper than a message may."""
    if call.text.count("{") + call.text.count("[") + _AROUND_ARGUMENTS > values.MAX_DEPTH:
        try:
            values.plain(call.arguments, depth=_AROUND_ARGUMENTS)
        except TurnlogError:
            return True
    return False


def _file(file: Part, role: Role, target: Format, note: Note) -> Iterator[Part]:
    if role == "user" and not file.text and target.takes(file):
        yield file
    elif text := file.text or _decoded_text(file):
        note("file_as_text", f"{target.name} takes {file.name or 'its document'} as plain text")
        yield Part("text", f"[{file.name}]\n{text}" if file.name else text)
    else:
        what = file.name or file.media_type or "file"
        note("unsupported", f"{target.name} cannot take its {what}; it is left out")
        if role == "user":
            yield Part("text", f"[Attachment left out: {what}]")


def _decoded_text(file: Part) -> str:
    if not file.data or not (file.media_type or "").startswith(("text/", "application/json")):
        return ""
    try:
        return a2b_base64(base64_of(file)).decode(errors="replace").strip()
    except ValueError:
        return ""


def _private_fields(body: Json, names: Sequence[str]) -> list[str]:
    blocks = [block for value in body.values() if type(value) is list for block in value]
    holders = [body, *[block for block in blocks if type(block) is dict]]
    return [name for name in names if any(holder.get(name) for holder in holders)]


def system_as_user(message: Message, scope: RenderScope) -> list[Message]:
    """A mid-history system message as a user message. The system field would change the cached prefix."""
    text = "\n\n".join([part.text for part in message.parts if part.kind == "text"])
    if not text.strip():
        scope.note(message, "unsupported", f"{message.format} takes no system message here; it is left out")
        return []
    scope.note(
        message, "system_as_user", f"{message.format} takes no system message here; a user one says it"
    )
    bodies = get(message.format).write("user", [Part("text", f"<system>\n{text}\n</system>")])
    return [derive(body, message.format, [message]) for body in bodies]


def convert(message: Message, format: str) -> list[Message]:
    """One message in another format, with its stamp, metadata and sources."""
    if message.format == format:
        return [message]
    target = get(format)
    parts = portable(message, target, lambda kind, detail: None)
    bodies = target.write(message.role, parts) if parts else []
    converted = [target.parse(body, checked=False) for body in bodies]
    sources = (message,) if message.header.seq else message.sources
    return [
        replace(new.derived_from(*sources, stamp=message.stamp), wire_metadata=message.wire_metadata)
        for new in converted
    ]
