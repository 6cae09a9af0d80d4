"""The `openai` and `anthropic` clients. Their `post` takes bytes, and retries and raises as `create` does."""

from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import quote

from turnlog import values
from turnlog.engine.runtime import drive
from turnlog.engine.sender import Envelope
from turnlog.errors import InvalidOptions
from turnlog.values import Json
from turnlog.wire.client import Chunks, Client, model_in, settled


class _PostClient(Client):
    package: ClassVar[str]
    option_names: ClassVar[tuple[str, ...]] = ("timeout", "extra_headers", "extra_query", "extra_body")

    def __init__(self, sdk: Any, options: Json, *, is_async: bool) -> None:
        super().__init__(sdk, options, is_async=is_async)
        self._package = import_module(self.package)
        if hasattr(sdk, "__aenter__") != is_async:
            store, name = ("an AsyncStore", "asynchronous") if is_async else ("a Store", "synchronous")
            raise InvalidOptions(f"the client is {type(sdk).__name__}, and {store} needs the {name} one")

    @property
    def address(self) -> str:
        return str(self._sdk.base_url)

    def _body_fields(self, fields: Json, streamed: bool) -> Json:
        fields.update(values.plain(self._options.get("extra_body") or {}, "extra_body"))
        if streamed:
            fields["stream"] = True
        elif fields.get("stream"):
            raise InvalidOptions("`send` waits for the whole reply; use `stream` in place of `stream=True`")
        return fields

    def _post_options(self, envelope: Envelope, streamed: bool) -> Json:
        options = {"headers": envelope.headers, "params": self._options.get("extra_query") or {}}
        return options | {"timeout": self._options["timeout"]} if "timeout" in self._options else options

    async def _post(self, envelope: Envelope, **streaming: Any) -> Any:
        options = self._post_options(envelope, bool(streaming))
        body = envelope.sent.body
        return await settled(
            self._sdk.post(envelope.path, cast_to=object, content=body, options=options, **streaming)
        )

    async def open(self, envelope: Envelope) -> Chunks:
        kind = self._package.AsyncStream if self._is_async else self._package.Stream
        stream = await self._post(envelope, stream=True, stream_cls=kind[object])
        return Chunks(aiter(stream) if self._is_async else iter(stream), stream.response, stream.close)


class OpenAIClient(_PostClient):
    package = "openai"
    formats = ("openai-chat", "openai-responses")

    def _route(self, format: str, fields: Json, streamed: bool) -> tuple[str, Json, Json]:
        fields, headers = self._body_fields(fields, streamed), dict(self._options.get("extra_headers") or {})
        if format == "openai-responses":
            return "/responses", headers, fields
        # A stream reports its usage only when asked to. Mistral's always does, and refuses the field.
        asks = streamed and not self._sdk.base_url.host.endswith(".mistral.ai")
        if asks and fields.setdefault("stream_options", {"include_usage": True}) is None:
            del fields["stream_options"]
        is_azure = isinstance(self._sdk, self._package.AzureOpenAI | self._package.AsyncAzureOpenAI)
        if is_azure and "/deployments" not in self._sdk.base_url.path:
            return f"/deployments/{quote(model_in(fields), safe='')}/chat/completions", headers, fields
        return "/chat/completions", headers, fields

    def _post_options(self, envelope: Envelope, streamed: bool) -> Json:
        # As in `create`, only the API key is offered, and never an admin key.
        return super()._post_options(envelope, streamed) | {"security": {"bearer_auth": True}}


class AnthropicClient(_PostClient):
    package = "anthropic"
    formats = ("anthropic",)
    option_names = (*_PostClient.option_names, "betas", "user_profile_id", "workspace_id")

    def __init__(self, sdk: Any, options: Json, *, is_async: bool) -> None:
        super().__init__(sdk, options, is_async=is_async)
        if getattr(sdk, "_middleware", None):
            raise InvalidOptions(
                "the client has middleware, which cannot read or change a request that is sent as bytes; "
                "use `call` with `messages.create`"
            )

    def _route(self, format: str, fields: Json, streamed: bool) -> tuple[str, Json, Json]:
        given, fields = self._options, self._body_fields(fields, streamed)
        named = {
            "anthropic-beta": ",".join(given.get("betas") or ()),
            "anthropic-user-profile-id": given.get("user_profile_id"),
            "anthropic-workspace-id": given.get("workspace_id"),
        }
        headers = {name: value for name, value in named.items() if value} | dict(
            given.get("extra_headers") or {}
        )
        path = "/v1/messages?beta=true" if given.get("betas") else "/v1/messages"
        if not any(
            word in kind.__name__ for kind in type(self._sdk).__mro__ for word in ("Bedrock", "Vertex")
        ):
            return path, headers, fields
        # These clients move fields between the body, the path and the headers. Their own rules are run on
        # the fields alone, and have nothing left to do when the bytes pass.
        model_in(fields)
        options = import_module("anthropic._models").FinalRequestOptions.construct(
            method="post", url=path, headers=headers, json_data=fields
        )
        moved = drive(settled(self._sdk._prepare_options(options)))
        return moved.url, dict(moved.headers), moved.json_data

    def _post_options(self, envelope: Envelope, streamed: bool) -> Json:
        options, fields = super()._post_options(envelope, streamed), envelope.sent.written.fields
        is_default = "timeout" not in options and self._sdk.timeout == self._package.DEFAULT_TIMEOUT
        if is_default and not streamed and isinstance(fields.get("max_tokens"), int):
            # As `create` does, this refuses a reply that would take too long unless it streams.
            limit = import_module("anthropic._constants").MODEL_NONSTREAMING_TOKENS.get(fields.get("model"))
            options["timeout"] = self._sdk._calculate_nonstreaming_timeout(fields["max_tokens"], limit)
        return options
