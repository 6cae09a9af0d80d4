"""A reply in which one Claude model declined half-way and another took over, at a `fallback` block.

The first model's text is sent back. Its thinking and its calls are not, and those calls never run.
"""

from turnlog.formats import server_tools
from turnlog.formats.base import RenderScope
from turnlog.formats.edits import select
from turnlog.log.messages import Flag, Message, body_of
from turnlog.values import Json

_WITHDRAWN = ("thinking", "redacted_thinking", "connector_text", "tool_use")


def declined(content: list[Json]) -> set[int]:
    """The indices of the blocks that the last fallback has replaced."""
    end = max([index for index, block in enumerate(content) if block["type"] == "fallback"], default=0)
    unanswered = server_tools.unanswered(content) if end else set()
    return {
        index
        for index, block in enumerate(content[:end])
        if block["type"] in _WITHDRAWN or str(block.get("id")) in unanswered
    }


def without_declined(exchange: list[Message], scope: RenderScope) -> list[Message]:
    """A paired exchange without the replaced blocks, and without the results of the calls among them."""
    kept: list[Message] = []
    calls: set[str] = set()
    for message in exchange:
        gone: set[int] = set()
        if message.header.flags & Flag.IRREGULAR and any(part.name == "fallback" for part in message.parts):
            if gone := declined(body_of(message)["content"]):
                scope.note(message, "declined", "what a fallback model replaced is left out")
                calls |= {message.parts[at].call_key for at in gone if message.parts[at].kind == "tool_call"}
        elif calls.intersection(message.header.results):
            gone = {index for index, part in enumerate(message.parts) if part.id in calls}
        if not gone:
            kept.append(message)
        elif rest := [index for index in range(len(message.parts)) if index not in gone]:
            kept.append(select(message, rest))
    if calls:  # the results that pairing supplied for them are not sent after all
        scope.repairs[:] = [
            repair
            for repair in scope.repairs
            if repair.kind != "missing_result" or repair.detail.split()[0] not in calls
        ]
    return kept
