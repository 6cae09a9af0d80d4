"""The two ways to shorten a tool result without a model."""

import re

from turnlog.formats import map_results
from turnlog.log.events import Stamp
from turnlog.log.messages import Message

_MARK = re.compile(r"\s*\[Truncated: \d{1,12} chars total, showing first \d{1,12}\]")


def truncated(message: Message, chars: int, attempt: str) -> Message:
    """The message with each result cut to its first `chars` characters and a mark."""

    def cut(text: str) -> str:
        # A host that keeps its history as dicts loses the stamp, so the mark in the text is checked too.
        if _MARK.fullmatch(text, chars):
            return text
        shorter = f"{text[:chars]}\n\n[Truncated: {len(text)} chars total, showing first {chars}]"
        return min(text, shorter, key=len)

    if not message.header.results or _was_truncated(message):
        return message
    return _stamped(map_results(message, cut), message, Stamp(attempt, "truncated"))


def collapsed(message: Message, attempt: str) -> Message:
    """The message with each run of white space in its results as one space."""
    if not message.header.results:
        return message
    stamp = Stamp(attempt, "truncated" if _was_truncated(message) else "collapsed")
    return _stamped(map_results(message, lambda text: " ".join(text.split())), message, stamp)


def _was_truncated(message: Message) -> bool:
    return message.stamp is not None and message.stamp.kind == "truncated"


def _stamped(changed: Message, message: Message, stamp: Stamp) -> Message:
    return message if changed is message else changed.derived_from(*changed.sources, stamp=stamp)
