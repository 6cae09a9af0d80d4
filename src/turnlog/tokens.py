"""Token estimates. They are deterministic, need no tokenizer, and cost little enough for every append."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turnlog import values
from turnlog.log.messages import Message, Part

_TOOL_FRAME = 15  # the id and the markup around a call or a result
_IMAGE = 1_100  # providers scale an image down, so its bytes say nothing of its price
_DOCUMENT = 1_500  # about a page
_UNSEEN_PDF = 15_000  # of one that is only referred to, which is seldom a single page
_BYTES_A_TOKEN = {"audio": 500, "video": 800}  # about 32 and 300 tokens a second, at common bit rates
_LARGEST_DOCUMENT = 30_000  # past this, a document's bytes are more likely pictures than pages

_BLOCK = 256
# Sixty characters of base64, here or on the next line, as mail and PEM files wrap it.
_BASE64_RUN = re.compile(r"(?:[\w+/-]{0,59}+\r?\n)?([\w+/-]{60})", re.ASCII).match


def estimate_text(text: str) -> int:
    """Four characters a token; two in other alphabets; one in CJK and base64."""
    quarters = size = len(text)
    if not text.isascii():
        foreign = size - len(text.encode("ascii", "ignore"))
        wide = len(text.encode("utf-8", "surrogatepass")) - size - foreign  # UTF-8 bytes past the second
        quarters += foreign + 2 * wide
    # One probe a block finds base64 at a small part of the cost of a search.
    for middle in range(_BLOCK // 2, size, _BLOCK):
        if text.find(" ", middle, middle + 60) >= 0:
            continue  # prose, which is most text
        if (run := _BASE64_RUN(text, middle)) and 12 <= sum(map(str.isupper, run[1])) < 60:
            quarters += 3 * min(_BLOCK, size - middle + _BLOCK // 2)
    return (quarters + 3) // 4


def estimate_parts(parts: Iterable[Part]) -> int:
    """The estimate of one message, which its header keeps."""
    tokens = 1
    for part in parts:
        tokens += estimate_text(part.text)
        if part.kind == "tool_call":
            tokens += _TOOL_FRAME + len(part.name or "") // 4
        elif part.kind == "tool_result":
            tokens += _TOOL_FRAME + sum(map(_estimate_file, part.files))
        elif part.kind == "file" and not part.text:
            tokens += _estimate_file(part)
    return tokens


def estimate_rough(parts: Sequence[Part]) -> int:
    """How much of a message's estimate is for what providers drop, or count in ways of their own."""
    rough = [part for part in parts if part.kind in ("thinking", "file", "other")]
    rough += [file for part in parts for file in part.files]
    return estimate_parts(rough) if rough else 0


def _estimate_file(file: Part) -> int:
    if file.text:
        return estimate_text(file.text)
    kind = (file.media_type or "").partition("/")[0]
    size = len(file.data or "") * 3 // 4
    if kind == "image":
        return _IMAGE
    if size and (kind == "text" or file.media_type == "application/json"):
        return size // 4
    if size and kind in _BYTES_A_TOKEN:
        return 1 + size // _BYTES_A_TOKEN[kind]
    if not size and _is_pdf(file):
        return _UNSEEN_PDF
    return min(max(_DOCUMENT, size // 50), _LARGEST_DOCUMENT)


def _is_pdf(file: Part) -> bool:
    names = [name.partition("?")[0].lower() for name in (file.name, file.url) if name]
    return file.media_type == "application/pdf" or any(name.endswith(".pdf") for name in names)


def estimate_messages(messages: Iterable[Message]) -> int:
    """The default estimate of messages that no provider has counted."""
    return sum([message.header.tokens for message in messages])


def since_reported(reported: int, added: int) -> int:
    """The next request's size, from the last one's as reported and the estimate of what came since.

    What came since gets a third on top: code and tool output run nearer three characters a token than four.
    """
    return reported + added + added // 3


def interpolated(estimate: int, first: tuple[int, int], last: tuple[int, int]) -> int:
    """A request's size, interpolated between two pairs of a reported size and an estimate.

    Reported sizes include what no message shows, such as tools. Outside the two, estimates count as they are.
    """
    (low, least), (high, most) = first, last
    within = max(least, min(estimate, most))
    rise = max(0, high - low) * (within - least) // max(1, most - least)
    return max(estimate, low + rise + estimate - within)


def chars_over_four(messages: Iterable[Message | Mapping[str, Any]]) -> int:
    """A quarter of the characters in contents and names, plus one a message. Tool calls count for nothing."""
    characters = 0
    for message in messages:
        body = message.body if isinstance(message, Message) else message
        content = body.get("content", body.get("parts", body.get("output")))
        text = (
            content
            if isinstance(content, str)
            else values.encode("" if content is None else content).decode()
        )
        characters += len(text) + len(str(body.get("name") or "")) + 4
    return (characters + 3) // 4
