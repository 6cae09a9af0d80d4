"""The last step for a context that can never fit: text is cut and media dropped inside the window."""

from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from turnlog import formats, values
from turnlog.compaction.contract import CompactionContext
from turnlog.compaction.summary import is_conversation
from turnlog.formats.base import origins
from turnlog.log.messages import Flag, Message, Part

STRATEGY = "shorten_recent"

_MARK = "\n\n[Shortened to fit the context: the middle is left out]\n\n"
_STEP_MARK = "[Left out to fit the context: a step that was too large to shorten]"
_SHORTEST = 1_000  # characters; no text is cut to less, unless it is one of many
_MANY = 8  # the texts of one step share the room of this many
_LARGEST_STEP = 16_000  # bytes; a step that cannot be cut to this may be left out whole
_AFTER_REFUSAL = 4_000  # characters; the server's real limit is not known, so the cut is deep
_SHARE = Fraction(3, 5)  # of the limit, or of a request that was refused: where shortening stops


def last_resort(
    kept: Sequence[Message], given: Sequence[Message], ctx: CompactionContext, max_tokens: int
) -> list[Message] | None:
    """`kept`, which is what a compactor has left of `given`, made small enough to send.

    It is `None` if they can be sent as they are, or if no shortening would help. They cannot be sent if the
    request would reach `max_tokens`, or is not much smaller than one that the provider has just refused.
    """
    refused = ctx.forced and ctx.trigger != "manual"
    target = _SHARE * (min(max_tokens, ctx.usage.total) if refused else max_tokens)

    def has_less_media(messages: Sequence[Message]) -> bool:
        """A refusal may be for the number of files or for their bytes, which tokens do not show."""
        if not refused or not (files := _file_count(messages)):
            return True
        return files <= max(1, _file_count(given) // 2) and _bytes(messages) <= _SHARE * _bytes(given)

    def is_small(messages: Sequence[Message]) -> bool:
        return ctx.estimate(messages) < target and has_less_media(messages)

    def cut(chars: int, without_media: int) -> list[Message]:
        return [
            new for step in formats.exchanges(rest) for new in _cut_step(rest, step, chars, without_media)
        ]

    def can_be_sent(messages: Sequence[Message]) -> bool:
        return is_small(messages) if refused else ctx.estimate(messages) < max_tokens

    if can_be_sent(kept):
        return None
    rest = list(kept)
    if not can_be_sent(cut(_SHORTEST, len(rest))):
        rest = _without_huge_steps(kept)
    if ctx.estimate(cut(_SHORTEST, len(rest))) >= max_tokens:
        return None
    # Media goes from as few of the oldest messages as will do, and then text keeps all the room that is left.
    oldest = bisect_left(range(len(rest)), True, key=lambda count: is_small(cut(_SHORTEST, count)))
    lengths = range(_SHORTEST, _AFTER_REFUSAL + 1 if refused else max(_bytes(kept), _SHORTEST + 1), 100)
    too_long = bisect_left(lengths, True, key=lambda chars: not is_small(cut(chars, oldest)))
    shortened = cut(lengths[max(too_long - 1, 0)], oldest)
    return None if shortened == list(kept) else shortened


def _cut_step(messages: Sequence[Message], step: range, chars: int, without_media: int) -> list[Message]:
    """A message, or a reply with its tool results. Media goes from those before the index `without_media`."""
    results = sum(len(messages[index].header.results) for index in step)
    chars = chars * _MANY // max(_MANY, results)
    return [new for index in step for new in _shortened(messages[index], chars, index < without_media)]


def _without_huge_steps(messages: Sequence[Message]) -> list[Message]:
    """Some steps stay huge however they are cut, such as a thousand calls or a provider's own blocks."""
    rest: list[Message] = []
    for step in formats.exchanges(messages):
        own = messages[step.start : step.stop]
        is_huge = _bytes(_cut_step(messages, step, _SHORTEST, step.stop)) > _LARGEST_STEP
        if is_huge and all(is_conversation(m) and not m.header.flags & Flag.COMPACTION for m in own):
            mark = Message.user(_STEP_MARK) if own[0].role == "user" else Message.assistant(_STEP_MARK)
            own = [mark.derived_from(*(origin for message in own for origin in origins(message)))]
        rest += own
    return rest


def _bytes(messages: Sequence[Message]) -> int:
    return sum(len(message.wire) for message in messages)


def _file_count(messages: Sequence[Message]) -> int:
    return sum(len(part.files) + (part.kind == "file") for message in messages for part in message.parts)


def _shortened(message: Message, chars: int, drop_media: bool) -> list[Message]:
    """The message with no text much over `chars` characters: the same object, if it needs no change."""
    if not is_conversation(message) or message.header.flags & (Flag.ERASED | Flag.COMPACTION):
        return [message]
    if any(part.type for part in message.parts):  # a provider's own kind of call keeps its shape
        changed = [formats.map_results(message, lambda text: _cut(text, chars))]
        if changed[0] is message:
            return changed
    else:
        parts = [_shortened_part(part, chars, drop_media) for part in message.parts]
        texts = [part.text for part in parts if part.kind == "text"]
        if len(texts) > _MANY and sum(map(len, texts)) > chars:
            joined = Part("text", _cut("\n\n".join(texts), chars))
            parts = [joined, *(part for part in parts if part.kind != "text")]
        if parts == list(message.parts):
            return [message]
        writable = [part for part in parts if part.kind not in ("thinking", "other")]
        changed = formats.compose(message.role, writable, message.format) if writable else []
    # It gets no stamp of its own, so that it still stands for the original and counts as conversation.
    return [
        replace(new.derived_from(*origins(message), stamp=message.stamp), wire_metadata=message.wire_metadata)
        for new in changed
    ]


def _shortened_part(part: Part, chars: int, drop_media: bool) -> Part:
    if part.kind == "tool_call":
        arguments = _cut_values(part.arguments, chars) if len(part.text) > chars else None
        if arguments is not None and len(values.encode(arguments)) > _MANY * max(chars, _SHORTEST):
            arguments = {"shortened": _cut(part.text, chars)}  # its values are many rather than long
        is_same = arguments is None or arguments == part.arguments
        return part if is_same else replace(part, text=values.encode(arguments).decode())
    if part.kind == "file" and drop_media:
        return Part("text", _left_out([part]))
    text = _cut(part.text, chars)
    if part.files and (drop_media or any(len(file.text) > chars for file in part.files)):
        whole = "\n".join(piece.text for piece in (part, *part.files) if piece.text)
        return replace(part, text=f"{_cut(whole, chars)}\n{_left_out(part.files)}".lstrip(), files=())
    if text is part.text:
        return part
    if part.kind == "thinking":  # it may be signed, so it is not cut, and its message is written without it
        return Part("thinking")
    return replace(part, text=text) if part.kind == "tool_result" else Part("text", text)


def _left_out(files: Sequence[Part]) -> str:
    names = dict.fromkeys(file.name or file.media_type or "file" for file in files)
    return f"[Left out to fit the context: {', '.join(names)}]"


def _cut(text: str, chars: int) -> str:
    """Both ends are kept, since a paste often ends with the question and a log with the error."""
    if len(text) <= chars + len(_MARK):
        return text
    tail = chars // 3
    return text[: chars - tail] + _MARK + text[len(text) - tail :]


def _cut_values(value: Any, chars: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut_values(item, chars) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut_values(item, chars) for item in value]
    return _cut(value, chars) if isinstance(value, str) else value
