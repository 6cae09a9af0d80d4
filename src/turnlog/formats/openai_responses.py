"""OpenAI Responses. Each item of the flat list is one message."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import blocks
from turnlog.formats.base import Note, Rendering, RenderScope, origins
from turnlog.formats.blocks import field, invalid, objects, optional
from turnlog.formats.edits import opaque
from turnlog.formats.provider import ProviderFormat
from turnlog.formats.registry import revise
from turnlog.formats.replies.openai_responses import ResponsesAssembler, read_reply
from turnlog.formats.responses_tools import (
    INPUT_BLOCKS,
    is_call,
    is_hosted,
    is_notice,
    is_result,
    read_call,
    write_result,
)
from turnlog.log.events import Role
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}
_STREAMS = ("stdout", "stderr")  # of a shell call's output


class OpenAIResponses(ProviderFormat):
    name = "openai-responses"
    history_field = "input"
    system_fields = ("instructions", "system")
    multi_message_replies = True
    files_in_results = True
    private_fields = ("annotations", "namespace", *blocks.CACHE_MARKS)

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        kind = body.get("type") or "message"
        linked = Flag.LINKED if body.get("id") else 0
        if not isinstance(body.get("type"), str | None):
            raise invalid("the type of an item", body["type"], "a string")
        if kind == "message":
            return _message(body, linked)
        if is_call(body):
            call = read_call(body)
            optional_id = linked if call.type in (None, "custom_tool_call") else 0
            odd = kind == "function_call" and blocks.repaired_arguments(call, body.get("arguments"))
            return "assistant", (call,), optional_id | (Flag.IRREGULAR if odd else 0)
        if is_notice(body):
            return "user", (blocks.other_part(kind, body),), 0
        if is_result(body):
            return "tool", (_result(body),), 0
        if kind == "reasoning":
            texts = objects(body.get("summary") or body.get("content") or [], "the text of reasoning")
            text = "\n\n".join([optional(block, "text") or "" for block in texts])
            return "assistant", (Part("thinking", text),), Flag.LEADING if linked else 0
        if kind == "compaction":
            return "assistant", (Part("compaction"),), Flag.COMPACTION
        if kind == "image_generation_call" and (image := optional(body, "result")):
            media_type = f"image/{body.get('output_format') or 'png'}"
            return "assistant", (Part("file", media_type=media_type, data=image),), 0
        role = "user" if kind == "mcp_approval_response" else _ROLES.get(str(body.get("role")), "assistant")
        return role, (blocks.other_part(kind, body),), 0

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        bodies = [
            write_result(part, _output(part), part.error) for part in parts if part.kind == "tool_result"
        ]
        if shown := [part for part in parts if part.kind in ("text", "file")]:
            plain = role == "assistant" or (len(shown) == 1 and shown[0].kind == "text")
            content = "\n\n".join([part.text for part in shown]) if plain else list(map(_write_block, shown))
            bodies.append(_plain_message("user" if role == "tool" else role, content))
        return bodies + [
            {"type": "function_call", "call_id": part.call_key, "name": part.name, "arguments": part.text}
            for part in parts
            if part.kind == "tool_call"
        ]

    def takes(self, file: Part) -> bool:
        known = blocks.is_image(file) or file.media_type == blocks.PDF
        return bool(file.id or (known and (file.data or blocks.is_public(file))))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        if call.type is None and not blocks.is_content(output, INPUT_BLOCKS):
            output = blocks.result_text(Part("tool_result", blocks.json_text(output), error=error))
        return write_result(call, output, error)

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        return {**body, "content": [body["content"][index] for index in indices]}

    def without_files(self, body: Json, index: int) -> Json:
        kind = None if body["type"] == "function_call_output" else body["type"].removesuffix("_output")
        result = _result(body)
        call = Part("tool_call", id=result.id, type=kind, echoed=blocks.echoed(body, "caller"))
        return write_result(call, result.text, False)

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        output = body.get("output")
        if body["type"] == "shell_call_output" and type(output) is list:
            output = [
                run | {key: change(run[key]) for key in _STREAMS if optional(run, key)} for run in output
            ]
            return {**body, "output": output}
        return {**body, "output": blocks.map_text(output, change)} if output else body

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        return {**body, "call_id": ids[0]}

    def mend(self, body: Json, note: Note) -> Json | None:
        if body.get("type") == "function_call":
            sent = blocks.repaired_arguments(read_call(body), body.get("arguments"))
            note("cut_arguments", f"the arguments of {body['call_id']} are not JSON text; {sent} is sent")
            return {**body, "arguments": sent}
        if "role" in body and not body.get("content"):
            note("blank", "it says nothing, and is left out")
            return None
        return body

    def goes_in_system_field(self, message: Message) -> bool:
        return "role" not in body_of(message)

    def arrange(self, exchange: list[Message], scope: RenderScope) -> list[Message]:
        """Drop reasoning that has lost its next item, and the id of an item that has lost its reasoning."""
        arranged: list[Message] = []
        for message in reversed(exchange):
            after = arranged[-1] if arranged else None
            if message.header.flags & Flag.LEADING and not (after and _follows(message, after)):
                scope.note(message, "lone_reasoning", "the item that followed it is gone, so it is left out")
            elif message.role == "system" and self.goes_in_system_field(message):
                arranged.append(revise(message, {"role": "system", "content": message.text}))
            else:
                arranged.append(message)
        arranged.reverse()
        unlinked = False  # Once a link is broken, it stays broken until the next reasoning item.
        for index, message in enumerate(arranged):
            before = arranged[index - 1] if index else scope.before[-1] if scope.before else None
            depends = message.role == "assistant" and not message.header.flags & Flag.LEADING
            unlinked = depends and (unlinked or _lost_neighbour(before, message, scope.prefix_changed_at))
            if unlinked and message.header.flags & Flag.LINKED:
                scope.note(message, "unlinked_item", "its reasoning may be gone, so its id is left out")
                arranged[index] = revise(message, _unlinked(message))
        return arranged

    def request(self, rendering: Rendering, fields: Json) -> Json:
        request = dict(fields)
        given = request.pop("system", None)
        prompts = [request.get("instructions"), given, *[message.text for message in rendering.system]]
        if texts := [blocks.prompt_text(prompt) for prompt in prompts if prompt is not None]:
            request["instructions"] = "\n\n".join(texts)
        return request

    def history(self, request: Json) -> list[Any]:
        instructions = request.get("instructions")
        return ([] if instructions is None else [{"instructions": instructions}]) + list(request["input"])

    def as_reply(self, messages: list[Message]) -> list[Message]:
        """A call that the server answers is no business of the client's, and nor is its output."""
        answered = {key for message in messages for key in message.header.results}
        return [
            opaque(body_of(message), self.name)
            if (keys := message.header.calls or message.header.results)
            and (keys[0] in answered or is_hosted(body_of(message)))
            and message.format == self.name
            else message
            for message in messages
        ]

    def is_partial(self, request: Json) -> bool:
        return bool(request.get("previous_response_id") or request.get("conversation"))


def _message(body: Json, linked: int) -> tuple[Role, tuple[Part, ...], int]:
    name, content = body.get("role"), body.get("content")
    role = _ROLES.get(name) if type(name) is str else None
    if name is None and "instructions" in body:
        return "system", (Part("text", field(body, "instructions", str, "a request")),), Flag.IRREGULAR
    if linked and [key for key, value in body.items() if value is not None] == ["id"]:
        return "assistant", (blocks.other_part("item_reference", body),), 0
    if role is None or body.get("tool_calls"):
        rule = "a user, assistant, system or developer message, or a typed item (or pass its own `format`)"
        raise invalid("an openai-responses item", body, rule)
    parts = (Part("text", content),) if type(content) is str else tuple(_content(content))
    return role, parts, (linked if role == "assistant" else 0) | (0 if parts else Flag.IRREGULAR)


def _result(body: Json) -> Part:
    id = optional(body, "call_id") or field(body, "id" if "id" in body else "call_id", str, "a tool's output")
    output = body.get("output", body.get("tools"))
    if body["type"] in ("function_call_output", "custom_tool_call_output") and type(output) is not str:
        return blocks.result_part(id, _content(output, "`output`"))
    if body["type"] == "computer_call_output" and type(output) is dict:
        return blocks.result_part(id, [_image(output)])
    if body["type"] == "shell_call_output":
        runs = objects(output, "`output`")
        texts = [text for run in runs for key in _STREAMS if (text := optional(run, key))]
        return Part("tool_result", "\n".join(texts), id)
    return Part("tool_result", "" if output is None else blocks.json_text(output), id)


def _content(content: object, what: str = "`content`") -> list[Part]:
    return [_read_block(block) for block in objects(content, what, "a string or a list of blocks")]


def _read_block(block: Json) -> Part:
    kind = field(block, "type", str, "a content block")
    if kind in ("input_text", "output_text", "text", "refusal"):
        return Part("text", field(block, "refusal" if kind == "refusal" else "text", str, "a text block"))
    if kind == "input_image":
        return _image(block)
    if kind == "input_audio" and (url := optional(block, "audio_url")):
        return blocks.file_part(url, "audio/*")
    return blocks.openai_file(block) if kind == "input_file" else blocks.other_part(kind, block)


def _image(block: Json) -> Part:
    return blocks.file_part(optional(block, "image_url"), "image/*", id=optional(block, "file_id"))


def _plain_message(role: str, content: object) -> Json:
    """OpenAI needs no `type` on a message, but llama.cpp refuses an assistant's that has none."""
    return ({"type": "message"} if role == "assistant" else {}) | {"role": role, "content": content}


def _write_block(part: Part) -> Json:
    if part.kind == "text":
        return {"type": "input_text", "text": part.text}
    if blocks.is_image(part):
        source = {"file_id": part.id} if part.id else {"image_url": blocks.address_of(part)}
        return {"type": "input_image", **source, "detail": "auto"}
    return {"type": "input_file", **blocks.write_openai_file(part)}


def _output(result: Part) -> object:
    text = blocks.result_text(result)
    if not result.files or result.type not in (None, "custom_tool_call"):
        return text
    return [
        _write_block(part) for part in (Part("text", text), *result.files) if part.text or part.kind == "file"
    ]


def _follows(first: Message, second: Message) -> bool:
    """Whether the model wrote one item straight after the other."""
    one, other = origins(first)[0].header, origins(second)[0].header
    own = other.role == "assistant" and other.format == one.format and not other.flags & Flag.ERASED
    return own and (not one.n or not other.n or other.n == one.n + 1)


def _lost_neighbour(before: Message | None, message: Message, prefix_changed_at: int) -> bool:
    """Whether an exclusion, a redaction or a compaction may have taken the reasoning before this item."""
    own = origins(message)[0].header
    earlier = origins(before)[-1].header if before else None
    if earlier and earlier.flags & Flag.ERASED:
        return earlier.role == "assistant"
    return own.seq < prefix_changed_at and own.n > 1 and not (earlier and earlier.n == own.n - 1)


def _unlinked(message: Message) -> Json:
    body = body_of(message)
    if "role" in body:  # the API takes output blocks only in a message that has an id
        phase = {"phase": body["phase"]} if "phase" in body else {}
        return _plain_message("assistant", message.text) | phase
    return {key: value for key, value in body.items() if key != "id"}


FORMAT = OpenAIResponses(read_reply, ResponsesAssembler)
