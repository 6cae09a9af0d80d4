"""A conversation as AG-UI messages and events. A turn is a run, and a paused turn an interrupt.

AG-UI's events can only add to what a client holds. So after each update the turn is compared with what
was sent: growth is sent as events, and any other change as a new snapshot.
"""

from bisect import bisect_left
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import Any, Literal, NamedTuple

from turnlog import AsyncConversation, Transcript, TranscriptPart, TranscriptTurn, Update
from turnlog.formats.open_calls import public_ids
from turnlog.integrations import checked, is_compaction, needs_extra
from turnlog.projections.updates import before_queue

with needs_extra("ag-ui"):
    from ag_ui import core as ag

__all__ = ["Translator", "events", "follow", "messages"]

# AG-UI's client drops the activities that a snapshot leaves out only if it is told whose they are.
_OWN_ACTIVITIES = {"@ag-ui/client": {"authoritativeActivityTypes": ["compaction", "file"]}}


def messages(transcript: Transcript) -> list[ag.Message]:
    """The transcript as AG-UI's messages. They have the ids that they had, or will have, in events."""
    return _messages(item for turn in transcript.turns for item in _items(turn))


async def events(
    chat: AsyncConversation, *, run_id: str | None = None, limit: int | None = None
) -> AsyncIterator[ag.BaseEvent]:
    """One run: a snapshot of the last `limit` turns, then the newest turn until it ends or pauses."""
    transcript = await checked(chat, AsyncConversation, "ag_ui.events").transcript(limit=limit)
    translator = Translator(chat.id, transcript)
    for event in translator.start(run_id):
        yield event
    async with aclosing(chat.follow(transcript.cursor)) as updates:
        while translator.running:
            for event in translator.translate(await anext(updates)):
                yield event


async def follow(
    chat: AsyncConversation, *, limit: int | None = None, timeout: float | None = None
) -> AsyncIterator[ag.BaseEvent]:
    """What `events` gives, then run after run, until `timeout` seconds go by with nothing new."""
    transcript = await checked(chat, AsyncConversation, "ag_ui.follow").transcript(limit=limit)
    translator = Translator(chat.id, transcript)
    for event in translator.start():
        yield event
    async with aclosing(chat.follow(transcript.cursor, timeout=timeout)) as updates:
        async for update in updates:
            for event in translator.translate(update):
                yield event


class _Item(NamedTuple):
    """A message, or one tool call of a message."""

    id: str
    kind: Literal["user", "system", "assistant", "reasoning", "call", "result", "activity"]
    text: str
    part: TranscriptPart
    at: int  # the index of its first part
    number: int = 0  # counts the texts of one kind in a turn
    parent: str = ""  # the id of a call's message, or of a result's call

    @property
    def streaming(self) -> bool:
        return self.kind in ("assistant", "reasoning") and self.part.status == "running"


class Translator:
    """Turns a transcript, and the updates that follow its cursor, into events. It does no I/O."""

    def __init__(self, thread_id: str, transcript: Transcript) -> None:
        self._thread_id, self._cursor = thread_id, transcript.cursor
        self._turns: list[TranscriptTurn] = []
        Update(kind="turn", cursor=transcript.cursor, turns=transcript.turns).apply(self._turns)
        self._sent: dict[str, list[_Item]] = {}  # by turn
        self._reasoning: _Item | None = None  # one that the client holds
        self._open: dict[str, _Item] = {}
        self._run_id: str | None = None
        self._turn_id: str | None = None  # of the turn whose end is the run's

    @property
    def running(self) -> bool:
        """Whether a run has started and not ended."""
        return self._run_id is not None

    def start(self, run_id: str | None = None) -> list[ag.BaseEvent]:
        """The first events. The run ends at once, as the newest turn did, unless that is still running."""
        turn = self._newest()
        return [self._start_run(run_id, turn), *self._snapshot(), *self._end_run()]

    def translate(self, update: Update) -> list[ag.BaseEvent]:
        """The events for the next update. A change between turns comes as a short run of its own."""
        update.apply(self._turns)
        self._cursor = update.cursor
        changes = [*self._changes(update)]
        if update.removed or not all(_only_grew(old, new) for old, new in changes):
            events = [*self._snapshot()]
        else:
            events = [event for old, new in changes for event in self._growth(old, new)]
        turn = self._newest()
        working = turn if turn and turn.status == "running" else None
        if not self.running:
            if not events and (working is None or working.paused):
                return []
            events.insert(0, self._start_run(None, working))
        return [*events, *self._end_run()]

    def _changes(self, update: Update) -> Iterator[tuple[list[_Item], list[_Item]]]:
        """For each turn that the update changed, its last items as they were sent and as they are."""
        for id in [update.turn_id] if update.text else [turn.id for turn in update.turns]:
            if turn := self._find(id):
                sent = self._sent.get(turn.id, [])
                keep = before_queue(turn) - 1 if update.text else update.keep
                # The item before the change is rebuilt too, since a new part may add to it.
                earlier = _before(sent, keep)
                start = _before(sent, sent[earlier - 1].at) if earlier else 0
                self._sent[turn.id] = items = _items(turn, sent[:start], sent[start].at if start else 0)
                yield sent[start:], items[start:]

    def _find(self, turn_id: str | None) -> TranscriptTurn | None:
        return next((turn for turn in reversed(self._turns) if turn.id == turn_id), None)

    def _newest(self) -> TranscriptTurn | None:
        return next((turn for turn in reversed(self._turns) if not is_compaction(turn)), None)

    def _start_run(self, run_id: str | None, turn: TranscriptTurn | None) -> ag.BaseEvent:
        self._run_id = run_id or f"{self._thread_id}@{self._cursor}"
        self._turn_id = turn.id if turn else None
        return ag.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id)

    def _end_run(self) -> Iterator[ag.BaseEvent]:
        turn = self._find(self._turn_id)
        if self._run_id is None or (turn and turn.status == "running" and not turn.paused):
            return
        yield from self._close()
        run_id, self._run_id = self._run_id, None
        if turn and turn.status == "error":
            # The error's own text is for the operator: it may quote a provider, a query or a path.
            yield ag.RunErrorEvent(message="The turn failed.", code=turn.error.code if turn.error else None)
        else:
            yield ag.RunFinishedEvent(thread_id=self._thread_id, run_id=run_id, outcome=_outcome(turn))

    def _snapshot(self) -> Iterator[ag.BaseEvent]:
        """All messages. One that streams is empty there, and its text follows as events."""
        yield from self._close()
        self._sent = {turn.id: _items(turn) for turn in self._turns}
        items = [item for turn in self._sent.values() for item in turn]
        shown = [item._replace(text="") if item.streaming else item for item in items]
        reasoning = [item for item in items if item.kind == "reasoning"]
        # A client keeps all its reasoning, redacted or not, unless the snapshot has some.
        blank = [self._reasoning._replace(text="")] if self._reasoning and not reasoning else []
        self._reasoning = reasoning[0] if reasoning else None
        yield ag.MessagesSnapshotEvent(messages=_messages([*shown, *blank]), metadata=_OWN_ACTIVITIES)
        yield from self._growth(shown, items)

    def _growth(self, before: list[_Item], items: list[_Item]) -> Iterator[ag.BaseEvent]:
        sent = {item.id: item for item in before}
        for item in items:
            id, old = item.id, sent.get(item.id)
            if item.kind == "activity":
                if old is None or _activity(old) != _activity(item):
                    kind = item.part.kind
                    yield ag.ActivitySnapshotEvent(message_id=id, activity_type=kind, content=_activity(item))
            elif item.kind == "call" and old is None:
                name = item.part.name or ""
                yield ag.ToolCallStartEvent(
                    tool_call_id=id, tool_call_name=name, parent_message_id=item.parent
                )
                yield ag.ToolCallArgsEvent(tool_call_id=id, delta=item.text)
                yield ag.ToolCallEndEvent(tool_call_id=id)
            elif item.kind == "result" and old is None:
                yield ag.ToolCallResultEvent(message_id=id, tool_call_id=item.parent, content=item.text)
            elif added := item.text[len(old.text) if old else 0 :]:
                yield from self._text_events(item, added)
            if id in self._open and not item.streaming:
                yield from self._close()

    def _text_events(self, item: _Item, text: str) -> Iterator[ag.BaseEvent]:
        if item.id not in self._open:
            yield from self._close()
            self._open[item.id] = item
            if item.kind == "reasoning":
                self._reasoning = self._reasoning or item
                yield ag.ReasoningStartEvent(message_id=item.id)
                yield ag.ReasoningMessageStartEvent(message_id=item.id, role="reasoning")
            else:
                role: Any = item.kind
                yield ag.TextMessageStartEvent(message_id=item.id, role=role)
        content = ag.ReasoningMessageContentEvent if item.kind == "reasoning" else ag.TextMessageContentEvent
        yield content(message_id=item.id, delta=text)

    def _close(self) -> Iterator[ag.BaseEvent]:
        while self._open:
            id, item = self._open.popitem()
            if item.kind == "reasoning":
                yield ag.ReasoningMessageEndEvent(message_id=id)
                yield ag.ReasoningEndEvent(message_id=id)
            else:
                yield ag.TextMessageEndEvent(message_id=id)


def _only_grew(before: list[_Item], items: list[_Item]) -> bool:
    now = {item.id: item for item in items}
    for old in before:
        new = now.get(old.id)
        grew = new and (new.text.startswith(old.text) if old.streaming else new.text == old.text)
        if new is None or not (grew or old.kind == "activity"):
            return False
    return True


def _before(items: list[_Item], at: int) -> int:
    """How many of the items begin before a part."""
    return bisect_left(items, at, key=lambda item: item.at)


def _items(turn: TranscriptTurn, earlier: Sequence[_Item] = (), start: int = 0) -> list[_Item]:
    """The turn's items, given the `earlier` ones of its parts before `start`.

    A reply's parts get new ids as it settles, so its messages are named by their count in the turn.
    """
    items = list(earlier)
    for at, part in enumerate(turn.parts[start:], start):
        last = items[-1] if items else None
        same_message = last is not None and last.part.message_id == part.message_id
        if part.kind in ("text", "thinking") and part.text:
            kind: Any = "reasoning" if part.kind == "thinking" else part.role.replace("tool", "user")
            if last and same_message and last.kind == kind:
                items[-1] = last._replace(text=last.text + part.text)
            else:
                number = 1 + next((item.number for item in reversed(items) if item.kind == kind), 0)
                items.append(_Item(f"{turn.id}.{kind}{number}", kind, part.text, part, at, number))
        elif part.kind in ("compaction", "file"):
            items.append(_Item(part.id, "activity", "", part, at))
        elif part.call_id is not None and part.arguments is not None:  # not half-streamed, nor a lone result
            parent = f"{part.id}.message"
            if last and last.kind == "assistant":
                parent = last.id
            elif last and same_message and last.kind in ("call", "result"):
                parent = next(item.parent for item in reversed(items) if item.kind == "call")
            items.append(_Item(part.id, "call", part.arguments or "{}", part, at, parent=parent))
            if part.result_id:
                items.append(_Item(f"{part.id}.result", "result", part.text, part, at, parent=part.id))
    return items


def _messages(items: Iterable[_Item]) -> list[ag.Message]:
    by_id: dict[str, Any] = {}
    message_classes = {
        "user": ag.UserMessage,
        "system": ag.SystemMessage,
        "assistant": ag.AssistantMessage,
        "reasoning": ag.ReasoningMessage,
    }
    for item in items:
        id, part = item.id, item.part
        if item.kind == "call":
            message = by_id.setdefault(item.parent, ag.AssistantMessage(id=item.parent))
            call = ag.ToolCall(id=id, function=ag.FunctionCall(name=part.name or "", arguments=item.text))
            message.tool_calls = [*(message.tool_calls or ()), call]
        elif item.kind == "result":
            error = item.text if part.status == "error" else None
            by_id[id] = ag.ToolMessage(id=id, tool_call_id=item.parent, content=item.text, error=error)
        elif item.kind == "activity":
            by_id[id] = ag.ActivityMessage(id=id, activity_type=part.kind, content=_activity(item))
        else:
            by_id[id] = message_classes[item.kind](id=id, content=item.text)
    return list(by_id.values())


def _activity(item: _Item) -> dict[str, Any]:
    part = item.part
    if part.kind == "file":
        return {"role": part.role, "name": part.name, "mediaType": part.media_type, "url": part.url}
    return {"status": part.status, "progress": part.progress, "summary": part.text}


def _outcome(turn: TranscriptTurn | None) -> ag.RunFinishedOutcome:
    if turn and turn.paused:
        return ag.RunFinishedInterruptOutcome(interrupts=_interrupts(turn))
    if turn and turn.status == "cancelled":
        return ag.RunFinishedCancelledOutcome()
    return ag.RunFinishedSuccessOutcome()


def _calls_by_reply(turn: TranscriptTurn) -> list[list[TranscriptPart]]:
    """The messages of one reply are at consecutive positions."""
    replies: list[list[TranscriptPart]] = []
    position = 0
    for part in turn.parts:
        if part.role == "assistant":
            if not replies or part.position > position + 1:
                replies.append([])
            position = part.position
            if part.call_id is not None:
                replies[-1].append(part)
    return replies


def _interrupts(turn: TranscriptTurn) -> list[ag.Interrupt]:
    """Each id is the turn's, a slash, and the id that `turn.pending()` gives the call."""
    interrupts = [
        ag.Interrupt(id=f"{turn.id}/{id}", reason="tool_call", tool_call_id=call.id)
        for calls in _calls_by_reply(turn)
        for call, id in zip(calls, public_ids([call.call_id or "" for call in calls]), strict=True)
        if call.status == "running"
    ]
    return interrupts or [ag.Interrupt(id=f"{turn.id}/", reason="input_required")]
