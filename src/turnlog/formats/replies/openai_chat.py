"""Chat completions, whole and streamed. Of several choices, the first is the reply."""

from collections.abc import Sequence
from typing import Literal

from turnlog.formats.base import Assembler, Reply
from turnlog.formats.blocks import count, field, inner, invalid, objects, optional
from turnlog.formats.failures import failure
from turnlog.formats.replies.call_fragments import StreamedCalls
from turnlog.formats.replies.fragments import add, joined, without_repeats
from turnlog.formats.replies.stop_reasons import ending_of
from turnlog.formats.shapes import Unchecked
from turnlog.log.events import Delta, Failure, Usage
from turnlog.values import Json

# The fields that a reader sees grow, each with its block's index and kind. Tool calls come after them.
_SHOWN: dict[str, tuple[int, Literal["text", "thinking"]]] = {
    "reasoning_content": (0, "thinking"),
    "reasoning": (0, "thinking"),
    "content": (1, "text"),
    "refusal": (2, "text"),
}
_FIRST_CALL = 3


def read_reply(response: Json) -> Reply:
    if response.get("error"):
        return Reply([], error=failure(response["error"]))
    if "choices" not in response:
        return Reply([response])
    choices = objects(response["choices"], "`choices`")
    if not choices:
        raise invalid("`choices`", choices, "a list of at least one choice")
    message = field(choices[0], "message", dict, "a choice (give the chunks of a stream to `feed`)")
    if error := _failure(choices[0]):
        return _reply([], response, None, error)
    return _reply([Unchecked(message)], response, optional(choices[0], "finish_reason"))


def _reply(
    bodies: list[Json], response: Json, stop_reason: str | None, error: Failure | None = None
) -> Reply:
    usage = response.get("usage")
    return Reply(bodies, _usage(usage), stop_reason, error, response.get("model"), response.get("id"), usage)


def _failure(choice: Json) -> Failure | None:
    """OpenRouter and Mistral report a fault in the middle of a reply as its finish reason."""
    if choice.get("finish_reason") != "error":
        return None
    return failure(choice.get("error") or "the provider ended the reply with an error")


def _usage(usage: object) -> Usage | None:
    if not usage:
        return None
    return Usage(
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
        count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens"),
    )


class ChatAssembler(Assembler):
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._other_blocks: list[Json] = []  # of a content that comes as a list
        self._calls = StreamedCalls()
        self._response: Json = {}  # the latest of each field that a bill needs
        self._stop_reason: str | None = None
        self._error: Failure | None = None

    def feed(self, chunk: Json) -> Sequence[Delta]:
        if chunk.get("type") == "chunk":  # the SDK's `stream` helper wraps each one
            chunk = inner(chunk, "chunk")
        if chunk.get("error"):
            self._error = failure(chunk["error"])
            return ()
        for key in ("id", "model", "usage"):
            if value := chunk.get(key):
                self._response[key] = value
        deltas: list[Delta] = []
        for choice in objects(chunk.get("choices") or [], "`choices`"):
            if choice.get("index"):
                continue
            if choice.get("finish_reason"):
                self._stop(optional(choice, "finish_reason"))
                self._error = _failure(choice) or self._error
            delta = inner(choice, "delta")
            for key, value in delta.items():
                if key == "tool_calls":
                    deltas += [self._call(call) for call in objects(value or [], "`tool_calls`")]
                    continue
                if key == "content" and type(value) is list:
                    deltas += self._blocks(objects(value, "`content`"))
                    continue
                add(self._message, key, value)
                repeated = key == "reasoning" and delta.get("reasoning_content")
                if value and key in _SHOWN and type(value) is str and not repeated:
                    deltas.append(Delta(*_SHOWN[key], value))
        return deltas

    def _stop(self, reason: str | None) -> None:
        """Some gateways close every stream with "stop", which must not hide that it was cut or filtered."""
        if ending_of(self._stop_reason) in ("finished", "tools"):
            self._stop_reason = reason or self._stop_reason

    def _blocks(self, blocks: list[Json]) -> list[Delta]:
        """Mistral streams its thinking as blocks, and its text as blocks or as strings."""
        texts = [optional(block, "text") or "" for block in blocks if block.get("type") == "text"]
        self._other_blocks += [block for block in blocks if block.get("type") != "text"]
        add(self._message, "content", "".join(texts))
        return [Delta(_SHOWN["content"][0], "text", text) for text in texts if text]

    def _call(self, fragment: Json) -> Delta:
        call, text = self._calls.add(fragment)
        return Delta(_FIRST_CALL + call.number, "tool", text, call.name or None)

    def reply(self) -> Reply | None:
        if self._error:
            return _reply([], self._response, None, self._error)
        if self._stop_reason is None:
            return None
        message = joined(self._message)
        if self._other_blocks:
            text = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = [*self._other_blocks, *text]
        if calls := self._calls.whole():
            message["tool_calls"] = without_repeats(calls, "id")
        return _reply([Unchecked(message)], self._response, self._stop_reason)
