"""The tools that Anthropic runs itself. One may stay open over the rounds of client tools that it calls."""

from collections.abc import Sequence
from itertools import chain

from turnlog.formats.base import RenderScope
from turnlog.formats.registry import revise
from turnlog.log.messages import Flag, Message, body_of
from turnlog.values import Json

_CALLS = ("server_tool_use", "mcp_tool_use")


def needs_other_messages(content: list[Json]) -> bool:
    """Whether these blocks are valid only beside another message's."""
    calls = _calls(content)
    return calls != _results(content) or not _callers(content) <= calls


def unanswered(content: list[Json]) -> set[str]:
    return _calls(content) - _results(content)


def whole(
    message: Message, earlier: list[Message], rest: list[Message], scope: RenderScope
) -> Message | None:
    """The model's message without half of a server tool's exchange, or the name of one that is gone."""
    content = _content(message)
    calls, results = _calls(content), _results(content)
    gone = {id for id in calls - results if not _may_stay_open(id, rest, scope)}
    gone |= {id for id in (results | _callers(content)) - calls if not _is_open(id, earlier, scope.before)}
    if not gone:
        return message
    for id in sorted(gone):
        scope.note(message, "unfinished_server_tool", f"only half of {id} is there, so it is left out")
    kept = [
        {key: value for key, value in block.items() if key != "caller" or _caller(block) not in gone}
        for block in content
        if str(block.get("id", block.get("tool_use_id"))) not in gone
    ]
    return revise(message, {**body_of(message), "content": kept}) if kept else None


def _may_stay_open(id: str, rest: list[Message], scope: RenderScope) -> bool:
    """Whether only calls made by this tool, and their results, come before its result or the end."""
    later = (scope.history[index] for index in range(scope.end, len(scope.history)))
    called = {key for message in rest for key in message.header.results}
    running = True  # whether the model's latest step belongs to this tool
    in_reply = True  # whether the latest message was the model's
    for message in chain(rest, later):
        if message.role == "assistant" and message.format == "anthropic":
            if id in _results(content := _content(message)):
                return True
            running = (running and in_reply) or id in _callers(content)
            called, in_reply = {*(called if in_reply else ()), *message.header.calls}, True
        elif running and message.role == "tool" and called.issuperset(message.header.results):
            in_reply = False
        else:
            return False
    scope.provisional |= running
    return running


def _is_open(id: str, earlier: list[Message], before: Sequence[Message]) -> bool:
    for message in chain(reversed(earlier), reversed(before)):
        if message.role in ("user", "system"):
            break
        content = _content(message) if id.encode() in message.wire else []
        if id in _calls(content) | _callers(content):
            return True
    return False


def _content(message: Message) -> list[Json]:
    content = [] if message.header.flags & Flag.ERASED else body_of(message).get("content")
    return content if type(content) is list else []


def _calls(content: list[Json]) -> set[str]:
    return {str(block.get("id")) for block in content if block["type"] in _CALLS}


def _results(content: list[Json]) -> set[str]:
    return {str(block.get("tool_use_id")) for block in content if block["type"].endswith("_tool_result")}


def _caller(block: Json) -> str | None:
    caller = block.get("caller")
    return str(caller["tool_id"]) if type(caller) is dict and caller.get("tool_id") else None


def _callers(content: list[Json]) -> set[str]:
    return {id for block in content if (id := _caller(block))}
