"""Prompts that were typed while Claude Code worked.

Each is logged as it joins the queue, and again as it leaves: `dequeue` when it begins a turn of its own,
`remove` when it is handed to the model within a turn, `popAll` or `popOne` when it is taken back.
Some versions log nothing else for a prompt that was handed over, so only the queue has its text.
"""

from typing import Any

from msgspec import Struct

from turnlog.importers.claude_records import Line
from turnlog.importers.source import at


class _Prompt(Struct, eq=False):
    line: Line
    fingerprint: int | None  # of its text; `None` where the log leaves that out
    is_notice: bool  # a background task's notice, which waits behind typed prompts
    is_attached: bool = False  # an attachment has its text


class Queue:
    def __init__(self) -> None:
        self._waiting: list[_Prompt] = []
        self._delivered: list[_Prompt] = []
        self._dequeued = 0  # a `dequeue` does not say which prompt left; the message after it does

    def __len__(self) -> int:
        return len(self._waiting) + len(self._delivered)

    def apply(self, record: dict[str, Any], line: Line) -> None:
        operation, content = record.get("operation"), record.get("content")
        if operation == "enqueue":
            is_notice = isinstance(content, str) and content.startswith("<task-notification>")
            self._waiting.append(_Prompt(line, _fingerprint(content), is_notice))
        elif operation == "dequeue":
            self._dequeued += 1
        elif operation == "popAll" and not content:
            self._waiting = [prompt for prompt in self._waiting if prompt.is_notice]
        elif operation == "popOne" and not content:
            del self._waiting[-1:]
        elif prompt := self._leaving(content):
            self._waiting.remove(prompt)
            is_delivered = operation == "remove" and record.get("reason") != "pulled_back"
            if is_delivered and not prompt.is_attached:
                self._delivered.append(prompt)

    def saw_user_message(self, content: object) -> None:
        """Note a user's message, which may be a queued prompt's own record."""
        if prompt := _find(self._delivered, content):
            self._delivered.remove(prompt)
        elif prompt := _find(self._waiting, content):
            self._waiting.remove(prompt)
            self._dequeued = max(0, self._dequeued - 1)

    def saw_attachment(self, content: object) -> None:
        """Note an attachment with a queued prompt. It may be logged before or after the `remove`."""
        if prompt := _find(self._delivered, content):
            self._delivered.remove(prompt)
        elif prompt := _find(self._waiting, content):
            prompt.is_attached = True
        else:  # the attachment has more than was typed, such as pasted text
            del self._delivered[:1]

    def take_delivered(self) -> list[Line]:
        """The lines of the prompts that the model has been given, and that no other record holds."""
        self._settle()
        delivered, self._delivered = self._delivered, []
        return [prompt.line for prompt in delivered if prompt.fingerprint is not None]

    def _leaving(self, content: object) -> _Prompt | None:
        if content:
            return _find(self._waiting, content)
        self._settle()
        return min(self._waiting, key=lambda prompt: prompt.is_notice, default=None)

    def _settle(self) -> None:
        """Remove the oldest prompts, one for each `dequeue` that matched no message, as with a command."""
        del self._waiting[: self._dequeued]
        self._dequeued = 0


def _fingerprint(content: object) -> int | None:
    if isinstance(content, list):
        content = "".join([str(at(block, "text") or "") for block in content])
    return hash(content.strip()) if content and isinstance(content, str) else None


def _find(prompts: list[_Prompt], content: object) -> _Prompt | None:
    wanted = _fingerprint(content)
    return None if wanted is None else next((p for p in prompts if p.fingerprint == wanted), None)
