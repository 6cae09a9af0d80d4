"""Which messages a summariser's prompt quotes.

Its receipt lists the messages that it has slices of. Short text is copied into the prompt instead, so such a
message is recognised by its words, and each copy counts for one message only.
"""

import re
from collections import Counter

import msgspec

from turnlog import values
from turnlog.log.events import Receipt
from turnlog.log.messages import Message
from turnlog.log.spans import Source
from turnlog.projections import receipts
from turnlog.projections.stored import stored_messages

_OPENING = 80  # characters by which a text that was cut short is recognised


def quotations(source: Source, context: list[int], receipt: Receipt) -> dict[int, bool] | None:
    """For each quoted message of a context, whether it is quoted whole. `None` if the prompt was erased."""
    fields, sliced = receipts.resolve(source, receipt)
    if any(record.erased for record in (*fields, *sliced)):
        return None
    prompt = receipts.join(receipt, fields, sliced)["prompt"]
    recipe = msgspec.json.decode(fields[0].body, type=receipts.Recipe)
    copied = _Copies(
        values.decode("".join(p if isinstance(p, str) else " " for p in recipe).encode())["prompt"]
    )
    listed = {record.header.seq for record in sliced}
    found = {}
    for message in stored_messages(source, context):
        texts = _texts(message)
        if message.position in listed or copied.claim([text[:_OPENING] for text in texts]):
            has_files = any(part.kind == "file" or part.files for part in message.parts)
            found[message.position] = not has_files and all(text in prompt for text in texts)
    return found


def _texts(message: Message) -> list[str]:
    parts = [part for part in message.parts if part.kind not in ("thinking", "file")]
    names = [part.name for part in parts if part.kind == "tool_call" and part.name]
    return [text for text in (*names, *(part.text.strip() for part in parts)) if text]


class _Copies:
    def __init__(self, text: str) -> None:
        self._text = text
        self._claimed = Counter[str]()

    def claim(self, texts: list[str]) -> bool:
        """Take one copy of each text, if there is one left of them all."""
        if not texts or any(self._count(text) <= self._claimed[text] for text in texts):
            return False
        self._claimed.update(texts)
        return True

    def _count(self, text: str) -> int:
        if len(text) == _OPENING or text not in self._text:
            return self._text.count(text)
        return len(re.findall(rf"(?<!\w){re.escape(text)}(?!\w)", self._text))
