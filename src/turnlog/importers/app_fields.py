"""Fields that a chat app keeps beside a message. They become its metadata, time and usage."""

from typing import Any

from turnlog import Message, Usage
from turnlog.importers.source import Source, at
from turnlog.ingest.entries import ImportedMessage

_TIMES = ("timestamp", "created_at", "createdAt", "create_time")
_APP_ONLY = frozenset(
    (*_TIMES, "parentId", "parent_id", "childrenIds", "usage")
)  # no API's message has these
_API_FIELDS = frozenset(
    (
        *(
            "role",
            "content",
            "parts",
            "name",
            "tool_calls",
            "tool_call_id",
            "function_call",
            "refusal",
            "audio",
        ),
        *("reasoning", "reasoning_content", "reasoning_details", "extra_content", "cache_control"),
    )
)


def are_in(body: Any) -> bool:
    """Whether an app has added to a message. One with a `type` is a provider's own item or response."""
    return isinstance(body, dict) and "type" not in body and not _APP_ONLY.isdisjoint(body)


def split(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What an API takes of a message, and the rest."""
    body = {name: value for name, value in given.items() if name in _API_FIELDS}
    return body, {name: value for name, value in given.items() if name not in _API_FIELDS}


def entry(source: Source, ref: str, message: Message, extra: dict[str, Any]) -> ImportedMessage:
    if not extra:
        return ImportedMessage(ref, message)
    time = source.time(next(filter(None, map(extra.get, _TIMES)), None))
    usage = _usage(extra.get("usage") or extra.get("info")) if message.role == "assistant" else None
    return ImportedMessage(ref, Message.of(message, message.format, metadata=extra), time, usage)


def _usage(counts: object) -> Usage | None:
    """Apps keep the server's own names: OpenAI's, Anthropic's or Ollama's."""

    def first(*found: object) -> int:
        return next((count for count in found if type(count) is int and 0 <= count < 2**31), 0)

    usage = Usage(
        first(*(at(counts, name) for name in ("prompt_tokens", "input_tokens", "prompt_eval_count"))),
        first(*(at(counts, name) for name in ("completion_tokens", "output_tokens", "eval_count"))),
        first(at(counts, "prompt_tokens_details", "cached_tokens")),
    )
    return usage if usage.total else None
