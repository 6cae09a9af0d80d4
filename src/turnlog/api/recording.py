"""Recording a program that keeps its own loop: which conversation, turn and call each request belongs to."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from turnlog import values
from turnlog.api.call import AsyncCall
from turnlog.api.recorded_calls import Receipted, RecordedCall, answers
from turnlog.api.turn import AsyncTurn
from turnlog.commands.aligning import is_request, meaning
from turnlog.commands.turns import resuming
from turnlog.engine import scopes
from turnlog.engine.handle import Handle
from turnlog.engine.work import Parent, Work
from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.formats import get
from turnlog.formats.framework import FrameworkFormat
from turnlog.log.events import Failure, Status
from turnlog.log.lifecycle import is_paused, status_for_exception
from turnlog.log.messages import body_of
from turnlog.wire.recorded import Request, watch
from turnlog.wire.traffic import ModelRequest, Observer

C = TypeVar("C")


class _Mirror(Protocol):
    async def mirror(self, messages: Any, *, format: Any) -> object: ...

    def mirror_turn(self, messages: Any, *, format: Any, timeout: float) -> AsyncTurn: ...


def recorded(client: C) -> C:
    """The same `openai`, `anthropic`, `google-genai` or `httpx` client, which now records what it sends.

    It does so inside `chat.recording()` or an open call, and nowhere else. It changes no request.

    >>> import openai
    >>> client = turnlog.recorded(openai.OpenAI(api_key="none"))
    """
    watch(client, _begin)
    return client


async def _begin(read: Request, is_async: bool) -> Observer | None:
    """Store a request's receipt, if it is one to record. That is done before it leaves."""
    inside = scopes.current()
    block = next((scope for scope in inside if isinstance(scope, Recording)), None)
    works = [scope for scope in inside if isinstance(scope, Work) and not _is_own(scope, inside)]
    call = next((work for work in works if isinstance(work, AsyncCall)), None)
    if (call and call._sender and not call._stream) or (works and works[0]._started.kind == "compaction"):
        return None  # turnlog is sending it, and has its receipt
    if call and block and inside.index(block) < inside.index(call) and not block.is_of(call):
        call = None
    owner = call or block
    if owner is None or (sent := ModelRequest.of(*read())) is None:
        return None
    if not is_async and not owner._chat.runtime.may_block:
        raise InvalidOptions("a synchronous client cannot record into an AsyncStore; use a Store")
    for work in works:
        work._credentials |= {*sent.secrets}
    if call:
        return await _within(call, sent)
    assert block is not None
    return await block.begin(sent, next(filter(block.is_of, works), None))


def _is_own(work: Work[Any], inside: list[scopes.Scope]) -> bool:
    return isinstance(work, RecordedCall) or any(isinstance(s, Recording) and s.turn is work for s in inside)


async def _within(call: AsyncCall, sent: ModelRequest) -> Observer:
    """The call's own request becomes its receipt. Any other is a side call."""
    items = call._draft.outgoing.items or ()
    bodies = (values.decode(wire) for wire in reversed(sent.history))
    is_as_built = len(items) == len(sent.history) and all(
        map(operator.eq, map(body_of, reversed(items)), bodies)
    )
    if call._is_sent or not (is_as_built or answers(sent, [item for item in items if item.header.tokens])):
        return await RecordedCall(Parent.outside_turns(call._chat), sent, None).__aenter__()
    observer = Receipted(call)
    await observer.record(sent)
    return observer


class Recording:
    """A `recording` block. Its turn lasts from a user's message to a reply that asks for no tool."""

    def __init__(self, chat: Handle, mirror_of: Callable[[Handle], _Mirror]) -> None:
        self._chat = Handle(chat.runtime, chat.id, chat.owner, chat.format, None)
        self._mirror = mirror_of(self._chat)
        self._ended = False
        self.turn: AsyncTurn | None = None
        self._call: RecordedCall | None = None  # the turn's latest
        self._side_calls: list[RecordedCall] = []
        self._replying: dict[None, ModelRequest] = {}  # `setdefault` lets one thread or task in

    def is_of(self, work: Work[Any]) -> bool:
        return (work._chat.engine, work._chat.id) == (self._chat.engine, self._chat.id)

    async def begin(self, sent: ModelRequest, work: Work[Any] | None) -> RecordedCall:
        """`work` is what the program itself has open in this conversation."""
        last = self._call
        if last and last._stream and not last._ended and self._follows(sent, last):
            await last.end(GeneratorExit())  # its reader left it open
        # In a framework's conversation, the adapter opens the calls that reply.
        may_reply = sent.history and not isinstance(get(self._chat.format), FrameworkFormat)
        if may_reply and self._replying.setdefault(None, sent) is sent:
            try:
                if turn := await self._turn_for(sent, work):
                    turn._credentials |= {*sent.secrets}
                    self._call = await RecordedCall(turn._parent, sent, self._call_ended).__aenter__()
                    return self._call
            except BaseException as error:
                # Another turn is running, or the history cannot be read. The request still gets a receipt.
                if not (isinstance(error, TurnlogError) and error.code in ("BUSY", "INVALID_MESSAGE")):
                    self._replying.clear()
                    raise
            self._replying.clear()
        call = await RecordedCall(Parent.outside_turns(self._chat), sent, None).__aenter__()
        self._side_calls = [*(other for other in self._side_calls if not other._ended), call]
        return call

    @staticmethod
    def _follows(sent: ModelRequest, last: RecordedCall) -> bool:
        return sent.body != last.sent.body and (
            len(sent.history) > len(last.sent.history) or answers(sent, last._draft.state.messages)
        )

    async def _turn_for(self, sent: ModelRequest, work: Work[Any] | None) -> AsyncTurn | None:
        """Mirror the request's history, and give the turn that it is in; `None` for a side call."""
        chat, format = self._chat, sent.format
        history: Sequence[object] = sent.history
        latest = sent.message(-1)
        failed = self._call.sent if self._call and self._call.status != "complete" else None
        is_retry = failed is not None and meaning(failed.message(-1)) == meaning(latest)
        is_partial, asks = format.is_partial(sent.fields), is_request(latest)
        if self.turn and asks and not is_retry:
            await self._end_turn()
        state = await chat.runtime.run(chat.state)
        if is_partial:  # the provider holds what came before
            history = state.messages if is_retry else [*state.messages, *history]
        if work:
            if not (
                isinstance(work, AsyncTurn) and (not work._started.inputs or answers(sent, state.messages))
            ):
                return None
        elif self.turn is None and not asks and state.turn and is_paused(state):
            self.turn = await AsyncTurn(chat, resuming(state.turn.id), 0).__aenter__()
        elif self.turn is None:
            self.turn = await self._mirror.mirror_turn(history, format=format.name, timeout=0).__aenter__()
            return self.turn
        await self._mirror.mirror(history, format=format.name)
        return work if isinstance(work, AsyncTurn) else self.turn

    async def _call_ended(self, call: RecordedCall) -> None:
        try:
            # After an error the turn stays open, since the SDK or the program may try again.
            if call.status == "cancelled" or (call.status == "complete" and not _goes_on(call)):
                await self._end_turn()
            elif self._ended:
                await self.close(None)
        finally:
            self._replying.clear()

    async def _end_turn(self, ending: tuple[Status, Failure | None] | None = None) -> None:
        turn, call, self.turn = self.turn, self._call, None
        if turn and not turn._ended:
            status, failure = ending or ((call.status, call.failure) if call else ("complete", None))
            with suppress(TurnlogError), turn._leaving(None):  # it may have been cancelled
                await turn._abandon(status, failure)

    async def close(self, error: BaseException | None) -> None:
        self._ended = True
        for begun in filter(None, (*self._side_calls, self._call)):
            # A program may hand a stream out of the block, to be read later.
            if not begun._ended and (begun._stream or error):
                await begun.end(error or GeneratorExit())
        call = self._call
        if not self.turn or (call and not call._ended):
            return
        if error:
            await self._end_turn(status_for_exception(error))
        elif call and call.status == "complete":  # the next block brings the results of its tools
            with suppress(TurnlogError), self.turn._leaving(None):
                await self.turn.pause()
        else:
            await self._end_turn()


def _goes_on(call: RecordedCall) -> bool:
    """Whether the turn needs another request. A tool that the program forced is its way to get data."""
    choice = call.sent.fields.get("tool_choice")
    is_forced = isinstance(choice, dict) and ("name" in choice or "function" in choice)
    return call._stop_reason == "pause_turn" or (bool(call.tool_calls) and not is_forced)
