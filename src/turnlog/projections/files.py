"""What a reading needs of a body's files, and finding one file by its part."""

from binascii import a2b_base64

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import TurnlogError
from turnlog.formats.blocks import base64_of
from turnlog.log.events import CallHeader, DerivedHeader, FieldsHeader, Header, MessageHeader, Record
from turnlog.log.messages import Part
from turnlog.projections.records import outcome_of
from turnlog.projections.stored import as_message


class File(Struct, frozen=True):
    """A file of a message. Its name and type are as the sender gave them, and so are not to be trusted."""

    data: bytes
    media_type: str | None
    name: str | None

    def __repr__(self) -> str:
        return f"File({len(self.data):,} bytes, media_type={self.media_type!r}, name={self.name!r})"


def shown_text(header: Header, skeleton: bytes) -> str:
    """All that a transcript, a list of calls or a search takes from a body.

    Base64 may be mere text, such as a tool's output. Its stub is then in this, and it has to be loaded.
    """
    if isinstance(header, DerivedHeader | FieldsHeader):
        return ""
    if isinstance(header, CallHeader):
        return repr(replace(outcome_of(Record(header, skeleton)), reply=msgspec.Raw()))
    if isinstance(header, MessageHeader):
        message = as_message(header, skeleton)
        return repr([message.wire_metadata, *(replace(part, data=None, files=()) for part in message.parts)])
    return skeleton.decode()


def file_part(header: Header, body: bytes, path: list[str]) -> Part | None:
    """The file at these numbers: that of a part, and then, if it is a tool's result, that of its file."""
    parts = as_message(header, body).parts if isinstance(header, MessageHeader) else ()
    part = None
    for number in path:
        part = {str(index): part for index, part in enumerate(parts)}.get(number)
        parts = part.files if part else ()
    return part if part and part.kind == "file" else None


def contents(part: Part, id: str) -> File:
    if not (part.data or part.text):
        raise TurnlogError("NOT_FOUND", f"the message only refers to the file {id!r}; see the part's `url`")
    try:
        letters = replace(part, data="".join((part.data or "").split()))
        data = a2b_base64(base64_of(letters), strict_mode=True) if part.data else part.text.encode()
    except ValueError:
        raise TurnlogError(
            "INVALID_MESSAGE", f"the file {id!r} is not base64; read its message from the history"
        ) from None
    return File(data, part.media_type, part.name)
