"""Short references to events and messages, as the audits show them."""

from msgspec import Struct

from turnlog.errors import TurnlogError
from turnlog.log.events import Header
from turnlog.log.messages import Message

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
