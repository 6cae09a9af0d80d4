"""The pieces that formats have in common: checked fields, arguments, files and text blocks."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import msgspec

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.log.messages import Part
from turnlog.values import Json

T = TypeVar("T")

NO_OUTPUT = "(no output)"
IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
CACHE_MARKS = ("prompt_cache_breakpoint", "cache_control")

_KINDS: dict[type, str] = {str: "a string", dict: "an object", list: "a list"}
_STANDARD_BASE64 = str.maketrans("-_", "+/")


def invalid(what: str, found: object, expected: str) -> TurnlogError:
    shown = "missing" if found is None else repr(found)
    shown = shown if len(shown) <= 80 else shown[:79] + "…"
    return TurnlogError("INVALID_MESSAGE", f"{what} is {shown}; it must be {expected}")


def field(holder: Json, key: str, kind: type[T], owner: str) -> T:
    """A field that must be there."""
    value = holder.get(key)
    if type(value) is not kind:
        raise invalid(f"`{key}` of {owner}", value, _KINDS[kind])
    return value


def inner(holder: Json, key: str) -> Json:
    """A field that is an object, if it is there at all."""
    return field(holder, key, dict, "the reply") if holder.get(key) else {}


def optional(holder: Json, key: str) -> str | None:
    value = holder.get(key)
    return value if value and type(value) is str else None


def objects(value: object, what: str, expected: str = "a list of objects") -> list[Json]:
    if type(value) is not list:
        raise invalid(what, value, expected)
    for item in value:
        if type(item) is not dict:
            raise invalid(f"an item of {what}", item, "an object")
    return value


def json_text(value: object) -> str:
    return value if type(value) is str else values.encode(value).decode()


def call_part(id: str | None, name: str, arguments: object, type: str | None = None) -> Part:
    """A call whose arguments are an object, or the text of one. Anything else counts as cut off."""
    text = json_text(arguments)
    if isinstance(arguments, str):
        try:
            arguments = values.decode(text) if text.strip() else None
        except (msgspec.MsgspecError, RecursionError):
            arguments = text
    text = "{}" if arguments is None else text
    return Part("tool_call", text, id, name, not isinstance(arguments, dict | None), type=type)


def echoed(call: Json, key: str) -> str | None:
    """A field that a call's result must repeat, as `Part.echoed` holds it."""
    return json_text({key: call[key]}) if call.get(key) else None


def echo(call: Part) -> Json:
    fields: Json = values.decode(call.echoed) if call.echoed else {}
    return fields


def is_cut(arguments: object) -> bool:
    """Whether a call with these arguments counts as cut off."""
    return call_part(None, "", arguments).error


def repaired_arguments(call: Part, written: object) -> str | None:
    """The text to send instead of `written`, or `None` if that is a JSON object's text or is empty."""
    return "{}" if call.error else None if written in (call.text, "") else call.text


def is_legal_id(id: str, limit: int) -> bool:
    """Letters, digits, `_` and `-` are what every provider takes."""
    return len(id) <= limit and id.isascii() and id.replace("_", "a").replace("-", "a").isalnum()


def result_part(id: str | None, content: Sequence[Part], error: bool = False) -> Part:
    text = "\n".join([part.text for part in content if part.kind != "file"])
    return Part("tool_result", text, id, None, error, files=tuple([p for p in content if p.kind == "file"]))


def other_part(type: object, block: Json) -> Part:
    """A block that only its own provider understands."""
    return Part("other", json_text(block), name=str(type))


def result_text(result: Part) -> str:
    """A result's text, for a format that has no other way to mark a failure."""
    marked = not result.error or result.text[:5].lower() == "error"
    return result.text if marked else f"Error: {result.text}"


def file_part(
    source: str | None, media_type: str | None = None, name: str | None = None, id: str | None = None
) -> Part:
    """A file from its address, which may be a data URL."""
    if source and source.startswith("data:"):
        head, _, data = source.partition(",")
        if head.endswith(";base64"):
            named = head[5:].split(";")[0].lower().replace("image/jpg", "image/jpeg")
            return Part("file", name=name, media_type=named or media_type, data=data)
    return Part("file", id=id, name=name, media_type=media_type, url=source)


def openai_image(block: Json) -> Part:
    """An `image_url` block. Some clients give the address bare, in place of an object."""
    image = block.get("image_url")
    url = optional(image, "url") if type(image) is dict else optional(block, "image_url")
    return file_part(url, "image/*")


def openai_file(file: Json) -> Part:
    """Both OpenAI formats write a file alike. Its data may be bare base64, which is then a PDF."""
    name, data = optional(file, "filename"), optional(file, "file_data")
    if data and not data.startswith("data:"):
        return Part("file", name=name, media_type=PDF, data=data)
    url = optional(file, "file_url")
    media_type = PDF if url and url.partition("?")[0].lower().endswith(".pdf") else None
    return file_part(data or url, media_type, name, optional(file, "file_id"))


def write_openai_file(file: Part) -> Json:
    if file.data:
        return {"filename": file.name or "document.pdf", "file_data": address_of(file)}
    return {"file_id": file.id} if file.id else {"file_url": file.url}


def is_image(file: Part) -> bool:
    """`image/*` is an image whose address does not tell its type."""
    return file.media_type in IMAGES or file.media_type == "image/*"


def is_public(file: Part) -> bool:
    """Whether another provider could fetch the file."""
    url = file.url or ""
    return url.startswith(("https://", "http://")) and "//generativelanguage.googleapis.com/" not in url


def base64_of(file: Part) -> str:
    """Standard base64. Gemini's may be URL-safe and unpadded."""
    data = (file.data or "").translate(_STANDARD_BASE64).rstrip("=")
    return data + "=" * (-len(data) % 4)


def address_of(file: Part) -> str:
    return file.url or f"data:{file.media_type};base64,{base64_of(file)}"


def is_content(output: object, types: Collection[str]) -> bool:
    """Whether a tool's output is a list of content blocks of these types, and not just data."""
    if type(output) is not list or not output:
        return False
    return all(type(block) is dict and str(block.get("type")) in types for block in output)


def map_text(content: Any, change: Callable[[str], str]) -> Any:
    """A result's content with its text changed. Several text blocks are one text, and become one block."""
    if type(content) is not list:
        return change(content) if type(content) is str else content
    texts = [index for index, block in enumerate(content) if type(block.get("text")) is str]
    before = "\n".join([content[index]["text"] for index in texts])
    if not texts or (after := change(before)) == before:
        return content
    merged = set(texts[1:])
    return [
        {**block, "text": after} if index == texts[0] else block
        for index, block in enumerate(content)
        if index not in merged
    ]


def prompt_text(system: object) -> str:
    """The text of `system=`, in whichever format it was given."""
    if isinstance(system, dict):
        system = system.get("parts", system.get("text"))
    if isinstance(system, list):
        return "\n\n".join([prompt_text(block) for block in system])
    if not isinstance(system, str):
        raise invalid("the system prompt", system, "a string or a list of text blocks")
    return system


def count(usage: object, *path: str) -> int:
    """A token count, which a provider may leave out or set to null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 2**40 else 0


def label(value: object) -> str | None:
    """A short name, such as a model's. Anything else has no place in a header, which cannot be erased."""
    return value if type(value) is str and 0 < len(value) <= 256 and value.isprintable() else None


def figures(usage: object) -> Json | None:
    """A provider's usage for a header: its numbers and labels, without any longer text."""
    return _figures(usage, 8) or None if type(usage) is dict else None


def _figures(value: object, depth: int) -> Any:
    if type(value) is dict:
        return {k: _figures(v, depth - 1) for k, v in value.items() if label(k)} if depth else None
    if type(value) is list:
        return [_figures(item, depth - 1) for item in value] if depth else None
    return value if isinstance(value, int | float) and abs(value) < 2**63 else label(value)
