"""Messages as a summariser reads them: quoted word for word, inside a fence that they cannot close."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from msgspec import Struct

from turnlog.compaction.contract import Quote
from turnlog.log.messages import Message, Part
from turnlog.tokens import estimate_text

Segment = str | Quote

_LABEL_TOKENS = 6
_LONGEST_NAME = 200
_LONGEST_OTHER = 1000
_MARKS = re.compile(r"k([0-9]+)", re.IGNORECASE)


class Entry(Struct, frozen=True):
    """One part of a message: who or what it is from, and its text."""

    label: str
    segments: tuple[Segment, ...]

    @property
    def text(self) -> str:
        return "".join([part if isinstance(part, str) else part.text for part in self.segments])

    @property
    def tokens(self) -> int:
        return _LABEL_TOKENS + estimate_text(self.text)


def entries(messages: Sequence[Message], *, room: int, result_chars: int | None) -> Iterator[Entry]:
    """What is worth summarising in these messages, with no entry much over `room` tokens."""
    for message in messages:
        for part in message.parts:
            if part.kind in ("text", "compaction") and part.text.strip():
                yield Entry(message.role, _clipped(message, part.text, room))
            elif part.kind == "tool_call":
                yield Entry("tool call", (*_name(message, part), *_clipped(message, part.text, room)))
            elif part.kind == "tool_result":
                label = "tool error" if part.error else "tool result"
                yield Entry(label, (*_name(message, part), *_clipped(message, part.text, room, result_chars)))
                yield from (_placeholder(message, file) for file in part.files)
            elif part.kind == "file":
                yield _placeholder(message, part)
            elif part.kind == "other":  # such as the call or the result of a provider's own tool
                yield Entry(message.role, _clipped(message, part.text, room, _LONGEST_OTHER))


def fenced(blocks: dict[str, list[Entry]]) -> list[Segment]:
    """Each block between tags. Tags and labels carry a mark that none of the text holds."""
    taken = {number for block in blocks.values() for entry in block for number in _MARKS.findall(entry.text)}
    mark = next(f"k{number}" for number in count(1) if str(number) not in taken)
    segments: list[Segment] = [f"Only tags and labels that carry the mark {mark} are real.\n\n"]
    for name, block in blocks.items():
        if block:
            opening = f"<{name}-{mark}>"
            for entry in block:
                segments += f"{opening}\n[{mark} {entry.label}] ", *entry.segments
                opening = ""
            segments.append(f"\n</{name}-{mark}>\n\n")
    return segments


def _name(message: Message, part: Part) -> tuple[Segment, ...]:
    return (Quote(message, part.name[:_LONGEST_NAME]), ": ") if part.name else ()


def _placeholder(message: Message, file: Part) -> Entry:
    kind = (file.media_type or "").partition("/")[0]
    placeholder = f"[{kind if kind in ('image', 'audio', 'video') else 'file'}]"
    return Entry(message.role, (*_name(message, file), placeholder))


def _clipped(message: Message, text: str, room: int, chars: int | None = None) -> tuple[Segment, ...]:
    """The text, or only its start and end if it is too long. Requests and conclusions tend to be there."""
    size = estimate_text(text) if 3 * len(text) > room else room  # no character is three tokens
    keep = min(len(text) * room // max(size, room), chars or len(text))
    if keep == len(text):
        return (Quote(message, text),)
    head = keep if keep == chars else keep * 3 // 4
    gap = f"\n[… {len(text) - keep} characters left out …]\n"
    return Quote(message, text[:head]), gap, Quote(message, text[len(text) - keep + head :])
