"""OpenAI Chat Completions, and the many servers that speak it."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import blocks
from turnlog.formats.base import Note, Rendering
from turnlog.formats.blocks import field, invalid, objects, optional
from turnlog.formats.provider import ProviderFormat
from turnlog.formats.replies.openai_chat import ChatAssembler, read_reply
from turnlog.log.events import DEFAULT_FORMAT, Role
from turnlog.log.messages import Flag, Part
from turnlog.values import Json

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
    "system": "system",
    "developer": "system",
}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_FOREIGN = ("tool_use", "tool_result")
_ROLE_RULE = "system, developer, user, assistant or tool (for another provider's message, pass its `format`)"

Place = tuple[str, int | None]  # the field of a body that a part comes from, and its index in that field


class OpenAIChat(ProviderFormat):
    name = DEFAULT_FORMAT
    history_field = "messages"
    text_only_results = True
    max_id_length = 40
    takes_cache_marks = True
    private_fields = ("name", "annotations", "extra_content", "reasoning_details", *blocks.CACHE_MARKS)

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        name, content = body.get("role"), body.get("content")
        role = _ROLES.get(name) if type(name) is str else None
        if role is None:
            raise invalid("the role of an openai-chat message", name, _ROLE_RULE)
        if role == "tool":
            result = _result(body)
            return role, (result,), Flag.IRREGULAR if content is None or content == [] or result.files else 0
        if type(content) is str and (len(body) == 2 or role != "assistant"):
            return role, (Part("text", content),), 0
        if role != "assistant":
            return role, tuple(_content(content)), 0 if content else Flag.IRREGULAR
        placed = _assistant(body)
        parts = tuple([part for _, part in placed])
        is_empty = not content and content != "" and not any(part.kind != "thinking" for part in parts)
        irregular = (
            is_empty or content == [] or body.get("tool_calls") == [] or bool(_repaired_calls(body, placed))
        )
        return role, parts, Flag.IRREGULAR if irregular else 0

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        bodies = [_tool(part, blocks.result_text(part)) for part in parts if part.kind == "tool_result"]
        text_and_files = [part for part in parts if part.kind in ("text", "file")]
        calls = [
            {"id": part.call_key, "type": "function", "function": {"name": part.name, "arguments": part.text}}
            for part in parts
            if part.kind == "tool_call"
        ]
        if role == "assistant":
            text = "\n\n".join([part.text for part in text_and_files]) if text_and_files else None
            bodies.append({"role": role, "content": text} | ({"tool_calls": calls} if calls else {}))
        elif text_and_files:
            plain = len(text_and_files) == 1 and text_and_files[0].kind == "text"
            content = text_and_files[0].text if plain else [_write_block(part) for part in text_and_files]
            bodies.append({"role": "user" if role == "tool" else role, "content": content})
        return bodies

    def takes(self, file: Part) -> bool:
        if blocks.is_image(file):
            return bool(file.data) or blocks.is_public(file)
        return bool(file.id or (file.data and (file.media_type == blocks.PDF or file.media_type in _AUDIO)))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        if blocks.is_content(output, ("text", "image_url")):
            return _tool(call, output)
        return _tool(call, blocks.result_text(Part("tool_result", blocks.json_text(output), error=error)))

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        places: list[Place]
        if body["role"] == "assistant":
            places = [place for place, _ in _assistant(body)]
        else:
            places = [("content", index) for index in range(len(body["content"]))]
        gone = set(places) - {places[index] for index in indices}
        kept = {key: value for key, value in body.items() if (key, None) not in gone}
        for key in {key for key, index in gone if index is not None}:
            kept[key] = [item for index, item in enumerate(body[key]) if (key, index) not in gone]
            if not kept[key]:
                del kept[key]
        return kept

    def without_files(self, body: Json, index: int) -> Json:
        return {**body, "content": _result(body).text}

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        return {**body, "content": blocks.map_text(body["content"], change)} if body.get("content") else body

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        if body["role"] != "assistant":
            return {"role": "tool", "tool_call_id": ids[0], "content": body.get("content") or ""}
        calls = [{**call, "id": id} for call, id in zip(body["tool_calls"], ids, strict=False)]
        return {**body, "tool_calls": calls}

    def mend(self, body: Json, note: Note) -> Json | None:
        if _ROLES[body["role"]] == "tool":
            if body.get("content"):
                return body
            note("blank", "its result is empty; a placeholder is sent")
            return {**body, "content": blocks.NO_OUTPUT}
        placed = _assistant(body) if body["role"] == "assistant" else []
        if all(part.kind == "thinking" for _, part in placed):
            note("blank", "it says nothing, and is left out")
            return None
        repaired = {key: value for key, value in body.items() if value != [] or key == "annotations"}
        if len(repaired) < len(body):
            note("blank", "an empty list is left out")
        for (key, index), part, whole in _repaired_calls(body, placed):
            note(
                "cut_arguments",
                f"{part.call_key} is no function call with a JSON object; {part.arguments} is sent",
            )
            if index is None:
                repaired[key] = whole
            else:
                repaired[key] = list(repaired[key])
                repaired[key][index] = {**body[key][index], "type": "function", "function": whole}
        return body if repaired == body else repaired

    def request(self, rendering: Rendering, fields: Json) -> Json:
        request = dict(fields)
        if (system := request.pop("system", None)) is not None and not rendering.holds_prompt:
            request["messages"] = [{"role": "system", "content": blocks.prompt_text(system)}]
        return request


def _assistant(body: Json) -> list[tuple[Place, Part]]:
    placed: list[tuple[Place, Part]] = []
    if thinking := optional(body, key := "reasoning_content") or optional(body, key := "reasoning"):
        placed.append(((key, None), Part("thinking", thinking)))
    content = body.get("content")
    if type(content) is str:
        if content or not body.get("tool_calls"):
            placed.append((("content", None), Part("text", content)))
    elif content is not None:
        placed += [(("content", index), part) for index, part in enumerate(_content(content))]
    if refusal := optional(body, "refusal"):
        placed.append((("refusal", None), Part("text", refusal)))
    if type(audio := body.get("audio")) is dict:
        spoken = Part("file", optional(audio, "transcript") or "", media_type="audio/*")
        placed.append((("audio", None), spoken))
    if (calls := body.get("tool_calls")) is not None:
        placed += [
            (("tool_calls", at), _call(call)) for at, call in enumerate(objects(calls, "`tool_calls`"))
        ]
    if body.get("function_call") is not None:
        function = field(body, "function_call", dict, "a message")
        name = field(function, "name", str, "a function call")
        placed.append(
            (("function_call", None), blocks.call_part(None, name, function.get("arguments"), "legacy"))
        )
    return placed


def _repaired_calls(body: Json, placed: list[tuple[Place, Part]]) -> list[tuple[Place, Part, Json]]:
    """The function calls that would be refused as they are written, each with the function to send."""
    found = []
    for (key, index), part in placed:
        if part.kind == "tool_call" and part.type != "custom":
            call = {"type": "function", "function": body[key]} if index is None else body[key][index]
            arguments = blocks.repaired_arguments(part, call["function"].get("arguments"))
            if arguments or call.get("type") != "function":
                found.append(((key, index), part, {"name": part.name, "arguments": arguments or part.text}))
    return found


def _call(call: Json) -> Part:
    id = field(call, "id", str, "a tool call")
    if call.get("type") == "custom":
        custom = field(call, "custom", dict, "a custom tool call")
        name = field(custom, "name", str, "a custom tool call")
        return blocks.call_part(id, name, {"input": custom.get("input")}, "custom")
    function = field(call, "function", dict, "a tool call")
    return blocks.call_part(id, field(function, "name", str, "a tool call"), function.get("arguments"))


def _result(body: Json) -> Part:
    content = body.get("content")
    if body["role"] == "function":
        return Part("tool_result", optional(body, "content") or "", name=field(body, "name", str, "a result"))
    id = field(body, "tool_call_id", str, "a tool message")
    if type(content) is str or content is None:
        return Part("tool_result", content or "", id)
    return blocks.result_part(id, _content(content))


def _content(content: object) -> list[Part]:
    return [_read_block(block) for block in objects(content, "`content`", "a string or a list of blocks")]


def _read_block(block: Json) -> Part:
    kind = field(block, "type", str, "a content block")
    if kind in ("text", "refusal"):
        return Part("text", field(block, kind, str, f"a {kind} block"))
    if kind == "image_url":
        return blocks.openai_image(block)
    if kind == "input_audio":
        audio = field(block, kind, dict, "an audio block")
        media_type = "audio/mpeg" if audio.get("format") == "mp3" else f"audio/{audio.get('format')}"
        return Part("file", media_type=media_type, data=optional(audio, "data"))
    if kind == "file":
        return blocks.openai_file(field(block, kind, dict, "a file block"))
    if kind in _FOREIGN:
        raise invalid(
            "the type of a block", kind, 'an openai-chat one; for Anthropic\'s, pass format="anthropic"'
        )
    return blocks.other_part(kind, block)


def _write_block(part: Part) -> Json:
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    if blocks.is_image(part):
        return {"type": "image_url", "image_url": {"url": blocks.address_of(part)}}
    if part.data and part.media_type in _AUDIO:
        audio = {"data": blocks.base64_of(part), "format": _AUDIO[part.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": blocks.write_openai_file(part)}


def _tool(call: Part, content: object) -> Json:
    if call.type == "legacy":
        return {"role": "function", "name": call.name, "content": content}
    return {"role": "tool", "tool_call_id": call.call_key, "content": content}


FORMAT = OpenAIChat(read_reply, ChatAssembler)
