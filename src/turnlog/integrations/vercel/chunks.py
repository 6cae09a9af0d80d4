"""One turn as the chunks of a UI message stream.

The stream can take back only its current step, and that only since AI SDK 7. After any other change to what
it has sent, it goes on with what is new, and ends with the whole message for the page to put in place.
"""

from collections.abc import Collection, Iterator

from turnlog import Transcript, TranscriptTurn, Update
from turnlog.integrations.front_ends import (
    TURN_FAILED,
    Item,
    Shown,
    added,
    is_at_work,
    items,
    only_grew,
    stop_reason,
)
from turnlog.integrations.vercel.requests import Request
from turnlog.integrations.vercel.ui_messages import (
    STOPPED,
    FileUrl,
    Json,
    Version,
    Writer,
    by_message,
    is_said,
    reply_id,
    reply_of,
)

_STOP_REASONS = {
    "stop": "stop end_turn completed complete stop_sequence pause_turn eos eos_token",
    "tool-calls": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "content-filter": "content_filter refusal safety recitation blocklist prohibited_content spii",
}
_FINISH_REASONS = {word: reason for reason, words in _STOP_REASONS.items() for word in words.split()}


class Translator:
    """Turns a transcript, and the updates that follow its cursor, into one response. It does no I/O.

    Given a transcript, the response replays the newest turn. Given a request, it is the answer to that.
    """

    def __init__(
        self,
        since: Transcript | Request,
        *,
        turn_id: str | None = None,
        file_url: FileUrl | None = None,
        client_tools: Collection[str] = (),
        version: Version = 7,
    ) -> None:
        self._request = since if isinstance(since, Request) else None
        self._shown = Shown(since.transcript if isinstance(since, Request) else since)
        self._writer = Writer(file_url, client_tools, version)
        self._wanted = self._request.resume or turn_id if self._request else None
        self._newest = self._shown.newest()  # before the request
        self._turn_id: str | None = None
        self._sent: dict[str, Item] = {}  # in the client's order
        self._step: list[str] | None = None  # the items since the last step began
        self._open_text: Item | None = None
        self._queued: list[Json] = []
        self._is_stale = False  # the client holds something that the stream could not take back
        self.running = True
        """Whether the response has more to come."""

    @property
    def waiting(self) -> bool:
        """Whether the request's turn has yet to begin, or to be resumed."""
        return self.running and self._turn_id is None

    def start(self) -> list[Json]:
        """The first chunks. There are none for a request whose turn has yet to begin or resume."""
        is_retry = self._newest is not None and self._newest.id == self._wanted
        if self._request and (self._request.resume or not is_retry):
            return []
        self.running = self._newest is not None
        return [*self._begin(self._newest), *self._end()] if self._newest else []

    def translate(self, update: Update) -> list[Json]:
        """The chunks for the next update."""
        changes = self._shown.apply(update)
        if self.waiting:
            turn = self._answering(update)
            return [*self._begin(turn), *self._end()] if turn else []
        if not self.running:
            return []
        turn = self._shown.turn(self._turn_id)
        chunks = [*self._change(turn, *changes[turn.id])] if turn and turn.id in changes else []
        return [*chunks, *self._end()]

    def _answering(self, update: Update) -> TranscriptTurn | None:
        turn, before = self._shown.newest(), self._newest
        if self._request and self._request.resume:
            paused = self._shown.turn(self._wanted)
            return None if paused and paused.paused else paused or before
        if (
            turn is None
            or self._wanted not in (None, turn.id)
            or (before and turn.position <= before.position)
        ):
            return None
        # Messages that were appended with no turn, such as a system prompt, count once they have a reply.
        has_begun = turn.status == "running" or any(item.from_model for item in self._shown.items(turn))
        return turn if update.kind == "turn" and has_begun else None

    def _begin(self, turn: TranscriptTurn) -> Iterator[Json]:
        self._turn_id = turn.id
        if self._request and self._request.resume and self._newest:  # the client goes on with its message
            for item in reply_of(items(self._newest)):
                self._note(item)
        if self._shown.turn(turn.id):
            shown = self._shown.items(turn)
            self._queued = self._writer.queued(shown)
            metadata = self._writer.metadata(turn, shown)
            yield {"type": "start", "messageId": reply_id(turn), "messageMetadata": metadata}
            yield from self._restate(reply_of(shown))

    def _change(self, turn: TranscriptTurn, old: list[Item], new: list[Item]) -> Iterator[Json]:
        shown = self._shown.items(turn)
        tail = [item for item in new if not item.queued]
        held = [self._sent[item.id] for item in old if item.id in self._sent]
        if held and not self._is_stale and self._can_add(held, tail):
            yield from self._growth(tail)
        else:
            yield from self._restate(reply_of(shown))
        if (queued := self._writer.queued(new)) != self._queued:
            self._queued = queued
            yield {"type": "message-metadata", "messageMetadata": {"queued": queued}}

    def _can_add(self, held: list[Item], now: list[Item]) -> bool:
        """Unlike AG-UI, the stream cannot open a text again, and can send a call's whole input again."""
        held = [item._replace(text="") if item.kind == "tool" and item.streaming else item for item in held]
        closed = [
            (old, new)
            for old, new in zip(held, now, strict=False)
            if old.kind in ("text", "thinking") and not self._is_open(old)
        ]
        return only_grew(held, now) and all(old.text == new.text for old, new in closed)

    def _restate(self, reply: list[Item]) -> Iterator[Json]:
        held = list(self._sent.values())
        if not self._is_stale and not self._can_add(held, reply):
            earlier = held[: len(held) - len(self._step)] if self._step is not None else []
            if self._writer.version > 6 and self._can_add(earlier, reply):
                yield {"type": "reset-step"}
                self._sent, self._open_text = {item.id: item for item in earlier}, None
                self._step = None if self._step is None else []
            else:
                self._is_stale = True
        yield from self._growth(reply)

    def _growth(self, reply: list[Item]) -> Iterator[Json]:
        for group in by_message(reply):
            item = group[0]
            old = self._sent.get(item.id)
            if old is None:
                yield from self._close_text()
                if item.step == item.id and self._step != []:  # a step that was reset is still open
                    if self._step:
                        yield {"type": "finish-step"}
                    yield {"type": "start-step"}
            if is_said(item):
                if old is None:
                    yield self._writer.steering(group)
            elif item.kind == "tool":
                yield from self._call_chunks(old, item)
            elif item.kind in ("text", "thinking"):
                yield from self._text_chunks(old, item)
            elif old is None or (item.kind == "compaction" and old.part != item.part):
                yield self._writer.part(item)
            for each in group:
                self._note(each)

    def _note(self, item: Item) -> None:
        if item.id not in self._sent:
            if item.step == item.id:
                self._step = []
            if self._step is not None:
                self._step.append(item.id)
        self._sent[item.id] = item

    def _text_chunks(self, old: Item | None, item: Item) -> Iterator[Json]:
        if old is None:
            self._open_text = item
            yield _text_chunk(item, "start")
        if self._is_open(item):
            text = added(old, item)
            if text:
                yield _text_chunk(item, "delta") | {"delta": text}
            if text is None or not item.streaming:
                yield from self._close_text()

    def _is_open(self, item: Item) -> bool:
        return self._open_text is not None and self._open_text.id == item.id

    def _close_text(self) -> Iterator[Json]:
        if self._open_text:
            yield _text_chunk(self._open_text, "end")
        self._open_text = None

    def _call_chunks(self, old: Item | None, call: Item) -> Iterator[Json]:
        id = {"toolCallId": call.id}
        named = id | {"toolName": call.part.name or ""}
        if call.streaming:
            if old is None:
                yield {"type": "tool-input-start", **named}
            if text := added(old, call):
                yield {"type": "tool-input-delta", **id, "inputTextDelta": text}
            return
        if old and not old.streaming and (old.part.status, old.result) == (call.part.status, call.result):
            return
        part = self._writer.part(call)
        if old is None or old.streaming:
            # The client would run its own tool again for a call that is replayed with its result.
            is_done = call.part.name in self._writer.client_tools and part["state"] != "input-available"
            yield {"type": "tool-input-available", **named, "input": part["input"]} | (
                {"providerExecuted": True} if is_done else {}
            )
        if part["state"] == "input-available":
            return
        if self._request and any(
            a.part_id == call.id and not (a.approved or a.ran) for a in self._request.answers
        ):
            yield {"type": "tool-output-denied", **id}
        elif part["state"] == "output-available":
            yield {"type": "tool-output-available", **id, "output": part["output"]}
        else:
            yield {"type": "tool-output-error", **id, "errorText": part["errorText"]}

    def _end(self) -> Iterator[Json]:
        turn = self._shown.turn(self._turn_id)
        if turn and is_at_work(turn):
            return
        self.running = False
        yield from self._close_text()
        for call in self._sent.values():
            if call.kind == "tool" and call.streaming:
                yield {"type": "tool-output-error", "toolCallId": call.id, "errorText": STOPPED}
        if turn is None:  # it was rewound or replaced
            yield {"type": "message-metadata", "messageMetadata": {"status": "cancelled", "queued": []}}
            yield {"type": "abort"}
            return
        shown = self._shown.items(turn)
        for call_id, approval_id in self._writer.approvals(turn, shown).items():
            yield {"type": "tool-approval-request", "approvalId": approval_id, "toolCallId": call_id}
        if self._step is not None:
            yield {"type": "finish-step"}
        yield {"type": "message-metadata", "messageMetadata": self._writer.metadata(turn, shown)}
        if self._is_stale:
            yield {"type": "data-replace", "data": self._writer.reply(turn, shown), "transient": True}
        yield _last_chunk(turn)


def _text_chunk(item: Item, step: str) -> Json:
    return {"type": f"{'text' if item.kind == 'text' else 'reasoning'}-{step}", "id": item.id}


def _last_chunk(turn: TranscriptTurn) -> Json:
    if turn.status == "error":
        return {"type": "error", "errorText": TURN_FAILED}
    if turn.status == "cancelled":
        return {"type": "abort"}
    reason = "tool_calls" if turn.paused else stop_reason(turn) or "stop"
    return {"type": "finish", "finishReason": _FINISH_REASONS.get(reason.lower(), "other")}
