"""What the page is given. Each text is there once, and lists of messages are packed."""

import json
from datetime import datetime
from typing import Any, assert_never

from turnlog import Conversation, Part, TranscriptPart, TranscriptTurn, TurnlogError, formats
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    Receipt,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.projections.receipts import CallInfo
from turnlog.projections.records import Event
from turnlog.rebuild.rebuilding import LackedName, RebuiltCall
from turnlog.values import Json
from turnlog.viewer.contexts import Contexts


def collect(chat: Conversation) -> Json:
    page = _Page()
    turns = [page.turn(turn) for turn in chat.transcript().turns]
    calls = [_recorded(call) for call in chat.calls()]
    events = chat.events()  # read after those, so it holds all that they refer to though the chat goes on
    contexts = Contexts([Record(event.header, event.wire) for event in events])
    for event in events:
        page.add(event, contexts)
    messages = [event.header for event in events if type(event.header) is MessageHeader]
    replies = {header.seq for header in messages if header.role == "assistant" and not header.work}
    lacked: dict[int, list[LackedName]] = {}

    def note(call: RebuiltCall) -> None:
        lacked[call.position] = call.recorded_lacked
        if call.position in replies:  # A reply with no call, as in an imported log, implies a request.
            calls.append(_implied(call))

    recorded = None
    if replies or calls:
        recorded = chat.rebuild(None, each=note).recorded
        calls.sort(key=lambda call: call["position"])
    for call in calls:
        position = call["position"]
        call |= _some(lacked=lacked.get(position))
        call |= _some(
            **contexts.of_call(position, call.pop("at", 0), call["purpose"], page.receipts.get(position))
        )
    page.lists["messages"].sort(key=lambda message: contexts.numbers[message["position"]])
    context = contexts.pack("now", contexts.outline.context(len(events)))
    return {
        **page.lists,
        "calls": calls,
        "turns": turns,
        "texts": list(page.texts),
        "context": context,
        "lists": contexts.lists.packed,
        "bill": recorded
        and _some(dollars=recorded.dollars, tokens=round(recorded.weighted_tokens), calls=recorded.requests),
        "messageCount": len(messages),
    }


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
        self.lists: dict[str, list[Any]] = {"messages": [], "fields": [], "compactions": [], "failures": []}
        self.receipts: dict[int, Receipt] = {}  # by call; an amendment replaces the call's own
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

    def add(self, event: Event, contexts: Contexts) -> None:
        header: Header = event.header
        match header:
            case MessageHeader():
                original = contexts.outline.original(event.seq)
                message = self._message(event, header) | _some(standsFor=original != event.seq and original)
                self.lists["messages"].append(message)
            case FieldsHeader():
                if not isinstance(event.body, list):  # a list is the recipe of a summariser's prompt
                    fields = [
                        (name, self._text(_as_text(value))) for name, value in (event.body or {}).items()
                    ]
                    self.lists["fields"].append(
                        _some(position=event.seq, fields=fields, erased=not event.wire)
                    )
            case CallHeader():
                if header.receipt:
                    self.receipts[event.seq] = header.receipt
            case AmendHeader():
                self.receipts[header.call] = header.receipt
            case CompactionHeader():
                self._compaction(event, header, contexts)
            case (
                TurnHeader()
                | ToolHeader()
                | PauseHeader()
                | ResumeHeader()
                | RewindHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | RedactHeader()
                | UpdateHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass  # the transcript and the contexts show what these did
            case _:
                assert_never(header)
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

    def _compaction(self, event: Event, header: CompactionHeader, contexts: Contexts) -> None:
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
            effect=event.status == "complete" and contexts.of_compaction(event.seq),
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
                parts = (Part("other", _as_text(body)),)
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
            sources=bool(header.sources),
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


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    compact = json.dumps(value, ensure_ascii=False)
    indented = json.dumps(value, ensure_ascii=False, indent=2)
    return indented if len(indented) < 4 * len(compact) else compact  # deep nesting is mostly indentation


def _file(media_type: str | None, url: str | None) -> str:
    """What stands for a file. The page holds no media, and fetches none."""
    return " ".join(filter(None, (media_type, None if not url or url.startswith("data:") else url)))
