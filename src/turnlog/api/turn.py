"""A turn: one request from the person, and the calls and tool runs that answer it."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Self

import turnlog
from turnlog import checks, formats
from turnlog.api.call import AsyncCall
from turnlog.api.children import child_of
from turnlog.api.exchange import Exchange
from turnlog.api.stream import AsyncStream
from turnlog.api.tool import AsyncTool
from turnlog.commands import turns
from turnlog.commands.batch import Batch
from turnlog.commands.noting import child_id
from turnlog.commands.recording import Edit, overhead
from turnlog.commands.settling import TurnIsRunning, check_claim
from turnlog.commands.tools import ToolCall, pending
from turnlog.commands.turns import Joining, Opening
from turnlog.engine import compacting
from turnlog.engine.handle import Handle
from turnlog.engine.sender import PendingCall, Sender
from turnlog.engine.work import Parent, Work
from turnlog.errors import TurnlogError
from turnlog.formats.failures import causes
from turnlog.formats.profiles import Profile, ProfileName
from turnlog.log.events import ChildHeader, Failure, TurnHeader
from turnlog.log.format_table import FormatName
from turnlog.log.lifecycle import holds, status_for_exception
from turnlog.log.messages import Message, Messages
from turnlog.values import Json


class AsyncTurn(Work[TurnHeader]):
    """A turn, as a context manager. Leaving the block settles it."""

    model_calls: int = 0
    """The requests made through this handle, a compactor's included."""

    def __init__(
        self, chat: Handle, opening: Opening, timeout: float, joining: Joining | None = None
    ) -> None:
        super().__init__(chat)
        self._opening = opening
        self._timeout = timeout
        self._joining = joining
        self._has_room = False
        self._sender: Sender | None = None  # of the latest `send` or `stream`
        self._pending_call: PendingCall | None = None
        self._refusal: BaseException | None = None  # the last error by which a call was refused for its size

    async def __aenter__(self) -> Self:
        waited = 0.0
        while True:
            joined = await self._chat.write(self._joining) if self._joining else False
            if joined:
                raise TurnlogError("ENQUEUED", "the message is queued for the turn that was running")
            try:
                await self._begin(self._opening)
            except TurnIsRunning:
                if waited >= self._timeout and not self._joining:
                    raise
            else:
                return self
            pause = min(0.002 + waited / 10, 0.1, self._timeout - waited + 1e-6)
            await self._chat.runtime.sleep(pause)
            waited += pause

    async def send(self, client: object, /, format: FormatName | None = None, **fields: Any) -> AsyncCall:
        """Ask the model through your own `openai`, `anthropic` or `google-genai` client, and store its reply.

        It takes all that `call` takes, and the SDK's own options, such as `timeout` and `extra_headers`.
        After a refusal for size it compacts and tries again, and after `pause_turn` it goes on.

        >>> async with chat.turn("And order 7?") as turn:
        ...     call = await turn.send(client, model="any")
        >>> call.text
        'Shipped.'
        """
        return await self._exchange(client, format, fields, streamed=False).send()

    def stream(self, client: object, /, format: FormatName | None = None, **fields: Any) -> AsyncStream:
        """Like `send`, and gives the reply's text as it arrives.

        >>> async with chat.turn("And order 7?") as turn, turn.stream(client, model="any") as call:
        ...     async for text in call:
        ...         print(text)
        Shipped.
        """
        return AsyncStream(self._exchange(client, format, fields, streamed=True))

    def call(
        self,
        /,
        format: FormatName | None = None,
        *,
        record: bool = True,
        edit: Edit | None = None,
        request: Json | bytes | None = None,
        framework: str | None = None,
        profile: Profile | ProfileName | None = None,
        extra: Messages = (),
        **fields: Any,
    ) -> AsyncCall:
        """A model request: the context, with `fields` such as `model`, `system` and `tools`.

        `edit` changes the request before it is recorded, and `request` replaces it whole: bytes are kept
        exactly. With `record=False` it is a side call: it can be replayed, but is in neither projection.
        `framework` names what builds the provider's request from this one, where that is not the caller.
        `extra` are messages that end this request alone, and `profile` gives the rules of its server.

        >>> async with chat.turn("And order 7?") as turn:
        ...     async with turn.call(model="any", temperature=0) as call:
        ...         sorted(call.request)
        ...         await call.complete("Shipped.")
        ['messages', 'model', 'temperature']
        """
        self._check_open()
        compact = self._before_call if record else None
        return AsyncCall(
            self._parent,
            compact,
            format or self._chat.format,
            fields,
            edit,
            request,
            framework,
            profile=profile,
            extra=extra,
        )

    async def make_room(self, /, format: FormatName | None = None, **fields: Any) -> None:
        """Do now what comes before the next call, which will have these `fields`: deliver and compact.

        It is for a caller that builds its `request=` from the context.

        >>> async with chat.turn("And order 7?") as turn:
        ...     await turn.make_room(model="any")
        ...     request = {"model": "any", **(await chat.context()).render()}
        """
        self._check_open()
        self._has_room = False
        if (await self._chat.runtime.run(self._chat.state)).queued:
            await self._chat.write(self._parent.deliver_queue)
        await self._before_call(overhead(formats.get(format or self._chat.format), fields), fields)
        self._has_room = True

    def tool(self, wanted: ToolCall | str) -> AsyncTool:
        """A run of a tool call that is open, given as itself or by its id.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> async with chat.turn("And order 7?") as turn:
        ...     async with turn.call(model="any") as call:
        ...         await call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     async with turn.tool(call.tool_calls[0]) as tool:
        ...         await tool.complete({"status": "shipped"})
        """
        self._check_open()
        return AsyncTool(self._parent, getattr(wanted, "id", wanted))  # type: ignore[arg-type]

    async def conversation(self, name: str, *, format: FormatName | None = None) -> turnlog.AsyncConversation:
        """The conversation of an agent that runs beside this one, in no tool. See `Tool.conversation`.

        One `name` gives one conversation for the whole turn. It becomes part of the id, so keep content out.

        >>> async with chat.turn("Compare them.") as turn:
        ...     child = await turn.conversation("prices")
        >>> (await chat.transcript()).turns[-1].conversations == [child.id]
        True
        """
        self._check_open()
        id = child_id(self._chat.id, f"{self.id}/{checks.name('name', name)}")
        return await child_of(
            self._chat, lambda batch: ChildHeader(target=self._fence(batch), conversation=id), format
        )

    @property
    def queued(self) -> list[Message]:
        """The messages that wait for the next call. Once the turn has ended: those that no call of it got.

        Under `AsyncStore` it does no I/O, and is as fresh as the turn's last reply or tool result.
        """
        self._check_begun()
        if self._ended:
            return list(self._queued_at_end)
        state = self._chat.latest_work()
        return list(state.queued) if state and holds(state, self._claimed) else []

    async def pending(self) -> list[ToolCall]:
        """The tool calls that have no result yet: what a resumed turn has left to run.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> async with chat.turn("And order 7?") as turn:
        ...     async with turn.call(model="any") as call:
        ...         await call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     [wanted.name for wanted in await turn.pending()]
        ['find']
        """

        def read() -> list[ToolCall]:
            log = self._chat.log()
            return pending(log, self._chat.engine.state(log))

        return await self._chat.runtime.run(read)

    async def pause(self) -> None:
        """Leave the turn open with no owner, until `chat.resume`. This handle can do no more.

        >>> async with chat.turn("And order 7?") as turn:
        ...     await turn.pause()
        >>> (await chat.transcript()).turns[-1].paused
        True
        """
        self._check_open()
        await self._end(lambda batch: turns.pause(batch, self._started))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._ended:
            return
        with self._leaving(error):
            try:
                if error is None:
                    await compacting.automatic(self._parent, None, after=True)
            except TurnlogError as failed:
                if failed.code != "CANCELLED":
                    raise
            finally:
                await self._close(error)

    async def _close(self, error: BaseException | None) -> None:
        status, failure = status_for_exception(error)
        if error and failure and any(cause is self._refusal for cause in causes(error)):
            failure = Failure("CONTEXT_OVERFLOW", failure.message)
        try:
            await self._abandon(status, self._sender.fit_to_store(failure) if self._sender else failure)
        except TurnlogError as failed:
            # A cancellation has settled it already, which is all that leaving the block is for.
            if failed.code != "CANCELLED":
                raise

    def _exchange(
        self, client: object, format: FormatName | None, fields: Json, *, streamed: bool
    ) -> Exchange:
        exchange = Exchange(self._chat, self.call, client, format, fields, streamed=streamed)
        self._sender = exchange.client
        if exchange.call._follows_context:
            self._pending_call = PendingCall(exchange.client, exchange.call._options)
        return exchange

    async def _before_call(self, overhead: tuple[int, int], fields: Json) -> None:
        if not self._has_room:
            await compacting.automatic(self._parent, overhead, after=False, request=fields)
        self._has_room = False

    @property
    def _parent(self) -> Parent:
        return Parent(self._chat, self._fence, self._count_call, self._pending_call, self._note_refusal)

    def _note_refusal(self, error: BaseException) -> None:
        self._refusal = error

    def _count_call(self) -> None:
        self.model_calls += 1

    def _fence(self, batch: Batch) -> int:
        self._check_open()
        check_claim(batch, self._claimed)
        return self._started.seq
