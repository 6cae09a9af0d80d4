"""Summarisers made from the providers' own SDK clients, sync or async. No SDK is imported here.

`reasoning` is an effort level such as "low", or where the provider has one a budget in tokens. It is left
unset by default. Other keywords go to the SDK as they are, and win over turnlog's own.
"""

import inspect
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from functools import partial, reduce
from typing import Any

from turnlog import formats, values
from turnlog.compaction.contract import Answer, Summarize, Summary, SummaryRequest
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats import Reply
from turnlog.values import Json

__all__ = ["anthropic", "gemini", "openai", "openai_responses"]

# Anthropic demands an output cap. This is the largest. A model with a lower cap gives it in its error.
_ANTHROPIC_CAP = 128_000
# Without streaming, the SDK refuses a cap that could take ten minutes to reach. This suits every model.
_ANTHROPIC_UNSTREAMED_CAP = 8_192
_ANTHROPIC_LOWER_CAP = re.compile(r"max_tokens: \d+ > (\d+), which is the maximum allowed")


def openai(client: Any, model: str, *, reasoning: str | None = None, **options: Any) -> Summarize:
    """Summarise with Chat Completions, from OpenAI or any server that speaks it."""
    create = _method(client, "chat.completions.create", model)
    fields: Json = {"model": model, "stream": True}
    if options.get("stream", True):
        fields["stream_options"] = {"include_usage": True}
    if reasoning is not None:
        fields["reasoning_effort"] = reasoning

    def send(request: SummaryRequest) -> Any:
        messages = [{"role": "system", "content": request.system}, *_as_user(request)]
        return create(messages=messages, **fields | options)

    return _Summarizer("openai-chat", send)


def openai_responses(client: Any, model: str, *, reasoning: str | None = None, **options: Any) -> Summarize:
    """Summarise with OpenAI's Responses API, which is asked not to store the transcript."""
    create = _method(client, "responses.create", model)
    fields: Json = {"model": model, "stream": True, "store": False}
    if reasoning is not None:
        fields["reasoning"] = {"effort": reasoning}

    def send(request: SummaryRequest) -> Any:
        return create(instructions=request.system, input=_as_user(request), **fields | options)

    return _Summarizer("openai-responses", send)


def anthropic(client: Any, model: str, *, reasoning: str | int | None = None, **options: Any) -> Summarize:
    """Summarise with Anthropic's Messages API."""
    create = _method(client, "messages.create", model)
    fields: Json = {"model": model, "stream": True, "max_tokens": _ANTHROPIC_CAP}
    if not options.get("stream", True):
        budget = reasoning if isinstance(reasoning, int) else 0
        fields["max_tokens"] = _ANTHROPIC_UNSTREAMED_CAP + budget
    if reasoning in ("none", 0):
        fields["thinking"] = {"type": "disabled"}
    elif isinstance(reasoning, int):
        fields["thinking"] = {"type": "enabled", "budget_tokens": reasoning}
    elif reasoning is not None:
        fields |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": reasoning}}

    def send(request: SummaryRequest) -> Any:
        return create(system=request.system, messages=_as_user(request), **fields | options)

    def lower_cap(error: Exception) -> bool:
        if "max_tokens" in options or not (named := _ANTHROPIC_LOWER_CAP.search(str(error))):
            return False
        fields["max_tokens"] = int(named[1])
        return True

    return _Summarizer("anthropic", send, lower_cap)


def gemini(client: Any, model: str, *, reasoning: str | int | None = None, **options: Any) -> Summarize:
    """Summarise with Gemini. Pass `client.aio` for async. The options are fields of the SDK's `config`."""
    create = _method(client, "models.generate_content_stream", model)
    config: Json = {}
    if reasoning is not None:
        config["thinking_config"] = {
            "thinking_budget" if isinstance(reasoning, int) else "thinking_level": reasoning
        }

    def send(request: SummaryRequest) -> Any:
        whole = {"system_instruction": request.system} | config | options
        return create(model=model, contents=request.prompt, config=whole)

    return _Summarizer("gemini", send)


class _Summarizer:
    """Reads an SDK's answer as a stream of text that ends with the usage and the stop reason."""

    def __init__(
        self,
        format: str,
        send: Callable[[SummaryRequest], Any],
        adapt: Callable[[Exception], bool] = lambda error: False,
    ) -> None:
        self._format = formats.get(format)
        self._send = send
        self._adapt = adapt  # adjusts the request after an error, and says whether to try once more

    def __call__(self, request: SummaryRequest) -> Answer:
        send = partial(self._send, request)
        try:
            answer = send()
        except Exception as error:
            if not self._adapt(error):
                raise
            answer = send()
        return self._read_async(answer, send) if inspect.isawaitable(answer) else self._read(answer)

    def _read(self, answer: Any) -> Iterator[str | Summary]:
        if hasattr(answer, "model_dump"):
            yield _summary(self._format.reply(values.plain(answer)), self._format.name, streamed=False)
            return
        assembler = self._format.assembler()
        try:
            for chunk in answer:
                yield _text(assembler, chunk)
        finally:
            answer.close()
        yield _summary(assembler.reply(), self._format.name, streamed=True)

    async def _read_async(
        self, opening: Awaitable[Any], send: Callable[[], Any]
    ) -> AsyncIterator[str | Summary]:
        try:
            answer = await opening
        except Exception as error:
            if not self._adapt(error):
                raise
            answer = await send()
        if not isinstance(answer, AsyncIterable):
            yield next(self._read(answer))
            return
        assembler = self._format.assembler()
        close = getattr(answer, "aclose", None) or answer.close  # type: ignore[attr-defined]
        try:
            async for chunk in answer:
                yield _text(assembler, chunk)
        finally:
            await close()
        yield _summary(assembler.reply(), self._format.name, streamed=True)


def _text(assembler: formats.Assembler, chunk: object) -> str:
    return "".join(delta.text for delta in assembler.feed(values.plain(chunk)) if delta.kind == "text")


def _summary(reply: Reply | None, format: str, *, streamed: bool) -> Summary:
    """How a reply ended, and its text unless that has been streamed."""
    if reply is None:
        raise TurnlogError("STREAM_INCOMPLETE", "the stream ended before its last chunk")
    if reply.error:
        raise TurnlogError("PROVIDER_ERROR", str(reply.error))
    text = "" if streamed else "".join(formats.parse(body, format).text for body in reply.bodies)
    refused = any(map(_is_refusal, reply.bodies))
    stop_reason = "refusal" if refused else reply.stop_reason
    return Summary(text, reply.usage, stop_reason, reply.model, reply.response_id, reply.raw_usage)


def _is_refusal(body: Json) -> bool:
    """OpenAI refuses in a field or a block of its own, and gives an ordinary stop reason."""
    blocks = body["content"] if isinstance(body.get("content"), list) else []
    return any(holder.get("refusal") for holder in (body, *blocks))


def _as_user(request: SummaryRequest) -> list[Json]:
    return [{"role": "user", "content": request.prompt}]


def _method(client: object, path: str, model: object) -> Any:
    if not isinstance(model, str) or not model:
        raise InvalidOptions(f"model is {shown(model)}, and must be a model's name; pass it after the client")
    try:
        return reduce(getattr, path.split("."), client)
    except AttributeError:
        raise InvalidOptions(
            f"client is of type {type(client).__name__}, and must have `{path}`; pass the SDK client"
        ) from None
