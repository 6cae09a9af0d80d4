"""The records of a Claude Code log: what a first pass reads of each, and which kinds are skipped."""

from typing import Any

import msgspec
from msgspec import Struct

TITLES = ("summary", "ai-title", "custom-title")  # the last kind wins

# These hold Claude Code's own state, or repeat what a message holds.
BOOKKEEPING = (
    *("progress", "queue-operation", "last-prompt", "task-summary", "tag", "pr-link", "frame-link"),
    *("file-history-snapshot", "file-history-delta", "attribution-snapshot", "content-replacement"),
    *("mode", "permission-mode", "worktree-state", "relocated", "bridge-session", "session-owner"),
    *("agent-name", "agent-color", "agent-setting", "atis-latch", "speculation-accept", "cost-state"),
    *("tools-used", "api-request", "api-request-blob", "api-request-shape"),
)
QUEUE_OPERATIONS = ("enqueue", "dequeue", "remove", "popAll", "popOne")
# Subtypes of `system` records, which are notices on the screen.
_NOTICES = (
    *(None, "informational", "turn_duration", "stop_hook_summary", "away_summary", "api_error"),
    *("local_command", "microcompact_boundary", "bridge_status", "scheduled_task_fire", "agents_killed"),
    *("memory_saved", "permission_retry"),
)
# Types of attachment: reminders, listings and copies of files, which Claude Code itself adds to a request.
_ADDED = (
    *(
        "file",
        "directory",
        "already_read_file",
        "compact_file_reference",
        "pdf_reference",
        "edited_text_file",
    ),
    *("nested_memory", "relevant_memories", "opened_file_in_ide", "selected_lines_in_ide", "diagnostics"),
    *(
        "plan_mode",
        "plan_mode_exit",
        "plan_mode_reentry",
        "plan_file_reference",
        "auto_mode",
        "auto_mode_exit",
    ),
    *("skill_listing", "invoked_skills", "dynamic_skill", "command_permissions", "output_style"),
    *("date_change", "task_status", "agent_mention", "async_hook_response"),
)


class _Block(Struct, gc=False):
    type: str | None = None
    id: Any = None
    tool_use_id: Any = None


class _Message(Struct, gc=False):
    content: str | list[_Block]
    id: str | None = None


class Kind(Struct, gc=False):
    type: Any = None
    role: Any = None


class _Segment(Struct, rename="camel", gc=False):
    head_uuid: str = ""
    tail_uuid: str = ""
    anchor_uuid: str = ""  # what comes just before it in the new context


class _Listed(Struct, rename="camel", gc=False):
    uuids: list[str] = []
    anchor_uuid: str = ""


class Compacted(Struct, rename="camel", gc=False):
    preserved_segment: _Segment | None = None
    preserved_messages: _Listed | None = None  # newer versions write it, and it wins


class Link(Struct, rename="camel", gc=False):
    """What any record may have."""

    type: str
    uuid: str | None = None
    parent_uuid: str | msgspec.UnsetType | None = msgspec.UNSET
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    subtype: Any = None
    attachment: Kind | None = None
    compact_metadata: Compacted | None = None
    message: Kind | str | None = None
    operation: Any = None


class MessageRecord(Struct, rename="camel", gc=False):
    message: _Message
    is_meta: bool | None = None
    is_compact_summary: bool | None = None


LINK, MESSAGE = msgspec.json.Decoder(Link), msgspec.json.Decoder(MessageRecord)
WHOLE = msgspec.json.Decoder(dict[str, Any])


class Line(Struct, gc=False):
    number: int
    offset: int
    size: int
    ref: str


def kind_of(link: Link) -> tuple[str, bool]:
    """What to call a record that is not imported, and whether its kind is known."""
    if link.type == "attachment" and link.attachment:
        name = str(link.attachment.type)
        is_known = name in _ADDED or name.startswith("hook_") or name.endswith(("_reminder", "_delta"))
        return f"`{name}` attachments", is_known
    if link.type == "queue-operation" and link.operation not in QUEUE_OPERATIONS:
        return f"`{link.operation}` operations of the queue", False
    if link.type == "system" and link.subtype not in _NOTICES:
        return f"`{link.subtype}` records", False
    return f"`{link.type}` records", link.type in BOOKKEEPING or link.type == "system"
