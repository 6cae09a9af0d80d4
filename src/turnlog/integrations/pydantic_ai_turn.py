"""One run of a Pydantic AI agent as a turn: the run's history begins as the context, and is mirrored."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from turnlog import AsyncConversation, AsyncTool, AsyncTurn, Context, Message, TurnlogError, formats
from turnlog.integrations import last_turn, needs_extra
from turnlog.integrations.pydantic_ai_calls import Attempt
from turnlog.integrations.pydantic_ai_messages import FORMAT, Converter
from turnlog.values import Json

with needs_extra("pydantic-ai"):
    from pydantic_ai import UserPromptNode
    from pydantic_ai.messages import ModelMessage, ModelRequest, SystemPromptPart


class RunTurn:
    def __init__(self, chat: AsyncConversation) -> None:
        self.chat = chat
        self.blocks = AsyncExitStack()  # leaving it settles the turn
        self.turn: AsyncTurn | None = None
        self.attempt: Attempt | None = None
        self.history: list[ModelMessage] = []  # the run's own list, once it has one
        self.converter = Converter(chat.id)
        self._stored: list[Message] = []  # the history as the log last had it
        self._began_with: list[Message] = []  # the context that it was loaded from
        self._differs = False  # the context has something that the history has not taken up
        self._tools: dict[str, AsyncTool] = {}  # those that have delegated, by call id
        self._children = 0
        self._lock = asyncio.Lock()  # tools run side by side

    async def start(self, given: list[ModelMessage], node: UserPromptNode[Any, Any]) -> None:
        """Replace the history that the run was given with the context."""
        context = await self.chat.context()
        is_resuming = node.deferred_tool_results is not None
        start = len(given)
        while start and isinstance(last := given[start - 1], ModelRequest) and last.run_id is None:
            start -= 1
        if start and not context.messages:  # a new conversation takes the history over
            await self.chat.mirror(self.converter.stored(given[:start]), format=FORMAT)
        if given[start:]:
            await self._open(self.converter.stored(given[start:]), await self._replaced_turn(given))
        elif is_resuming or node.user_prompt is None:
            turn = await last_turn(self.chat)
            if turn and turn.status == "running" and (is_resuming or turn.paused):
                self.turn = await self.blocks.enter_async_context(self.chat.resume(turn.id))
                is_resuming = True  # with no results, the framework asks for them again
            elif is_resuming:
                await self._open([])
        if given or self.turn:
            context = await self.chat.context()
        self._began_with = context.messages
        given[:] = self._load(_with_open_calls(context) if is_resuming else context.rendered(FORMAT))

    async def make_room(self, fields: Json) -> bool:
        """Before a request. Says whether the history was replaced, as by turnlog's compactor."""
        await self.end_attempt()
        if self.turn is None and not self.history[-1].parts:  # `compact_history` answers nobody
            return False
        self.converter.notice_changes(self.history[-2:])  # the attempt looks at them all
        turn = await self._own_turn()
        await self.mirror()
        position = await self.chat.position()
        await turn.make_room(FORMAT, **fields)
        context = await self.chat.context()
        if is_replaced := self._differs or context.position != position:
            self._take_up(context)
        return is_replaced

    async def begin_attempt(self, messages: list[ModelMessage], fields: Json) -> Attempt:
        await self.end_attempt()
        self.converter.keep_only(self.history)
        self.converter.notice_changes()
        turn = await self._own_turn()
        await self.mirror()
        request = {**fields, "messages": self.converter.sent(messages)}
        call = await turn.call(FORMAT, request=request, framework=FORMAT).__aenter__()
        self.attempt = Attempt(call, self.history)
        return self.attempt

    async def end_attempt(self, error: BaseException | None = None, output: object = None) -> bool:
        """Settle the open call, if there is one. Says whether its reply was cut off."""
        async with self._lock:
            attempt, self.attempt = self.attempt, None
            reply = await attempt.end(self.history, self.converter, error, output) if attempt else []
            self._stored = [] if reply is None else self._stored + reply  # the log has text of its own
            return reply is None

    async def finish(self, error: BaseException | None, output: object, last: list[ModelMessage]) -> None:
        """Store what is left. `last` is what the framework has kept from its own history."""
        if await self.end_attempt(error, output) or not self.history:
            return
        self.converter.notice_changes(self.history[-3:])
        if self.turn is None and self._request(self.converter.stored(self.history)):
            await self._own_turn()
        if self.turn or (await self.chat.context()).messages == self._began_with:
            await self.mirror(last)
        for tool in self._tools.values() if error is None else ():  # they wait for an approval
            await tool.__aexit__(GeneratorExit, GeneratorExit(), None)

    async def mirror(self, more: Sequence[ModelMessage] = ()) -> None:
        held = self.converter.stored([*self.history, *more])
        if self._differs and not self._stored:
            return  # it was loaded before another run's turn, and has yet to take that up
        answers = [(at, m.header.results) for at, m in enumerate(held)] if self._tools else []
        for call_id, at in {ids[0]: at for at, ids in answers if len(ids) == 1}.items():
            if call_id in self._tools and not any(m.role == "assistant" for m in held[at:]):
                await self._mirror(held[:at])
                await self._tools.pop(call_id).complete(held[at], error=held[at].parts[0].error)
                self._stored = held[: at + 1]
        await self._mirror(held)

    async def child(self, call_id: str | None) -> AsyncConversation:
        """A conversation for an agent that runs in one of this run's tools, or else in a hook."""
        async with self._lock:
            assert self.turn is not None
            if call_id is not None and call_id not in self._tools:
                try:
                    self._tools[call_id] = await self.turn.tool(call_id).__aenter__()
                except TurnlogError as error:  # code may call a tool that the model has not
                    if error.code != "UNKNOWN_TOOL_CALL":
                        raise
                else:
                    self.converter.apart.add(call_id)
                    return await self._tools[call_id].conversation(format=FORMAT)
            self._children += 1
            name = f"{await self.chat.position()}.{self._children}"
            return await self.turn.conversation(name, format=FORMAT)

    async def _mirror(self, held: list[Message]) -> None:
        if held != self._stored:
            self._differs = (await self.chat.mirror(held, format=FORMAT)).differs
            self._stored = held

    def _load(self, stored: list[Message]) -> list[ModelMessage]:
        self._stored, self._differs = stored, False
        return self.converter.load(stored)

    def _take_up(self, context: Context) -> None:
        self.history[:] = _with_current_prompts(self._load(context.rendered(FORMAT)), self.history)

    def _request(self, held: list[Message]) -> list[Message]:
        """The new messages at the end of the history."""
        start, last = len(held), self._stored[-1:]
        while start and held[start - 1].role in ("user", "system") and held[start - 1 : start] != last:
            start -= 1
        return held[start:]

    async def _own_turn(self) -> AsyncTurn:
        if self.turn:
            return self.turn
        request = self._request(self.converter.stored(self.history))
        turn = await self._open(request)
        self._stored = self._stored + request
        if (await self.chat.context()).messages != self._began_with + request:  # it waited for another run
            self._stored, self._differs = [], True
        return turn

    async def _open(self, request: list[Message], replace: str | None = None) -> AsyncTurn:
        if request and request[0].role == "system" and not self._began_with:
            await _begin_with(self.chat, request[0])
            request = request[1:]
        self.turn = await self.blocks.enter_async_context(self.chat.turn(request, replace=replace))
        return self.turn

    async def _replaced_turn(self, given: list[ModelMessage]) -> str | None:
        """The turn that a front end regenerates or edits, going by the ids of its messages."""
        *earlier, new = [_front_end_id(m.metadata) for m in given if isinstance(m, ModelRequest)]
        if new is None:
            return None
        asked = {  # where each of the user's messages begins
            id: message.position
            for message in reversed(await self.chat.history())
            if message.role == "user" and (id := _front_end_id(message.body.get("metadata")))
        }
        # Some front ends give an edit a new id. It then replaces whatever followed the message before it.
        previous = asked.get(next(filter(None, reversed(earlier)), ""))
        position = asked.get(new) or min((p for p in asked.values() if previous and p > previous), default=0)
        turn = await last_turn(self.chat, position + 1) if position else None
        return turn.id if turn else None


def _front_end_id(metadata: object) -> str | None:
    own = metadata.get("__pydantic_ai__") if isinstance(metadata, dict) else None
    return own.get("ui_message_id") if isinstance(own, dict) else None


def _with_open_calls(context: Context) -> list[Message]:
    """The context with no stand-ins for the results that the last reply still waits for."""
    rendered, stored = context.rendered(FORMAT), context.messages
    said, last = (
        max((at for at, message in enumerate(messages) if message.role == "assistant"), default=-1)
        for messages in (rendered, stored)
    )
    return [*rendered[: said + 1], *(new for m in stored[last + 1 :] for new in formats.convert(m, FORMAT))]


def _with_current_prompts(loaded: list[ModelMessage], history: list[ModelMessage]) -> list[ModelMessage]:
    """A dynamic system prompt is worked out once a run, and a summary may have taken in its latest text."""

    def latest(messages: list[ModelMessage]) -> dict[str, SystemPromptPart]:
        parts = [part for message in messages for part in message.parts]
        return {p.dynamic_ref: p for p in parts if isinstance(p, SystemPromptPart) and p.dynamic_ref}

    kept = latest(loaded)
    lost = [p for ref, p in latest(history).items() if ref not in kept or kept[ref].content != p.content]
    if lost and isinstance(last := loaded[-1], ModelRequest):
        loaded[-1] = replace(last, parts=[*last.parts, *lost])
    return loaded


async def _begin_with(chat: AsyncConversation, prompt: Message) -> None:
    """Store the system prompt of a first run, unless a run that began beside it has."""
    while True:
        context = await chat.context()
        try:
            if not any(message.role == "system" for message in context.messages):
                await chat.append(prompt, expected=context.position)
        except TurnlogError as error:
            if error.code != "POSITION_CONFLICT":
                raise
        else:
            return
