"""A stored request in another provider's format, as an example to train or to test a model on."""

from collections.abc import Iterator

from turnlog.formats.gemini_parts import either
from turnlog.formats.registry import get, read_request
from turnlog.formats.rendering import Renderer
from turnlog.values import Json

PROVIDERS = ("openai-chat", "openai-responses", "anthropic", "gemini")


def translated(request: Json, source: str, format: str) -> Json:
    """Its system prompt, history and function tools. Other fields mean nothing to another provider."""
    if source == format:
        return request
    target, rendering = get(format), Renderer(format).render(read_request(request, source))
    result = target.request(rendering, {})
    result[target.history_field] = [*result.get(target.history_field, []), *(m.body for m in rendering.items)]
    if tools := [_tool(function, format) for function in _functions(request.get("tools"))]:
        result["tools"] = [{"functionDeclarations": tools}] if format == "gemini" else tools
    return result


def _functions(tools: object) -> Iterator[Json]:
    """A provider's own tools have a type and no schema, and are left out."""
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        yield from _functions(either(tool, "functionDeclarations"))
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        schemas = (either(function, key) for key in ("parameters", "inputSchema", "parametersJsonSchema"))
        schema = next(filter(None, schemas), None)
        if function.get("name") and (schema or tool.get("type") in (None, "function")):
            described = {"description": function["description"]} if function.get("description") else {}
            schema = schema or {"type": "object", "properties": {}}
            yield {"name": function["name"], **described, "parameters": schema}


def _tool(function: Json, format: str) -> Json:
    if format == "openai-chat":
        return {"type": "function", "function": function}
    if format == "openai-responses":
        return {"type": "function", **function}
    schema = "input_schema" if format == "anthropic" else "parametersJsonSchema"
    return {schema if key == "parameters" else key: value for key, value in function.items()}
