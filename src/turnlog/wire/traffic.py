"""Reading the HTTP traffic of a client: which requests go to a model, and the chunks of their replies."""

import json
import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from turnlog import formats, values
from turnlog.log import bodies
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Message
from turnlog.wire.credentials import withhold

# The end of each path that generates a reply. Bedrock and Vertex have the model in it, as Gemini has.
_PATHS: dict[FormatName, re.Pattern[str]] = {
    "openai-chat": re.compile(r"/chat/completions$"),
    "openai-responses": re.compile(r"/responses$"),
    "anthropic": re.compile(r"/v1/messages$|/models?/(.+)(?:/invoke[a-z-]*|:(?:r|streamR)awPredict)$"),
    "gemini": re.compile(r"([^/]+):(?:g|streamG)enerateContent$"),
}
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|sig|pass|credential|^code$", re.IGNORECASE)


class ModelRequest:
    """A request on its way to a model. Its headers are read only for what must never be stored."""

    def __init__(self, format: FormatName, model: str | None, body: bytes) -> None:
        self.format = formats.get(format)
        field = self.format.history_field
        self.parts: bodies.Parts | None = None
        try:  # the history stays as bytes, since most of it is as in the last request
            self.parts = _, raw, wires = bodies.take_apart(body, field)
            fields = values.decode(values.encode(raw))
        except ValueError:  # only Python's own decoder reads half of a surrogate pair
            self.parts, fields = None, dict(values.plain(json.loads(body)))
            wires = (
                list(map(values.encode, fields.pop(field))) if isinstance(fields.get(field), list) else None
            )
        self.fields, self.secrets = withhold(fields)
        self.history: list[bytes] = wires or []
        if isinstance(text := fields.get(field), str):
            self.history = [values.encode({"role": "user", "content": text})]
        if self.secrets:
            body = bodies.compact_body(
                [values.encode(self.fields)], None if wires is None else field, self.history
            )
            self.parts = bodies.take_apart(body, field)
        self.body, self.model = body, model or self.fields.get("model")

    def message(self, index: int) -> Message:
        return self.format.parse(values.decode(self.history[index]))

    @staticmethod
    def of(url: str, headers: Mapping[str, str], body: bytes) -> "ModelRequest | None":
        address = urlsplit(url)
        for format, path in _PATHS.items():
            if found := path.search(address.path):
                model = found[1] if found.lastindex else None
                try:
                    request = ModelRequest(format, model and unquote(model), body)
                except (TypeError, ValueError):
                    return None  # it is not a JSON object, so no model will get it
                named = [*headers.items(), *parse_qsl(address.query)]
                secrets = [
                    value.split()[-1] for name, value in named if _SECRET_NAME.search(name) and value.strip()
                ]
                request.secrets += [*secrets, address.query, address.password or ""]
                return request
        return None


class Observer(ABC):
    """What is told how a request fares. After `end`, nothing more counts."""

    @abstractmethod
    async def reply(self, response: object) -> None: ...

    @abstractmethod
    async def chunk(self, chunk: object) -> None: ...

    @abstractmethod
    async def end(self, error: BaseException | None = None) -> None:
        """The request has failed, its stream is over, or (with `GeneratorExit`) its reader has left."""


def decoded(data: bytes) -> object:
    """JSON as a value, and anything else as text."""
    with suppress(ValueError, RecursionError):
        return values.decode(data)
    with suppress(ValueError, RecursionError):  # only Python's own decoder reads half of a surrogate pair
        return values.plain(json.loads(data))
    return data.decode(errors="replace")


class Events:
    """The chunks of a stream of server-sent events."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, received: bytes) -> Iterator[object]:
        if self._after_return:  # a CRLF may be split between two reads
            received = received.removeprefix(b"\n")
        self._after_return = received.endswith(b"\r")
        for piece in received.splitlines(keepends=True):
            self._line.append(piece)
            if piece.endswith((b"\n", b"\r")):
                line, self._line = b"".join(self._line).rstrip(b"\r\n"), []
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif not line and self._data:
                    data, self._data = b"\n".join(self._data), []
                    yield decoded(data)


class Frames:
    """The chunks of Bedrock's binary stream. A frame begins with its own length and that of its headers."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, received: bytes) -> Iterator[object]:
        rest = self._rest
        rest += received
        while len(rest) >= (size := max(int.from_bytes(rest[:4]), 16)):
            payload = decoded(bytes(rest[12 + int.from_bytes(rest[4:8]) : size - 4]))
            del rest[:size]
            if isinstance(payload, dict) and "bytes" in payload:
                yield decoded(b64decode(payload["bytes"]))
            else:
                yield {"type": "error", "error": payload}
