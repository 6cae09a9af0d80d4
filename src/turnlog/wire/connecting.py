"""Telling which SDK a client belongs to, without importing any."""

from turnlog.errors import InvalidOptions, shown
from turnlog.log.format_table import FormatName
from turnlog.values import Json
from turnlog.wire.client import Client
from turnlog.wire.gemini_client import GeminiClient
from turnlog.wire.post_clients import AnthropicClient, OpenAIClient

_BY_MODULE: dict[str, type[Client]] = {
    "openai._base_client": OpenAIClient,
    "anthropic._base_client": AnthropicClient,
    "google.genai.client": GeminiClient,
}
_NOT_GIVEN = ("NotGiven", "Omit")  # the types of the SDKs' marks for an argument that is left out


def connect(sdk: object, given: Json, *, is_async: bool) -> tuple[Client, Json]:
    """The client with those of the arguments that are its own, and the arguments that are left."""
    modules = [base.__module__ for base in sdk.__class__.__mro__]
    kind = next((_BY_MODULE[module] for module in modules if module in _BY_MODULE), None)
    if kind is None:
        raise InvalidOptions(
            f"the client is {shown(sdk)}, and must be one from `openai`, `anthropic` or `google-genai`; "
            "with any other, use `call`"
        )
    rest = {name: value for name, value in given.items() if type(value).__name__ not in _NOT_GIVEN}
    options = {name: rest.pop(name) for name in kind.option_names if name in rest}
    return kind(sdk, options, is_async=is_async), rest


def format_for(client: Client, asked: FormatName | None, usual: str) -> FormatName:
    """The format that was asked for, or else the conversation's if the client speaks it, or else its own."""
    if asked is not None and asked not in client.formats:
        raise InvalidOptions(
            f"format is {shown(asked)}, and this client speaks {' and '.join(client.formats)}"
        )
    return asked or next((name for name in client.formats if name == usual), client.formats[0])
