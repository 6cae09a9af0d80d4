"""Chat completions, whole and streamed. Of several choices, the first is the reply."""

from collections.abc import Sequence
from typing import Any, Literal

from turnlog.formats.base import Assembler, Reply
from turnlog.formats.blocks import count, field, inner, invalid, is_cut, objects, optional
from turnlog.formats.failures import failure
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
_LABELS = ("role", "id", "type", "name", "format", "channel")  # some servers repeat these in every chunk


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


class _Text(list[str]):
    """The fragments of one string, joined once at the end."""


class ChatAssembler(Assembler):
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._other_blocks: list[Json] = []  # of a content that comes as a list
        self._calls: list[Json] = []
        self._entry_by_index: dict[object, int] = {}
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
            self._stop_reason = optional(choice, "finish_reason") or self._stop_reason
            self._error = _failure(choice) or self._error
            delta = inner(choice, "delta")
            for key, value in delta.items():
                if key == "tool_calls":
                    deltas += [self._call(call) for call in objects(value or [], "`tool_calls`")]
                    continue
                if key == "content" and type(value) is list:
                    deltas += self._blocks(objects(value, "`content`"))
                    continue
                _add(self._message, key, value)
                repeated = key == "reasoning" and delta.get("reasoning_content")
                if value and key in _SHOWN and type(value) is str and not repeated:
                    deltas.append(Delta(*_SHOWN[key], value))
        return deltas

    def _blocks(self, blocks: list[Json]) -> list[Delta]:
        """Mistral streams its thinking as blocks, and its text as blocks or as strings."""
        texts = [optional(block, "text") or "" for block in blocks if block.get("type") == "text"]
        self._other_blocks += [block for block in blocks if block.get("type") != "text"]
        _add(self._message, "content", "".join(texts))
        return [Delta(_SHOWN["content"][0], "text", text) for text in texts if text]

    def _call(self, fragment: Json) -> Delta:
        index = count(fragment, "index")
        entry = self._entry_by_index.get(index)
        if entry is None or _begins_another(fragment, self._calls[entry]):
            entry = self._entry_by_index[index] = len(self._calls)
            self._calls.append({})
        call = self._calls[entry]
        for key, value in fragment.items():
            if key != "index" and value is not None:
                _add(call, key, value)
        kind = "custom" if "custom" in call else "function"
        added = inner(fragment, kind)
        if (name := optional(added, "name")) and name != call[kind]["name"]:
            call[kind]["name"] = f"{call[kind]['name']}{name}"
        text = optional(added, "arguments") or optional(added, "input") or ""
        return Delta(_FIRST_CALL + entry, "tool", text, optional(inner(call, kind), "name"))

    def reply(self) -> Reply | None:
        if self._error:
            return _reply([], self._response, None, self._error)
        if self._stop_reason is None:
            return None
        message = _joined(self._message)
        if self._other_blocks:
            text = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = [*self._other_blocks, *text]
        if self._calls:
            message["tool_calls"] = [{"id": "", "type": "function"} | _joined(call) for call in self._calls]
        return _reply([Unchecked(message)], self._response, self._stop_reason)


def _begins_another(fragment: Json, call: Json) -> bool:
    """Some servers give all calls one index. A new id, or a name after whole arguments, starts a call."""
    if (id := fragment.get("id")) and call.get("id"):
        return bool(id != call["id"])
    function = inner(fragment, "function")
    if not function.get("name") or not (optional(function, "arguments") or "").startswith("{"):
        return False
    held = _joined(inner(call, "function").get("arguments"))
    return bool(held) and not is_cut(held)


def _add(whole: Json, key: str, value: object) -> None:
    """Add a fragment to a field: text is joined; objects, and list items with one `index`, are merged."""
    held = whole.get(key)
    if value is None:
        whole.setdefault(key, None)
    elif key in _LABELS:
        whole[key] = held or value
    elif type(value) is str:
        if type(held) is not _Text:
            held = whole[key] = _Text()
        held.append(value)
    elif type(value) is dict:
        if type(held) is not dict:
            held = whole[key] = {}
        for name, item in value.items():
            _add(held, name, item)
    elif type(value) is list:
        if type(held) is not list:
            held = whole[key] = []
        for item in value:
            entry = {"item": held.pop() if held and _continues(held[-1], item) else None}
            _add(entry, "item", item)
            held.append(entry["item"])
    else:
        whole[key] = value


def _continues(last: object, item: object) -> bool:
    if type(last) is not dict or type(item) is not dict or "index" not in item:
        return False
    return (last.get("index"), last.get("type")) == (item["index"], item.get("type", last.get("type")))


def _joined(value: Any) -> Any:
    if type(value) is _Text:
        return "".join(value)
    if type(value) is dict:
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if type(value) is list else value
