"""The calls that a recorded client's requests become."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from turnlog.api.call import AsyncCall
from turnlog.commands import recorded_requests, recording
from turnlog.commands.aligning import is_request
from turnlog.commands.outgoing import Outgoing, has_callers
from turnlog.engine.work import Parent
from turnlog.errors import TurnlogError
from turnlog.formats.base import Rendering
from turnlog.log.events import Failure, Status
from turnlog.log.messages import Message
from turnlog.projections.held import held_messages
from turnlog.wire.traffic import ModelRequest, Observer

_NEAR_THE_END = 200  # messages of a request among which its turn's request is looked for


class RecordedCall(AsyncCall, Observer):
    """One attempt at a request. `then` is told how it ended; a side call has none."""

    def __init__(
        self, parent: Parent, request: ModelRequest, then: Callable[["RecordedCall"], Awaitable[None]] | None
    ) -> None:
        super().__init__(parent, _send_as_it_is if then else None, request.format.name, {}, None, None)
        overhead = recording.overhead(request.format, request.fields)
        self._options = replace(self._options, fields={"model": request.model}, overhead=overhead)
        self.sent, self._then, self._credentials = request, then, frozenset(request.secrets)
        self.status: Status = "complete"
        self.failure: Failure | None = None

    async def reply(self, response: object) -> None:
        try:
            if not isinstance(response, dict):
                raise TurnlogError("PROVIDER_ERROR", "the server's answer is not a JSON object")
            if not self._ended:
                await self.complete(response)
        except TurnlogError as error:  # the program gets the response as it is, and judges it itself
            await self._leave(error)
        else:
            await self._leave(None)

    async def chunk(self, chunk: object) -> None:
        try:
            if isinstance(chunk, dict) and not self._ended:
                await self.feed(chunk)
        except TurnlogError as error:
            await self._leave(error)
            if error.code == "CANCELLED":
                raise

    async def end(self, error: BaseException | None = None) -> None:
        is_whole = self._stream is not None and self._stream.assembler.reply() is not None
        if isinstance(error, GeneratorExit) and is_whole:
            error = None
        elif error is None and self._stream is None:
            error = TurnlogError("STREAM_INCOMPLETE", "the stream ended before its first chunk")
        await self._leave(error)

    async def _leave(self, error: BaseException | None) -> None:
        then, self._then = self._then, None
        with suppress(TurnlogError):  # the call's status says what went wrong
            await self.__aexit__(type(error) if error else None, error, None)
        if then:
            await then(self)

    async def _settle_cut(self, status: Status, failure: Failure | None, **fields: Any) -> None:
        self.status, self.failure = status, failure
        await super()._settle_cut(status, failure, **fields)

    def _prepare(self) -> recording.Draft:
        log, engine, sent = self._chat.log(), self._chat.engine, self.sent
        state, memo = engine.state(log), engine.cache.memo(log.head)
        stored = held_messages(log, state, memo.held)
        if sent.format.is_partial(sent.fields):
            stored = stored[-len(sent.history) :]
        request = recorded_requests.spelled(log, state, memo, sent, stored)
        # What stands for no stored message may quote any, and must then be erased with any.
        is_known = request.is_layout_bare and request.items and not has_callers(request.items)
        rendered = request if is_known else Outgoing(sent.format, sent.fields, request.items)
        self._draft = recording.Draft(sent.format, state, memo, Rendering([], [], []), rendered, request)
        self._recorded = request
        return self._draft


async def _send_as_it_is(*_: object) -> None:
    """Nothing is compacted, since the program would not send the result."""


class Receipted(Observer):
    """The request of a call that someone else has opened, and will give its reply."""

    def __init__(self, call: AsyncCall) -> None:
        self._call = call

    async def record(self, sent: ModelRequest) -> None:
        call, draft = self._call, self._call._draft
        call._is_sent = True
        if sent.body != call.body:

            def spell() -> Outgoing:
                log, stored = call._chat.log(), draft.state.messages
                return recorded_requests.spelled(log, draft.state, draft.memo, sent, stored)

            await call._record(await call._chat.runtime.run(spell))
            call._request = None

    async def reply(self, response: object) -> None:
        pass

    async def chunk(self, chunk: object) -> None:
        pass

    async def end(self, error: BaseException | None = None) -> None:
        self._call._is_sent = error is None or isinstance(error, GeneratorExit)  # a failed one may be retried


def answers(sent: ModelRequest, context: Sequence[Message]) -> bool:
    """Whether a request has the user's last message, as one that is made for some other job has not."""
    asked = next((m for m in reversed(context) if is_request(m) and m.text.strip()), None)
    if asked is None:
        return True
    wanted = {part.text.strip() for part in asked.parts if part.kind == "text"} | {asked.text.strip()}
    for index in reversed(range(len(sent.history))[-_NEAR_THE_END:]):
        with suppress(TurnlogError):
            message = sent.message(index)
            if message.role == "user" and any(part.text.strip() in wanted for part in message.parts):
                return True
    return len(sent.history) > _NEAR_THE_END
