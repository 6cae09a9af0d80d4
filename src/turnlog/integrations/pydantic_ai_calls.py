"""Each attempt of Pydantic AI's at a model, as a call with a receipt."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, fields
from typing import Any

from pydantic_core import to_jsonable_python

from turnlog import AsyncCall, Message
from turnlog.integrations import needs_extra
from turnlog.integrations.pydantic_ai_messages import Converter, dump
from turnlog.values import Json

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import (
        ModelMessage,
        ModelResponse,
        PartDeltaEvent,
        PartStartEvent,
        TextPart,
        TextPartDelta,
        ThinkingPart,
        ThinkingPartDelta,
        ToolCallPart,
        ToolCallPartDelta,
    )
    from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings

_CREDENTIALS = ("extra_headers", "headers", "authorization_token", "url")  # of settings and native tools
_IN_OWN_FIELDS = ("function_tools", "output_tools", "native_tools", "instruction_parts")


class Attempt:
    """A call. It stays open until the framework has judged its reply, so that none is shown too soon."""

    def __init__(self, call: AsyncCall, history: list[ModelMessage]) -> None:
        self._call, self._earlier = call, _last_reply(history)
        self._error: BaseException | None = None
        self._tool_calls: dict[int, Json] = {}  # those of the stream, by index
        self.answer: ModelResponse | StreamedResponse | None = None
        self.is_drained = False  # the caller has had every event of the stream
        self.is_rejected = False  # by a validator or a guardrail
        self.offered: object = None  # the output, before validators and guardrails

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._error = error
            raise

    async def feed(self, event: PartStartEvent | PartDeltaEvent) -> None:
        new = event.part if isinstance(event, PartStartEvent) else event.delta
        if isinstance(new, TextPart | ThinkingPart):
            piece: Json = {"part_kind": new.part_kind, "content": new.content}
        elif isinstance(new, TextPartDelta | ThinkingPartDelta):
            piece = {"part_kind": new.part_delta_kind, "content": new.content_delta or ""}
        elif isinstance(new, ToolCallPart):
            call = {"part_kind": "tool-call", "tool_name": new.tool_name, "tool_call_id": new.tool_call_id}
            self._tool_calls[event.index], piece = call, {**call, "args_delta": new.args or ""}
        elif isinstance(new, ToolCallPartDelta) and event.index in self._tool_calls:
            piece = {**self._tool_calls[event.index], "args_delta": new.args_delta or ""}
        else:
            return
        await self._call.feed({"kind": "response", "parts": [piece]})

    def reply_in(self, history: list[ModelMessage]) -> ModelResponse | None:
        """What the framework has kept of the answer. Hooks may have replaced it, or thrown it away."""
        last, earlier = _last_reply(history), self._earlier
        is_earlier = last and earlier and (last.timestamp, _gist(last)) == (earlier.timestamp, _gist(earlier))
        return None if is_earlier and last is not self.answer else last

    async def end(
        self, history: list[ModelMessage], converter: Converter, error: BaseException | None, output: object
    ) -> list[Message] | None:
        """Settle the call. Gives the messages that it stored, or `None` if its reply was cut off."""
        reply, answer, error = self.reply_in(history), self.answer, self._error or error
        shown = None
        if isinstance(answer, StreamedResponse):
            answer = answer.get()
            is_whole = answer.state in ("complete", "suspended") or (self.is_drained and not self._error)
            if not is_whole or answer.state == "interrupted" or (error and not reply):
                answer = None
            elif reply and (self.is_drained or error) and _text(reply) == _text(answer) != self._call.text:
                shown = self._call.text  # a guardrail changed the stream, and left the history as it was
        if answer is None:
            error = error or GeneratorExit()  # the reader left
            await self._call.__aexit__(type(error), error, None)
            return None
        if self.is_rejected or (reply and _is_sent_back(reply, history[-1])):
            shown = ""
        elif isinstance(output, str) and isinstance(self.offered, str) and output != self.offered:
            shown = output
        stored = converter.reply(reply, shown) if reply else None
        if stored and reply and _gist(reply) == _gist(answer):
            await self._call.complete(stored.body)
            return [stored]
        await self._call.complete(dump([answer])[0], withheld=True)  # the next `mirror` stores its stand-in
        return []


def _last_reply(history: list[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(history) if isinstance(message, ModelResponse)), None)


def _gist(reply: ModelResponse) -> object:
    """What a hook may change. The framework itself marks the parts of a reply in other ways."""
    said = [(getattr(part, "content", None), getattr(part, "args", None)) for part in reply.parts]
    return said, reply.usage.total_tokens


def _text(reply: ModelResponse) -> str:
    return "".join([part.content for part in reply.parts if isinstance(part, TextPart)])


def _is_sent_back(reply: ModelResponse, last: ModelMessage) -> bool:
    """Whether the next request asks for another reply in place of this one."""
    retries = [part for part in last.parts if part.part_kind in ("retry-prompt", "retry-feedback")]
    return last is not reply and any(getattr(part, "tool_name", None) is None for part in retries)


Begin = Callable[[list[ModelMessage], Json], Awaitable[Attempt]]


@dataclass
class Receipts(AbstractCapability[Any]):
    """Sits next to the model, so that a receipt has every other capability's changes."""

    begin: Begin

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _Recorded(model, self.begin)


class _Recorded(WrapperModel):
    def __init__(self, wrapped: Model, begin: Begin) -> None:
        super().__init__(wrapped)
        self._begin = begin

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        attempt = await self._begin(messages, self._fields(model_settings, model_request_parameters))
        with attempt.sending():
            attempt.answer = await super().request(messages, model_settings, model_request_parameters)
        return attempt.answer

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        attempt = await self._begin(messages, self._fields(model_settings, model_request_parameters))
        opening = super().request_stream(messages, model_settings, model_request_parameters, run_context)
        with attempt.sending():
            async with opening as attempt.answer:
                yield attempt.answer

    def _fields(self, settings: ModelSettings | None, parameters: ModelRequestParameters) -> Json:
        # The model adds its own settings, and its prompt for the output's schema.
        with suppress(Exception):  # the request will raise the same, inside its call
            settings, parameters = self.wrapped.prepare_request(settings, parameters)
        rest = {
            field.name: sorted(value) if isinstance(value, set) else value
            for field in fields(parameters)
            if field.name[0] != "_" and field.name not in _IN_OWN_FIELDS
            if (value := getattr(parameters, field.name)) is not None
        }
        rest["native_tools"] = [_without_credentials(vars(tool)) for tool in parameters.native_tools]
        known = {"settings": _without_credentials(dict(settings or {})), "parameters": rest}
        return {
            "model": self.model_name,
            **to_jsonable_python(known, serialize_unknown=True),
            **prompt_and_tools(parameters),
        }


def _without_credentials(options: Json) -> Json:
    return {name: value for name, value in options.items() if name not in _CREDENTIALS}


def prompt_and_tools(parameters: ModelRequestParameters) -> Json:
    """The fields of a request that count towards its budget."""
    return {
        "instructions": [part.content for part in parameters.instruction_parts or ()],
        "tools": [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
            | ({} if tool.strict is None else {"strict": tool.strict})
            for tool in (*parameters.function_tools, *parameters.output_tools)
        ],
    }
