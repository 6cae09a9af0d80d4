"""Text as search sees it. Both back ends index and match the terms made here, so their hits agree.

A word is a run of letters, digits and marks, without case or accents. In scripts that are written without
spaces there is no telling where words end, so a run of them is indexed by character and by pair, and a
query's run matches anywhere in the text.
"""

import json
import re
import unicodedata
from bisect import bisect_right
from itertools import accumulate
from operator import add

from turnlog import values
from turnlog.log.messages import Message

_MAX_TERM = 64  # characters of a word that are indexed
_MAX_QUERY_TERMS = 16
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u1100-\u11ff\uac00-\ud7ff"  # Hangul, where particles are joined to their word
    "\u3005-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
)
_RUN = re.compile(f"([{UNSPACED}]+)")
_IGNORED = re.compile("[\u0300-\u036f\ufe00-\ufe0f\U000e0100-\U000e01ef]")  # accents, variation selectors
_LONG_RUN = re.compile(r"[^\x00-\x7f]{1024}")
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_BLOCK = 4096  # characters that a snippet's search folds at a time


class _Folding(dict[int, str]):
    """What each character becomes, worked out when it is first met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] in "LNM":
            bare = _IGNORED.sub("", unicodedata.normalize("NFD", character.casefold().replace("ı", "i")))
            folded = unicodedata.normalize("NFC", bare)
        elif category in ("So", "Cn"):  # an emoji is a word, and so may be one that is newer than Python
            folded = f" {character} "
        else:
            folded = "" if category == "Cf" and character != "\u200b" else " "
        if len(self) < 100_000:
            self[code] = folded
        return folded


_FOLDING = _Folding()


def _fold(text: str) -> str:
    if not text.isascii():
        # Normalising a run of marks takes quadratic time, so a joiner is put in to break up long runs.
        text = unicodedata.normalize("NFKC", _LONG_RUN.sub("\\g<0>\u034f", text))
    return text.translate(_FOLDING)


def _split(text: str) -> tuple[list[str], list[str]]:
    """Its words, and its runs of unspaced script."""
    folded = _fold(text)
    if folded.isascii():
        return folded.split(), []
    pieces = _RUN.split(folded)
    return " ".join(pieces[::2]).split(), pieces[1::2]


def terms(text: str) -> list[str]:
    words, runs = _split(text)
    found = {word[:_MAX_TERM] for word in set(words)}
    for run in runs:
        found.update(run, map(add, run, run[1:]))
    return sorted(found)


def searched_text(message: Message) -> str:
    """What search reads of a message: all but its thinking and its media."""
    pieces = []
    for part in message.parts:
        if part.kind in ("tool_call", "file") and part.name:
            pieces.append(part.name)
        if part.kind == "text":
            pieces.append(part.text)
        elif part.kind in ("tool_call", "tool_result"):
            is_json = part.text.lstrip()[:1] in ("{", "[", '"')  # where "\nword" and "\u6771" hide words
            pieces.append(_ESCAPES.sub(_unescape, part.text) if is_json else part.text)
    return "\n".join(pieces)


def _unescape(escapes: re.Match[str]) -> str:
    return values.whole(json.loads(f'"{escapes[0]}"'))


class Query:
    """The words that a message must all hold. `terms` finds candidates, and `matches` checks them."""

    def __init__(self, text: str) -> None:
        words, runs = _split(text)
        self._words, self._runs = set(words), set(runs)
        found = {word[:_MAX_TERM] for word in self._words}
        for run in self._runs:
            found.update(map(add, run, run[1:]) if len(run) > 1 else run)
        self.terms = sorted(found, key=lambda term: (-len(term), term))[:_MAX_QUERY_TERMS]

    def matches(self, text: str) -> bool:
        words, runs = _split(text)
        joined = " ".join(runs)
        return self._words.issubset(words) and all(run in joined for run in self._runs)

    def excerpt(self, text: str, width: int) -> str:
        """At most `width` characters of the text, on one line, around the query's longest word."""
        start = max(0, min(self._locate(text) - width // 4, len(text) - width)) if len(text) > width else 0
        end = start + width
        shown = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text[start:end])
        return "…" * (start > 0) + " ".join(shown.split()) + "…" * (end < len(text))

    def _locate(self, text: str) -> int:
        wanted = max(sorted(self._words | self._runs), key=len, default="")
        pattern = re.escape(wanted[:_MAX_TERM])
        if wanted in self._words and len(wanted) <= _MAX_TERM:
            pattern = f"(?<![^ {UNSPACED}]){pattern}(?![^ {UNSPACED}])"
        if not (found := re.search(pattern, _fold(text))):
            return 0
        # Folding changes lengths, so the place is counted back: by block, and then within that block.
        offset, start = found.start(), 0
        for size in (_BLOCK, 1):
            starts = range(start, len(text) if size > 1 else min(len(text), start + _BLOCK), size)
            ends = [0, *accumulate(len(_fold(text[at : at + size])) for at in starts)]
            passed = bisect_right(ends, offset) - 1
            offset, start = offset - ends[passed], start + passed * size
        return start
