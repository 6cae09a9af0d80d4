"""Turns as `UIMessage`s: the person's messages that began each, and one assistant message for the rest."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import msgspec

from turnlog import InvalidOptions, Transcript, TranscriptPart, TranscriptTurn
from turnlog.integrations import is_compaction
from turnlog.integrations.front_ends import Item, awaited, items, stop_reason

Json = dict[str, Any]
FileUrl = Callable[[TranscriptPart], str | None]
Version = Literal[6, 7]

STOPPED = "The tool did not finish."
# The client's JSON parser may refuse an object with one of these keys, and the whole stream with it.
_REFUSED_KEY = re.compile(rb'"(?:__proto__|prototype)":')


def messages(
    transcript: Transcript,
    *,
    file_url: FileUrl | None = None,
    client_tools: Collection[str] = (),
    version: Version = 7,
) -> list[Json]:
    """The transcript as `UIMessage`s. `file_url` gives the address of a file whose bytes are in the store."""
    writer = Writer(file_url, client_tools, version)
    return [message for turn in transcript.turns for message in writer.messages(turn)]


def reply_id(turn: TranscriptTurn) -> str:
    return f"{turn.id}.reply"


def request_of(shown: list[Item]) -> list[Item]:
    """The items of the person's messages that a turn begins with."""
    return shown[: next((at for at, item in enumerate(shown) if not is_said(item)), len(shown))]


def reply_of(shown: list[Item]) -> list[Item]:
    return [item for item in shown[len(request_of(shown)) :] if not item.queued]


def is_said(item: Item) -> bool:
    """Whether it is part of a message of the person's that has joined the conversation."""
    return not item.from_model and item.kind in ("text", "file") and not item.queued


def by_message(shown: Iterable[Item]) -> Iterator[list[Item]]:
    """Each message of the person's as one list, and every other item alone."""
    for _, group in groupby(shown, lambda item: item.part.message_id if is_said(item) else item.id):
        yield list(group)


def tool_names(client_tools: Collection[str]) -> Collection[str]:
    if isinstance(client_tools, str):
        raise InvalidOptions(f"client_tools is {client_tools!r}, and must be a list of names")
    return client_tools


def decoded(text: str) -> Any:
    """JSON objects and arrays as values, which is how a page reads a tool's input and output."""
    try:
        value = msgspec.json.decode(text, type=dict | list)
        return text if _REFUSED_KEY.search(msgspec.json.encode(value)) else value
    except (msgspec.DecodeError, RecursionError):
        return text


@dataclass(frozen=True)
class Writer:
    """Writes messages and their parts, as one app's page wants them."""

    file_url: FileUrl | None
    client_tools: Collection[str]
    version: Version

    def __post_init__(self) -> None:
        if self.version not in (6, 7):
            raise InvalidOptions(f"version is {self.version!r}; give that of the `ai` package, 6 or 7")
        tool_names(self.client_tools)

    def messages(self, turn: TranscriptTurn) -> Iterator[Json]:
        if is_compaction(turn):  # the client takes its last message for the reply that it may go on with
            return
        shown = items(turn)
        yield from self._user_messages(request_of(shown))
        reply = self.reply(turn, shown)
        if reply["parts"] or turn.status != "complete":
            yield reply

    def reply(self, turn: TranscriptTurn, shown: list[Item]) -> Json:
        approvals = self.approvals(turn, shown)
        parts: list[Json] = []
        for group in by_message(reply_of(shown)):
            item = group[0]
            if item.step == item.id:
                parts.append({"type": "step-start"})
            if is_said(item):
                parts.append(self.steering(group))
            elif item.id in approvals:
                asked = {"state": "approval-requested", "approval": {"id": approvals[item.id]}}
                parts.append(self.part(item) | asked)
            elif not (item.kind == "tool" and item.streaming):  # AI SDK 6 would repeat it on resuming
                parts.append(self.part(item))
        metadata = self.metadata(turn, shown)
        return {"id": reply_id(turn), "role": "assistant", "metadata": metadata, "parts": parts}

    def metadata(self, turn: TranscriptTurn, shown: list[Item]) -> Json:
        return {
            "turnId": turn.id,
            "requestId": next((item.part.message_id for item in request_of(shown)), None),
            "status": "paused" if turn.paused else turn.status,
            "stopReason": None if turn.status == "running" and not turn.paused else stop_reason(turn),
            "errorCode": turn.error.code if turn.error else None,
            "queued": self.queued(shown),
        }

    def queued(self, shown: list[Item]) -> list[Json]:
        return self._user_messages(item for item in shown if item.queued)

    def approvals(self, turn: TranscriptTurn, shown: list[Item]) -> dict[str, str]:
        """For each call that waits for the person's consent, the id of that approval."""
        calls = awaited(turn, shown).items()
        return {call.id: id for id, call in calls if call.part.name not in self.client_tools}

    def steering(self, said: list[Item]) -> Json:
        """A message of the person's that joined the turn while it ran. It is both a part and a chunk."""
        id, parts = said[0].part.message_id, self._user_parts(said)
        if self.version == 6:
            return {"type": "data-steering-message", "id": id, "data": {"parts": parts}}
        return {"type": "steering-message", "id": id, "parts": [p for p in parts if p["type"] != "data-file"]}

    def part(self, item: Item) -> Json:
        part = item.part
        if item.kind == "tool":
            return _tool(item)
        if item.kind == "file":
            return self._file(part)
        if item.kind == "compaction":
            data = {"status": part.status, "progress": part.progress, "summary": part.text}
            return {"type": "data-compaction", "id": item.id, "data": data}
        kind = {"type": "text"} if item.kind == "text" else {"type": "reasoning", "id": item.id}
        return {**kind, "text": item.text, "state": "streaming" if item.streaming else "done"}

    def _user_messages(self, said: Iterable[Item]) -> list[Json]:
        groups = groupby(said, lambda item: item.part.message_id)
        return [{"id": id, "role": "user", "parts": self._user_parts(group)} for id, group in groups]

    def _user_parts(self, said: Iterable[Item]) -> list[Json]:
        return [self._file(i.part) if i.kind == "file" else {"type": "text", "text": i.text} for i in said]

    def _file(self, part: TranscriptPart) -> Json:
        file: Json = {"mediaType": part.media_type or "application/octet-stream"}
        if part.name:
            file["filename"] = part.name
        if part.url:  # a page would link to it, so no other scheme may pass
            url = part.url if part.url.startswith(("https://", "http://", "data:")) else None
        else:
            url = self.file_url(part) if self.file_url else None
        return (
            {"type": "file", **file, "url": url}
            if url
            else {"type": "data-file", "id": part.id, "data": file}
        )


def _tool(call: Item) -> Json:
    part = {
        "type": f"tool-{call.part.name or ''}",
        "toolCallId": call.id,
        "input": decoded(call.text or "{}"),
    }
    if call.part.status == "running":
        return part | {"state": "input-available"}
    if call.part.status == "complete" and call.result is not None:
        return part | {"state": "output-available", "output": decoded(call.result)}
    return part | {"state": "output-error", "errorText": call.result or STOPPED}
