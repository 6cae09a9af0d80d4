"""ChatGPT's data export. Its messages are in no API's format, so they are written as openai-chat."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from turnlog import Message
from turnlog.importers.reading import Damage
from turnlog.importers.source import Found, Source, usable_id
from turnlog.importers.trees import Tree, read_export
from turnlog.ingest.entries import ImportedMessage

_KEPT = ("attachments", "citations", "content_references")  # of a message's metadata
_TEXT_FIELDS = ("user_profile", "user_instructions", "title", "url", "text", "result", "content")
_INSTRUCTIONS = ("user_editable_context", "model_editable_context")
_THOUGHTS = ("thoughts", "reasoning_recap")
_KNOWN = (
    *(None, "text", "multimodal_text", "code", "execution_output", "system_error", "audio_transcription"),
    *("tether_quote", "tether_browsing_display", "image_asset_pointer", "audio_asset_pointer"),
    *_INSTRUCTIONS,
    *_THOUGHTS,
)
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")


class _Author(Struct):
    role: str
    name: str | None = None


class _Message(Struct):
    author: _Author
    content: dict[str, Any]
    create_time: Any = None
    recipient: str | None = None
    status: str | None = None
    metadata: dict[str, Any] | None = None


class _Node(Struct):
    message: _Message | None = None


def recognises(value: Any) -> bool:
    return isinstance(value, dict) and "mapping" in value and "messages" not in value


def read(source: Source) -> Iterator[Found]:
    return read_export(source, _Conversation)


class _Conversation(Tree):
    layout = "chatgpt"

    def load(self, value: Any) -> None:
        if not (isinstance(value, dict) and isinstance(value.get("mapping"), dict)):
            raise Damage(0, "has no `mapping` of messages")
        self.id = usable_id(value.get("conversation_id")) or usable_id(value.get("id"))
        self.title, self.current = value.get("title"), str(value.get("current_node"))
        self.created, self.updated = value.get("create_time"), value.get("update_time")
        self._messages: dict[str, _Message] = {}
        for node_id, node in value["mapping"].items():
            self.parents[node_id] = str(node.get("parent")) if isinstance(node, dict) else None
            try:
                if message := msgspec.convert(node or {}, _Node).message:
                    self._messages[node_id] = message
            except ValueError as error:
                self.damaged(node_id, Damage(0, f"it has the wrong shape ({error})"))

    def messages(self, node_id: str, before: ImportedMessage | None) -> list[ImportedMessage]:
        if node_id not in self._messages:
            return []
        run = self._take_run(node_id)
        ref, message = usable_id(node_id) or "?", run[0]
        call = next(iter(before.message.header.calls), None) if before else None
        bodies = _bodies(ref, message, [_text(one.content) for one in run], call)
        facts = message.metadata or {}
        metadata = {name: facts[name] for name in _KEPT if facts.get(name)}
        metadata |= {"model": facts["model_slug"]} if facts.get("model_slug") else {}
        if unknown := [one.content for one in run if not _is_known(one.content)]:
            metadata["content"] = unknown  # its text is a guess, so all of it is kept
        if not bodies:
            self.source.skip("empty messages")
        cut = message.status in ("in_progress", "finished_partial_completion")
        time = self.source.time(message.create_time)
        return [
            ImportedMessage(
                name,
                Message.of(body, metadata=metadata),
                time,
                status="cancelled" if cut else "complete",
                growing=True,
            )
            for name, body in zip([f"{ref}.call", ref][2 - len(bodies) :], bodies, strict=True)
        ]

    def _take_run(self, node_id: str) -> list[_Message]:
        """A message and, where a tool answered in several, those that follow it."""
        run = [self._messages.pop(node_id)]
        while run[0].author.role == "tool" and len(children := self.children.get(node_id, [])) == 1:
            [node_id] = children
            if node_id not in self._messages or self._messages[node_id].author.role != "tool":
                break
            run.append(self._messages.pop(node_id))
        return run


def _bodies(ref: str, message: _Message, texts: list[str], call: str | None) -> list[dict[str, Any]]:
    """A node as openai-chat. `texts` has more than one where a tool answered in several messages."""
    role, kind = message.author.role, message.content.get("content_type")
    text = "\n\n".join(filter(None, texts))
    if role == "tool":
        # Some results have no call, as after an upload. Providers refuse that, so a call is supplied.
        supplied = [] if call else [_call(ref, message.author.name or "tool", "{}")]
        return [*supplied, {"role": "tool", "tool_call_id": call or _call_id(ref), "content": text}]
    if role == "assistant" and message.recipient not in (None, "all"):
        return [_call(ref, message.recipient or "tool", text)]
    if not text:
        return []
    if kind in _THOUGHTS:
        return [{"role": "assistant", "content": None, "reasoning_content": text}]
    return [{"role": "system" if kind in _INSTRUCTIONS else role, "content": text}]


def _call_id(ref: str) -> str:
    return "call_" + _NOT_IN_NAMES.sub("", ref).replace("-", "")[-32:]


def _call(ref: str, tool: str, text: str) -> dict[str, Any]:
    try:
        msgspec.json.decode(text, type=dict)
    except (ValueError, RecursionError):
        text = json.dumps({"input": text}, ensure_ascii=False)
    function = {"name": _NOT_IN_NAMES.sub("_", tool)[:64], "arguments": text}
    call = {"id": _call_id(ref), "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _is_known(content: dict[str, Any]) -> bool:
    parts = content.get("parts")
    pieces = [content, *(parts if isinstance(parts, list) else ())]
    return all(piece.get("content_type") in _KNOWN for piece in pieces if isinstance(piece, dict))


def _text(content: dict[str, Any]) -> str:
    pieces = content.get("parts", content.get("thoughts"))
    return "\n\n".join(filter(None, map(_piece, pieces if isinstance(pieces, list) else [content])))


def _piece(piece: object) -> str:
    """Text, a pointer to media (the export keeps the bytes apart), or what is unknown as its JSON."""
    if not isinstance(piece, dict):
        return piece if isinstance(piece, str) else json.dumps(piece, ensure_ascii=False) if piece else ""
    if pointer := piece.get("asset_pointer"):
        return f"[{str(piece.get('content_type')).removesuffix('_asset_pointer')}: {pointer}]"
    if texts := [piece[name] for name in _TEXT_FIELDS if isinstance(piece.get(name), str)]:
        return "\n".join(filter(None, texts))
    rest = {name: value for name, value in piece.items() if value and name != "content_type"}
    return json.dumps(rest, ensure_ascii=False) if rest else ""
