"""Responses, whole and streamed."""

from collections.abc import Sequence
from typing import Literal

from turnlog.formats.base import Assembler, Reply
from turnlog.formats.blocks import count, field, inner, objects, optional
from turnlog.formats.failures import failure
from turnlog.formats.replies.fragments import without_repeats
from turnlog.formats.responses_tools import is_hosted
from turnlog.formats.shapes import Unchecked
from turnlog.log.events import Delta, Failure, Usage
from turnlog.values import Json

_SHOWN: dict[object, Literal["text", "thinking", "tool"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning_summary_text.delta": "thinking",
    "response.function_call_arguments.delta": "tool",
    "response.custom_tool_call_input.delta": "tool",
}
_LAST = ("response.completed", "response.incomplete", "response.failed")


def read_reply(response: Json) -> Reply:
    is_item = "role" in response or response.get("type") not in (None, "error")
    if is_item:
        return Reply([response])
    status = optional(response, "status")
    if response.get("error") or status in ("failed", "cancelled"):
        return _reply([], response, status, failure(response.get("error") or f"the response is {status}"))
    items = objects(response.get("output"), "the `output` of a response")
    if status in ("queued", "in_progress"):  # a background job, whose items are not final
        return _reply([], response, status)
    reason = optional(inner(response, "incomplete_details"), "reason") or status
    return _reply([Unchecked(item) for item in items], response, reason)


def _reply(
    bodies: list[Json], response: Json, stop_reason: str | None, error: Failure | None = None
) -> Reply:
    usage = response.get("usage")
    model, id = response.get("model"), response.get("id")
    # The usage then covers each pass of the server's loop, and what its tools read.
    window = 0 if any(map(is_hosted, bodies)) else None
    return Reply(bodies, _usage(usage), stop_reason, error, model, id, usage, window)


def _usage(usage: object) -> Usage | None:
    if not usage:
        return None
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
    )


class ResponsesAssembler(Assembler):
    """The last event repeats the whole output, so deltas are only displayed."""

    def __init__(self) -> None:
        self._done: dict[tuple[int, str | None], Json] = {}  # a server may give all items one index
        self._reply: Reply | None = None

    def feed(self, chunk: Json) -> Sequence[Delta]:
        kind, index = optional(chunk, "type"), count(chunk, "output_index")
        if kind in _SHOWN:
            return (Delta(index, _SHOWN[kind], optional(chunk, "delta") or ""),)
        if kind == "response.output_item.added":
            item = field(chunk, "item", dict, "an event")
            if item.get("type") in ("function_call", "custom_tool_call"):
                return (Delta(index, "tool", "", optional(item, "name")),)
        elif kind == "response.reasoning_summary_part.added" and count(chunk, "summary_index"):
            return (Delta(index, "thinking", "\n\n"),)
        elif kind == "response.output_item.done":
            item = field(chunk, "item", dict, "an event")
            self._done[index, optional(item, "call_id") or optional(item, "id")] = item
        elif kind in _LAST:
            response = field(chunk, "response", dict, "an event")
            # Some servers leave the output out of the last event.
            done = [self._done[key] for key in sorted(self._done, key=lambda key: key[0])]
            output = without_repeats(objects(response.get("output") or done, "`output`"), "call_id")
            status = response.get("status") or str(kind).removeprefix("response.")
            self._reply = read_reply({**response, "output": output, "status": status})
        elif kind == "error":
            self._reply = Reply([], error=failure(chunk.get("error") or chunk))
        return ()

    def reply(self) -> Reply | None:
        return self._reply
