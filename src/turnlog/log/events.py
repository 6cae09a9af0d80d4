"""The event model: each kind of header, and the bodies that are not messages.

An event is a header, which projections fold, and a body, which holds everything that a person, model or
tool wrote. The chain covers the header, and the header holds a salted digest of the body, so a body can
be erased while the chain still verifies. Events refer to each other by position.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

FORMAT_VERSION = 2
DEFAULT_FORMAT = "openai-chat"  # a header leaves a default out only if it is this very object
GENESIS = bytes(32)

Status = Literal["running", "complete", "error", "cancelled"]
Role = Literal["system", "user", "assistant", "tool"]
Trigger = Literal["before_turn", "before_call", "after_turn", "manual"]

# First and last position. A span covers the events between them that are of its first event's kind.
Span = tuple[int, int]
Spans = tuple[Span, ...]


class Stamp(Struct, frozen=True):
    """Marks a message as a compactor's output: the attempt's id, and what the message is."""

    id: str
    kind: str


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens as a provider reported them. The later counts are parts of the first two."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # input that was read from the cache
    cache_write_tokens: int = 0  # input that was written to the cache
    reasoning_tokens: int = 0  # output that was spent on thinking

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class Origin(Struct, frozen=True, omit_defaults=True):
    """Whose log this is. The first event carries it, so the conversation list can be rebuilt."""

    conversation: str
    owner: str | None = None
    ancestors: tuple[str, ...] = ()  # what it was forked from, oldest first
    parent: str | None = None  # of a sub-agent's conversation: the one that it works for


class Manifest(Struct, frozen=True, omit_defaults=True):
    """The whole context, and all else that a reader needs to start here and not at position 1."""

    spans: Spans
    count: int = 0  # messages in the log so far
    # Signed thinking from before this position is no longer sent, because what preceded it has changed.
    prefix_changed_at: int = field(default=0, name="stale_before")
    pinned: tuple[int, ...] = ()
    excluded: tuple[tuple[int, int], ...] = ()  # a message, and what stands in for it (0: nothing)
    replaced: tuple[tuple[int, int], ...] = ()  # the same, where front ends must not get the old text either
    dropped: Spans = ()  # left out for want of a summary, and owed to the next one
    windows: tuple[tuple[str, int], ...] = ()  # a model, and the context window that its refusal showed
    siblings: tuple[tuple[int, int], ...] = ()  # a turn that was switched back to, and an alternative to it
    carry: tuple[int, ...] = ()  # earlier events that still count: open work, the queue, the last call


class Receipt(Struct, frozen=True, omit_defaults=True):
    """A request as stored bytes. Its history is the first `keep` items of call `base`, then `spans`."""

    digest: str  # over the salted digests of the fields and the history, in order
    fields: tuple[int, ...] = ()  # events whose bodies are JSON objects, merged in order
    history: str | None = None  # the name of the field that holds the history
    spans: Spans = ()
    base: int = 0
    keep: int = 0
    rendered_from: int = 0
    partial: bool = False  # the provider holds more of the history than the request shows
    framework: str | None = None  # it was handed this, and built the provider's request from it
    quoted: bool = False  # the one field is a list of literal text and [position, start, end] byte slices
    spelled: bool = False  # the last field is a layout: the text between the values, as it was sent


class BaseHeader(Struct, tag_field="kind", omit_defaults=True, kw_only=True, gc=False):
    """What every header has. `seq`, `id`, `time` and `digest` are filled in as it is appended."""

    seq: int = 0
    id: str = ""  # shared by all the events of one piece of work; it begins with the first one's position
    time: int = 0  # microseconds since 1970, UTC
    status: Status = "complete"
    turn: int = 0  # the position of the explicit turn that this belongs to
    digest: str = ""  # empty where the event never had a body
    sources: Spans = ()  # the body is erased with any of these
    key: str | None = None
    origin: Origin | None = None

    @property
    def kind(self) -> str:
        return self.__struct_config__.tag  # type: ignore[return-value]


class MessageHeader(BaseHeader, tag="message"):
    """A message of the conversation. Its body is the provider's JSON."""

    n: int = 0  # 1 for the log's first message, and so on: it tells which messages are neighbours
    role: Role = "user"
    format: str = DEFAULT_FORMAT
    tokens: int = 0
    rough_tokens: int = 0  # those of `tokens` that a provider may not count: thinking, files, unread blocks
    calls: tuple[str, ...] = ()  # tool calls opened: the id, or the name where there is none
    results: tuple[str, ...] = ()  # tool calls answered
    flags: int = 0  # `messages.Flag` bits
    stamp: Stamp | None = None
    wrapped: bool = False  # the body is {"message": …, "metadata": …}
    work: int = 0  # the call or tool run that made it
    batch: int = 0  # with `key`: how many messages that append held
    usage: Usage | None = None  # of an imported reply, which has no call to hold it
    slot: int = 0  # of a result for a call with no id: which of the step's calls of that name, from 1
    mirrored: bool = False  # it came from the list of a program that keeps its own history
    ref: str | None = None  # what it is a copy of: a record of an imported file, or another message's id


class DerivedHeader(MessageHeader, tag="derived"):
    """A message made from others: a summary, a shortened result, a translation, an edited request item."""

    original: int = 0  # the message that it stands in for, where it is a shortened form of one
    edited: bool = False  # the caller wrote it into a request


class QueuedHeader(MessageHeader, tag="queued"):
    """A message that waits to join the context. The `message` event that delivers it has its id as `ref`."""

    appended: bool = False  # it waits only for the reply under way, and not for the next call


class FieldsHeader(BaseHeader, tag="fields"):
    """Fields of a request (system prompt, tools or parameters), stored once and then referred to."""

    edited: bool = False  # the caller wrote them over what was rendered


class WorkHeader(BaseHeader):
    """Work with a lifecycle. The body of a final event is an `Outcome`, where there is one."""

    start: int = 0  # on a final event: the position of the `running` one


class TurnHeader(WorkHeader, tag="turn"):
    inputs: int = 0  # how many of the messages that follow are its request
    reuses: tuple[int, ...] = ()  # a regeneration's request: the messages of the turn that it replaces
    replaces: str | None = None
    manifest: Manifest | None = None  # with `reuses`


class CallHeader(WorkHeader, tag="call"):
    format: str = DEFAULT_FORMAT
    receipt: Receipt | None = None  # on the `running` event
    purpose: Literal["reply", "side", "summary"] = "reply"
    job: str | None = None  # of a side call: what the app made it for, such as "title"
    parent: int = 0  # of a summary call: its compaction attempt
    system_tokens: int = 0
    tool_tokens: int = 0
    message_tokens: int = 0
    extra_tokens: int = 0  # what `extra=` and `edit=` added, which no later request will hold
    # Set when this request changed what precedes signed thinking. See `Manifest.prefix_changed_at`.
    prefix_changed_at: int = field(default=0, name="stale_before")
    usage: Usage | None = None
    stop_reason: str | None = None
    overflow: bool = False
    model: str | None = None  # the one asked for; on a final event, the one that served, if it was named
    response_id: str | None = None
    raw_usage: dict[str, Any] | None = None  # in the provider's own words
    # Where the provider ran a loop of its own, `usage` adds up all passes. This is the size of the context
    # after the last one, reply included, or 0 if the figures do not tell it.
    window_tokens: int | None = None


class AmendHeader(BaseHeader, tag="amend", kw_only=True):
    """The caller changed a call's request in place. The last of these is the receipt that counts."""

    call: int
    receipt: Receipt


class ToolHeader(WorkHeader, tag="tool"):
    call_id: str = ""
    slot: int = 0  # as on its result


class CompactionHeader(WorkHeader, tag="compaction"):
    trigger: Trigger = "manual"
    manifest: Manifest | None = None
    strategy: str | None = None
    tokens_before: int = 0
    tokens_after: int = 0
    fits: bool = True
    model_calls: int = 0
    usage: Usage | None = None
    setbacks: int = 0  # automatic attempts in a row that failed or gained nothing
    retry_at: int = 0  # no automatic attempt until the log holds this many messages
    ref: str | None = None


class PauseHeader(BaseHeader, tag="pause"):
    """The turn stays open with no owner."""


class ResumeHeader(BaseHeader, tag="resume"):
    """A paused turn has an owner again. This position fences every earlier owner."""


class RewindHeader(BaseHeader, tag="rewind"):
    """The live branch goes on from position `to`."""

    to: int = 0
    manifest: Manifest | None = None
    abandoned: tuple[int, ...] = ()  # where the turns begin that the next turn is an alternative to
    ref: str | None = None


class ExcludeHeader(BaseHeader, tag="exclude"):
    target: int = 0
    manifest: Manifest | None = None


class MirrorHeader(BaseHeader, tag="mirror"):
    """A program that keeps its own history has rewritten, trimmed or summarised it."""

    held: Spans | None = None  # the program's list, where it is not the context, as after a compaction
    targets: tuple[int, ...] = ()  # the messages that it has now replaced, taken back or restored
    manifest: Manifest | None = None


class PinHeader(BaseHeader, tag="pin"):
    target: int = 0
    pinned: bool = True


class RedactHeader(BaseHeader, tag="redact"):
    """The bodies at these positions were erased on purpose."""

    erased: tuple[int, ...] = ()
    manifest: Manifest | None = None


class UpdateHeader(BaseHeader, tag="update"):
    """Its body is the conversation's `Details`, whole."""

    ref: str | None = None  # the id of the update that it is a copy of
    keeps_place: bool = False  # it sets only labels, so the conversation keeps its place in the list


class ForkHeader(BaseHeader, tag="fork"):
    """All before this event is a copy of `parent`."""

    parent: str = ""


class NoteHeader(BaseHeader):
    """Something to show with an earlier message or turn, on whichever branch that is.

    The last note about a stretch of the log lists the others, so a page of the transcript finds its own.
    """

    target: int = 0
    others: tuple[int, ...] = ()  # the earlier notes about the stretch that still count
    continues: int = 0  # where that list grew too long: a note that counts, with all that it lists


class AnnotationHeader(NoteHeader, tag="annotation"):
    """Its body is all of its target's annotations."""

    ref: str | None = None  # the id of the first of the annotations that it has taken in


class ChildHeader(NoteHeader, tag="child"):
    """A sub-agent's conversation. Its target is its turn, or the message that holds its tool call."""

    conversation: str = ""
    call_id: str | None = None
    nth: int = 0  # how many of the message's calls with that key come before it
    work: int = 0  # the tool run


Header = (
    MessageHeader
    | DerivedHeader
    | QueuedHeader
    | FieldsHeader
    | TurnHeader
    | CallHeader
    | AmendHeader
    | ToolHeader
    | CompactionHeader
    | PauseHeader
    | ResumeHeader
    | RewindHeader
    | ExcludeHeader
    | MirrorHeader
    | PinHeader
    | RedactHeader
    | UpdateHeader
    | ForkHeader
    | AnnotationHeader
    | ChildHeader
)


class Record(Struct, gc=False):
    """An event as it is read. `body` is empty where there is none, or it was erased."""

    header: Header
    body: bytes = b""

    @property
    def erased(self) -> bool:
        return not self.body and bool(self.header.digest)


def manifest_of(header: Header) -> Manifest | None:
    return getattr(header, "manifest", None)


def position_of(id: object) -> int:
    """The position that an id begins with; 0 for what is not an id."""
    digits = id.partition("-")[0] if isinstance(id, str) else ""
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why work did not complete. `code` is a `TurnlogError` code, or the class of another exception."""

    code: str
    message: str = ""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code


class Delta(Struct, frozen=True, omit_defaults=True):
    """Streamed text. Deltas with one `index` belong to one block of the reply."""

    index: int
    kind: Literal["text", "thinking", "tool"]
    text: str
    name: str | None = None  # of the tool, on its first delta at least


class Outcome(Struct, frozen=True, omit_defaults=True):
    """The body of a final event."""

    error: Failure | None = None
    summary: str | None = None  # of a compaction, for the person
    options: dict[str, object] | None = None  # of a compactor
    unsent: tuple[Delta, ...] = ()  # what a cut stream left that no model may be sent
    reply: msgspec.Raw = msgspec.Raw()  # of a side call, which is in neither projection


class Details(Struct, frozen=True, omit_defaults=True):
    """The body of an update."""

    title: str | None = None
    data: object = None
    labels: dict[str, str] = {}
