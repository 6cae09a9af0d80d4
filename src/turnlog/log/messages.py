"""Messages in the provider's own format, and the neutral view that is derived from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, cast

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from turnlog import values
from turnlog.errors import TurnlogError, shown
from turnlog.log import format_table
from turnlog.log.events import MessageHeader, Role, Stamp
from turnlog.log.format_table import FormatName
from turnlog.values import Json


class Flag:
    """Bits of `MessageHeader.flags`, which let projections pass over a body without reading it."""

    IRREGULAR = 1  # it may need a repair even in its own format
    BOUND = 2  # it holds thinking that is signed against all that came before it
    COMPACTION = 4  # it holds a provider's own compaction
    LINKED = 8  # it has a provider's id, which is refused without the reasoning that came just before it
    LEADING = 16  # it is reasoning, which is refused without the item that came just after it
    ERASED = 32  # it is the placeholder of a redacted message
    OPAQUE = 64  # it is sent back as it is and not read, whatever it looks like
    WITHHELD = 128  # its reply ended in a way that lets none of its calls run


class Part(Struct, frozen=True, omit_defaults=True):
    """One block of a message, whatever its format."""

    kind: Literal["text", "thinking", "tool_call", "tool_result", "file", "compaction", "other"]
    text: str = ""  # of a call, its arguments as JSON text; of a result, all its text
    id: str | None = None  # of a tool call, on the call and on its result; of a file, OpenAI's file id
    name: str | None = None  # of a tool or a file; of an `other` part, the provider's type
    error: bool = False  # a result that reports a failure, or a call whose arguments were cut off
    media_type: str | None = None
    data: str | None = None  # base64
    url: str | None = None
    files: tuple["Part", ...] = ()  # inside a result
    type: str | None = None  # the provider's type, of a call that is not a plain function call
    ongoing: bool = False  # a call or an interim result after which the model goes on while the tool runs
    echoed: str | None = None  # the fields of a call that its result must repeat, as JSON text

    @property
    def call_key(self) -> str:
        """What pairs a call with its result: its id, or its tool's name if it has no id."""
        return (self.name or "") if self.id is None else self.id

    @property
    def arguments(self) -> Json:
        """A call's arguments: none, where they were cut off."""
        arguments: Json = {} if self.error or not self.text.strip() else values.decode(self.text)
        return arguments


class _Reader(Protocol):
    """All that a message needs of its format."""

    def parse(self, value: object) -> "Message": ...

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]: ...


_reader: Callable[[str], _Reader] = format_table.load


class Message(Struct, frozen=True, eq=False, gc=False):
    """An immutable message. Make one with `user`, `assistant`, `system` or `of`."""

    header: MessageHeader
    wire: bytes  # the body as it is stored
    wire_metadata: bytes | None = None
    sources: tuple["Message", ...] = ()  # of a message that is derived and not yet stored
    _value: Any = None
    _parts: tuple[Part, ...] | None = None

    @staticmethod
    def of(
        body: "MessageLike",
        format: FormatName = "openai-chat",
        *,
        stamp: Stamp | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Message":
        """A message from a provider's dict or SDK object. `metadata` is stored and never sent."""
        message = body if isinstance(body, Message) else _reader(format).parse(body)
        extra = values.freeze(metadata, "the metadata")[0] if metadata else None
        if extra and not extra.startswith(b"{"):
            raise TurnlogError("INVALID_MESSAGE", f"the metadata is {shown(metadata)}, and must be a dict")
        return replace(message, header=replace(message.header, stamp=stamp), wire_metadata=extra)

    @staticmethod
    def user(
        text: str, *, stamp: Stamp | None = None, metadata: Mapping[str, Any] | None = None
    ) -> "Message":
        return Message.of({"role": "user", "content": text}, stamp=stamp, metadata=metadata)

    @staticmethod
    def assistant(
        text: str, *, stamp: Stamp | None = None, metadata: Mapping[str, Any] | None = None
    ) -> "Message":
        return Message.of({"role": "assistant", "content": text}, stamp=stamp, metadata=metadata)

    @staticmethod
    def system(text: str, *, metadata: Mapping[str, Any] | None = None) -> "Message":
        return Message.of({"role": "system", "content": text}, metadata=metadata)

    @property
    def id(self) -> str:
        """Empty until the message is stored."""
        return self.header.id

    @property
    def position(self) -> int:
        """0 until the message is stored."""
        return self.header.seq

    @property
    def role(self) -> Role:
        """The neutral role: a message that holds tool results and nothing else is `tool` in every format."""
        return self.header.role

    @property
    def format(self) -> FormatName:
        return cast("FormatName", self.header.format)

    @property
    def stamp(self) -> Stamp | None:
        return self.header.stamp

    @property
    def body(self) -> Json:
        """The provider's JSON, as a copy that is the caller's own."""
        try:
            body: Json = values.decode(self.wire)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise TurnlogError(
                "STORE_DAMAGED",
                f"message {self.id} cannot be read ({error}); `turnlog verify` lists the damage",
            ) from None
        return body

    @property
    def metadata(self) -> Json:
        metadata: Json = values.decode(self.wire_metadata or b"{}")
        return metadata

    @property
    def parts(self) -> tuple[Part, ...]:
        parts = self._parts
        if parts is None:
            if self.header.flags & Flag.OPAQUE:
                parts = (Part("other", self.wire.decode(), name=str(body_of(self).get("type", "item"))),)
            else:
                parts = _reader(self.format).read(body_of(self))[1]
            force_setattr(self, "_parts", parts)
        return parts

    @property
    def text(self) -> str:
        """The text of its text parts and tool results."""
        return "".join(part.text for part in self.parts if part.kind in ("text", "tool_result"))

    def derived_from(self, *sources: "Message", stamp: Stamp | None = None) -> "Message":
        """This message, naming what it was made from, so that a redaction erases it only when it must."""
        return replace(self, header=replace(self.header, stamp=stamp or self.stamp), sources=sources)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message):
            return NotImplemented
        same_body = self.wire == other.wire or self.body == other.body
        return same_body and (self.format, self.stamp) == (other.format, other.stamp)

    def __hash__(self) -> int:
        return hash((self.format, self.role, self.header.tokens))

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, role={self.role!r}, format={self.format!r}, text={self.text[:60]!r})"


class SdkObject(Protocol):
    """A pydantic model, as the providers' SDKs give them."""

    @property
    def model_dump(self) -> Callable[..., Any]: ...


MessageLike = Message | Mapping[str, object] | SdkObject
Messages = MessageLike | Iterable[MessageLike]

_decode_lines = msgspec.json.Decoder().decode_lines
_AT_ONCE = 128  # bodies to a decode: few calls, and a buffer small enough to be used again


def fresh_bodies(messages: Sequence[Message]) -> list[Json]:
    """The bodies, decoded anew."""
    wires = [message.wire for message in messages]
    bodies: list[Json] = []
    try:
        for start in range(0, len(wires), _AT_ONCE):
            bodies += _decode_lines(b"\n".join(wires[start : start + _AT_ONCE]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    return bodies if len(bodies) == len(wires) else [message.body for message in messages]  # names the damage


def body_of(message: Message) -> Json:
    """The decoded body, which the message keeps: do not change it."""
    body: Json = message._value or shared_bodies((message,))[0]
    return body


def shared_bodies(messages: Sequence[Message]) -> list[Json]:
    """The decoded bodies, which the messages keep: read them, and copy them before they go to a caller."""
    if missing := [message for message in messages if message._value is None]:
        for message, body in zip(missing, fresh_bodies(missing), strict=True):
            force_setattr(message, "_value", body)
    return [message._value for message in messages]
