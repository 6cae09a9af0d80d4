"""LangChain's messages and requests as the log's JSON, and back."""

import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple
from uuid import uuid4

from turnlog import Context, Message
from turnlog.integrations import needs_extra
from turnlog.values import Json

with needs_extra("langchain"):
    from langchain.agents.middleware import ModelRequest
    from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
    from langchain_core.messages import BaseMessage, ToolMessage, message_to_dict, messages_from_dict
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from pydantic_core import to_jsonable_python

FORMAT: Final = "langchain"

_CREDENTIAL = re.compile(r"headers|secret|password|credential|authorization|(key|token|url|_query)$", re.I)


def messages_of(source: Context | Json) -> list[BaseMessage]:
    """A context, or a call's request, as the message objects that a chat model takes."""
    request = source.render(FORMAT) if isinstance(source, Context) else source
    system = [{"type": "system", "data": {"content": request["system"]}}] if request.get("system") else []
    return messages_from_dict([*system, *request["messages"]])


def dump(message: BaseMessage) -> Json:
    body: Json = _json(message_to_dict(message))
    # A cached reply that had no usage gets one with only a cost, which LangChain refuses to load.
    if (usage := body["data"].get("usage_metadata")) and "input_tokens" not in usage:
        body["data"]["usage_metadata"] = None
    return body


def stored(message: BaseMessage) -> Message:
    """The message for the log, with the id that the graph will know it by."""
    message.id = message.id or str(uuid4())
    return Message.of(dump(message), FORMAT)


def id_of(message: Message) -> str | None:
    return message.body["data"].get("id") if message.format == FORMAT else None


class _Spelling(NamedTuple):
    message: BaseMessage
    fields: Json  # as they were when it was converted
    stored: Message


class Spellings:
    """A conversation's messages in both forms, so that one is converted again only when it has changed."""

    def __init__(self) -> None:
        self._by_id: dict[str | None, _Spelling] = {}
        self._by_wire: dict[bytes, _Spelling] = {}

    def for_log(self, messages: Sequence[BaseMessage]) -> list[Message]:
        find = self._by_id.get
        spellings = [
            known if (known := find(message.id)) and known.fields == message.__dict__ else self._add(message)
            for message in messages
        ]
        if len(self._by_wire) > 2 * len(messages):
            self._by_id = {known.message.id: known for known in spellings}
            self._by_wire = {known.stored.wire: known for known in spellings}
        return [known.stored for known in spellings]

    def for_model(self, context: Context) -> list[BaseMessage]:
        messages, find = context.messages, self._by_wire.get
        if context.repairs(FORMAT) or any(message.header.format != FORMAT for message in messages):
            messages = [Message.of(body, FORMAT) for body in context.render(FORMAT)["messages"]]
        return [
            known.message
            if (known := find(message.wire)) and known.fields["id"] and known.fields == known.message.__dict__
            else messages_from_dict([message.body])[0]
            for message in messages
        ]

    def _add(self, message: BaseMessage) -> _Spelling:
        body = dump(message)
        known = _Spelling(message, body["data"], Message.of(body, FORMAT))
        self._by_id[message.id] = self._by_wire[known.stored.wire] = known
        return known


def request_end(messages: Sequence[BaseMessage]) -> int:
    """Where the person's messages at the end begin."""
    start = len(messages)
    while start and messages[start - 1].type == "human":
        start -= 1
    return start


def with_edits(
    context: Sequence[BaseMessage], state: Sequence[BaseMessage], edited: Sequence[BaseMessage]
) -> list[BaseMessage]:
    """Repeat on the context what other middleware did to the graph's messages for one call."""
    before, after = {m.id: m for m in state}, {m.id: m for m in edited}
    kept = []
    unanswered = set()  # only these take an added result: the context answers a malformed call itself
    for message in context:
        old, new = before.get(message.id), after.get(message.id)
        if old is None or old is new or old == new:
            kept.append(message)
        elif new:
            kept.append(new)
        else:
            unanswered.add(getattr(message, "tool_call_id", None))
    # An added message stands before the graph's next one, or leads the context if it leads the graph's.
    places = {message.id: at for at, message in enumerate(kept)}
    first = next((at for at, message in enumerate(edited) if message.id in before), 0)
    place = len(kept)
    for at, message in reversed(list(enumerate(edited))):
        if message.id in before:
            place = places.get(message.id, place)
        elif not isinstance(message, ToolMessage) or message.tool_call_id in unanswered:
            kept.insert(0 if at < first else place, message)
    return kept


def fields_of(request: ModelRequest[Any]) -> Json:
    """All that the model is handed, but for the messages."""
    model = request.model
    fields = {
        "model": str(getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)),
        "parameters": _public(model.asdict() if hasattr(model, "asdict") else getattr(model, "kwargs", {})),
        "settings": _public(request.model_settings),
        "system": request.system_message.content if request.system_message else None,
        "tools": [_tool(tool) for tool in request.tools],
    }
    if request.tool_choice is not None:
        fields["tool_choice"] = _json(request.tool_choice)
    if request.response_format is not None:
        fields["response_format"] = _output(request.response_format)
    return fields


def side_request(messages: Sequence[BaseMessage], parameters: Json) -> Json:
    """The request of a call that other middleware or a tool makes."""
    rest = dict(parameters)
    tools = [_tool(tool) for tool in rest.pop("tools", None) or ()]
    model = str(rest.get("model") or rest.get("model_name") or rest.get("_type"))
    return {"model": model, "parameters": _public(rest), "tools": tools, "messages": [*map(dump, messages)]}


def _output(strategy: Any) -> Json:
    if not isinstance(strategy, ToolStrategy | ProviderStrategy):
        return _output(ToolStrategy(getattr(strategy, "schema", strategy))) | {"strategy": "auto"}
    is_tool = isinstance(strategy, ToolStrategy)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else [strategy.schema_spec]
    schemas = [
        {
            "name": spec.name,
            "description": spec.description,
            "schema": spec.json_schema,
            "strict": spec.strict,
        }
        for spec in specs
    ]
    return {"strategy": "tool" if is_tool else "provider", "schemas": _json(schemas)}


def _tool(tool: Any) -> object:
    if not isinstance(tool, dict):
        return convert_to_openai_tool(tool)
    # A provider's own tool may hold credentials. In a function's schema, such names are only arguments.
    return _json(tool) if tool.get("type", "function") == "function" else _public(tool)


def _public(value: object) -> Any:
    """Settings as JSON, less whatever may hold a credential."""
    if isinstance(value, list | tuple):
        return [_public(item) for item in value]
    if not isinstance(value, dict) or "properties" in value:
        return _json(value)
    return {str(name): _public(item) for name, item in value.items() if not _CREDENTIAL.search(str(name))}


def _json(value: object) -> Any:
    """What JSON cannot hold, as in a tool's artifact, becomes text."""
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", serialize_unknown=True)
