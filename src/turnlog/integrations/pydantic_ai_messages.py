"""Pydantic AI's messages as stored bodies, and back."""

from typing import Final

from turnlog import Context, formats
from turnlog.integrations import needs_extra
from turnlog.values import Json

with needs_extra("pydantic-ai"):
    from pydantic_ai.messages import (
        AgentStreamEvent,
        ModelMessage,
        ModelMessagesTypeAdapter,
        PartDeltaEvent,
        PartStartEvent,
        SystemPromptPart,
        TextPart,
        TextPartDelta,
        ThinkingPart,
        ThinkingPartDelta,
    )
    from pydantic_ai.models import ModelRequestParameters

FORMAT: Final = "pydantic-ai"


def streamed_part(event: AgentStreamEvent) -> Json | None:
    """The text or thinking that an event adds to the reply, as a part."""
    if isinstance(event, PartStartEvent) and isinstance(part := event.part, TextPart | ThinkingPart):
        return {"part_kind": part.part_kind, "content": part.content}
    if isinstance(event, PartDeltaEvent) and isinstance(
        delta := event.delta, TextPartDelta | ThinkingPartDelta
    ):
        return {"part_kind": delta.part_delta_kind, "content": delta.content_delta or ""}
    return None


def fields_of(parameters: ModelRequestParameters) -> Json:
    return {
        "instructions": [part.content for part in parameters.instruction_parts or ()],
        "tools": [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
            for tool in (*parameters.function_tools, *parameters.output_tools)
        ],
    }


def dump(messages: list[ModelMessage]) -> list[Json]:
    """The messages as JSON. What JSON cannot hold, as in a tool's metadata, becomes text."""
    bodies: list[Json] = ModelMessagesTypeAdapter.dump_python(messages, mode="json", fallback=str)
    return bodies


def dump_apart(messages: list[ModelMessage]) -> list[Json]:
    """The bodies, with leading system prompts in a message of their own, which compaction holds back."""
    bodies = []
    for body in dump(messages):
        parts = body["parts"]
        lead = next((at for at, part in enumerate(parts) if part["part_kind"] != "system-prompt"), 0)
        bodies += [{**body, "parts": parts[:lead]}, {**body, "parts": parts[lead:]}] if lead else [body]
    return bodies


def load(bodies: list[Json]) -> list[ModelMessage]:
    """The messages, with each request that was stored in pieces whole again."""
    whole: list[Json] = []
    for body in bodies:
        is_piece = whole and body["kind"] == "request" and body.get("timestamp")
        if is_piece and {**whole[-1], "parts": []} == {**body, "parts": []}:
            whole[-1] = {**body, "parts": whole[-1]["parts"] + body["parts"]}
        else:
            whole.append(body)
    return ModelMessagesTypeAdapter.validate_python(whole)


def with_open_calls(context: Context) -> list[Json]:
    """The context with no stand-ins for the results that the last reply still waits for."""
    bodies, stored = context.render(FORMAT)["messages"], context.messages
    said = max((at for at, body in enumerate(bodies) if body["kind"] == "response"), default=-1)
    last = max((at for at, message in enumerate(stored) if message.role == "assistant"), default=-1)
    rest = [new.body for message in stored[last + 1 :] for new in formats.convert(message, FORMAT)]
    return [*bodies[: said + 1], *rest]


def with_current_prompts(loaded: list[ModelMessage], history: list[ModelMessage]) -> list[ModelMessage]:
    """A dynamic system prompt is worked out once a run, and the log has only its first text."""

    def dynamic(messages: list[ModelMessage]) -> list[SystemPromptPart]:
        parts = [part for message in messages for part in message.parts]
        return [part for part in parts if isinstance(part, SystemPromptPart) and part.dynamic_ref]

    current = {part.dynamic_ref: part.content for part in dynamic(history)}
    for part in dynamic(loaded):
        part.content = current.get(part.dynamic_ref, part.content)
    return loaded
