"""Stored messages and turns, in the form that the page shows."""

import json

from turnlog import Part, TranscriptPart, TranscriptTurn, TurnlogError, formats, values
from turnlog.log.events import DerivedHeader, MessageHeader, Record, position_of
from turnlog.projections.stored import as_message
from turnlog.values import Json
from turnlog.viewer.packing import Texts, some, unusual


class Messages:
    def __init__(self, texts: Texts) -> None:
        self._text = texts
        self.parts: dict[int, tuple[Part, ...]] = {}  # of each message so far

    def stored(self, header: MessageHeader, record: Record) -> Json:
        wire = as_message(header, record.body).wire if record.body else b""
        body = values.decode(wire) if wire else {}
        role, parts = header.role, tuple[Part, ...]()
        if wire:
            try:
                message = formats.get(header.format).parse(body, checked=False)
                role, parts = message.role, message.parts
            except TurnlogError:  # a caller's `edit=` may have put anything into a request
                parts = (Part("other", wire.decode()),)
        self.parts[header.seq] = parts
        is_derived = isinstance(header, DerivedHeader)
        name = body.get("name") if isinstance(body, dict) and "role" in body else None
        return some(
            position=header.seq,
            id=header.id,
            role=role,
            name=isinstance(name, str) and name,
            cacheMark=b'"cache_control":' in wire,
            tokens=header.tokens,
            parts=[
                self._part(part, None if is_derived else f"{header.id}.{n}") for n, part in enumerate(parts)
            ],
            raw=self._text(wire.decode()),
            erased=not wire,
            work=header.work,
            derived=is_derived,
            original=getattr(header, "original", 0),
            sources=bool(header.sources),
            stamp=header.stamp and header.stamp.kind,
        )

    def turn(self, turn: TranscriptTurn) -> Json:
        """Its messages must have been given to `stored` first."""
        return some(
            id=turn.id,
            position=turn.position,
            end=turn.end,
            time=turn.started,
            status=unusual("paused" if turn.paused else turn.status),
            error=turn.error,
            parts=[self._shown(part) for part in turn.parts],
            alternatives=[self.turn(other) for other in turn.alternatives],
            notes=_notes(turn.annotations),
            children=turn.conversations,
        )

    def _part(self, part: Part, id: str | None) -> Json:
        return some(
            kind=part.kind,
            text=self._text(part.text),
            name=part.name,
            key=part.kind in ("tool_call", "tool_result") and part.call_key,
            failed=part.error,
            file=part.kind == "file" and _file(part, id if part.data else None),
            files=self._files(part, id),
        )

    def _files(self, result: Part, id: str | None) -> list[Json]:
        return [self._part(file, id and f"{id}.{n}") for n, file in enumerate(result.files)]

    def _shown(self, part: TranscriptPart) -> Json:
        stored = self.parts.get(part.position, ()) if part.kind == "file" else ()
        is_held = any(p.data and part.id.endswith(f".{n}") for n, p in enumerate(stored))
        return some(
            kind=part.kind,
            role=part.role,
            position=part.position,
            status=unusual(part.status),
            text=self._text(part.text),
            name=part.name,
            key=part.call_id,
            arguments=self._text(part.arguments),
            result=position_of(part.result_id),
            file=part.kind == "file" and _file(part, part.id if is_held else None),
            files=self._files_of_result(part),
            error=part.error,
            erased=part.redacted,
            notes=_notes(part.annotations),
            children=part.conversation and [part.conversation],
        )

    def _files_of_result(self, call: TranscriptPart) -> list[Json]:
        for n, part in enumerate(self.parts.get(position_of(call.result_id), ())):
            if part.files and (part.call_key, part.text) == (call.call_id, call.text):
                return self._files(part, f"{call.result_id}.{n}")
        return []


def _file(part: Part | TranscriptPart, id: str | None) -> Json:
    """A file has an `id` if the store holds its bytes. An address is only ever shown."""
    url = None if not part.url or part.url.startswith("data:") else part.url
    return {"id": id, "type": part.media_type, "url": url}


def _notes(annotations: Json) -> list[tuple[str, str]]:
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in annotations.items()
    ]
