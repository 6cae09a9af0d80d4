"""One model request: its receipt, and its reply."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from turnlog import checks, formats, values
from turnlog.commands import open_tool_round, queueing, recording
from turnlog.commands.appending import keyed, parse_all
from turnlog.commands.batch import Batch
from turnlog.commands.settling import cut_call, final, outcome_body, ownership_error, status_for_exception
from turnlog.commands.tools import ToolCall, tool_calls
from turnlog.engine.streaming import Stream
from turnlog.engine.work import Parent, Step
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.base import Reply
from turnlog.log.events import AmendHeader, CallHeader, Failure, Outcome, Status
from turnlog.log.messages import Message, Messages, Part, SdkObject
from turnlog.values import Json

_INCOMPLETE = Failure("STREAM_INCOMPLETE", "the stream ended before its last chunk")


class _Overtaken(Exception):
    """The context changed between rendering and recording."""


class _Queued(Exception):
    """Messages wait to join the context before it is rendered."""


class AsyncCall(Step[CallHeader]):
    """A model request, as a context manager. Its receipt is on disk before the block begins."""

    def __init__(
        self,
        parent: Parent,
        compact: Callable[[tuple[int, int]], Awaitable[None]] | None,  # `None` for a side call
        format: str,
        fields: Json,
        edit: recording.Edit | None,
        request: Json | None,
        framework: str | None = None,
        job: str | None = None,
    ) -> None:
        super().__init__(parent)
        self._format = formats.get(format)
        self._compact = compact
        self._framework = checks.optional_name("framework", framework)
        self._job = job
        # A request that the caller built whole cannot hold what is delivered now.
        self._delivers = compact is not None and request is None
        checks.optional_function("edit", edit, "the request")
        self._key: str | None = None
        self._fields: Json = values.freeze(fields, "the request")[1]
        if self._format.history_field in fields:
            raise InvalidOptions(
                f"`{self._format.history_field}` comes from the conversation; "
                "pass `edit=` or `request=` to change it"
            )
        if request is not None and (fields or edit):
            raise InvalidOptions("`request=` is the whole body, so it takes no other fields and no `edit=`")
        self._edit = edit if request is None else lambda _: request
        self._overhead = recording.overhead(
            self._format, request if isinstance(request, dict) else self._fields
        )
        self._stream: Stream | None = None
        self._said: list[Message] | None = None
        self._stop_reason: str | None = None

    @property
    def request(self) -> Json:
        """The REST body to send."""
        self._check_begun()
        return self._request

    @request.setter
    def request(self, request: Json) -> None:
        self._check_open()
        self._request = request

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the reply asks for; none until the reply is whole."""
        if (
            self._said is None
            and not self._ended
            and self._stream
            and (reply := self._stream.assembler.reply())
        ):
            return tool_calls(parse_all(reply.bodies, self._format.name), reply.stop_reason)
        return tool_calls(self._said or [], self._stop_reason)

    @property
    def text(self) -> str:
        """The reply's text so far."""
        if self._said is None and self._stream:
            return "".join([delta.text for delta in self._stream.deltas if delta.kind == "text"])
        return "".join([message.text for message in self._said or ()])

    async def __aenter__(self) -> Self:
        self._check_new()
        if self._compact:
            await self._compact(self._overhead)
        while True:
            try:
                self._draft = await self._chat.runtime.run(self._prepare)
                await self._begin(self._record)
            except _Overtaken:
                continue
            except _Queued:
                await self._chat.write(self._parent.deliver_queue)
                if self._compact:
                    await self._compact(self._overhead)  # what was delivered counts towards the budget
            else:
                return self

    async def complete(self, response: str | Messages, *, key: str | None = None) -> None:
        """Store the reply: a whole response or just its message, as a dict or an SDK object.

        `key` marks it as an `append` with that key would, so that such an append stores nothing.

        >>> async with chat.turn("And order 7?") as turn, turn.call(model="any") as call:
        ...     await call.complete({"role": "assistant", "content": "Shipped."})
        """
        self._check_open()
        self._key = checks.optional_name("key", key)
        if isinstance(response, Message):
            await self._reply(Reply([]), [response])
            return
        body = values.freeze(response, "the response")[1]
        if isinstance(body, list):
            await self._reply(Reply(body))
        elif isinstance(body, dict):
            await self._reply(self._format.reply(body))
        else:
            await self._reply(Reply([]), formats.compose("assistant", _as_text(body), self._format.name))

    async def feed(self, chunk: Mapping[str, object] | SdkObject) -> str:
        """Take one chunk of a stream, and give the text that it adds. Raises CANCELLED after a `cancel`.

        >>> chunk = {"choices": [{"index": 0, "delta": {"content": "Shipped."}, "finish_reason": "stop"}]}
        >>> async with chat.turn("And order 7?") as turn, turn.call(model="any") as call:
        ...     await call.feed(chunk)
        'Shipped.'
        """
        self._check_open()
        stream = self._stream
        if stream is None:
            await self._amend()  # the request has left, so it is recorded now in case this process dies
            stream = self._stream = Stream(self._chat, self._started, self._format.assembler())
            if self._compact:
                self._chat.engine.heartbeat.keep(stream)
        if stream.stopped:
            raise await self._chat.runtime.run(lambda: ownership_error(self._chat.log(), self._started))
        plain = values.plain(chunk, "the chunk")
        if not isinstance(plain, dict):
            raise TurnlogError(
                "INVALID_MESSAGE", f"a chunk is {shown(plain)}, and must be a dict or an SDK object"
            )
        deltas = stream.assembler.feed(plain)
        stream.deltas += deltas
        return "".join([delta.text for delta in deltas if delta.kind == "text"])

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._ended:
            return
        with self._leaving(error):
            if error is not None:
                await self._cut(error)
                return
            try:
                reply = self._stream.assembler.reply() if self._stream else Reply([])
                await self._reply(reply or Reply([], error=_INCOMPLETE))
            except BaseException as failed:
                if not self._ended:
                    with self._leaving(failed):
                        await self._cut(failed)
                raise

    def _prepare(self) -> recording.Draft:
        log = self._chat.log()
        state = open_tool_round.for_next_call(log, self._chat.engine.state(log))
        if state.queued and self._delivers and not queueing.is_replying(state):
            raise _Queued
        made = recording.draft(log, state, self._format, self._fields, self._edit)
        self._recorded, self._request = made.request, values.copy(made.request)
        return made

    def _record(self, batch: Batch) -> CallHeader:
        made = self._draft
        turn = self._parent.fence(batch)
        # A reply must follow all that its request held, and nothing else.
        has_grown = self._compact and batch.state.count != made.state.count
        if has_grown or batch.state.checkpoint != made.state.checkpoint:
            raise _Overtaken
        receipt, listing = recording.record(batch, made, made.request)
        header = CallHeader(
            status="running",
            turn=turn,
            format=self._format.name,
            receipt=replace(receipt, framework=self._framework) if self._framework else receipt,
            purpose="reply" if self._compact else "side",
            job=self._job,
            system_tokens=self._overhead[0],
            tool_tokens=self._overhead[1],
            message_tokens=made.state.tokens,
            prefix_changed_at=made.prefix_changed_at,
        )
        batch.on_commit.append(lambda: recording.remember(batch.state, header, made.request, listing))
        batch.on_commit.append(self._parent.count_call)
        return batch.add(header)

    async def _reply(self, reply: Reply, said: list[Message] | None = None) -> None:
        await self._amend()
        fields = {"usage": reply.usage, "stop_reason": reply.stop_reason}
        if failure := reply.error:
            await self._settle_cut("error", failure, overflow=failure.code == "CONTEXT_OVERFLOW", **fields)
            raise TurnlogError(failure.code, failure.message)  # type: ignore[arg-type]
        messages = said or parse_all(reply.bodies, self._format.name)
        call, self._stop_reason = self._started, reply.stop_reason

        def decide(batch: Batch) -> None:
            body = b""
            if call.purpose == "side":
                body = outcome_body(
                    Outcome(reply=msgspec.Raw(b"[%b]" % b",".join([m.wire for m in messages])))
                )
            else:
                key = self._key if self._key and not keyed(batch, self._key) else None
                for message in messages:
                    size = len(messages) if key else 0
                    batch.add_message(message, turn=call.turn, work=call.seq, key=key, batch=size)
                    key = None
            batch.add(final(call, "complete", **fields), body)
            queueing.after_reply(batch)
            batch.sync = not call.turn  # in a turn, the next step or the turn's end syncs it
            batch.on_commit.append(lambda: setattr(self, "_said", messages))

        await self._end(decide)

    async def _cut(self, error: BaseException) -> None:
        status, failure = status_for_exception(error)
        overflow = failure is not None and (failure.code == "CONTEXT_OVERFLOW" or formats.is_overflow(error))
        if failure and overflow:
            failure = Failure("CONTEXT_OVERFLOW", failure.message)
        await self._settle_cut(status, failure, overflow=overflow)

    async def _settle_cut(self, status: Status, failure: Failure | None, **fields: Any) -> None:
        try:
            with suppress(TurnlogError):  # a request that is no longer JSON was never sent in that state
                await self._amend()
        finally:
            await self._end(lambda batch: self._settle(batch, status, failure, **fields))

    def _settle(self, batch: Batch, status: Status, failure: Failure | None, **fields: Any) -> None:
        cut_call(batch, self._started, status, failure, self._stream.deltas if self._stream else [], **fields)

    async def _amend(self) -> None:
        """Record the request as it now stands, if the caller has changed it in place.

        This is not fenced: even after a cancellation, it is what the model saw.
        """
        if self._request == self._recorded:
            return
        made, call = self._draft, self._started
        request = recording.frozen_request(self._request, made.request, self._format)

        def decide(batch: Batch) -> None:
            batch.log.find(call.id)  # not in a conversation that was erased meanwhile
            batch.add(AmendHeader(call=call.seq, receipt=recording.record_late(batch, made, request)))
            batch.state.shared.request = (0, {})
            batch.on_commit.append(lambda: setattr(self, "_recorded", request))

        await self._chat.write(decide)

    def _finished(self) -> None:
        super()._finished()
        if self._stream:
            self._chat.engine.heartbeat.drop(self._stream)


def _as_text(body: object) -> list[Part]:
    if not isinstance(body, str):
        raise TurnlogError(
            "INVALID_MESSAGE", f"the response is {shown(body)}; give the provider's response or message"
        )
    return [Part("text", body)]
