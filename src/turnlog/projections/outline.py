"""A log's headers without its bodies, for the audits that look across all of it."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from turnlog.errors import TurnlogError
from turnlog.log.events import Header, MessageHeader, RedactHeader, RewindHeader, Span, manifest_of
from turnlog.log.messages import Message
from turnlog.log.spans import Source, forwards

_PREVIEW = 200


class EventRef(Struct, frozen=True):
    """The event that decided something."""

    id: str
    position: int
    kind: str
    strategy: str | None = None  # of a compaction

    @staticmethod
    def of(header: Header) -> "EventRef":
        return EventRef(header.id, header.seq, header.kind, getattr(header, "strategy", None))


class Glimpse(Struct, frozen=True):
    """A message, in short."""

    id: str
    position: int
    role: str
    text: str  # how it begins

    @staticmethod
    def of(message: Message) -> "Glimpse":
        return Glimpse(message.header.id, message.position, message.role, preview(message))


def preview(message: Message) -> str:
    try:
        parts = message.parts
    except TurnlogError:  # a caller's `edit=` may put anything into a request
        return message.wire[:_PREVIEW].decode(errors="ignore")
    shown = []
    for part in parts:
        text = part.text[:_PREVIEW]
        if part.kind == "tool_call":
            shown.append(f"{part.name}({text})")
        else:
            shown.append(text if part.kind in ("text", "tool_result") else f"[{part.kind}]")
    return " ".join(shown)[:_PREVIEW]


class Outline:
    def __init__(self, source: Source, at: int) -> None:
        self.headers = [record.header for record in forwards(source, 1, at)]
        self.erasers = {p: h for h in self.headers if type(h) is RedactHeader for p in h.erased}

    def __getitem__(self, position: int) -> Header:
        return self.headers[position - 1]

    def covered(self, spans: Iterable[Span]) -> list[int]:
        """The positions that these spans list, in their order."""
        return [
            header.seq
            for first, last in spans
            for header in self.headers[first - 1 : last]
            if type(header) is type(self[first])
        ]

    def context(self, at: int) -> list[int]:
        later: list[int] = []
        for position in range(at, 0, -1):
            if manifest := manifest_of(self[position]):
                return self.covered(manifest.spans) + later[::-1]
            if type(self[position]) is MessageHeader:
                later.append(position)
        return later[::-1]

    def branch(self, at: int) -> Iterator[Header]:
        """The branch that was live at `at`, newest event first."""
        while at > 0:
            yield (header := self[at])
            at = header.to if type(header) is RewindHeader else at - 1

    def applier(self, position: int) -> Header:
        """The event that put a derived message into the context."""
        return next(h for p in range(position, len(self.headers) + 1) if manifest_of(h := self[p]))

    def is_erased(self, position: int, at: int) -> bool:
        return position in self.erasers and self.erasers[position].seq <= at
