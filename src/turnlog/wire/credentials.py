"""The credentials that a request's body can hold: those that the provider passes on to a tool's server."""

import re
from typing import Any

from turnlog.engine.sender import WITHHELD
from turnlog.values import Json

# Each is the path to a credential. `*` is every item of a list, or every value of an object.
_PLACES = (
    "mcp_servers.*.authorization_token",  # Anthropic
    "tools.*.authorization",  # OpenAI Responses
    "tools.*.headers.*",
    "tools.*.environment.network_policy.domain_secrets.*.value",
    "tools.*.container.network_policy.domain_secrets.*.value",
    "data_sources.*.parameters.authentication.*",  # Azure OpenAI
    "tools.*.mcpServers.*.streamableHttpTransport.headers.*",  # Gemini
    "tools.*.exaAiSearch.apiKey",
    "tools.*.parallelAiSearch.apiKey",
    "tools.*.retrieval.externalApi.*.*.apiKeyString",
    "tools.*.retrieval.externalApi.authConfig.*.accessToken",
    "tools.*.retrieval.externalApi.authConfig.*.idToken",
)


def _tree(places: tuple[str, ...]) -> Json:
    """The paths with what they share merged. Gemini takes each name in snake case too."""
    tree: Json = {}
    for place in places:
        branch = tree
        for name in place.split("."):
            following = branch.setdefault(name, {})
            branch[re.sub("[A-Z]", r"_\g<0>", name).lower()] = branch = following
    return tree


_TREE = _tree(_PLACES)


def withhold(fields: Json) -> tuple[Json, list[str]]:
    """A request's fields with a mark in place of each credential, and those credentials."""
    found: list[str] = []

    def without(value: Any, tree: Json) -> Any:
        if not tree and isinstance(value, str):
            found.append(value)
            return WITHHELD
        if isinstance(value, list) and "*" in tree:
            return [without(item, tree["*"]) for item in value]
        if not isinstance(value, dict):
            return value
        if "*" in tree:
            value = {key: without(item, tree["*"]) for key, item in value.items()}
        return value | {key: without(value[key], tree[key]) for key in tree.keys() & value.keys()}

    return without(fields, _TREE), found
