"""The lines of an export. Each is a JSON object whose `turnlog` field says what it is."""

from msgspec import Raw, Struct


class BaseLine(Struct, tag_field="turnlog", omit_defaults=True, gc=False):
    pass


class StartLine(BaseLine, tag="export"):
    """The first line of an export."""

    version: int


class EventLine(BaseLine, tag="event"):
    """One event. Header and body are the bytes that were hashed; an erased one has no salt or body."""

    conversation: str
    header: Raw
    hash: str
    salt: bytes | None = None
    body: Raw = Raw()


class DamageLine(BaseLine, tag="damage"):
    """The store was damaged here. What could still be read follows."""

    conversation: str
    position: int
    problem: str


class HeadLine(BaseLine, tag="head"):
    """The last line of one conversation."""

    conversation: str
    position: int
    hash: str


class EndLine(BaseLine, tag="end"):
    """The last line of an export, without which it counts as cut off."""

    conversations: int


Line = StartLine | EventLine | DamageLine | HeadLine | EndLine
