"""One run of the Agents SDK, as a turn.

The runner decides what the conversation keeps, by saving it to the session. So a reply waits in its open
call until the runner saves it or starts one of its tools. What it never saves is kept for auditors only.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from itertools import dropwhile, takewhile
from typing import Any

from agents.tool import default_tool_error_function

from turnlog import AsyncCall, AsyncConversation, AsyncTool, AsyncTurn, Busy, Context, Message, TurnlogError
from turnlog.integrations import exclude_cut_reply, last_turn
from turnlog.integrations.openai_agents_items import (
    FORMAT,
    FRAMEWORK,
    items_in,
    items_of,
    merged,
    message_of,
    name_of,
)
from turnlog.values import Json


class Run:
    """Without a turn, as when another is running, its items are appended and its calls are side calls."""

    def __init__(
        self, chat: AsyncConversation, session: object, *, is_resumed: bool, within: AsyncTool | None = None
    ) -> None:
        """A run `within` a tool of the conversation goes into the child conversation of that tool."""
        self.chat, self.session, self._within = chat, session, within
        self.is_asking = self.holds_text_back = self.has_ended = False
        self.given: list[Any] = []  # the next call's input, before the user's filter
        self.filter: Callable[[list[Any]], Awaitable[list[Any]]] | None = None
        self.history: Context | None = None  # what the runner began with
        self.tools: dict[str, AsyncTool] = {}  # by call id, until the runner saves their results
        self.results: dict[str, object] = {}
        self._is_resumed, self._wants_turn = is_resumed, session is not None
        self._turn: AsyncTurn | None = None
        self._reply: tuple[AsyncCall, Json] | None = None
        self._added: list[Message] = []  # to `history`, as the runner knows it
        self._unsaved: dict[Hashable, Message | None] = {}  # stored before the runner saved them
        self._enqueued: list[Message] = []
        self._lock = asyncio.Lock()

    async def save(self, items: list[Any]) -> None:
        """Store what the runner adds to its session."""
        messages = [message_of(item) for item in items]
        async with self._lock:
            if await self._begin(messages) or self.session is None:
                return
            await self._store_reply([message.body for message in messages])
            waiting: list[Message] = []
            for message in messages:
                item = message.body
                if (name := name_of(item)) in self._unsaved:
                    del self._unsaved[name]
                    continue
                self._added.append(message)
                if message.header.results and (tool := self.tools.pop(item["call_id"], None)):
                    waiting = await self._append(waiting)
                    await tool.complete(message, error=_has_failed(item))
                else:
                    waiting.append(message)
            await self._append(waiting)

    async def ask(self, input: Any, fields: Json) -> tuple[AsyncCall, Any]:
        """Open a call, and give the input that the model is to get."""
        async with self._lock:
            await self._begin([])
            await self._store_reply([])
            if turn := self._turn:
                # A later reply may say the same as one that was saved before a pause.
                self._unsaved = {name: message for name, message in self._unsaved.items() if message}
                self._enqueued += turn.queued
                await turn.make_room(FORMAT, **fields)
                input = await self._with_changes(input)
                call = turn.call(FORMAT, request={**fields, "input": input}, framework=FRAMEWORK)
            else:
                call = self.chat.call(
                    FORMAT, purpose="agent", request={**fields, "input": input}, framework=FRAMEWORK
                )
            await call.__aenter__()
        self.is_asking = True
        return call, input

    async def answered(self, call: AsyncCall, response: Json | None, error: BaseException | None) -> None:
        self.is_asking = False
        if response is None:
            await call.__aexit__(type(error) if error else None, error, None)
            if self._turn:
                await exclude_cut_reply(self.chat)
        elif self._turn and response.get("status") != "failed":
            self._reply = call, response
        else:
            with suppress(TurnlogError):  # the call's status says what went wrong, and the runner judges it
                await _complete(call, response)

    async def start_tool(self, call_id: str | None) -> None:
        async with self._lock:
            await self._begin([])
            if self._reply:
                await self._store_reply(self._reply[1]["output"])
            if self._turn and call_id:
                try:
                    self.tools[call_id] = await self._turn.tool(call_id).__aenter__()
                except TurnlogError as error:
                    if error.code != "UNKNOWN_TOOL_CALL":  # as for a run resumed after later ones
                        raise

    async def end(self, error: BaseException | None = None, *, paused: bool = False) -> None:
        async with self._lock:
            turn, self._turn, self._wants_turn = self._turn, None, False
            if turn is None:
                return
            try:
                await (self._pause(turn) if paused else self._drop_unsaved())
            except TurnlogError as failed:
                if error is None:
                    error = failed
                    raise
            finally:
                await turn.__aexit__(type(error) if error else None, error, None)

    async def _begin(self, request: list[Message]) -> bool:
        """Open or resume the turn, if that is still to do. Says whether that stored the request."""
        if tool := self._within:
            self._within = None
            try:
                self.chat = await tool.conversation(format=FORMAT)
            except TurnlogError as error:
                if error.code != "INVALID_TRANSITION":
                    raise
                self.session, self._wants_turn = None, False  # it has outlived its tool
        if not self._wants_turn:
            return False
        self._wants_turn = False
        last = await last_turn(self.chat) if self._is_resumed else None
        with suppress(Busy):
            if last and last.paused:
                self._turn = await self.chat.resume(last.id).__aenter__()
                await self._recall(last.position)
                return False
            self.history = self.history or await self.chat.context()
            self._turn = await self.chat.turn(request, timeout=0).__aenter__()
            self._added += request
            return True
        return False

    async def _recall(self, start: int) -> None:
        """Work out what the runner holds of the paused turn that began at this position."""
        self.history = await self.chat.context(start - 1)
        for message in await self.chat.history():
            if message.position > start and message.header.status != "cancelled":
                (self._enqueued if message.header.ref else self._added).append(message)
        # The runner may or may not have saved the step that it stopped in.
        last = max((message.header.work for message in self._added if message.role == "assistant"), default=0)
        step = list(dropwhile(lambda message: message.header.work != last, self._added))
        if any(message.header.calls for message in step):
            self._unsaved = dict.fromkeys(map(name_of, items_of(step)))

    async def _with_changes(self, input: Any) -> Any:
        """The input, after what turnlog has compacted, redacted or delivered since the run began."""
        assert self.history
        context, known = await self.chat.context(), [*self.history.messages, *self._added]
        if context.messages == known and not self._is_resumed:
            return input
        saved = items_in(self.history) + items_of(self._added)
        # What someone else appended reaches the next run, as with the SDK's own sessions.
        own = [*self._added, *self._enqueued]
        later = [m for m in context.messages if _is_appended(m, self.history.position) and m not in own]
        foreign = set(map(name_of, items_of(later))).difference(map(name_of, saved))
        items = merged(
            saved, self.given, [item for item in items_in(context) if name_of(item) not in foreign]
        )
        return input if items == self.given or self.filter is None else await self.filter(items)

    async def _store_reply(self, items: list[Json]) -> None:
        """Settle the open call, with those of these items that are its reply."""
        if self._reply is None:
            return
        (call, response), self._reply = self._reply, None
        names = set(map(name_of, response["output"]))
        kept = list(takewhile(lambda item: name_of(item) in names, items))
        await _complete(call, {**response, "output": kept or response["output"]}, withheld=not kept)
        messages = [message_of(item) for item in kept]
        self._added += messages
        self._unsaved |= zip(map(name_of, kept), messages, strict=True)

    async def _append(self, messages: list[Message]) -> list[Message]:
        if messages:
            await self.chat.append(messages)
        return []

    async def _pause(self, turn: AsyncTurn) -> None:
        """With output guardrails, the runner saves a step that waits for approval only after it resumes."""
        if self._reply:
            await self._store_reply(self._reply[1]["output"])
        for call_id, tool in self.tools.items():
            if call_id in self.results:
                await tool.complete(str(self.results[call_id]))
            else:  # its own agent waits for approval, so it will be run again
                await tool.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)
        await turn.pause()

    async def _drop_unsaved(self) -> None:
        """Leave the context with what the runner saved. The transcript keeps a step whose tool failed."""
        await self._store_reply([])
        if unsaved := [message for message in self._unsaved.values() if message]:
            for message in (await self.chat.context()).messages[::-1]:
                if message in unsaved:
                    unsaved.remove(message)
                    await self.chat.exclude(message.header.id)


async def _complete(call: AsyncCall, response: Json, *, withheld: bool = False) -> None:
    try:
        await call.complete(response, withheld=withheld)
    except BaseException as error:
        await call.__aexit__(type(error), error, None)
        raise


def _is_appended(message: Message, after: int) -> bool:
    return message.position > after and message.header.kind == "message" and not message.header.work


def _has_failed(result: Json) -> bool:
    """The runner tells of a tool's exception only by the text that it gives the model."""
    return bool(result.get("output") == default_tool_error_function(None, Exception()))  # type: ignore[arg-type]
