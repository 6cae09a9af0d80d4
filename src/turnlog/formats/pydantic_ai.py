"""Pydantic AI's `ModelMessage`, as `ModelMessagesTypeAdapter` writes it."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import blocks
from turnlog.formats.base import Reply
from turnlog.formats.blocks import count, field, invalid, objects, optional
from turnlog.formats.framework import FrameworkFormat
from turnlog.log.events import Role, Usage
from turnlog.log.messages import Flag, Part
from turnlog.values import Json

# Pydantic AI stamps a part that has no time with the time of loading, which would differ at every load.
NO_TIME = "1970-01-01T00:00:00Z"
# On a reply's text that a validator or guardrail replaced or rejected: what the caller got. The framework
# keeps the text in its history, so it stays in the body, and everything that reads parts gets this instead.
SHOWN = "turnlog_shown"
_URLS = {"image": "image-url", "audio": "audio-url", "video": "video-url"}
_FILES = ("binary", "document-url", *_URLS.values())


class PydanticAI(FrameworkFormat):
    name = "pydantic-ai"
    system_fields = ("instructions",)
    files_in_results = True

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        if body.get("kind") not in ("request", "response"):
            raise invalid("the `kind` of a pydantic-ai message", body.get("kind"), "request or response")
        native = objects(body.get("parts"), "`parts`")
        if native and all(part.get("part_kind") == "system-prompt" for part in native):
            prompts = [field(part, "content", str, "a system prompt") for part in native]
            return "system", tuple([Part("text", prompt) for prompt in prompts]), 0
        parts = tuple([part for raw in native for part in _read(raw)])
        if body["kind"] == "response":
            thinkers = [raw.get("provider_name") for raw in native if raw["part_kind"] == "thinking"]
            return "assistant", parts, Flag.BOUND if "anthropic" in thinkers else 0
        kinds = {part.kind for part in parts}
        return "tool" if kinds - {"other"} == {"tool_result"} else "user", parts, 0

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        if role == "assistant":
            return [{"kind": "response", "parts": list(map(_write_reply_part, parts)), "timestamp": NO_TIME}]
        if role == "system":
            return [_request([{"part_kind": "system-prompt", "content": part.text} for part in parts])]
        native = [
            _returned(part, [part.text, *map(_write_content, part.files)] if part.files else part.text)
            for part in parts
            if part.kind == "tool_result"
        ]
        if contents := [_write_content(part) for part in parts if part.kind in ("text", "file")]:
            plain = len(contents) == 1 and isinstance(contents[0], str)
            native.append({"part_kind": "user-prompt", "content": contents[0] if plain else contents})
        return [_request(native)]

    def takes(self, file: Part) -> bool:
        return bool(file.media_type and (file.data or blocks.is_public(file)))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        return _request([_returned(Part("tool_result", "", call.id, call.name, error), output)])

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        kept, index = [], 0
        for raw in body["parts"]:
            listed = raw.get("part_kind") == "user-prompt" and type(raw["content"]) is list
            size = len(raw["content"]) if listed else 1
            if chosen := [at for at in range(size) if index + at in indices]:
                kept.append({**raw, "content": [raw["content"][at] for at in chosen]} if listed else raw)
            index += size
        return {**body, "parts": kept}

    def without_files(self, body: Json, index: int) -> Json:
        target = [raw for raw in body["parts"] for _ in _read(raw)][index]
        bare = {**target, "content": _result(target).text}
        return {**body, "parts": [bare if raw is target else raw for raw in body["parts"]]}

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        def changed(raw: Json) -> Json:
            # The framework reads its own tools' returns, and refuses them in any other shape.
            if raw.get("part_kind") != "tool-return" or raw.get("tool_kind"):
                return raw
            before = _result(raw).text
            if (text := change(before)) == before:
                return raw
            files = [item for item in _listed(raw.get("content")) if _is_file(item)]
            return {**raw, "content": [text, *files] if files else text}

        return {**body, "parts": list(map(changed, body["parts"]))}

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        new_ids = iter(ids)
        parts = [
            {**raw, "tool_call_id": next(new_ids)}
            if raw.get("part_kind") == "tool-call" or _is_result(raw)
            else raw
            for raw in body["parts"]
        ]
        return {**body, "parts": parts}

    def read_reply(self, bodies: list[Json]) -> Reply:
        reply = bodies[0] if bodies else {}
        raw = reply.get("usage")
        counts = [count(raw, f"{name}_tokens") for name in ("input", "output", "cache_read", "cache_write")]
        thought = max(
            count(raw, "details", f"{name}_tokens") for name in ("reasoning", "thinking", "thoughts")
        )
        return Reply(
            bodies,
            Usage(*[*counts, thought]) if any(counts) else None,
            optional(reply, "finish_reason"),
            model=reply.get("model_name"),
            response_id=reply.get("provider_response_id"),
            raw_usage=raw if any(counts) else None,
        )


def _read(raw: Json) -> list[Part]:
    kind, content = field(raw, "part_kind", str, "a part"), raw.get("content")
    if kind == "user-prompt":
        if not isinstance(content, str | list):
            raise invalid("the `content` of a user prompt", content, "a string or a list")
        return [_content(item) for item in _listed(content)]
    if kind == "text":
        return [Part("text", field(raw, SHOWN if SHOWN in raw else "content", str, "a text part"))]
    if kind == "thinking":
        return [Part("thinking", optional(raw, "content") or "")]
    if kind == "compaction":
        return [Part("compaction", optional(raw, "content") or "")]
    if kind == "tool-call":
        id, name = (field(raw, key, str, "a tool call") for key in ("tool_call_id", "tool_name"))
        if "args_delta" in raw:  # a piece of a stream
            return [Part("tool_call", blocks.json_text(raw["args_delta"]), id, name)]
        return [blocks.call_part(id, name, raw.get("args"))]
    if _is_result(raw):
        return [_result(raw)]
    if kind in ("retry-prompt", "retry-feedback"):
        return [Part("text", blocks.json_text(content))]
    return [_content(content) if kind == "file" else blocks.other_part(kind, raw)]


def _is_result(raw: Json) -> bool:
    kind = raw.get("part_kind")
    return kind == "tool-return" or (kind == "retry-prompt" and raw.get("tool_name") is not None)


def _result(raw: Json) -> Part:
    content = raw.get("content")
    files = tuple([_content(item) for item in _listed(content) if _is_file(item)])
    data = [item for item in _listed(content) if not _is_file(item)] if files else [content]
    return Part(
        "tool_result",
        "\n".join([blocks.json_text(item) for item in data if item is not None]),
        field(raw, "tool_call_id", str, "a tool return"),
        optional(raw, "tool_name"),
        error=raw["part_kind"] == "retry-prompt" or raw.get("outcome", "success") != "success",
        files=files,
    )


def _listed(content: object) -> list[Any]:
    return content if type(content) is list else [content]


def _is_file(item: object) -> bool:
    return type(item) is dict and item.get("kind") in _FILES and "media_type" in item


def _content(item: object) -> Part:
    if type(item) is str:
        return Part("text", item)
    if type(item) is not dict:
        raise invalid("an item of `content`", item, "a string or an object")
    if item.get("kind") == "text-content":
        return Part("text", field(item, "content", str, "a text item"))
    if item.get("kind") == "binary":
        return Part("file", media_type=optional(item, "media_type"), data=optional(item, "data"))
    if item.get("kind") in _FILES:
        return blocks.file_part(optional(item, "url"), optional(item, "media_type"))
    return blocks.other_part(item.get("kind"), item)


def _write_content(part: Part) -> str | Json:
    if part.kind == "text":
        return part.text
    if part.data:
        return {"kind": "binary", "data": blocks.base64_of(part), "media_type": part.media_type}
    kind = _URLS.get((part.media_type or "").partition("/")[0], "document-url")
    return {"kind": kind, "url": part.url, "media_type": part.media_type}


def _write_reply_part(part: Part) -> Json:
    if part.kind == "tool_call":
        return {
            "part_kind": "tool-call",
            "tool_name": part.name,
            "args": part.text,
            "tool_call_id": part.call_key,
        }
    return {"part_kind": "text", "content": part.text}


def _returned(result: Part, content: object) -> Json:
    return {
        "part_kind": "tool-return",
        "tool_name": result.name or "",
        "content": content,
        "tool_call_id": result.call_key,
        "outcome": "failed" if result.error else "success",
    }


def _request(parts: list[Json]) -> Json:
    return {"kind": "request", "parts": [{**part, "timestamp": NO_TIME} for part in parts]}


FORMAT = PydanticAI()
