"""LangChain's messages, as `message_to_dict` writes them: `{"type": …, "data": …}`."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import blocks
from turnlog.formats.base import Note, Reply
from turnlog.formats.blocks import count, field, invalid, objects, optional
from turnlog.formats.framework import FrameworkFormat
from turnlog.log.events import Role, Usage
from turnlog.log.messages import Flag, Message, Part
from turnlog.values import Json, plain

_ROLES: dict[str, Role] = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
}
_FILES = ("image", "audio", "video", "file", "document")
_CALL_FIELDS = ("tool_calls", "invalid_tool_calls")
# Content blocks that repeat an entry of `tool_calls`.
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")

Place = tuple[str, int]  # the field of `data` that a part comes from, and its index in that field


class LangChain(FrameworkFormat):
    name = "langchain"
    files_in_results = True

    def parse(self, value: object, *, checked: bool = True) -> Message:
        """LangChain's own message objects are taken too."""
        is_object = hasattr(value, "model_dump")
        return super().parse(_wrapped(plain(value) if is_object else value), checked=checked)

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        data = field(body, "data", dict, "a langchain message")
        kind = data.get("role") if body.get("type") == "chat" else body.get("type")
        role = _ROLES.get(str(kind))
        if role is None:
            raise invalid("the type of a langchain message", kind, "human, ai, system or tool")
        parts = [part for _, part in _placed(data)]
        if role == "tool":
            id = field(data, "tool_call_id", str, "a tool message")
            return role, (blocks.result_part(id, parts, data.get("status") == "error"),), 0
        if role == "assistant" and not parts:
            return role, (), Flag.IRREGULAR
        metadata = data.get("response_metadata")
        is_claude = type(metadata) is dict and metadata.get("model_provider") == "anthropic"
        return role, tuple(parts), Flag.BOUND if is_claude and any(p.kind == "thinking" for p in parts) else 0

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        bodies = [
            _tool(part, _content([Part("text", part.text), *part.files]), part.error)
            for part in parts
            if part.kind == "tool_result"
        ]
        text_and_files = [part for part in parts if part.kind in ("text", "file")]
        calls = [
            {"type": "tool_call", "id": part.call_key, "name": part.name, "args": part.arguments}
            for part in parts
            if part.kind == "tool_call"
        ]
        if role == "assistant":
            bodies.append({"type": "ai", "data": {"content": _content(text_and_files), "tool_calls": calls}})
        elif text_and_files:
            kind = "system" if role == "system" else "human"
            bodies.append({"type": kind, "data": {"content": _content(text_and_files)}})
        return bodies

    def takes(self, file: Part) -> bool:
        return bool((file.data and file.media_type) or blocks.is_public(file))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        is_content = blocks.is_content(output, ("text", "image_url", *_FILES))
        return _tool(call, output if is_content else blocks.json_text(output), error)

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        data = body["data"]
        gone = {place: part for at, (place, part) in enumerate(_placed(data)) if at not in indices}
        ids = {part.id for part in gone.values() if part.kind == "tool_call"}
        kept: Json = {"content": ""} if ("content", 0) in gone else {}
        for key in ("content", *_CALL_FIELDS):
            if type(data.get(key)) is list:
                items = enumerate(data[key])
                kept[key] = [
                    i for at, i in items if (key, at) not in gone and _repeated_call_id(i) not in ids
                ]
        if ids:  # some integrations fall back on the provider's own list
            extra = data.get("additional_kwargs") or {}
            kept["additional_kwargs"] = {key: value for key, value in extra.items() if key != "tool_calls"}
        return _with(body, **kept)

    def without_files(self, body: Json, index: int) -> Json:
        return _with(body, content=self.read(body)[1][0].text)

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        content = body["data"].get("content")
        if type(content) is list and not all(type(block) is dict for block in content):
            content = [{"type": "text", "text": b} if type(b) is str else b for b in content]
        changed = blocks.map_text(content, change)
        return body if changed == content else _with(body, content=changed)

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        if body["type"] == "tool":
            return _with(body, tool_call_id=ids[0])
        new_ids, data = iter(ids), body["data"]
        calls = {key: [{**call, "id": next(new_ids)} for call in data.get(key) or ()] for key in _CALL_FIELDS}
        if type(content := data.get("content")) is list:
            content = [block for block in content if _repeated_call_id(block) is None]
        return _with(body, content=content, **calls)

    def mend(self, body: Json, note: Note) -> None:
        note("blank", "it says nothing, and is left out")

    def read_reply(self, bodies: list[Json]) -> Reply:
        bodies = list(map(_wrapped, bodies))
        data = field(bodies[0], "data", dict, "a langchain message") if bodies else {}
        reported, metadata = data.get("usage_metadata"), data.get("response_metadata") or {}
        usage = Usage(
            count(reported, "input_tokens"),
            count(reported, "output_tokens"),
            count(reported, "input_token_details", "cache_read"),
            count(reported, "input_token_details", "cache_creation"),
            count(reported, "output_token_details", "reasoning"),
        )
        reason = optional(metadata, "finish_reason") or optional(metadata, "stop_reason")
        return Reply(
            bodies,
            usage if reported else None,
            reason,
            model=metadata.get("model_name") or metadata.get("model"),
            response_id=metadata.get("id"),
            raw_usage=metadata.get("token_usage") or metadata.get("usage") or reported,
        )


def _wrapped(body: Any) -> Any:
    """A message object's own fields, as `message_to_dict` would give them."""
    is_bare = (
        type(body) is dict and "data" not in body and {"type", "content", "additional_kwargs"} <= {*body}
    )
    return {"type": body["type"], "data": body} if is_bare else body


def _placed(data: Json) -> list[tuple[Place, Part]]:
    content = data.get("content")
    if not isinstance(content, str | list):
        raise invalid("the `content` of a langchain message", content, "a string or a list of blocks")
    listed = content if isinstance(content, list) else [content] if content else []
    placed = [(("content", at), _block(b)) for at, b in enumerate(listed) if _repeated_call_id(b) is None]
    for key in _CALL_FIELDS:
        for at, call in enumerate(objects(data.get(key) or [], f"`{key}`")):
            if id := optional(call, "id"):  # LangChain cannot answer a call that has no id
                part = blocks.call_part(id, optional(call, "name") or "unknown", call.get("args"))
                placed.append(((key, at), part))
    return placed


def _repeated_call_id(block: object) -> str | None:
    """The id of the tool call that a block repeats."""
    if type(block) is dict and block.get("type") in _CALL_BLOCKS:
        return optional(block, "call_id") or optional(block, "id") or ""
    return None


def _block(block: object) -> Part:
    """A standard content block, or one in OpenAI's or Anthropic's format, which LangChain passes on."""
    if type(block) is str:
        return Part("text", block)
    if type(block) is not dict:
        raise invalid("a content block", block, "a string or an object")
    kind = block.get("type")
    if kind == "text":
        return Part("text", optional(block, "text") or "")
    if kind in ("reasoning", "thinking", "redacted_thinking"):
        return Part("thinking", optional(block, "reasoning") or optional(block, "thinking") or "")
    if kind == "image_url":
        return blocks.openai_image(block)
    if kind == "file" and type(block.get(kind)) is dict:
        return blocks.openai_file(block[kind])
    if kind in _FILES:
        source = block["source"] if type(block.get("source")) is dict else block
        media_type = optional(source, "mime_type") or optional(source, "media_type")
        media_type = media_type or ("image/*" if kind == "image" else None)
        if source.get("type") == "text":
            return Part("file", optional(source, "data") or "", media_type=media_type)
        if data := optional(source, "base64") or optional(source, "data"):
            return Part("file", media_type=media_type, data=data)
        return blocks.file_part(optional(source, "url"), media_type)
    return blocks.other_part(kind, block)


def _content(parts: Sequence[Part]) -> str | list[Json]:
    if all(part.kind == "text" for part in parts):
        return "\n\n".join([part.text for part in parts])
    return [_write_block(part) for part in parts if part.text or part.kind == "file"]


def _write_block(part: Part) -> Json:
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    family = (part.media_type or "").partition("/")[0]
    source = {"base64": blocks.base64_of(part), "mime_type": part.media_type}
    return {"type": family if family in _FILES else "file", **(source if part.data else {"url": part.url})}


def _tool(call: Part, content: object, error: bool) -> Json:
    status = "error" if error else "success"
    data = {"content": content, "tool_call_id": call.call_key, "name": call.name, "status": status}
    return {"type": "tool", "data": data}


def _with(body: Json, **fields: object) -> Json:
    return {**body, "data": {**body["data"], **fields}}


FORMAT = LangChain()
