"""The fields of a turn's own call, changed only as far as a summary needs, so that its cache still serves."""

from turnlog.values import Json

REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")

_LEAST_REPLY = 4096  # tokens
_NESTED = ("text", "output_config", "generationConfig")
# These would make the reply something other than one whole, plain text.
_SHAPING = (
    *("response_format", "output_format", "format", "stop", "stop_sequences", "n", "stream_options"),
    *("responseMimeType", "responseSchema", "responseJsonSchema", "stopSequences", "candidateCount"),
    "toolConfig",
)
_OF_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "mcp_servers")


def for_a_summary(fields: Json, *, with_tools: bool) -> Json:
    """Tools open the prefix that a provider caches, so a continuation keeps them, though it forces none."""
    changed: Json = {}
    for name, value in fields.items():
        forces_a_tool = name == "tool_choice" and value not in ("auto", {"type": "auto"})
        if name in _SHAPING or forces_a_tool or (name in _OF_TOOLS and not with_tools):
            continue
        if name in REPLY_LIMITS and isinstance(value, int):
            value = max(value, _LEAST_REPLY)
        elif name in _NESTED and isinstance(value, dict):
            value = for_a_summary(value, with_tools=with_tools)
        changed[name] = value
    return changed
