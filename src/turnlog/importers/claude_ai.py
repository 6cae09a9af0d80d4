"""Claude.ai's data export. Its blocks resemble the API's, so they are written as anthropic messages."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from turnlog import Message
from turnlog.importers.reading import Damage
from turnlog.importers.source import Found, Source, at, usable_id
from turnlog.importers.trees import Tree, read_export
from turnlog.ingest.entries import ImportedMessage
from turnlog.values import Json

_ROLES = {"human": "user", "user": "user", "assistant": "assistant", "system": "system"}
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_STAND_IN = "```\nThis block is not supported on your current device yet.\n```"  # for a tool, in `text`


class _Message(Struct):
    sender: str
    text: str | None = None
    content: list[Json] | None = None
    created_at: Any = None
    attachments: list[Json] | None = None  # with the text that was extracted from them
    files: list[Json] | None = None  # by name alone
    files_v2: list[Json] | None = None


def recognises(value: Any) -> bool:
    return isinstance(value, dict) and "chat_messages" in value


def read(source: Source) -> Iterator[Found]:
    return read_export(source, _Conversation)


class _Conversation(Tree):
    layout = "claude-ai"

    def load(self, value: Any) -> None:
        if not isinstance(at(value, "chat_messages"), list):
            raise Damage(0, "has no list of `chat_messages`")
        self.id, self.title = usable_id(value.get("uuid")), value.get("name") or None
        self.created, self.updated = value.get("created_at"), value.get("updated_at")
        self._nodes: dict[str, object] = {}
        last = None
        for number, node in enumerate(value["chat_messages"], 1):
            node_id = usable_id(at(node, "uuid"))
            node_id = node_id if node_id and node_id not in self._nodes else f"#{number}"
            # Older exports name no parents, and their messages simply follow one another.
            self.parents[node_id] = usable_id(at(node, "parent_message_uuid")) or last
            self._nodes[node_id], last = node, node_id
        self.current = usable_id(value.get("current_leaf_message_uuid")) or last

    def messages(self, node_id: str, before: ImportedMessage | None) -> list[ImportedMessage]:
        """A reply holds its tools' results, which the API takes as messages of their own."""
        try:
            message = msgspec.convert(self._nodes[node_id], _Message)
        except ValueError as error:
            raise Damage(0, f"it has the wrong shape ({error})") from None
        role, time = _ROLES.get(message.sender, message.sender), self.source.time(message.created_at)
        blocks = list(self._blocks(node_id, message))
        blocks = [*_uploads(message), *blocks, *_text(_text_beside(blocks, message.text))]
        bodies = [
            {"role": "user" if are_results else role, "content": list(group)}
            for are_results, group in groupby(blocks, lambda block: block["type"] == "tool_result")
        ]
        if not bodies:
            self.source.skip("empty messages")
        cited = [
            block["citations"] for block in message.content or () if isinstance(block.get("citations"), list)
        ]
        citations = [citation for some in cited for citation in some]
        return [
            ImportedMessage(
                f"{node_id}.{index}" if index else node_id,
                Message.of(
                    body,
                    "anthropic",
                    metadata={"citations": citations} if citations and body is bodies[-1] else None,
                ),
                time,
                growing=True,
            )
            for index, body in enumerate(bodies)
        ]

    def _blocks(self, node_id: str, message: _Message) -> Iterator[Json]:
        unanswered: list[str] = []
        for index, block in enumerate(message.content or ()):
            kind = block.get("type")
            own_id = f"toolu_{_NOT_IN_NAMES.sub('', node_id)[-24:]}_{index}"  # older exports give calls none
            if kind in ("text", "voice_note") and isinstance(block.get("text"), str):
                yield from _text(block["text"])
            elif kind == "thinking" and isinstance(block.get("thinking"), str):
                yield {"type": "thinking", "thinking": block["thinking"], "signature": ""}
            elif kind == "tool_use":
                unanswered.append(str(block.get("id") or own_id))
                yield _call(unanswered[-1], block.get("name"), block.get("input"))
            elif kind == "tool_result":
                if not unanswered:  # no provider takes a result with no call
                    unanswered.append(own_id)
                    yield _call(own_id, block.get("name"), {})
                id = block["tool_use_id"] if block.get("tool_use_id") in unanswered else unanswered[0]
                unanswered.remove(id)
                yield _result(id, block)
            elif kind in ("token_budget", "flag"):
                self.source.skip(f"`{kind}` blocks")
            else:
                self.source.unknown(self.line, f"`{kind}` blocks", block)


def _text(text: str | None) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def _text_beside(blocks: list[Json], text: str | None) -> str | None:
    """A message's `text` repeats its blocks as the app showed them, unless no block holds the words."""
    if not text or any(block["type"] == "text" for block in blocks):
        return None
    rest = text.replace(_STAND_IN, "")
    for block in blocks:
        rest = rest.replace(block.get("thinking", ""), "", 1)
    return text if not blocks else rest.strip()


def _uploads(message: _Message) -> Iterator[Json]:
    for file in message.attachments or ():
        heading = f"[attachment: {file.get('file_name') or 'pasted text'}]"
        yield from _text(f"{heading}\n{file.get('extracted_content') or ''}\n\n")
    for name in (_names(message.files) | _names(message.files_v2)).elements():  # a file may be in both lists
        yield from _text(f"[file: {name}]\n\n")


def _names(files: list[Json] | None) -> Counter[str]:
    return Counter(str(file.get("file_name") or file.get("file_uuid")) for file in files or ())


def _call(id: str, name: object, given: object) -> Json:
    arguments = given if isinstance(given, dict) else {"input": given} if given else {}
    name = _NOT_IN_NAMES.sub("_", str(name or "tool"))[:64]
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def _result(id: str, block: Json) -> Json:
    content = block.get("content")
    text = "\n\n".join(map(_piece, filter(None, content if isinstance(content, list) else [content])))
    failed = {"is_error": True} if block.get("is_error") else {}
    return {"type": "tool_result", "tool_use_id": id, "content": text, **failed}


def _piece(piece: object) -> str:
    """Text as it is, and anything else, such as a search hit, as its JSON."""
    text = at(piece, "text") if at(piece, "type") == "text" else piece
    return text if isinstance(text, str) else json.dumps(piece, ensure_ascii=False)
