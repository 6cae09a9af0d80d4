"""What the formats of agent frameworks share. A framework, not a provider, takes their requests."""

from abc import abstractmethod
from collections.abc import Sequence

from turnlog.formats.base import Assembler, Format, Rendering, Reply
from turnlog.formats.blocks import objects
from turnlog.log.events import Delta
from turnlog.values import Json


class FrameworkFormat(Format):
    history_field = "messages"
    max_id_length = 256  # the framework fits ids to its provider

    def request(self, rendering: Rendering, fields: Json) -> Json:
        return dict(fields)

    def reply(self, response: Json) -> Reply:
        """One message, or `{"messages": […]}` where a reply is several."""
        bodies = objects(response["messages"], "`messages`") if "messages" in response else [response]
        return self.read_reply(bodies)

    @abstractmethod
    def read_reply(self, bodies: list[Json]) -> Reply: ...

    def assembler(self) -> Assembler:
        return _Pieces(self)


class _Pieces(Assembler):
    """Each chunk is a piece of a message. The framework joins them, and its result is given to `complete`."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._calls: list[str] = []

    def feed(self, chunk: Json) -> Sequence[Delta]:
        deltas = []
        for part in self._format.read(chunk)[1]:
            if part.kind == "tool_call":
                if part.call_key not in self._calls:
                    self._calls.append(part.call_key)
                deltas.append(Delta(2 + self._calls.index(part.call_key), "tool", part.text, part.name))
            elif part.kind == "text" or part.kind == "thinking":
                deltas.append(Delta(int(part.kind == "text"), part.kind, part.text))
        return deltas

    def reply(self) -> None:
        return None
