"""Anthropic Messages."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from turnlog.formats import anthropic_rules as rules
from turnlog.formats import blocks, fallbacks
from turnlog.formats.base import Note, Rendering, RenderScope
from turnlog.formats.blocks import field, invalid, objects, optional
from turnlog.formats.provider import ProviderFormat
from turnlog.formats.replies.anthropic import AnthropicAssembler, read_reply
from turnlog.log.events import Role
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

_RESULT_BLOCKS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
_ROLE_RULE = "user, assistant or system (for another provider's message, pass its `format`)"


class Anthropic(ProviderFormat):
    name = "anthropic"
    history_field = "messages"
    multi_message_replies = True
    splits_results = False
    needs_unique_ids = True
    signs_prefix = True
    needs_user_last = True
    takes_cache_marks = True
    files_in_results = True
    private_fields = ("citations", "cache_control", "context")

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        role, content = body.get("role"), body.get("content")
        if role not in ("user", "assistant", "system"):
            raise invalid("the role of an anthropic message", role, _ROLE_RULE)
        flags = 0
        if role == "system" or (len(body) > 2 and not rules.RESPONSE_FIELDS.isdisjoint(body)):
            flags = Flag.IRREGULAR
        if body.get("tool_calls"):
            raise invalid("`tool_calls`", body["tool_calls"], 'left out, or passed with format="openai-chat"')
        if rules.sets_effort_only(body):
            return role, (blocks.other_part("output_config", body),), flags
        if type(content) is str:
            return role, (Part("text", content),), flags if content.strip() else Flag.IRREGULAR
        content = objects(content, "`content`", "a string or a list of blocks")
        parts = tuple([_read_block(block) for block in content])
        kinds = {part.kind for part in parts}
        if "other" in kinds and (declined := fallbacks.declined(content)):
            parts = tuple(
                [replace(part, error=True) if at in declined else part for at, part in enumerate(parts)]
            )
            flags |= Flag.IRREGULAR
        if ("tool_call" in kinds and role != "assistant") or ("tool_result" in kinds and role != "user"):
            rule = "assistant for a tool_use block, and user for a tool_result block"
            raise invalid("the role of an anthropic message", role, rule)
        if rules.is_irregular(content, parts):
            flags |= Flag.IRREGULAR
        if "thinking" in kinds:
            flags |= Flag.BOUND | (Flag.LEADING if parts[-1].kind == "thinking" else 0)
        if "compaction" in kinds:
            flags |= Flag.COMPACTION
        return "tool" if kinds == {"tool_result"} else role, parts, flags

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        plain = len(parts) == 1 and parts[0].kind == "text"
        calls_last = sorted(parts, key=lambda part: part.kind == "tool_call")  # no text may follow a call
        content = parts[0].text if plain else [_write_block(part) for part in calls_last]
        return [{"role": "user" if role == "tool" else role, "content": content}]

    def takes(self, file: Part) -> bool:
        known = blocks.is_image(file) or file.media_type == blocks.PDF
        return known and (bool(file.data) or blocks.is_public(file))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        content = output if blocks.is_content(output, _RESULT_BLOCKS) else blocks.json_text(output)
        return {"role": "user", "content": [_result_block(call, content, error)]}

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        return {**body, "content": [body["content"][index] for index in indices]}

    def without_files(self, body: Json, index: int) -> Json:
        content = list(body["content"])
        kept = [block for block in content[index]["content"] if _read_block(block).kind != "file"]
        content[index] = {**content[index], "content": kept}
        return {**body, "content": content}

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        content = [
            {**block, "content": blocks.map_text(block["content"], change)}
            if block["type"] == "tool_result" and block.get("content")
            else block
            for block in body["content"]
        ]
        return {**body, "content": content}

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        new_ids, keys = iter(ids), {"tool_use": "id", "tool_result": "tool_use_id"}
        content = [b | {keys[b["type"]]: next(new_ids)} if b["type"] in keys else b for b in body["content"]]
        return {**body, "content": content}

    def mend(self, body: Json, note: Note) -> Json | None:
        return rules.mend(body, note)

    def goes_in_system_field(self, message: Message) -> bool:
        return all(part.kind == "text" for part in message.parts)

    def arrange(self, exchange: list[Message], scope: RenderScope) -> list[Message]:
        return rules.arrange(fallbacks.without_declined(exchange, scope), scope)

    def request(self, rendering: Rendering, fields: Json) -> Json:
        request = dict(fields)
        given = request.pop("system", None)
        prompts = [] if given is None else [given if type(given) is list else blocks.prompt_text(given)]
        prompts += [body_of(message)["content"] for message in rendering.system]
        if len(prompts) > 1:
            request["system"] = [block for prompt in prompts if prompt for block in rules.as_blocks(prompt)]
        elif prompts:
            request["system"] = prompts[0]
        return request

    def history(self, request: Json) -> list[Any]:
        system = request.get("system")
        return ([{"role": "system", "content": system}] if system else []) + list(request["messages"])

    def replaces_earlier(self, message: Message) -> bool:
        return any(b["type"] == "compaction" and b.get("signature") for b in body_of(message)["content"])

    def keeps_prefix(self, earlier: Json, later: Json) -> bool:
        return rules.keeps_prefix(earlier, later)


def _read_block(block: Json) -> Part:
    kind = field(block, "type", str, "a content block")
    if kind == "text":
        return Part("text", field(block, "text", str, "a text block"))
    if kind == "tool_use":
        id, name = field(block, "id", str, "a tool_use block"), field(block, "name", str, "a tool_use block")
        return replace(
            blocks.call_part(id, name, block.get("input")), echoed=blocks.echoed(block, "toolset_name")
        )
    if kind == "tool_result":
        id, content = field(block, "tool_use_id", str, "a tool_result block"), block.get("content") or ""
        failed = bool(block.get("is_error")) or block.get("status") == "failed"
        ongoing = block.get("status") == "running"
        if type(content) is str:
            return Part("tool_result", content, id, None, failed, ongoing=ongoing)
        inner = objects(content, "the `content` of a tool_result block", "a string or a list of blocks")
        return replace(blocks.result_part(id, [_read_block(item) for item in inner], failed), ongoing=ongoing)
    if kind in rules.THINKING:
        return Part("thinking", optional(block, "thinking") or "")
    if kind in ("image", "document"):
        return _file(block, field(block, "source", dict, f"an {kind} block"))
    if kind == "search_result":
        return Part(
            "file", _text_of(block.get("content")), name=optional(block, "title"), media_type="text/plain"
        )
    if kind == "compaction":
        return Part("compaction", optional(block, "content") or "")
    return blocks.other_part(kind, block)


def _text_of(content: object) -> str:
    if type(content) is str:
        return content
    return "\n".join([optional(block, "text") or "" for block in objects(content, "the text of a document")])


def _file(block: Json, source: Json) -> Part:
    name = optional(block, "title")
    if source.get("type") in ("text", "content"):
        return Part(
            "file", _text_of(source.get("data", source.get("content"))), name=name, media_type="text/plain"
        )
    media_type = optional(source, "media_type") or ("image/*" if block["type"] == "image" else blocks.PDF)
    return Part(
        "file", name=name, media_type=media_type, data=optional(source, "data"), url=optional(source, "url")
    )


def _write_block(part: Part) -> Json:
    if part.kind == "tool_call":
        return {"type": "tool_use", "id": part.call_key, "name": part.name, "input": part.arguments}
    if part.kind == "tool_result":
        inner = ([Part("text", part.text)] if part.text.strip() else []) + list(part.files)
        content = [_write_block(item) for item in inner] if part.files else part.text
        return _result_block(part, content, part.error)
    if part.kind != "file":
        return {"type": "text", "text": part.text}
    source = {"type": "url", "url": part.url}
    if part.data:
        source = {"type": "base64", "media_type": part.media_type, "data": blocks.base64_of(part)}
    if blocks.is_image(part):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": part.name} if part.name else {})


def _result_block(part: Part, content: object, error: bool) -> Json:
    block = {"type": "tool_result", "tool_use_id": part.call_key, "content": content} | blocks.echo(part)
    return block | {"is_error": True} if error else block


FORMAT = Anthropic(read_reply, AnthropicAssembler)
