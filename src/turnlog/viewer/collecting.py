"""What the page is given. Each text is there once, and a context is ranges of positions, as in the log."""

import json
from datetime import datetime
from typing import Any

from turnlog import Conversation, Part, TranscriptPart, TranscriptTurn, TurnlogError, formats
from turnlog.log.events import (
    AmendHeader,
    CallHeader,
    CompactionHeader,
    DerivedHeader,
    MessageHeader,
    RewindHeader,
    TurnHeader,
    WorkHeader,
    manifest_of,
)
from turnlog.projections.receipts import CallInfo
from turnlog.projections.records import Event
from turnlog.rebuild.rebuilding import RebuiltCall
from turnlog.values import Json


def collect(chat: Conversation) -> Json:
    page = _Page()
    turns = [page.turn(turn) for turn in chat.transcript().turns]
    calls = [_recorded(call) for call in chat.calls()]
    events = chat.events()  # read after those, so it holds all that they refer to though the chat goes on
    for event in events:
        page.add(event)
    messages = [event.header for event in events if type(event.header) is MessageHeader]
    if replies := {header.seq for header in messages if header.role == "assistant" and not header.work}:
        # A reply with no call, as in an imported log, implies a request. A rebuild tells which, and its size.
        chat.rebuild(
            None, each=lambda call: calls.append(_implied(call)) if call.position in replies else None
        )
        calls.sort(key=lambda call: call["position"])
    return {**page.lists, "calls": calls, "turns": turns, "texts": list(page.texts)}


def _recorded(call: CallInfo) -> Json:
    return _some(
        id=call.id,
        position=call.position,
        at=call.rendered_from,
        purpose=call.purpose,
        tokens=(call.usage and call.usage.input_tokens) or call.estimated_tokens,
        usage=call.usage,
        status=call.status,
        stop=call.stop_reason,
        error=call.error,
        partial=call.partial,
    )


def _implied(call: RebuiltCall) -> Json:
    at = call.position - 1
    return _some(id=call.id, position=call.position, at=at, purpose="implied", tokens=call.recorded_tokens)


class _Page:
    def __init__(self) -> None:
        self.texts = {"": 0}
        names = "messages", "fields", "receipts", "manifests", "compactions", "rewinds", "reuses", "failures"
        self.lists: dict[str, list[Any]] = {name: [] for name in names}
        self._attempts: dict[int, Json] = {}

    def turn(self, turn: TranscriptTurn) -> Json:
        return _some(
            position=turn.position,
            time=turn.started,
            status=_unusual("paused" if turn.paused else turn.status),
            error=turn.error,
            parts=[self._shown(part) for part in turn.parts],
            alternatives=[self.turn(other) for other in turn.alternatives],
        )

    def add(self, event: Event) -> None:
        header, lists = event.header, self.lists
        if manifest := manifest_of(header):
            changes = _some(excludes=getattr(header, "target", 0), erases=getattr(header, "erased", ()))
            lists["manifests"].append({"position": event.seq, "spans": manifest.spans, **changes})
        if isinstance(header, MessageHeader):
            lists["messages"].append(self._message(event, header))
        elif event.kind == "fields" and not isinstance(event.body, list):  # a list is a summariser's recipe
            fields = {name: self._text(_spelt(value)) for name, value in (event.body or {}).items()}
            lists["fields"].append(
                _some(
                    position=event.seq,
                    fields=list(fields.items()),
                    erased=not event.wire,
                    sources=header.sources,
                )
            )
        elif isinstance(header, CallHeader | AmendHeader) and (receipt := header.receipt):
            lists["receipts"].append(
                _some(position=event.seq, call=getattr(header, "call", event.seq), fields=receipt.fields)
                | _some(spans=receipt.spans, base=receipt.base, keep=receipt.keep)
            )
        elif isinstance(header, CompactionHeader):
            self._compaction(event, header)
        elif isinstance(header, RewindHeader):
            lists["rewinds"].append((event.seq, header.to))
        elif isinstance(header, TurnHeader):
            lists["reuses"] += [(event.seq, position) for position in header.reuses]
        if isinstance(header, WorkHeader):
            self._failure(event, header.start or event.seq, (event.body or {}).get("error"))
        elif isinstance(header, MessageHeader) and not header.work:
            self._failure(event, event.seq, None)

    def _failure(self, event: Event, start: int, error: Json | None) -> None:
        """Note work that did not complete, or did only by falling back."""
        if error or event.status in ("error", "cancelled"):
            status = _unusual(event.status) or "recovered"
            failure = _some(kind=event.kind, position=start, time=event.time, status=status, error=error)
            self.lists["failures"].append(failure)

    def _compaction(self, event: Event, header: CompactionHeader) -> None:
        start, outcome = header.start or event.seq, event.body or {}
        if start not in self._attempts:
            self._attempts[start] = _some(position=start, time=event.time, trigger=header.trigger)
            self.lists["compactions"].append(self._attempts[start])
        self._attempts[start] |= _some(
            end=event.seq,
            status=event.status,
            strategy=header.strategy,
            before=header.tokens_before,
            after=header.tokens_after,
            over=not header.fits,
            calls=header.model_calls,
            error=outcome.get("error"),
            summary=self._text(outcome.get("summary")),
        )

    def _message(self, event: Event, header: MessageHeader) -> Json:
        role, parts = header.role, tuple[Part, ...]()
        if event.wire:
            body = event.body["message"] if header.wrapped else event.body
            try:
                message = formats.get(header.format).parse(body, checked=False)
                role, parts = message.role, message.parts
            except TurnlogError:  # a caller's `edit=` may have put anything into a request
                parts = (Part("other", _spelt(body)),)
        return _some(
            position=event.seq,
            role=role,
            tokens=header.tokens,
            parts=[self._part(inner) for part in parts for inner in (part, *part.files)],
            erased=not event.wire,
            work=header.work,
            usage=header.usage,
            derived=isinstance(header, DerivedHeader),
            original=getattr(header, "original", 0),
            sources=header.sources,
            stamp=header.stamp and header.stamp.kind,
        )

    def _part(self, part: Part) -> Json:
        file = _file(part.media_type, part.url)
        return _some(kind=part.kind, text=self._text(part.text), name=part.name, failed=part.error, file=file)

    def _shown(self, part: TranscriptPart) -> Json:
        return _some(
            kind=part.kind,
            role=part.role,
            position=part.position,
            status=_unusual(part.status),
            text=self._text(part.text),
            name=part.name,
            arguments=self._text(part.arguments),
            result=int(part.result_id.partition("-")[0]) if part.result_id else 0,
            file=_file(part.media_type, part.url),
            error=part.error,
            erased=part.redacted,
        )

    def _text(self, text: str | None) -> int:
        return self.texts.setdefault(text or "", len(self.texts))


def _some(**fields: object) -> Json:
    """The fields that say something, with times in milliseconds."""
    return {
        name: int(value.timestamp() * 1000) if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value
    }


def _unusual(status: str) -> str | None:
    return None if status == "complete" else status


def _spelt(value: object) -> str:
    if isinstance(value, str):
        return value
    compact = json.dumps(value, ensure_ascii=False)
    indented = json.dumps(value, ensure_ascii=False, indent=2)
    return indented if len(indented) < 4 * len(compact) else compact  # deep nesting is mostly indentation


def _file(media_type: str | None, url: str | None) -> str:
    """What stands for a file. The page holds no media, and fetches none."""
    return " ".join(filter(None, (media_type, None if not url or url.startswith("data:") else url)))
