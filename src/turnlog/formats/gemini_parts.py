"""The parts of a Gemini content. A part has no type tag: its key is its type."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from turnlog import values
from turnlog.formats import blocks
from turnlog.formats.blocks import field, objects, optional
from turnlog.log.messages import Part
from turnlog.values import Json

# A response is an object, so clients wrap plain text in one of these.
_WRAPPERS = ("output", "error", "result", "content", "return_value")
_EXTENSIONS = {"png": "image/png", "gif": "image/gif", "webp": "image/webp"}


@cache
def _snake(key: str) -> str:
    return "".join([f"_{letter.lower()}" if letter.isupper() else letter for letter in key])


def key_in(holder: Json, key: str) -> str:
    """The camelCase key, or its snake_case form if the object does not have that."""
    return key if holder.get(key) is not None else _snake(key)


def either(holder: Json, key: str) -> Any:
    return holder.get(key_in(holder, key))


def read(part: Json) -> Part:
    if part.get("text") is not None:
        if len(part) > 1 and either(part, "functionCall") is not None:
            raise blocks.invalid("a part", part, "text or a call, not both")
        return Part("thinking" if part.get("thought") else "text", field(part, "text", str, "a part"))
    if part.get(key := key_in(part, "functionCall")) is not None:
        call = field(part, key, dict, "a part")
        return blocks.call_part(optional(call, "id"), field(call, "name", str, "a call"), call.get("args"))
    if part.get(key := key_in(part, "functionResponse")) is not None:
        result = field(part, key, dict, "a part")
        id, name = optional(result, "id"), field(result, "name", str, "a response")
        answer = {} if result.get("response") is None else field(result, "response", dict, "a response")
        files = [read(file) for file in objects(result.get("parts") or [], "the `parts` of a response")]
        failed = len(answer) == 1 and bool(answer.get("error"))
        return Part("tool_result", _text(answer), id, name, failed, files=tuple(files))
    if part.get(key := key_in(part, "inlineData")) or part.get(key := key_in(part, "fileData")):
        file = field(part, key, dict, "a part")
        title, media_type, url = [
            optional(file, key_in(file, k)) for k in ("displayName", "mimeType", "fileUri")
        ]
        return Part("file", name=title, media_type=media_type, data=optional(file, "data"), url=url)
    kinds = [key for key, value in part.items() if value is not None and not key.startswith("thought")]
    return blocks.other_part(kinds[0], {kinds[0]: part[kinds[0]]}) if kinds else Part("thinking")


def _wrapper(answer: Json) -> str | None:
    """The key of a response that is only text."""
    key = next(iter(answer)) if len(answer) == 1 else None
    return key if key in _WRAPPERS and type(answer[key]) is str else None


def _text(answer: Json) -> str:
    key = _wrapper(answer)
    return blocks.json_text(answer[key] if key else answer)


def write(part: Part) -> Json:
    if part.kind == "tool_call":
        return {"functionCall": _named(part) | {"args": part.arguments}}
    if part.kind == "tool_result":
        return response(part, part.text, part.error)
    if part.kind != "file":
        return {"text": part.text}
    if part.data:
        return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
    return {"fileData": {"mimeType": media_type_of(part), "fileUri": part.url}}


def media_type_of(file: Part) -> str | None:
    """Gemini wants the type of a linked image, which other formats do not give. The last resort is JPEG."""
    if file.media_type != "image/*":
        return file.media_type
    return _EXTENSIONS.get((file.url or "").partition("?")[0].rpartition(".")[2].lower(), "image/jpeg")


def _named(call: Part) -> Json:
    return ({"id": call.id} if call.id else {}) | {"name": call.name}


def response(call: Part, output: Any, error: bool) -> Json:
    """The part that answers a call. An object is the response itself, and a list of parts may hold files."""
    files: list[Json] = []
    if type(output) is list and all(_is_content(part) for part in output):
        files = [part for part in output if "text" not in part]
        output = "\n".join([part["text"] for part in output if "text" in part]) if files else output
    answer = output if type(output) is dict and not error else {"error" if error else "output": output}
    return {"functionResponse": _named(call) | {"response": answer} | ({"parts": files} if files else {})}


def _is_content(part: object) -> bool:
    if type(part) is not dict or len(part) != 1:
        return False
    return (
        type(part.get("text")) is str or type(either(part, "inlineData") or either(part, "fileData")) is dict
    )


def map_response(part: Json, change: Callable[[str], str]) -> Json:
    """An object is changed as its JSON text, and becomes `output` where that is no longer an object."""
    key = key_in(part, "functionResponse")
    answer = (part.get(key) or {}).get("response")
    if not answer or (after := change(before := _text(answer))) == before:
        return part
    wrapper = _wrapper(answer)
    if wrapper or not after.strip() or blocks.is_cut(after):
        answer = {wrapper or ("error" if list(answer) == ["error"] else "output"): after}
    else:
        answer = values.decode(after)
    return {**part, key: {**part[key], "response": answer}}


def with_id(part: Json, ids: Iterator[str]) -> Json:
    """A call or a response with the next of these ids. One that had no id still has none."""
    for key in (key_in(part, "functionCall"), key_in(part, "functionResponse")):
        if part.get(key) and (id := next(ids)) and part[key].get("id"):
            return {**part, key: {**part[key], "id": id}}
    return part
