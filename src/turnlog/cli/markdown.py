"""A transcript as Markdown in which stored text stays text: no link, image, heading or HTML comes of it."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from turnlog import TranscriptPart, TranscriptTurn
from turnlog.cli.terminal import one_line, safe
from turnlog.cli.wording import label, notes, part_text, tool_call_text, turn_facts

_INLINE = re.compile(r"[\\`*\[\]<>&#|~$]|(?<![^\W_])_|_(?![^\W_])")
_LEADING = re.compile(r"^(\d{0,9})([-+=.)])(?![^\s=-])")  # a list, a rule or an underlined heading
_FENCE = re.compile(r"```([\w+-]*)\s*")


def blocks(title: str, turns: Iterable[TranscriptTurn]) -> Iterator[str]:
    yield f"# {_inline(title)}"
    for turn in turns:
        status = "paused" if turn.paused else turn.status
        facts = [*turn_facts(turn), *([] if status == "complete" else [status]), turn.error]
        yield f"## Turn {_inline(turn.id)}"
        yield f"*{_inline(' · '.join(map(str, filter(None, facts))))}*"
        for part in turn.parts:
            yield from _part(part)


def _part(part: TranscriptPart) -> Iterator[str]:
    note = notes(part)
    yield f"**{label(part).capitalize()}**" + (f" ({_inline(note)})" if note else "")
    if part.kind == "tool":
        yield from (_fenced(safe(text)) for text in (tool_call_text(part), part_text(part)) if text)
    else:
        yield from _prose(safe(part_text(part)))


def _prose(text: str) -> Iterator[str]:
    """Paragraphs are escaped, and code blocks are fenced anew, so that one left open swallows nothing."""
    lines = iter(text.split("\n"))
    plain: list[str] = []
    for line in lines:
        if fence := _FENCE.fullmatch(line):
            yield from _paragraphs(plain)
            plain, code = [], []
            while (inside := next(lines, "```")).rstrip() != "```":
                code.append(inside)
            yield _fenced("\n".join(code), fence[1])
        else:
            plain.append(line)
    yield from _paragraphs(plain)


def _paragraphs(lines: list[str]) -> Iterator[str]:
    for has_text, group in groupby(lines, key=lambda line: bool(line.strip())):
        if has_text:
            yield "  \n".join(map(_line, group))


def _line(line: str) -> str:
    text = line.strip()
    indent = "&nbsp;" * (len(line) - len(line.lstrip()))
    return indent + _LEADING.sub(r"\1\\\2", _INLINE.sub(r"\\\g<0>", text))


def _inline(text: str) -> str:
    return _INLINE.sub(r"\\\g<0>", one_line(text, 2_000))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
