"""The credentials that a request's body can hold: those that the provider passes on to a tool's server."""

from typing import Any

from turnlog.values import Json

WITHHELD = "[credential]"

# Each is the path to a credential. `*` is every item of a list, or every value of an object.
_PLACES = (
    "mcp_servers.*.authorization_token",  # Anthropic
    "tools.*.authorization",  # OpenAI Responses
    "tools.*.headers.*",
    "tools.*.environment.network_policy.domain_secrets.*.value",
    "tools.*.container.network_policy.domain_secrets.*.value",
    "data_sources.*.parameters.authentication.*",  # Azure OpenAI
    "tools.*.mcpServers.*.streamableHttpTransport.headers.*",  # Gemini
    "tools.*.*.apiKey",
    "tools.*.retrieval.externalApi.*.*.apiKeyString",
    "tools.*.retrieval.externalApi.authConfig.*.accessToken",
    "tools.*.retrieval.externalApi.authConfig.*.idToken",
)


def _folded(name: str) -> str:
    """Gemini takes each name in camel case and in snake case."""
    return name.replace("_", "").lower()


_PATHS = [_folded(place).split(".") for place in _PLACES]


def withhold(fields: Json) -> tuple[Json, list[str]]:
    """A request's fields with a mark in place of each credential, and those credentials."""
    found: list[str] = []

    def without(value: Any, path: list[str]) -> Any:
        if not path:
            if not isinstance(value, str):
                return value
            found.append(value)
            return WITHHELD
        step, rest = path[0], path[1:]
        if isinstance(value, list) and step == "*":
            return [without(item, rest) for item in value]
        if isinstance(value, dict):
            return {
                key: without(item, rest) if step in ("*", _folded(key)) else item
                for key, item in value.items()
            }
        return value

    names = {_folded(name) for name in fields}
    for path in _PATHS:
        if path[0] in names:
            fields = without(fields, path)
    return fields, found
