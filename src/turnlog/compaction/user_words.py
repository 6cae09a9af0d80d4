"""The user's own recent words, which a compaction keeps beside its summary."""

import re
from collections.abc import Sequence

from turnlog.log.derivation import original_of
from turnlog.log.messages import Message
from turnlog.tokens import estimate_text

_HEADING = "[The user's earlier messages, word for word, oldest first]"
_ENTRY = re.compile(r"\n\n(?=#\d{1,9} )")


def user_text(message: Message) -> str:
    """The user's own text, without the tool results that may share its message."""
    return "\n".join(part.text for part in message.parts if part.kind == "text")


def recent_words(earlier: Sequence[Message], messages: Sequence[Message], tokens: int) -> str:
    """The newest user texts that fit, from these messages and then from earlier lists; empty if none do."""
    room = tokens - estimate_text(_HEADING)
    kept: list[str] = []
    for message in reversed([*earlier, *messages]):
        if message.stamp and not message.header.results:
            entries = _ENTRY.split(message.text)[1:]
        elif message.role == "user" and (text := user_text(message).strip()):
            entries = [f"#{original_of(message)} {_shortened(text, tokens // 2)}"]
        else:
            continue
        for entry in reversed(entries):
            room -= 1 + estimate_text(entry)
            if room < 0:
                return _listing(kept)
            kept.append(entry)
    return _listing(kept)


def _shortened(text: str, tokens: int) -> str:
    """A long paste keeps its two ends, where the request tends to be."""
    size = estimate_text(text)
    end = len(text) * tokens // size // 2
    return text if size <= tokens else f"{text[:end]}\n[… shortened …]\n{text[len(text) - end :]}"


def _listing(newest_first: list[str]) -> str:
    return "\n\n".join([_HEADING, *reversed(newest_first)]) if newest_first else ""
