"""The layouts that a file may have, and how one is recognised."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

import msgspec
from msgspec import Struct

from turnlog import TurnlogError, formats
from turnlog.errors import InvalidFile
from turnlog.importers import chatgpt, claude_ai, claude_code, codex, open_webui, plain, unsupported
from turnlog.importers.reading import Damage, decode, lines, values
from turnlog.importers.source import Found, Source

PLAIN, EXPORT = "messages", "turnlog"


class Layout(Struct, frozen=True):
    recognises: Callable[[Any], bool]  # given a file's first value
    read: Callable[[Source], Iterator[Found]]


# In the order in which they are tried.
LAYOUTS = {
    "chatgpt": Layout(chatgpt.recognises, chatgpt.read),
    "claude-ai": Layout(claude_ai.recognises, claude_ai.read),
    "open-webui": Layout(open_webui.recognises, open_webui.read),
    "codex": Layout(codex.recognises, codex.read),
    "claude-code": Layout(claude_code.recognises, claude_code.read),
    PLAIN: Layout(plain.recognises, plain.read),
}
FORMATS = (*LAYOUTS, EXPORT, *formats.NAMES)

_BY_LINE = ("claude-code", "codex", EXPORT)
_SAMPLE = 20  # values or lines that are looked at
_SUPPORTED = (
    'give {"messages": [...]}, a request body, a list of messages, a Claude Code or Codex log, '
    "or an export of ChatGPT, Claude.ai, Open WebUI or turnlog"
)
_ANY = msgspec.json.Decoder()


class Unknown(InvalidFile):
    """A file that holds no conversations. In a folder, it is skipped."""


def recognise(file: IO[bytes]) -> str:
    """A file's layout, from its first value or, as that may be damaged, from the next ones."""
    fault: TurnlogError = Unknown("INVALID_FILE", "it holds no conversations")
    holds_messages = False
    try:
        for value, _, in_array in islice(values(file), _SAMPLE):
            layout = _layout_of(value)
            if layout in _BY_LINE and (in_array or not _begins_with_a_line(file)):
                raise TurnlogError(
                    "INVALID_FILE",
                    f"a {layout} file must have one record a line, each ended by LF or CRLF; "
                    "import it as it was written",
                )
            if layout:
                return layout
            holds_messages = holds_messages or unsupported.holds_messages(value)
            fault = Unknown("INVALID_FILE", f"its layout is not known, or is not supported; {_SUPPORTED}")
    except Damage as damage:
        fault = damage
    for value in _whole_lines(file):
        if layout := _layout_of(value):
            return layout
    if holds_messages:
        raise TurnlogError(
            "INVALID_FILE", f"it holds messages, but its layout is not supported; {_SUPPORTED}"
        )
    raise fault


def _begins_with_a_line(file: IO[bytes]) -> bool:
    """Whether the first line is a whole record. In a log that was pretty-printed it is only a brace."""
    file.seek(0)
    first, ended, _ = file.read(4096).replace(b"\0", b"").lstrip().partition(b"\n")
    return b"}\r{" not in first and not (ended and first.rstrip().endswith(b"{"))


def _whole_lines(file: IO[bytes]) -> Iterable[Any]:
    for number, _, line in islice(lines(file), _SAMPLE):
        if line and line.startswith(b"{"):
            with suppress(Damage):
                yield decode(line, number, _ANY)


def _layout_of(value: Any) -> str | None:
    if isinstance(value, dict) and isinstance(value.get("turnlog"), str):
        return EXPORT
    if program := unsupported.writer(value):
        raise TurnlogError(
            "INVALID_FILE", f"it is a {program} log, whose layout is not supported; {_SUPPORTED}"
        )
    return next((name for name, layout in LAYOUTS.items() if layout.recognises(value)), None)
