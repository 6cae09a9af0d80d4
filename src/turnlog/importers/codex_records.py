"""What one record of a Codex rollout becomes: a message that the API takes, or nothing but a count."""

import json
from datetime import datetime
from typing import Any, Final

from turnlog import Message, formats
from turnlog.importers.codex_files import Record
from turnlog.importers.source import at
from turnlog.ingest.entries import ImportedMessage
from turnlog.values import Json

_FORMAT: Final = "openai-responses"
_PRIVATE = ("internal_chat_message_metadata_passthrough", "metadata")  # Codex's own fields of an item

# These hold Codex's own state, or repeat what a message holds.
_BOOKKEEPING = (
    *("session_meta", "state", "world_state", "retained_context", "token_usage_record"),
    *("security_risk_score", "inter_agent_communication_metadata"),
)
# The type prefixes of events that only draw the screen. What the model saw is in `response_item` records.
_SCREEN_EVENTS = (
    *("user_message", "agent_", "item_", "task_", "turn_", "thread_", "context_compacted", "plan_", "undo_"),
    *("exec_", "patch_", "mcp_", "web_search_", "image_generation_", "view_image_", "dynamic_tool_", "hook_"),
    *("collab_", "sub_agent_", "guardian_", "entered_review_mode", "exited_review_mode"),
    *("error", "warning", "stream_error"),
)


def skip(record: Record) -> None:
    source, kind, name = record.source, record.kind, str(record.payload.get("type"))
    if kind == "response_item":
        source.skip(f"`{name}` records")
    elif kind in _BOOKKEEPING or (kind == "event_msg" and name.startswith(_SCREEN_EVENTS)):
        source.skip(f"`{kind}` records")
    else:
        what = f"`{name}` events" if kind == "event_msg" else f"`{kind}` records"
        source.unknown(record.line, what, record.payload)


def as_entry(ref: str, item: Json, time: datetime | None) -> ImportedMessage:
    """An earlier import may have kept Codex's own fields in the body. `growing` allows that difference."""
    message = as_message(item)
    if item.get("type") == "agent_message" and message.role == "user":
        ref += ".agent"
    return ImportedMessage(ref, message, time, growing=any(name in item for name in _PRIVATE))


def as_agent_message(communication: Json) -> Json:
    """A message from another agent, as the item that Codex makes of it for the model."""
    content = [{"type": "input_text", "text": communication.get("content")}]
    if encrypted := communication.get("encrypted_content"):
        content.append({"type": "encrypted_content", "encrypted_content": encrypted})
    names = {name: communication.get(name) for name in ("author", "recipient")}
    return {"type": "agent_message", **names, "content": content}


def as_message(item: Any) -> Message:
    """An item as the API takes it. Codex has logged ids, arguments and outputs in shapes of its own."""
    if not isinstance(item, dict):
        return formats.parse(item, _FORMAT)
    item = {name: value for name, value in item.items() if name not in _PRIVATE}
    kind, id = item.get("type"), item.get("id")
    if kind == "agent_message" and _is_readable(item.get("content")):
        names = {name: item.get(name) for name in ("author", "recipient")}
        return Message.of(
            {"type": "message", "role": "user", "content": item["content"]}, _FORMAT, metadata=names
        )
    if isinstance(id, str) and "_" not in id:  # the API refuses an id that lacks its kind's prefix
        del item["id"]
    if kind == "function_call" and not isinstance(item.get("arguments"), str):
        item["arguments"] = json.dumps(item.get("arguments") or {})
    if kind in ("function_call_output", "custom_tool_call_output") and isinstance(item.get("output"), dict):
        output = item["output"]
        item["output"] = [output] if "type" in output else output.get("content", json.dumps(output))
    return formats.parse(item, _FORMAT)


def _is_readable(content: object) -> bool:
    """Only OpenAI can read an encrypted message between agents, so that one stays the item that it was."""
    return isinstance(content, list) and all(at(block, "type") == "input_text" for block in content)
