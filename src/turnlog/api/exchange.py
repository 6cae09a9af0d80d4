"""The calls that one `send` or `stream` makes.

That is usually one. A refusal for size or a paused reply is followed by another, with a receipt of its own.
"""

from collections.abc import Callable, Iterator
from functools import partial

from turnlog.api.call import AsyncCall
from turnlog.commands.outgoing import Outgoing
from turnlog.engine.handle import Handle
from turnlog.errors import TurnlogError
from turnlog.formats.base import origins
from turnlog.formats.profiles import profile_for
from turnlog.log.format_table import FormatName
from turnlog.log.messages import shared_bodies
from turnlog.values import Json
from turnlog.wire.client import Chunks
from turnlog.wire.connecting import connect, format_for

MOST_RETRIES = 3  # after refusals for size
MOST_PAUSES = 20


class Exchange:
    def __init__(
        self,
        chat: Handle,
        make_call: Callable[..., AsyncCall],
        sdk: object,
        format: FormatName | None,
        given: Json,
        *,
        streamed: bool,
    ) -> None:
        self.client, fields = connect(sdk, given, is_async=not chat.runtime.may_block)
        format = format_for(self.client, format, chat.format)
        if not (fields.get("profile") or chat.profile):
            fields = {**fields, "profile": profile_for(fields.get("model"), self.client.address)}
        if isinstance(fields.get("extra"), Iterator):  # each call reads it
            fields["extra"] = list(fields["extra"])
        self._make_call = partial(make_call, format, **fields)
        self._streamed = streamed
        self._refusals: list[tuple[Exception, int]] = []  # each with the size of the request that got it
        self._paused: list[AsyncCall] = []
        self._chunks: Chunks | None = None
        self.call = self._next = self._new_call()  # `call` is the latest that has begun

    async def send(self) -> AsyncCall:
        while True:
            await self._begin_next()
            try:
                await self.call.complete(await self.client.post(self._envelope))
            except BaseException as error:
                if not await self._fail(error):
                    raise
            else:
                if not self._go_on():
                    return self.call

    async def open(self) -> None:
        while True:
            await self._begin_next()
            try:
                self._chunks = await self.client.open(self._envelope)
                self.call._begin_stream().interrupt = self._chunks.interrupt
            except BaseException as error:
                if not await self._fail(error):
                    raise
            else:
                return

    async def next_text(self) -> str | None:
        """The next piece of the reply's text; `None` once the reply is whole and stored."""
        while self._chunks:
            try:
                while (chunk := await self._next_chunk(self._chunks)) is not None:
                    if text := await self.call.feed(chunk):
                        return text
                await self._leave(None)
            except BaseException as error:
                if not await self._fail(error):
                    raise
            else:
                if not self._go_on():
                    break
            await self.open()
        return None

    async def close(self, error: BaseException | None) -> None:
        """End a stream. One that was not read to its end is cancelled, and keeps its text so far."""
        if self._chunks:
            await self._leave(error or TurnlogError("CANCELLED", "the stream was left before its end"))

    async def _begin_next(self) -> None:
        self.call = await self._next.__aenter__()

    async def _next_chunk(self, chunks: Chunks) -> Json | None:
        """A stop breaks the connection, and is then the cause to report."""
        try:
            await self.call._check_not_stopped()
            chunk = await chunks.next()
        except Exception:
            await self.call._check_not_stopped()
            raise
        if chunk is None:
            await self.call._check_not_stopped()
        return chunk

    async def _leave(self, error: BaseException | None) -> None:
        chunks, self._chunks = self._chunks, None
        try:
            if chunks:
                await chunks.close()
        finally:
            await self.call.__aexit__(type(error) if error else None, error, None)

    async def _fail(self, error: BaseException) -> bool:
        """Settle the call with this error, and tell whether another is to be tried."""
        await self._leave(error)
        call = self.call
        has_spoken = call._stream and call._stream.deltas
        if not (isinstance(error, Exception) and call._was_too_long) or has_spoken:
            return False
        if len(self._refusals) == MOST_RETRIES:
            return False
        self._refusals.append((error, len(call.body)))
        self._next = self._new_call()
        return True

    def _go_on(self) -> bool:
        if self.call.stop_reason != "pause_turn" or len(self._paused) == MOST_PAUSES:
            return False
        self._paused.append(self.call)
        self._refusals.clear()
        self._next = self._new_call()
        return True

    def _new_call(self) -> AsyncCall:
        call = self._make_call()
        call._send_through(self.client, self._seal, self._paused[-1] if self._paused else None)
        return call

    def _seal(self, request: Outgoing) -> Outgoing:
        if self._paused:
            request = self._ending_in_paused_replies(request)
        self._envelope = self.client.seal(request, streamed=self._streamed)
        if self._refusals and len(self._envelope.recorded.body) >= self._refusals[-1][1]:
            raise self._refusals[-1][0]  # nothing has made it smaller, so it would be refused again
        return self._envelope.recorded

    def _ending_in_paused_replies(self, request: Outgoing) -> Outgoing:
        """The model goes on from the last message, so its replies follow any `extra` ones."""
        items, paused = request.items or (), {call._started.seq for call in self._paused}
        if self._next._follows_context:
            said = [item for item in items if origins(item)[0].header.work in paused]
        else:  # the request is rendered without them
            said = [message for call in self._paused for message in call._reply_messages or ()]
        if not said or said[-1] is items[-1]:
            return request
        rest = [item for item in items if origins(item)[0].header.work not in paused]
        return request.changed_to(
            {**request.fields, request.format.history_field: shared_bodies(rest + said)}
        )
