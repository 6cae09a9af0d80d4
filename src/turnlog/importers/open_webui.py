"""Open WebUI's export. Its messages are openai-chat ones, with the app's own fields among theirs."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from turnlog import Message
from turnlog.importers import app_fields
from turnlog.importers.reading import Damage
from turnlog.importers.source import Found, Source, at, strings, usable_id
from turnlog.importers.trees import Tree, read_export
from turnlog.ingest.entries import ImportedMessage


def recognises(value: Any) -> bool:
    return _nodes(_chat(value)) is not None


def read(source: Source) -> Iterator[Found]:
    return read_export(source, _Conversation)


def _chat(value: Any) -> Any:
    """The older layout has no `chat` around the conversation."""
    return at(value, "chat") or value


def _nodes(chat: Any) -> dict[str, Any] | None:
    nodes = at(chat, "history", "messages")
    return nodes if isinstance(nodes, dict) else None


def _words(node: Any) -> str:
    """What tells a message that has no id."""
    return repr((at(node, "role"), at(node, "content")))


class _Conversation(Tree):
    layout = "open-webui"

    def load(self, value: Any) -> None:
        chat = _chat(value)
        if (nodes := _nodes(chat)) is None:
            raise Damage(0, "has no `history` of messages")
        self.id = usable_id(value.get("id")) or usable_id(chat.get("id"))
        self.title = value.get("title") or chat.get("title")
        self.created, self.updated = value.get("created_at") or chat.get("timestamp"), value.get("updated_at")
        self.current = str(at(chat, "history", "currentId"))
        self.parents = {node_id: str(at(node, "parentId")) for node_id, node in nodes.items()}
        self._nodes = nodes = dict(nodes)
        self._add_listed(chat.get("messages"))
        self._system = at(chat, "params", "system") or chat.get("system")
        if self._system and isinstance(self._system, str):  # it comes before every first message
            firsts = [node_id for node_id, parent in self.parents.items() if parent not in nodes]
            self.parents |= dict.fromkeys(firsts, "#system") | {"#system": None}

    def _add_listed(self, listed: object) -> None:
        """`messages` lists the branch that was on screen, and may hold what `history` lacks."""
        known_keys = {_words(node): key for key, node in self._nodes.items()}
        last = None
        for number, node in enumerate(listed if isinstance(listed, list) else (), 1):
            key = usable_id(at(node, "id")) or known_keys.get(_words(node), f"#{number}")
            if key not in self._nodes:
                self._nodes[key], self.parents[key] = node, usable_id(at(node, "parentId")) or last
                if self.current == last or self.current not in self._nodes:
                    self.current = key
            last = key

    def messages(self, node_id: str, before: ImportedMessage | None) -> list[ImportedMessage]:
        if node_id not in self._nodes:
            return [ImportedMessage(node_id, Message.system(self._system), growing=True)]
        if not isinstance(node := self._nodes[node_id], dict):
            raise Damage(0, "it is not an object")
        body, extra = app_fields.split(node)
        if not body.get("content") and isinstance(output := extra.get("output"), list):
            items = [item for item in output if at(item, "type") == "message"]
            body["content"] = "".join(reversed([text for name, text in strings(items) if name == "text"]))
        entry = app_fields.entry(self.source, usable_id(node_id) or "?", Message.of(body), extra)
        status = "error" if extra.get("error") else "cancelled" if extra.get("done") is False else "complete"
        return [replace(entry, status=status, growing=True)]
