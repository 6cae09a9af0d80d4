"""Anthropic's messages, whole and streamed."""

from collections.abc import Sequence
from typing import Literal

from turnlog import values
from turnlog.formats.base import Assembler, Reply
from turnlog.formats.blocks import count, field, inner, invalid, is_cut, objects, optional
from turnlog.formats.failures import failure
from turnlog.formats.replies.fragments import without_repeats
from turnlog.log.events import Delta, Failure, Usage
from turnlog.values import Json

# A delta's type, and its field whose fragments join into the block's field of the same name.
_FRAGMENTS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_SHOWN: dict[object, Literal["text", "thinking", "tool"]] = {
    "text": "text",
    "thinking": "thinking",
    "tool_use": "tool",
}


def read_reply(response: Json) -> Reply:
    if response.get("error"):
        return Reply([], error=failure(response["error"]))
    if "content" not in response:
        raise invalid("the response", response, "a message (give the events of a stream to `feed`)")
    body = {"role": response.get("role", "assistant"), "content": response["content"]}
    return _reply([body], response)


def _reply(bodies: list[Json], message: Json, error: Failure | None = None) -> Reply:
    usage = message.get("usage")
    model, id = optional(message, "model"), optional(message, "id")
    window = _window_tokens(bodies, message)
    return Reply(bodies, _usage(usage), optional(message, "stop_reason"), error, model, id, usage, window)


def _window_tokens(bodies: list[Json], message: Json) -> int | None:
    """Each pass of the server's loop reads the whole context again, so only the last one gives its size."""
    usage = message.get("usage")
    passes = objects(usage.get("iterations") or [], "`iterations`") if type(usage) is dict else []
    own = [one for one in passes if one.get("type") in ("message", "fallback_message")]
    if len(own) > 1:
        return (_usage(own[-1]) or Usage()).total
    blocks = [block for body in bodies if type(body["content"]) is list for block in body["content"]]
    if any(type(block) is dict and block.get("tool_use_id") for block in blocks):
        return 0
    # Where the server has cleared old results or thinking, a low count is the true one.
    is_edited = inner(message, "context_management").get("applied_edits")
    return (_usage(own[-1] if own else usage) or Usage()).total if is_edited else None


def _usage(usage: object) -> Usage | None:
    if not usage or type(usage) is not dict:
        return None
    cached = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    prompt = count(usage, "input_tokens") + written + cached
    thought = count(usage, "output_tokens_details", "thinking_tokens")
    total = Usage(prompt, count(usage, "output_tokens"), cached, written, thought)
    # The totals leave out the pass in which the API wrote its own compaction.
    for iteration in objects(usage.get("iterations") or [], "`iterations`"):
        if iteration.get("type") == "compaction":
            total += _usage(iteration) or Usage()
    return total


class AnthropicAssembler(Assembler):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._fragments: dict[tuple[int, str], list[str]] = {}
        self._closed: set[int] = set()
        self._moved: dict[int, int] = {}  # where a block is kept, if a gateway gave it an index already used
        self._usage: Json = {}
        self._message: Json = {"usage": self._usage}  # all but its content
        self._stopped = False
        self._error: Failure | None = None

    def feed(self, chunk: Json) -> Sequence[Delta]:
        kind, index = chunk.get("type"), count(chunk, "index")
        if kind == "content_block_start" and (index in self._closed or index in self._moved.values()):
            self._moved[index] = max([*self._blocks, *self._closed]) + 1
        index = self._moved.get(index, index)
        if kind == "content_block_delta":
            return self._delta(index, field(chunk, "delta", dict, "an event"))
        if kind == "content_block_start":
            return self._start(index, field(chunk, "content_block", dict, "an event"))
        if kind == "message_start":
            message = field(chunk, "message", dict, "an event")
            self._update(message, message)
            blocks = objects(message.get("content") or [], "`content`")
            return [delta for at, block in enumerate(blocks) for delta in self._start(at, block)]
        if kind == "message_delta":
            self._update(field(chunk, "delta", dict, "an event"), chunk)
        elif kind == "content_block_stop" and chunk.get("incomplete"):  # the API withdraws the block
            self._blocks.pop(index, None)
            self._fragments = {key: texts for key, texts in self._fragments.items() if key[0] != index}
        elif kind == "content_block_stop":
            self._closed.add(index)
        elif kind == "message_stop":
            self._stopped = True
        elif kind == "error":
            self._error = failure(chunk.get("error"))
        return ()

    def _update(self, ending: Json, counted: Json) -> None:
        self._message |= {key: ending[key] for key in ("id", "model", "stop_reason") if ending.get(key)}
        if edits := counted.get("context_management"):
            self._message["context_management"] = edits
        self._usage |= {key: value for key, value in inner(counted, "usage").items() if value is not None}

    def _start(self, index: int, block: Json) -> Sequence[Delta]:
        self._blocks[index] = dict(block)
        if block.get("type") == "fallback" and (model := inner(block, "to").get("model")):
            self._message["model"] = model  # the stream began in the name of the model that declined
        shown = _SHOWN.get(optional(block, "type"))
        if shown == "tool":
            return (Delta(index, "tool", "", optional(block, "name")),)
        return (Delta(index, shown, text),) if shown and (text := optional(block, shown)) else ()

    def _delta(self, index: int, delta: Json) -> Sequence[Delta]:
        block, kind = self._blocks.get(index), optional(delta, "type") or ""
        if block is None:
            raise invalid(
                "the index of a delta", index, "that of a started block; feed every event, in order"
            )
        if key := _FRAGMENTS.get(kind):
            text = optional(delta, key) or ""
            self._fragments.setdefault((index, key), []).append(text)
            shown = _SHOWN.get(optional(block, "type"))
            return (Delta(index, shown, text),) if shown and text else ()
        if kind == "citations_delta":
            block["citations"] = [
                *objects(block.get("citations") or [], "`citations`"),
                delta.get("citation"),
            ]
        elif kind in ("signature_delta", "compaction_delta"):
            block |= {key: value for key, value in delta.items() if key != "type"}
        return ()

    def reply(self) -> Reply | None:
        if self._error:
            return _reply([], self._message, self._error)
        if not self._stopped:
            return None
        content = {index: dict(self._blocks[index]) for index in sorted(self._blocks)}
        for (index, key), fragments in self._fragments.items():
            block, text = content[index], "".join(fragments)
            if key != "partial_json":
                block[key] = (optional(block, key) or "") + text
            elif text.strip():  # input that the token limit cut off is kept as the text that it is
                block["input"] = text if is_cut(text) else values.decode(text)
        body = {"role": "assistant", "content": without_repeats(list(content.values()), "id")}
        return _reply([body], self._message)
