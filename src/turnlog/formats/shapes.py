"""Telling the providers' formats apart, so that nothing is stored under the wrong format.

A sign is a role, field or block type that only some of the formats have. Blocks and fields that no format is
known to have are not signs, so they are accepted.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turnlog.errors import TurnlogError
from turnlog.values import Json

Formats = tuple[str, ...]
Sign = tuple[Formats, str]  # the formats that have it, and its description

_CHAT: Formats = ("openai-chat",)
_RESPONSES: Formats = ("openai-responses",)
_ANTHROPIC: Formats = ("anthropic",)
_GEMINI: Formats = ("gemini",)

_COMMON_ROLES = ("user", "assistant", "system")
_ROLES = {"model": _GEMINI, "developer": _CHAT + _RESPONSES}
_MESSAGE_FIELDS = {
    **dict.fromkeys(("tool_calls", "tool_call_id", "function_call", "name"), _CHAT),
    **dict.fromkeys(("refusal", "audio", "reasoning_content", "reasoning", "reasoning_details"), _CHAT),
    "phase": _RESPONSES,
}

# A block's type, the formats that have it, and a field that tells it from other things of that name.
_BLOCKS: dict[str, tuple[Formats, str, type]] = {
    "text": (_CHAT + _ANTHROPIC, "text", str),
    "refusal": (_CHAT + _RESPONSES, "refusal", str),
    "input_audio": (_CHAT + _RESPONSES, "input_audio", dict),
    "image_url": (_CHAT, "image_url", object),
    "video_url": (_CHAT, "video_url", object),
    "document_url": (_CHAT, "document_url", object),
    "file": (_CHAT, "file", dict),
    "input_text": (_RESPONSES, "text", str),
    "output_text": (_RESPONSES, "text", str),
    "input_image": (_RESPONSES, "type", str),
    "input_file": (_RESPONSES, "type", str),
    "image": (_ANTHROPIC, "source", dict),
    "document": (_ANTHROPIC, "source", dict),
    "search_result": (_ANTHROPIC, "content", list),
    "redacted_thinking": (_ANTHROPIC, "data", str),
    "compaction": (_ANTHROPIC, "content", object),
    "container_upload": (_ANTHROPIC, "file_id", str),
    "tool_reference": (_ANTHROPIC, "tool_name", str),
    "tool_addition": (_ANTHROPIC, "tool", dict),
}
_GEMINI_FILES = frozenset({"inlineData", "inline_data", "fileData", "file_data"})
_GEMINI_PARTS = _GEMINI_FILES | {"functionCall", "function_call", "functionResponse", "function_response"}
_GEMINI_REPLIES = ("candidates", "usageMetadata", "usage_metadata", "promptFeedback", "prompt_feedback")
_ITEMS = ("_call", "_output", "reasoning", "compaction", "item_reference")  # how an item's type ends
_MCP_ITEMS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response")

# How the type of an event begins. Chat Completions has types only in its SDK's `stream` helper.
_EVENTS = (
    (_RESPONSES, ("response.",)),
    (_ANTHROPIC, ("message_start", "message_delta", "message_stop", "content_block_")),
    (_CHAT, ("chunk", "content.", "refusal.", "logprobs.", "tool_calls.function.")),
)


class Unchecked(dict[str, Any]):
    """A message from a response of the right format. Its own shape is not checked, as servers vary."""


def check(body: Json, format: str) -> None:
    """Refuse a message, or a response, that is in another provider's shape."""
    plain = len(body) == 2 and type(body.get("content")) is str and body.get("role") in _COMMON_ROLES
    if plain and format not in _GEMINI:
        return
    if not check_reply(body, format):
        _refuse(list(_message_signs(body)), format, "message")


def check_reply(body: Json, format: str) -> bool:
    """Refuse another provider's response or chunk. Says whether it is known to be this provider's."""
    signs = list(_reply_signs(body))
    if any(format in formats for formats, _ in signs):  # some servers add another provider's fields
        return True
    _refuse(signs, format, "response")
    return False


def check_output(output: object, format: str) -> None:
    """Refuse another provider's content blocks as a tool's output. The model would get them as JSON text."""
    if type(output) is not list:
        return
    signs = []
    for block in output:
        if type(block) is not dict:
            return
        if type(block.get("text")) is str and block.get("type") in (None, "text"):
            continue  # Text blocks are harmless as JSON, and MCP tools return them for any provider.
        is_content = str(block.get("type")) in _BLOCKS or not _GEMINI_FILES.isdisjoint(block)
        if not is_content or not (sign := _block_sign(block)):
            return
        signs.append(sign)
    _refuse(signs, format, "content", f"give {format} blocks, or give JSON text if it is only data")


def narrow(candidates: Sequence[str], bodies: Iterable[Json]) -> Sequence[str]:
    """Those of the formats that these messages may be in. Where signs disagree, the earlier counts."""
    for body in bodies:
        for formats, _ in (*_reply_signs(body), *_message_signs(body)):
            candidates = [name for name in candidates if name in formats] or candidates
            if len(candidates) == 1:
                return candidates
    return candidates


def _refuse(signs: list[Sign], format: str, what: str, fix: str = "") -> None:
    if not (foreign := [sign for sign in signs if format not in sign[0]]):
        return
    likely, cause = min(foreign, key=lambda sign: len(sign[0]))
    likely = tuple([name for name in likely if all(name in formats for formats, _ in signs)]) or likely
    fix = fix or (
        f'give format="{likely[0]}" to `store.conversation`, or to this `append`, `turn.call` or `Message.of`'
    )
    raise TurnlogError(
        "INVALID_MESSAGE",
        f"the {what} looks like {' or '.join(likely)} ({cause}), but the `format` here is {format}; {fix}",
    )


def _reply_signs(body: Json) -> Iterator[Sign]:
    """The signs of a whole response, or of a chunk of one."""
    kind = body.get("type")
    if type(body.get("choices")) is list and "role" not in body:
        yield _CHAT, "it has `choices`"
    if type(kind) is str:
        for formats, beginnings in _EVENTS:
            if kind.startswith(beginnings):
                yield formats, f"it is a {kind[:60]!r} event"
    elif "role" not in body and type(body.get("output")) is list:
        yield _RESPONSES, "it has `output`"
    if "stop_reason" in body and type(body.get("content")) is list and kind in (None, "message"):
        yield _ANTHROPIC, "it has `stop_reason`"
    if "role" not in body:
        for key in _GEMINI_REPLIES:
            if key in body:
                yield _GEMINI, f"it has `{key}`"


def _message_signs(body: Json) -> Iterator[Sign]:
    role, kind = body.get("role"), body.get("type")
    if type(role) is str:
        if role in _ROLES:
            yield _ROLES[role], f"its role is {role!r}"
        elif role in ("tool", "function") and "parts" not in body:
            yield _CHAT, f"its role is {role!r}"
        if kind in (None, "message"):
            for key in body:
                if key in _MESSAGE_FIELDS:
                    yield _MESSAGE_FIELDS[key], f"it has `{key}`"
        if kind == "message":
            yield _RESPONSES + _ANTHROPIC, "its type is 'message'"
        elif kind == "additional_tools":  # the one item with a role that is no message
            yield _RESPONSES, f"it is an {kind!r} item"
    elif type(kind) is str:
        if kind.endswith(_ITEMS) or kind in _MCP_ITEMS:
            yield _RESPONSES, f"it is a {kind[:60]!r} item"
        elif sign := _block_sign(body):  # a bare block would pass for an unknown item
            yield sign
        yield from _block_signs(body.get("output"))
        return
    if "parts" in body and "content" not in body:
        yield _GEMINI, "it has `parts`"
        yield from _block_signs(body["parts"])
    elif "systemInstruction" in body:
        yield _GEMINI, "it has `systemInstruction`"
    elif "content" in body:
        yield from _block_signs(body["content"])
        if "parts" not in body:
            yield _CHAT + _RESPONSES + _ANTHROPIC, "it has `content`, and `parts` is missing"


def _block_signs(blocks: object) -> Iterator[Sign]:
    for block in blocks if type(blocks) is list else ():
        if type(block) is dict and (sign := _block_sign(block)):
            yield sign
            if block.get("type") == "tool_result":
                yield from _block_signs(block.get("content"))


def _block_sign(block: Json) -> Sign | None:
    kind = block.get("type")
    if type(kind) is not str:
        key = next((key for key in block if key in _GEMINI_PARTS and type(block[key]) is dict), None)
        return (_GEMINI, f"it has a `{key}` part") if key else None
    if kind == "text" and "citations" in block:
        return _ANTHROPIC, "its text has `citations`"
    if kind == "thinking":  # Mistral's holds a list of chunks, and only Anthropic signs a string
        listed, signed = type(block.get("thinking")) is list, "signature" in block
        formats = _CHAT if listed else _ANTHROPIC if signed else _ANTHROPIC + _CHAT
    elif kind in _BLOCKS:
        formats, field, holds = _BLOCKS[kind]
        if field not in block or not isinstance(block[field], holds):
            return None
    elif kind in ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use") or (
        kind.endswith("_tool_result") and "tool_use_id" in block
    ):
        formats = _ANTHROPIC
    else:
        return None
    return formats, f"it has a block of type {kind[:60]!r}"
