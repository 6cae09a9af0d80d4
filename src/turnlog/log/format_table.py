"""The table of formats. Each is a module that is loaded by name when a message first needs it."""

from importlib import import_module
from typing import Any, Literal, get_args

from turnlog.errors import TurnlogError, shown

# Each is the `FORMAT` of the module with its name. `NAMES` are the providers', and the rest are frameworks'.
ProviderName = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
FormatName = Literal[ProviderName, "pydantic-ai", "langchain"]
NAMES: tuple[ProviderName, ...] = get_args(ProviderName)
ALL_NAMES: tuple[FormatName, ...] = get_args(FormatName)
_loaded: dict[str, Any] = {}


def load(name: str) -> Any:
    try:
        return _loaded[name]
    except (KeyError, TypeError):
        if name not in ALL_NAMES:
            raise TurnlogError(
                "UNKNOWN_FORMAT", f"{shown(name)} is not a format; use one of {', '.join(ALL_NAMES)}"
            ) from None
    return _loaded.setdefault(name, import_module("turnlog.formats." + name.replace("-", "_")).FORMAT)
