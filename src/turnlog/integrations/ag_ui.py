"""A conversation as AG-UI messages and events. A turn is a run, and a paused turn an interrupt.

Growth is sent as events, and any other change as a new snapshot.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from typing import Any

from turnlog import AsyncConversation, Transcript, TranscriptTurn, Update
from turnlog.integrations import checked, needs_extra
from turnlog.integrations.front_ends import (
    TURN_FAILED,
    Item,
    Shown,
    added,
    awaited,
    is_at_work,
    items,
    only_grew,
    stop_reason,
)

with needs_extra("ag-ui"):
    from ag_ui import core as ag

__all__ = ["Translator", "events", "follow", "messages"]

# AG-UI's client drops the activities that a snapshot leaves out only if it is told whose they are.
_OWN_ACTIVITIES = {"@ag-ui/client": {"authoritativeActivityTypes": ["compaction", "file"]}}


def messages(transcript: Transcript) -> list[ag.Message]:
    """The transcript as AG-UI's messages. They have the ids that they had, or will have, in events."""
    return _messages(item for turn in transcript.turns for item in items(turn))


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


class Translator:
    """Turns a transcript, and the updates that follow its cursor, into events. It does no I/O."""

    def __init__(self, thread_id: str, transcript: Transcript) -> None:
        self._thread_id, self._cursor = thread_id, transcript.cursor
        self._shown = Shown(transcript)
        self._reasoning: Item | None = None  # one that the client holds
        self._open_text: Item | None = None
        self._open_calls: list[str] = []
        self._run_id: str | None = None
        self._turn_id: str | None = None  # of the turn whose end is the run's

    @property
    def running(self) -> bool:
        """Whether a run has started and not ended."""
        return self._run_id is not None

    def start(self, run_id: str | None = None) -> list[ag.BaseEvent]:
        """The first events. The run ends at once, as the newest turn did, unless that is still running."""
        return [self._start_run(run_id, self._shown.newest()), *self._snapshot(), *self._end_run()]

    def translate(self, update: Update) -> list[ag.BaseEvent]:
        """The events for the next update. A change between turns comes as a short run of its own."""
        changes = self._shown.apply(update).values()
        self._cursor = update.cursor
        if update.removed or not all(only_grew(old, new) for old, new in changes):
            events = [*self._snapshot()]
        else:
            events = [event for old, new in changes for event in self._growth(old, new)]
        turn = self._shown.newest()
        working = turn if turn and turn.status == "running" else None
        if not self.running:
            if not events and (working is None or working.paused):
                return []
            events.insert(0, self._start_run(None, working))
        return [*events, *self._end_run()]

    def _start_run(self, run_id: str | None, turn: TranscriptTurn | None) -> ag.BaseEvent:
        self._run_id = run_id or f"{self._thread_id}@{self._cursor}"
        self._turn_id = turn.id if turn else None
        return ag.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id)

    def _end_run(self) -> Iterator[ag.BaseEvent]:
        turn = self._shown.turn(self._turn_id)
        if self._run_id is None or (turn and is_at_work(turn)):
            return
        yield from self._close_text()
        yield from self._close_calls(self._open_calls)
        run_id, self._run_id = self._run_id, None
        if turn and turn.status == "error":
            yield ag.RunErrorEvent(message=TURN_FAILED, code=turn.error.code if turn.error else None)
        else:
            reason = stop_reason(turn) if turn else None
            yield ag.RunFinishedEvent(
                thread_id=self._thread_id,
                run_id=run_id,
                outcome=self._outcome(turn),
                metadata={"stopReason": reason} if reason else None,
            )

    def _outcome(self, turn: TranscriptTurn | None) -> ag.RunFinishedOutcome:
        if turn and turn.paused:
            interrupts = [
                ag.Interrupt(id=id, reason="tool_call", tool_call_id=call.id)
                for id, call in awaited(turn, self._shown.items(turn)).items()
            ]
            any_input = ag.Interrupt(id=f"{turn.id}/", reason="input_required")
            return ag.RunFinishedInterruptOutcome(interrupts=interrupts or [any_input])
        if turn and turn.status == "cancelled":
            return ag.RunFinishedCancelledOutcome()
        return ag.RunFinishedSuccessOutcome()

    def _snapshot(self) -> Iterator[ag.BaseEvent]:
        """All messages. What streams follows as events, so that the client sees it begin."""
        yield from self._close_text()
        now = self._shown.all_items()
        held = [
            item._replace(text="") if item.streaming and item.kind != "tool" else item
            for item in now
            if not (item.streaming and item.kind == "tool") or item.id in self._open_calls
        ]
        reasoning = [item for item in now if item.kind == "thinking"]
        # A client keeps all its reasoning, redacted or not, unless the snapshot has some.
        blank = [self._reasoning._replace(text="")] if self._reasoning and not reasoning else []
        self._reasoning = reasoning[0] if reasoning else None
        yield ag.MessagesSnapshotEvent(messages=_messages([*held, *blank]), metadata=_OWN_ACTIVITIES)
        # Calls end only now, or a client would act on arguments that the snapshot corrects or takes back.
        yield from self._close_calls(set(self._open_calls) - {item.id for item in now if item.streaming})
        yield from self._growth(held, now)

    def _growth(self, before: list[Item], after: list[Item]) -> Iterator[ag.BaseEvent]:
        sent = {item.id: item for item in before}
        for item in after:
            old = sent.get(item.id)
            if item.kind == "tool":
                yield from self._call_events(old, item)
            elif item.kind in ("text", "thinking"):
                yield from self._text_events(old, item)
            elif old is None or _activity(old) != _activity(item):
                content = _activity(item)
                yield ag.ActivitySnapshotEvent(message_id=item.id, activity_type=item.kind, content=content)

    def _call_events(self, old: Item | None, call: Item) -> Iterator[ag.BaseEvent]:
        id, name = call.id, call.part.name or ""
        if old is None:
            yield from self._close_text()
            self._open_calls.append(id)
            yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=name, parent_message_id=_parent(call))
        if id in self._open_calls:
            if arguments := added(old, call._replace(text=_arguments(call))):
                yield ag.ToolCallArgsEvent(tool_call_id=id, delta=arguments)
            if not call.streaming:
                yield from self._close_calls([id])
        if call.result is not None and (old is None or old.result is None):
            yield ag.ToolCallResultEvent(message_id=f"{id}.result", tool_call_id=id, content=call.result)

    def _text_events(self, old: Item | None, item: Item) -> Iterator[ag.BaseEvent]:
        id, is_thinking = item.id, item.kind == "thinking"
        is_open = self._open_text is not None and self._open_text.id == id
        if text := added(old, item):
            if not is_open:
                yield from self._close_text()
                self._open_text, is_open = item, True
                if is_thinking:
                    self._reasoning = self._reasoning or item
                    yield ag.ReasoningStartEvent(message_id=id)
                    yield ag.ReasoningMessageStartEvent(message_id=id, role="reasoning")
                else:
                    role: Any = "assistant" if item.from_model else "user"
                    yield ag.TextMessageStartEvent(message_id=id, role=role, metadata=_metadata(item))
            content = ag.ReasoningMessageContentEvent if is_thinking else ag.TextMessageContentEvent
            yield content(message_id=id, delta=text)
        if is_open and not item.streaming:
            yield from self._close_text()

    def _close_text(self) -> Iterator[ag.BaseEvent]:
        item, self._open_text = self._open_text, None
        if item and item.kind == "thinking":
            yield ag.ReasoningMessageEndEvent(message_id=item.id)
            yield ag.ReasoningEndEvent(message_id=item.id)
        elif item:
            yield ag.TextMessageEndEvent(message_id=item.id)

    def _close_calls(self, ids: Iterable[str]) -> Iterator[ag.BaseEvent]:
        for id in sorted(ids):
            self._open_calls.remove(id)
            yield ag.ToolCallEndEvent(tool_call_id=id)


def _messages(shown: Iterable[Item]) -> list[ag.Message]:
    by_id: dict[str, Any] = {}
    for item in shown:
        id, part = item.id, item.part
        if item.kind == "tool":
            message = by_id.setdefault(_parent(item), ag.AssistantMessage(id=_parent(item)))
            function = ag.FunctionCall(name=part.name or "", arguments=_arguments(item))
            message.tool_calls = [*(message.tool_calls or ()), ag.ToolCall(id=id, function=function)]
            if item.result is not None:
                error = item.result if part.status == "error" else None
                result = ag.ToolMessage(id=f"{id}.result", tool_call_id=id, content=item.result, error=error)
                by_id[result.id] = result
        elif item.kind == "thinking":
            by_id[id] = ag.ReasoningMessage(id=id, content=item.text)
        elif item.kind == "text":
            kind = ag.AssistantMessage if item.from_model else ag.UserMessage
            by_id[id] = kind(id=id, content=item.text, metadata=_metadata(item))
        else:
            by_id[id] = ag.ActivityMessage(id=id, activity_type=item.kind, content=_activity(item))
    return list(by_id.values())


def _parent(call: Item) -> str:
    """The message that holds a call: the text before it, or else one that is named after the first call."""
    return call.lead if ".text" in call.lead else f"{call.lead}.message"


def _arguments(call: Item) -> str:
    return call.text or ("" if call.streaming else "{}")


def _metadata(item: Item) -> dict[str, Any] | None:
    return {"queued": True} if item.queued else None


def _activity(item: Item) -> dict[str, Any]:
    part = item.part
    if part.kind == "file":
        file = {"role": part.role, "name": part.name, "mediaType": part.media_type, "url": part.url}
        return file | (_metadata(item) or {})
    return {"status": part.status, "progress": part.progress, "summary": part.text}
