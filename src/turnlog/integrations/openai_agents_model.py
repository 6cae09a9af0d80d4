"""Seeing what the Agents SDK hands a model, and what the model answers.

A model is watched in place, as `recorded` does with a client. A wrapper would change what is sent, because
the runner chooses settings by a model's class and its private methods.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from contextvars import ContextVar
from functools import partial
from inspect import signature
from typing import Any, Protocol

from agents import Model, ModelProvider, ModelResponse, ModelSettings, UserError
from agents.models.openai_responses import Converter
from pydantic_core import to_jsonable_python

from turnlog import AsyncCall, TurnlogError
from turnlog.values import Json

_PARAMETERS = list(signature(Model.get_response).parameters)[1:]
_NOT_SENT = {"extra_headers", "extra_query", "retry", "timeout", "preserve_raw_usage"}
_CREDENTIALS = ("key", "secret", "token", "password", "credentials", "authorization", "headers")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Listener(Protocol):
    """A run, as its models see it."""

    is_asking: bool  # so a model that asks another model makes one call
    holds_text_back: bool

    async def ask(self, input: Any, fields: Json) -> tuple[AsyncCall, Any]: ...

    async def answered(self, call: AsyncCall, response: Json | None, error: BaseException | None) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("turnlog_agents_run", default=None)


def watch(model: object) -> None:
    """From now on the model reports to the run that calls it. Outside a run it is as before."""
    if isinstance(model, Model) and getattr(model.get_response, "func", None) is not _get_response:
        vars(model).update(
            get_response=partial(_get_response, model, model.get_response),
            stream_response=partial(_stream_response, model, model.stream_response),
        )


class WatchedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self.provider = provider

    def get_model(self, model_name: str | None) -> Model:
        watch(model := self.provider.get_model(model_name))
        return model

    async def aclose(self) -> None:
        await self.provider.aclose()


async def _ask(
    run: Listener, model: Model, args: tuple[Any, ...], named: Json
) -> tuple[AsyncCall, tuple[Any, ...]]:
    """Open a call. Gives the positional arguments for the model, and updates the named ones."""
    handed = dict(zip(_PARAMETERS, args, strict=False)) | named
    call, input = await run.ask(handed["input"], _fields(model, handed))
    if "input" in named:
        named["input"] = input
        return call, args
    return call, (args[0], input, *args[2:])


async def _get_response(
    model: Model, get: Callable[..., Awaitable[ModelResponse]], /, *args: Any, **named: Any
) -> ModelResponse:
    run = listener.get()
    if run is None or run.is_asking:
        return await get(*args, **named)
    call, args = await _ask(run, model, args, named)
    try:
        response = await get(*args, **named)
        answer = {
            "id": response.response_id,
            "output": response.to_input_items(),
            "usage": _usage(response.usage),
        }
    except BaseException as error:
        await run.answered(call, None, error)
        raise
    await run.answered(call, answer, None)
    return response


def _stream_response(model: Model, stream: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    run = listener.get()
    return (
        stream(*args, **named) if run is None or run.is_asking else _events(run, model, stream, args, named)
    )


async def _events(
    run: Listener, model: Model, stream: Callable[..., Any], args: tuple[Any, ...], named: Json
) -> AsyncIterator[Any]:
    call, args = await _ask(run, model, args, named)
    done: list[Json] = []  # some servers leave the output out of the last event
    is_answered = False
    try:
        events = stream(*args, **named)
        async with aclosing(events) if hasattr(events, "aclose") else nullcontext():
            async for event in events:
                if event.type in _LAST_EVENTS and not is_answered:
                    is_answered, answer = True, _plain(event.response)
                    answer.update(
                        output=answer.get("output") or done, status=event.type.removeprefix("response.")
                    )
                    await run.answered(call, answer, None)
                elif event.type == "response.output_item.done":
                    done.append(_plain(event.item))
                elif not (run.holds_text_back or is_answered) and event.type.endswith((".delta", ".added")):
                    await call.feed(_plain(event))
                yield event
    except BaseException as error:
        if not is_answered:
            await run.answered(call, None, error)
        raise
    if not is_answered:
        await run.answered(
            call, None, TurnlogError("STREAM_INCOMPLETE", "the stream ended before its last event")
        )


def _plain(value: Any) -> Json:
    return dict(value.model_dump(mode="json", exclude_unset=True, warnings=False))


def _usage(usage: Any) -> Json | None:
    names = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details")
    return (
        _json({name: getattr(usage, name) for name in names})
        if usage.input_tokens or usage.output_tokens
        else None
    )


def _fields(model: Model, handed: Json) -> Json:
    """All that a model is handed besides its input, under the Responses API's names where it has them."""
    name, schema = getattr(model, "model", None), handed["output_schema"]
    fields = {
        **_settings(handed["model_settings"]),
        "model": name if isinstance(name, str) else None,
        "tools": _tools(handed["tools"], handed["handoffs"]) or None,
        "text": Converter.get_response_format(schema) or None,
        "previous_response_id": handed.get("previous_response_id"),
        "conversation": handed.get("conversation_id"),
        "prompt": handed.get("prompt"),
    }
    given = {field: value for field, value in fields.items() if value is not None}
    return {"instructions": handed["system_instructions"], **_json(given)}


def _settings(settings: ModelSettings) -> Json:
    given = {
        name: value for name, value in vars(settings).items() if name not in _NOT_SENT and name[0] != "_"
    }
    return given | {
        name: _hidden(given[name]) for name in ("extra_args", "extra_body") if isinstance(given[name], dict)
    }


def _tools(tools: list[Any], handoffs: list[Any]) -> list[Json]:
    try:
        converted: list[Any] = Converter.convert_tools(
            tools, handoffs, allow_opaque_tool_search_surface=True
        ).tools
    except UserError:  # the Responses API would refuse them, and another model may not
        if len(tools) + len(handoffs) == 1:
            return [{"type": type(tool).__name__, "name": tool.name} for tool in tools]
        return [spec for tool in tools for spec in _tools([tool], [])] + _tools([], handoffs)
    return [_hidden(tool) for tool in converted]


def _hidden(fields: Json) -> Json:
    """Without such values as an MCP server's token, or the `api_key` that LiteLLM takes."""
    return {
        name: "[credential]"
        if value and name.lower().endswith(_CREDENTIALS) and name != "prompt_cache_key"
        else value
        for name, value in fields.items()
    }


def _json(fields: Json) -> Json:
    return dict(to_jsonable_python(fields, bytes_mode="base64", fallback=lambda value: type(value).__name__))
