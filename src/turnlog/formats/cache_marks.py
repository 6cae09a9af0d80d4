"""Anthropic's `cache_control` marks, which gateways take in Chat Completions too."""

from collections.abc import Sequence
from typing import Any

from turnlog.formats.base import Rendering, Repair
from turnlog.formats.registry import revise
from turnlog.log.messages import Message, body_of
from turnlog.values import Json

_MARK = "cache_control"
_MOST = 4  # in a request, with those on its system prompt and tools
_AT_ONCE = 64


def may_have_marks(wire: bytes) -> bool:
    return b'"cache_control"' in wire


def count(value: Any) -> int:
    """The marks on a message, a block or a tool, or on a list of them."""
    if isinstance(value, list):
        return sum(map(count, value))
    return bool(value.get(_MARK)) + count(value.get("content")) if isinstance(value, dict) else 0


def without(value: Any, keep: int = 0) -> Any:
    """A message, a block or a tool, or a list of them, with only its last `keep` marks."""
    if isinstance(value, list):
        kept = []
        for item in reversed(value):
            kept.append(without(item, keep))
            keep -= count(kept[-1])
        return kept[::-1]
    if not isinstance(value, dict):
        return value
    stays = keep > 0 and bool(value.get(_MARK))
    return {
        key: without(item, keep - stays) if key == "content" else item
        for key, item in value.items()
        if stays or key != _MARK
    }


def ignored(content: Any) -> Any:
    """Messages, blocks or tools as a cache or a signature sees them: with no marks, and text as blocks."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return content
    return [
        {key: ignored(value) if key == "content" else value for key, value in item.items() if key != _MARK}
        if isinstance(item, dict)
        else item
        for item in content
    ]


class MarkLimiter:
    """Keeps the newest marks of one growing history, since the last mark caches all that is before it."""

    def __init__(self) -> None:
        self._searched = 0
        self._marked: list[int] = []
        self._trimmed: dict[tuple[int, int], tuple[Message, Message]] = {}  # by index and marks kept

    def apply(self, rendering: Rendering, settled: int, fields: Json) -> None:
        """Change a rendering in place. Its first `settled` items will be the same in every later one."""
        items = rendering.items
        self._marked += _marked(items, self._searched, settled)
        self._searched = max(self._searched, settled)
        marked = self._marked + _marked(items, self._searched, len(items))
        if not marked:
            return
        prompts = [fields.get("system"), fields.get("tools"), *map(body_of, rendering.system)]
        room = _MOST - count(prompts) - bool(fields.get(_MARK))
        for index in sorted(marked, key=lambda index: (items[index].role != "system", -index)):
            item = items[index]
            marks = count(body_of(item))
            if marks > (keep := max(room, 0)):
                detail = f"a request takes {_MOST} cache marks, so older ones are left out"
                rendering.repairs.append(Repair.of(item, "old_cache_mark", detail))
                items[index] = self._trim(index, item, keep)
            room -= marks

    def _trim(self, index: int, item: Message, keep: int) -> Message:
        known = self._trimmed.get((index, keep))
        if known is None or known[0] is not item:
            known = self._trimmed[index, keep] = item, revise(item, without(body_of(item), keep))
        return known[1]


def _marked(items: Sequence[Message], start: int, end: int) -> list[int]:
    """Most histories have no mark, and many bodies are searched at once in half the time."""
    marked = []
    for first in range(start, end, _AT_ONCE):
        wires = [item.wire for item in items[first : min(first + _AT_ONCE, end)]]
        if may_have_marks(b"".join(wires)):
            marked += [index for index, wire in enumerate(wires, first) if may_have_marks(wire)]
    return marked
