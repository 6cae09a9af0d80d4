"""What a transcript is made of."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from turnlog.errors import InvalidOptions, shown
from turnlog.formats.citations import Citation
from turnlog.log.events import Failure, Status, Usage


class TranscriptPart(Struct, kw_only=True):
    """One thing that the person sees."""

    id: str
    kind: str  # text, thinking, tool, file, compaction or other
    role: str
    position: int
    status: Status | Literal["queued"] = "complete"
    text: str = ""  # of a tool, its result; of a compaction, its summary
    message_id: str | None = None  # what `exclude`, `pin` and `redact` take
    reply_id: str | None = None  # the call that made it: the same while it streams and once it has settled
    stop_reason: str | None = None  # why that call's reply ended, in the provider's words
    error: Failure | None = None
    progress: float | None = None
    name: str | None = None  # of a tool or a file
    call_id: str | None = None  # of a tool call
    pending_id: str | None = None  # of a tool call that its turn paused for: what `turn.tool` takes
    arguments: str | None = None  # of a tool call, as JSON text
    result_id: str | None = None  # of a tool call: the message that answers it
    media_type: str | None = None
    url: str | None = None
    excluded: bool = False
    redacted: bool = False
    conversation: str | None = None  # of a tool call: the id of its sub-agent's conversation
    annotations: dict[str, Any] = {}  # of its message, and of a tool call's result
    metadata: dict[str, Any] = {}  # likewise
    citations: list[Citation] = []


class TranscriptTurn(Struct, kw_only=True):
    """A request and all that answered it."""

    id: str
    position: int
    end: int  # its last event. Of an alternative: where its branch was last left, for `chat.rewind`
    started: datetime
    ended: datetime | None = None
    status: Status = "complete"
    paused: bool = False
    parts: list[TranscriptPart] = field(default_factory=list)
    usage: Usage = Usage()
    model_calls: int = 0
    error: Failure | None = None
    alternatives: list["TranscriptTurn"] = field(default_factory=list)
    conversations: list[str] = []  # the ids of the sub-agents' conversations that belong to no tool
    annotations: dict[str, Any] = {}

    @property
    def duration(self) -> float | None:
        """Seconds from start to end."""
        return (self.ended - self.started).total_seconds() if self.ended else None


class Transcript(Struct):
    """A page of turns, oldest first."""

    turns: list[TranscriptTurn]
    cursor: str  # for `follow`
    earlier: str | None = None  # `before=` for the page before this one, if there is one


# Of a call: its characters of text and of thinking, and its pieces of tool arguments. Of a turn or a
# compaction: a checksum of its progress, 1 if it was shown as interrupted, and 0.
Mark = tuple[int, int, int]


class Cursor(Struct, frozen=True):
    """What a reader has seen: the log up to `position`, and so much of each piece of running work."""

    position: int = 0
    seen: tuple[tuple[int, Mark], ...] = ()  # by the position of the work

    def __str__(self) -> str:
        marks = (f"{work}.{a}.{b}.{c}".removesuffix(".0") for work, (a, b, c) in self.seen)
        return "_".join([str(self.position), *marks])

    @staticmethod
    def parse(cursor: str | int) -> "Cursor":
        try:
            position, *calls = str(cursor).split("_")
            whole = (call.split(".") + ["0"] * (call.count(".") == 2) for call in calls)
            seen = [(int(work), (int(a), int(b), int(c))) for work, a, b, c in whole]
            if "-" not in str(cursor):
                return Cursor(int(position), tuple(seen))
        except (ValueError, RecursionError):
            pass
        raise InvalidOptions(f"{shown(cursor)} is not a cursor; take one from a transcript or an update")
