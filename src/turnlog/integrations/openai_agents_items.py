"""The Agents SDK's items as stored messages, and what its model gets after turnlog changed the context."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import Any, Final

from agents.models.fake_id import FAKE_RESPONSES_ID

from turnlog import Context, Message, formats, values
from turnlog.errors import TurnlogError
from turnlog.formats.edits import REDACTED, opaque
from turnlog.log.messages import Flag, shared_bodies
from turnlog.values import Json

FORMAT: Final = "openai-responses"
FRAMEWORK: Final = "openai-agents"

_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "tool_search_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "program",
)
_BY_CALL_ID = {*_CALLS, *(f"{call}_output" for call in _CALLS), "tool_search_output"}
_FOLLOWED = {*_CALLS, "reasoning", "mcp_approval_request"}  # later items depend on these


def items_in(context: Context) -> list[Json]:
    """The context's items: exactly as they were given, where they are still there."""
    messages = context.messages
    # One message of each format and kind of content tells whether all can be given as they are.
    kinds = {(m.header.format, m.header.flags): m for m in messages}.values()
    if all(message.format == FORMAT and not _needs_rendering(message) for message in kinds):
        return list(values.copy(shared_bodies(messages)))
    if any(map(_needs_rendering, messages)):
        return list(context.render(FORMAT)["input"])
    return items_of(messages)


def items_of(messages: Sequence[Message]) -> list[Json]:
    return [item.body for message in messages for item in formats.convert(message, FORMAT)]


def _needs_rendering(message: Message) -> bool:
    """Whether it was erased, or is part of another format's tool exchange, so that its neighbours matter."""
    header = message.header
    return bool(header.flags & Flag.ERASED or (header.format != FORMAT and (header.calls or header.results)))


def message_of(item: object) -> Message:
    """The SDK's own stores take any object, so one that cannot be read is kept as it is."""
    try:
        # The SDK also takes Chat Completions' blocks in its items, and converts them for the model.
        return formats.get(FORMAT).parse(item, checked=False)
    except TurnlogError:
        if not isinstance(item, dict):
            raise
        return opaque(item, FORMAT)


def name_of(item: Json) -> Hashable:
    """What an item is known by, since the runner adds and strips ids and fields of its own."""
    said = item.get("call_id") or item.get("content") or item.get("summary")
    return (
        item.get("type", "message"),
        item.get("role"),
        str(said or item.get("type") == "reasoning" or item.get("id")),
    )


def merged(saved: list[Json], given: list[Json], context: list[Json]) -> list[Json]:
    """The runner's changes and turnlog's together. Each began with `saved`, and made `given` or `context`."""
    base, theirs, ours = ([_said(item) for item in items] for items in (saved, given, context))
    # A run that was paused still has the text of what was redacted meanwhile.
    erased = {at for at, said in enumerate(base) if REDACTED in said and said not in theirs}
    kept: dict[int, Json] = {at: saved[at] for at in erased}
    inserted: dict[int, list[Json]] = {}
    for tag, start, end, first, last in SequenceMatcher(None, base, theirs, False).get_opcodes():
        if tag == "equal":
            kept.update(zip(range(start, end), given[first:last], strict=True))
        elif erased.isdisjoint(range(start, end)):
            inserted[start] = given[first:last]
        else:
            kept.update(zip(range(start, end), saved[start:end], strict=True))
    result: list[Json] = []
    for tag, start, end, first, last in SequenceMatcher(None, base, ours, False).get_opcodes():
        covered = range(start, end)
        # A summary of items that the runner left out altogether would bring them back.
        if tag != "equal" and (not covered or any(at in kept for at in covered)):
            result += [
                *(inserted.pop(start, []) if start not in covered or start in kept else []),
                *context[first:last],
            ]
            continue
        for at in covered:
            result += [*inserted.pop(at, []), *([kept[at]] if at in kept else [])]
    return result + inserted.get(len(saved), [])


def _said(item: Json) -> str:
    return f"{name_of(item)}{item.get('arguments')}{item.get('output')}"


def without_repeats(items: list[Any]) -> list[Any]:
    """Each item once, in its last form. It stands where it last stood, unless others must follow it."""
    kept: dict[object, Any] = {}
    for index, item in enumerate(items):
        fields = item if isinstance(item, dict) else vars(item)
        key = _identity(fields) or index
        if fields.get("type") not in _FOLLOWED:
            kept.pop(key, None)
        kept[key] = item
    return list(kept.values())


def _identity(item: Json) -> tuple[object, ...] | None:
    kind = item.get("type")
    if item.get("role") or kind == "message":
        return None
    names = ("call_id", "id") if kind in _BY_CALL_ID else ("id", "call_id")
    for name in (*names, "approval_request_id"):
        if isinstance(value := item.get(name), str) and (name, value) != ("id", FAKE_RESPONSES_ID):
            return kind, name, value
    return None
