"""What a format module provides, and the plain data that it exchanges with the store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from msgspec import Struct

from turnlog import tokens, values
from turnlog.formats.blocks import figures, invalid, label
from turnlog.formats.profiles import PROFILES, Profile
from turnlog.formats.shapes import Unchecked
from turnlog.log.events import Delta, Failure, MessageHeader, Role, Usage
from turnlog.log.messages import Flag, Message, Part
from turnlog.values import Json

Note = Callable[[str, str], None]  # records a repair of the current message, given its kind and detail


class Reply(Struct, frozen=True):
    """What a response or a finished stream holds."""

    bodies: list[Json]
    usage: Usage | None = None
    stop_reason: str | None = None
    error: Failure | None = None  # the provider answered with a failure: PROVIDER_ERROR or CONTEXT_OVERFLOW
    model: str | None = None
    response_id: str | None = None
    raw_usage: Json | None = None
    window_tokens: int | None = None  # see `CallHeader.window_tokens`
    metadata: Json | None = None  # what belongs to its message, and may not be sent back

    def header_fields(self) -> dict[str, Any]:
        """What the call's final event keeps of it. No redaction erases these."""
        return {
            "usage": self.usage,
            "stop_reason": label(self.stop_reason),
            "model": label(self.model),
            "response_id": label(self.response_id),
            "raw_usage": figures(self.raw_usage),
            "window_tokens": self.window_tokens,
        }


class Repair(Struct, frozen=True):
    """One way in which a request differs from the stored messages, so that the provider accepts it."""

    kind: str
    message_id: str | None
    detail: str

    @staticmethod
    def of(message: Message, kind: str, detail: str) -> "Repair":
        return Repair(kind, origins(message)[0].id, detail)


class Rendering(Struct, frozen=True):
    """A history as one format takes it."""

    # A message that needs no change is here as the same object; any other is new and has `sources`.
    items: list[Message]
    system: list[Message]  # the messages that this format wants in its system field, not in its history
    repairs: list[Repair]
    holds_prompt: bool = False  # the call's `system=` is already in the first item


class CallScope(Struct, frozen=True):
    """What one call brings to the history that is rendered for it."""

    fields: Json = {}
    profile: Profile | None = None
    extra: Sequence[Message] = ()  # they follow the history, in this request alone


# For a history that a host sends itself, to which turnlog adds nothing.
AS_STORED = CallScope(profile=PROFILES["openai"])


class RenderScope(Struct):
    """What surrounds the exchange that is being rendered, for rules that look beyond one message."""

    before: Sequence[Message]  # the items rendered so far
    history: Sequence[Message]  # as it is stored
    end: int  # the index in `history` just after the exchange
    prefix_changed_at: int
    repairs: list[Repair]
    provisional: bool = False  # set by a rule whose outcome a later message may change

    @property
    def after(self) -> Message | None:
        return self.history[self.end] if self.end < len(self.history) else None

    def note(self, message: Message, kind: str, detail: str) -> None:
        self.repairs.append(Repair.of(message, kind, detail))


def origins(message: Message) -> tuple[Message, ...]:
    """The sources of a message that is derived and not yet stored, or else the message itself."""
    return (message,) if message.header.seq or not message.sources else message.sources


def identity(place: int, item: Message) -> tuple[object, ...]:
    """A value that is equal for two renderings of the same item."""
    return place, item.wire, *[origin.header.seq or -id(origin) for origin in origins(item)]


class Assembler(ABC):
    """Joins the chunks of one stream."""

    @abstractmethod
    def feed(self, chunk: Json) -> Sequence[Delta]:
        """Take a chunk and return the text that it adds."""

    @abstractmethod
    def reply(self) -> Reply | None:
        """The whole reply, or `None` while the last chunk has not come."""


class Format(ABC):
    """How one provider writes messages, requests and replies. No method changes a body that it is given."""

    name: ClassVar[str]
    history_field: ClassVar[str]
    system_fields: ClassVar[tuple[str, ...]] = ("system",)  # the request fields that hold a system prompt

    multi_message_replies: ClassVar[bool] = False  # neighbouring assistant messages are one model step
    splits_results: ClassVar[bool] = True  # a step's results may come in several messages
    needs_unique_ids: ClassVar[bool] = False  # a call id may not be used twice in one request
    signs_prefix: ClassVar[bool] = False  # thinking is valid only while `keeps_prefix` holds
    needs_user_last: ClassVar[bool] = False  # a request may not end with an assistant message
    takes_cache_marks: ClassVar[bool] = False
    files_in_results: ClassVar[bool] = False
    text_only_results: ClassVar[bool] = False  # even a result in this format may hold no file
    max_id_length: ClassVar[int | None] = 64  # `None`: calls pair by name, and any id will do
    private_fields: ClassVar[tuple[str, ...]] = ()  # fields of a body or a block that no other format has

    # Messages

    def parse(self, value: object, *, checked: bool = True) -> Message:
        """An unstored message from a dict or an SDK object."""
        wire, body = values.freeze(value)
        if type(body) is not dict:
            raise invalid("a message", body, "an object with a role and content")
        if checked and type(value) is not Unchecked:
            self.check(body)
        role, parts, flags = self.read(body)
        calls: tuple[str, ...] = ()
        results: tuple[str, ...] = ()
        rough = 0
        if len(parts) != 1 or parts[0].kind != "text":
            rough = tokens.estimate_rough(parts)
            calls = tuple([part.call_key for part in parts if part.kind == "tool_call"])
            results = tuple([part.call_key for part in parts if part.kind == "tool_result"])
            if len(calls) > 1 and self.max_id_length and len(set(calls)) < len(calls):
                flags |= Flag.IRREGULAR
        size = tokens.estimate_parts(parts)
        header = MessageHeader(
            role=role,
            format=self.name,
            tokens=size,
            rough_tokens=rough,
            calls=calls,
            results=results,
            flags=flags,
        )
        return Message(header, wire, None, (), body, parts)

    def check(self, body: Json) -> None:
        """Raises INVALID_MESSAGE for a message or a response in another format's shape."""
        return None

    def check_output(self, output: Any) -> None:
        """Raises INVALID_MESSAGE for a tool's output that is another format's content blocks."""
        return None

    @abstractmethod
    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        """A body's role, parts and `Flag` bits. Raises INVALID_MESSAGE for what is not a message."""

    @abstractmethod
    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        """The bodies that hold these parts: text, calls, results, and the files that it `takes`."""

    @abstractmethod
    def takes(self, file: Part) -> bool:
        """Whether a user message can hold this file of another format."""

    @abstractmethod
    def result(self, call: Part, output: Any, error: bool) -> Json:
        """The body that answers a call with text, a JSON value, or this format's content blocks."""

    @abstractmethod
    def select(self, body: Json, indices: Sequence[int]) -> Json:
        """The body with only these of its parts, of which there is at least one."""

    @abstractmethod
    def without_files(self, body: Json, index: int) -> Json:
        """The body with no files in the result that is its part `index`."""

    @abstractmethod
    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        """The body with the text of each tool result changed."""

    @abstractmethod
    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        """The body with these ids on its calls, or on its results, in order."""

    # Rendering

    def mend(self, body: Json, note: Note) -> Json | None:
        """Repair an `IRREGULAR` body. Return the same object if it is fine, or `None` to leave it out."""
        return body

    def goes_in_system_field(self, message: Message) -> bool:
        """Whether this system message, when it leads the history, belongs in the system field."""
        return False

    def arrange(self, exchange: list[Message], scope: RenderScope) -> list[Message]:
        """Apply the rules that span messages to a paired exchange, which is already in this format."""
        return exchange

    def replaces_earlier(self, message: Message) -> bool:
        """Whether this compaction of the provider's must be sent first, in place of all before it."""
        return False

    # Requests and replies

    @abstractmethod
    def request(self, rendering: Rendering, fields: Json) -> Json:
        """The request without its history: `fields`, with `system` and `rendering.system` in their place.

        Where the system prompt is a message, it is returned as a list under `history_field`, and the
        history follows it.
        """

    def history(self, request: Json) -> list[Any]:
        """A request's messages, led by its system prompt where that is a field of its own."""
        return list(request[self.history_field])

    @abstractmethod
    def reply(self, response: Json) -> Reply:
        """Read a whole response, or just its message."""

    @abstractmethod
    def assembler(self) -> Assembler: ...

    def as_reply(self, messages: list[Message]) -> list[Message]:
        """The messages as they are stored when together they make up one reply."""
        return messages

    def is_partial(self, request: Json) -> bool:
        """Whether the request depends on history that the provider holds."""
        return False

    def keeps_prefix(self, earlier: Json, later: Json) -> bool:
        """Whether thinking that was signed in reply to `earlier` is still valid inside `later`."""
        return True
