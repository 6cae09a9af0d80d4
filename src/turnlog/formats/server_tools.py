"""The tools that Anthropic runs itself. One may stay open over the rounds of client tools that it calls."""

from collections.abc import Sequence
from itertools import chain

from turnlog.formats.base import Scene
from turnlog.formats.registry import revise
from turnlog.log.messages import Flag, Message, body_of
from turnlog.values import Json

_CALLS = ("server_tool_use", "mcp_tool_use")


def leans_on_others(content: list[Json]) -> bool:
    """Whether these blocks are valid only beside another message's."""
    calls = _calls(content)
    return calls != _results(content) or not _callers(content) <= calls


def whole(message: Message, earlier: list[Message], rest: list[Message], scene: Scene) -> Message | None:
    """The model's message without half of a server tool's exchange, or the name of one that is gone."""
    content = _content(message)
    calls, results = _calls(content), _results(content)
    gone = {id for id in calls - results if not _may_stay_open(id, rest, scene)}
    gone |= {id for id in (results | _callers(content)) - calls if not _is_open(id, earlier, scene.before)}
    if not gone:
        return message
    for id in sorted(gone):
        scene.note(message, "unfinished_server_tool", f"only half of {id} is there, so it is left out")
    kept = [
        {key: value for key, value in block.items() if key != "caller" or _caller(block) not in gone}
        for block in content
        if str(block.get("id", block.get("tool_use_id"))) not in gone
    ]
    return revise(message, {**body_of(message), "content": kept}) if kept else None


def _may_stay_open(id: str, rest: list[Message], scene: Scene) -> bool:
    """Whether nothing but the tool's own rounds comes before its result, or before the history ends."""
    later = (scene.history[index] for index in range(scene.end, len(scene.history)))
    asked = {key for message in rest for key in message.header.results}
    running, speaking = True, True  # whether the model's latest step is one of those rounds, and not over
    for message in chain(rest, later):
        if message.role == "assistant" and message.format == "anthropic":
            if id in _results(content := _content(message)):
                return True
            running = (running and speaking) or id in _callers(content)
            asked, speaking = {*(asked if speaking else ()), *message.header.calls}, True
        elif running and message.role == "tool" and asked.issuperset(message.header.results):
            speaking = False
        else:
            return False
    scene.provisional |= running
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
    content = [] if message.header.flags & Flag.ERASED else body_of(message)["content"]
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
