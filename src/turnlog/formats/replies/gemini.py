"""Gemini's responses. A stream's chunk has the shape of a whole one. The first candidate is the reply."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.formats import gemini_parts
from turnlog.formats.base import Assembler, Reply
from turnlog.formats.blocks import count, inner, invalid, objects, optional
from turnlog.formats.citations import GEMINI_FIELDS
from turnlog.formats.failures import failure
from turnlog.formats.gemini_parts import either, key_in
from turnlog.formats.replies.partial_args import PartialCall, is_partial
from turnlog.log.events import Delta, Failure, Usage
from turnlog.values import Json


def read_reply(response: Json) -> Reply:
    if "parts" in response or "role" in response:
        return Reply([{"role": "model", **response}])
    candidate, error = _candidate(response), _failure(response)
    if not error and "candidates" not in response:
        raise invalid("the response", response, "an object with `candidates`, or a content")
    content = inner(candidate, "content")
    if not (error or content.get("parts") or _stop_reason(candidate)):
        error = failure("the response holds no reply, and gives no reason")
    bodies = [{**content, "role": content.get("role") or "model"}] if content.get("parts") else []
    return replace(_reply(bodies, response, _stop_reason(candidate), error), metadata=_sources(candidate))


def _reply(bodies: list[Json], response: Json, stop_reason: str | None, error: Failure | None) -> Reply:
    usage = inner(response, key_in(response, "usageMetadata"))
    model, id = either(response, "modelVersion"), either(response, "responseId")
    prompt, tools, output, thought, cached = [
        count(usage, key_in(usage, f"{name}TokenCount"))
        for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
    ]
    total = Usage(prompt + tools, output + thought, cached, 0, thought)
    counted = total if total.total else None
    return Reply(bodies, counted, stop_reason, error, model, id, usage, prompt + output if tools else None)


def _candidate(response: Json) -> Json:
    candidates = objects(response.get("candidates") or [], "`candidates`")
    return next((candidate for candidate in candidates if not candidate.get("index")), {})


def _sources(candidate: Json) -> Json:
    return {name: value for name in GEMINI_FIELDS if type(value := either(candidate, name)) is dict and value}


def _stop_reason(candidate: Json) -> str | None:
    return optional(candidate, key_in(candidate, "finishReason"))


def _failure(response: Json) -> Failure | None:
    if reason := either(inner(response, key_in(response, "promptFeedback")), "blockReason"):
        return failure(f"the prompt was blocked: {reason}")
    return failure(response["error"]) if response.get("error") else None


class GeminiAssembler(Assembler):
    """Neighbouring text is joined. A part that holds anything more, such as a signature, stays as it came."""

    def __init__(self) -> None:
        self._parts: list[tuple[Json, list[str] | None]] = []
        self._partial_calls: dict[int, PartialCall] = {}  # by the index of its part
        self._response: Json = {}  # the latest of each field beside the candidates
        self._stop_reason: str | None = None
        self._error: Failure | None = None
        self._sources: Json = {}
        self._block_index = 0
        self._last_kind = ""

    def feed(self, chunk: Json) -> Sequence[Delta]:
        self._error = _failure(chunk) or self._error
        for name in ("modelVersion", "responseId"):
            self._response[name] = either(chunk, name) or self._response.get(name)
        usage = inner(chunk, key_in(chunk, "usageMetadata"))
        if any(count(usage, name) for name in usage):
            self._response["usageMetadata"] = usage
        candidate = _candidate(chunk)
        for name, fields in _sources(candidate).items():
            known = self._sources.setdefault(name, {})
            for key, value in fields.items():  # each chunk lists only the sources that are new
                if type(value) is list and type(known.get(key)) is list:
                    known[key] += value
                elif value:
                    known[key] = list(value) if type(value) is list else value
        parts = objects(inner(candidate, "content").get("parts") or [], "`parts`")
        # There is no end marker, and a stream may go on after a finish reason. It then needs another.
        if (reason := _stop_reason(candidate)) or any(part != {"text": ""} for part in parts):
            self._stop_reason = reason
        return [delta for part in parts if (delta := self._add(part))]

    def _add(self, written: Json) -> Delta | None:
        call, last = either(written, "functionCall"), next(reversed(self._partial_calls.values()), None)
        if last and last.is_open and type(call) is dict and not call.get("name"):
            last.add(written)
            return None
        part = gemini_parts.read(written)
        if is_partial(written):
            self._partial_calls.setdefault(len(self._parts), PartialCall()).add(written)
        if "text" not in written or not written.keys() <= {"text", "thought"}:
            self._parts.append((written, None))
        elif self._parts and (texts := self._parts[-1][1]) is not None and part.kind == self._last_kind:
            texts.append(part.text)
        elif part.text:
            self._parts.append((written, [part.text]))
        else:
            return None
        self._block_index += part.kind != self._last_kind or part.kind == "tool_call"
        self._last_kind = part.kind
        if part.kind == "tool_call":
            return Delta(self._block_index, "tool", part.text, part.name)
        if part.text and (part.kind == "text" or part.kind == "thinking"):
            return Delta(self._block_index, part.kind, part.text)
        return None

    def reply(self) -> Reply | None:
        if self._error:
            return _reply([], self._response, None, self._error)
        if self._stop_reason is None:
            return None
        parts = [part if texts is None else {**part, "text": "".join(texts)} for part, texts in self._parts]
        for index, call in self._partial_calls.items():
            parts[index] = call.part()
        bodies = [{"role": "model", "parts": parts}] if parts else []
        return replace(_reply(bodies, self._response, self._stop_reason, None), metadata=self._sources)
