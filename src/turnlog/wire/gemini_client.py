"""The `google-genai` client. No public method of it takes a body, so this uses the layer below them."""

from importlib import import_module
from typing import Any

from turnlog import values
from turnlog.engine.sender import Envelope
from turnlog.errors import InvalidOptions
from turnlog.values import Json
from turnlog.wire.client import Chunks, Client, model_in


class GeminiClient(Client):
    formats = ("gemini",)
    option_names = ("http_options",)

    def __init__(self, sdk: Any, options: Json, *, is_async: bool) -> None:
        super().__init__(sdk._api_client, options, is_async=is_async)  # `client` and `client.aio` share it
        self._http_options = options.get("http_options")

    @property
    def address(self) -> str:
        return str(self._sdk._http_options.base_url)

    def _route(self, format: str, fields: Json, streamed: bool) -> tuple[str, Json, Json]:
        if "config" in fields:
            raise InvalidOptions(
                "`config` is the SDK's own argument; give the REST fields, such as `generationConfig`"
            )
        model = import_module("google.genai._transformers").t_model(self._sdk, model_in(fields))
        del fields["model"]
        path = f"{model}:streamGenerateContent?alt=sse" if streamed else f"{model}:generateContent"
        # This adds the client's `extra_body`, in place.
        return path, {}, self._sdk._build_request("post", path, values.copy(fields), self._http_options).data

    async def _respond(self, envelope: Envelope, streamed: bool) -> Any:
        api = self._sdk
        request = api._build_request("post", envelope.path, {}, self._http_options)
        request.data = envelope.sent.body
        if self._is_async:
            return await api._async_request(request, self._http_options, streamed)
        is_oauth = api.vertexai and (api.project or api.location) and not api.api_key
        return type(api)._request(
            _Authorized(api) if is_oauth else api, request, self._http_options, streamed
        )

    async def _post(self, envelope: Envelope) -> object:
        return (await self._respond(envelope, False)).json

    async def open(self, envelope: Envelope) -> Chunks:
        return _GeminiChunks(await self._respond(envelope, True), is_async=self._is_async)


class _GeminiChunks(Chunks):
    def __init__(self, wrapper: Any, *, is_async: bool) -> None:
        self._wrapper, response = wrapper, wrapper.response_stream
        close = (
            getattr(response, "aclose", response.close) if is_async else response.close
        )  # httpx or aiohttp
        super().__init__(wrapper.async_segments() if is_async else wrapper.segments(), response, close)

    async def next(self) -> Json | None:
        chunk = await super().next()
        if isinstance(chunk, dict) and isinstance(error := chunk.get("error"), dict) and error.get("code"):
            import_module("google.genai.errors").APIError.raise_error(error["code"], chunk, self._wrapper)
        return chunk


class _Authorized:
    """A synchronous Vertex client, seen without its project.

    Where it has one, the SDK adds a token and then encodes the body as JSON even if it is bytes. So the token
    is added here, for each attempt, and the SDK does all the rest.
    """

    project = location = None
    _api: Any

    def __init__(self, api: Any) -> None:
        vars(self)["_api"] = api

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._api, name, value)

    def _request_once(self, request: Any, stream: bool = False) -> Any:
        api = self._api
        request.headers["Authorization"] = f"Bearer {api._access_token()}"
        if api._credentials and api._credentials.quota_project_id:
            request.headers["x-goog-user-project"] = api._credentials.quota_project_id
        return type(api)._request_once(self, request, stream)
