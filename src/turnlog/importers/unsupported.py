"""Logs that turnlog cannot read. They resemble ones that it can, and must not be taken for those."""

from typing import Any

from turnlog.importers.source import at, strings

_SPEAKER_FIELDS = ("role", "sender", "author", "from", "speaker", "type")
_SPEAKERS = ("user", "human", "assistant", "gpt")


def writer(value: Any) -> str | None:
    """The program that wrote a record, if it is one whose logs are not supported."""
    if not isinstance(value, dict):
        return None
    if "sessionId" in value and ("projectHash" in value or type(value.get("messageId")) is int):
        return "Gemini CLI"
    if "parentUuid" in value and ("systemPayload" in value or at(value, "message", "parts") is not None):
        return "Qwen Code"
    if value.get("type") == "session" and {"id", "cwd"} <= value.keys():
        return "pi"
    return None


def holds_messages(value: Any) -> bool:
    """Whether a value of no known layout looks like a conversation, unlike settings or an index."""
    return any(name in _SPEAKER_FIELDS and text in _SPEAKERS for name, text in strings(value))
