"""One model request: its receipt, and its reply."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

from msgspec.structs import replace

from turnlog import checks, formats, tokens, values
from turnlog.commands import calls, recording, rewriting
from turnlog.commands.appending import parse_all
from turnlog.commands.batch import Batch
from turnlog.commands.outgoing import Outgoing, checked_request, fields_of
from turnlog.commands.settling import cut_call, ownership_error
from turnlog.commands.tools import ToolCall, tool_calls
from turnlog.engine.sender import Sender
from turnlog.engine.streaming import Stream
from turnlog.engine.work import NestedWork, Parent
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.base import Reply
from turnlog.formats.profiles import checked_profile, profile_for
from turnlog.log.events import CallHeader, Failure, Status
from turnlog.log.lifecycle import Claim, status_for_exception
from turnlog.log.messages import Message, Messages, Part, SdkObject
from turnlog.projections.state import State
from turnlog.values import Json

_INCOMPLETE = Failure("STREAM_INCOMPLETE", "the stream ended before its last chunk")


class AsyncCall(NestedWork[CallHeader]):
    """A model request, as a context manager. Its receipt is on disk before the block begins."""

    def __init__(
        self,
        parent: Parent,
        compact: Callable[[tuple[int, int], Json], Awaitable[None]] | None,  # `None` for a side call
        format: str,
        fields: Json,
        edit: recording.Edit | None,
        request: Json | bytes | None,
        framework: str | None = None,
        job: str | None = None,
        *,
        profile: object = None,
        extra: Messages = (),
    ) -> None:
        super().__init__(parent)
        self._format = formats.get(format)
        self._compact = compact
        framework = checks.optional_name("framework", framework)
        checks.optional_function("edit", edit, "the request")
        self._key: str | None = None
        self._is_withheld = False
        fields = values.freeze(fields, "the request")[1]
        if self._format.history_field in fields:
            raise InvalidOptions(
                f"`{self._format.history_field}` comes from the conversation; "
                "pass `edit=` or `request=` to change it"
            )
        added = calls.unstored(parse_all(extra, self._format.name)) if extra else []
        if request is not None and (fields or edit or added):
            raise InvalidOptions("`request=` is the whole body, so it takes no fields, `edit=` or `extra=`")
        self._fields = fields if request is None else fields_of(request)
        self._options = calls.CallOptions(
            format=self._format,
            fields=fields,
            profile=checked_profile(profile) or parent.chat.profile or profile_for(fields.get("model")),
            extra=added,
            counts_edit=edit is not None,
            edit=edit
            if request is None
            else request
            if isinstance(request, bytes)
            else checked_request(request),
            overhead=recording.overhead(self._format, self._fields),
            is_side_call=compact is None,
            # A request that the caller built whole cannot hold what is delivered now.
            takes_queue=compact is not None and request is None,
            framework=framework,
            job=job,
        )
        self._request: Json | None = None  # the caller's copy, once it has asked for one
        self._stream: Stream | None = None
        self._reply_messages: list[Message] | None = None
        self._follows_context = (
            compact is not None and request is None
        )  # its reply will be in the next request
        self._sender: Sender | None = None
        self._seal: Callable[[Outgoing], Outgoing] | None = None
        self._earlier_text = ""  # of the paused replies that this one goes on from
        self._was_too_long = False
        self._is_sent = False  # a recorded client has seen its request leave, and not fail
        self._stop_reason: str | None = None

    @property
    def request(self) -> Json:
        """The REST body to send."""
        self._check_begun()
        if self._request is None:
            self._request = values.copy(self._recorded.decoded)
        return self._request

    @request.setter
    def request(self, request: Json) -> None:
        self._check_open()
        self._request = checked_request(request)

    @property
    def body(self) -> bytes:
        """The request as the bytes to send, which `chat.replay(call.id, raw=True)` gives again."""
        self._check_begun()
        return (self._changed_request() or self._recorded).body

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the reply asks for; none until the reply is whole."""
        if reply := self._streamed_reply():
            return tool_calls(self._parsed(reply), reply.stop_reason)
        return tool_calls(self._reply_messages or [], self._stop_reason)

    @property
    def stop_reason(self) -> str | None:
        """Why the reply ended, in the provider's own word; `None` until it is whole, or if none was given."""
        reply = self._streamed_reply()
        return reply.stop_reason if reply else self._stop_reason

    @property
    def text(self) -> str:
        """The reply's text so far."""
        if self._reply_messages is None and self._stream:
            pieces = [delta.text for delta in self._stream.deltas if delta.kind == "text"]
        else:
            pieces = [message.text for message in self._reply_messages or ()]
        return self._earlier_text + "".join(pieces)

    async def __aenter__(self) -> Self:
        self._check_new()
        (system, tools), counted = self._options.overhead, tokens.estimate_messages(self._options.extra)
        while True:
            if self._compact:
                await self._compact((system + counted, tools), self._fields)
            while draft := await self._chat.runtime.run(self._prepare):
                if self._compact and draft.extra_tokens > counted:
                    # Only now is it known what `edit` adds. If that leads to a compaction, it runs again.
                    counted = draft.extra_tokens
                    await self._compact((system + counted, tools), self._fields)
                with suppress(calls.ContextChanged):
                    draft.memo.last_sent = (await self._begin(self._start)).sent
                    return self
            await self._chat.write(self._parent.deliver_queue)  # these count towards the budget, so go round

    async def complete(
        self, response: str | Messages, *, key: str | None = None, withheld: bool = False
    ) -> None:
        """Store the reply: a whole response or just its message, as a dict or an SDK object.

        `key` marks it as an `append` with that key would, so that such an append stores nothing.
        A `withheld` reply, such as one that a guardrail rejected, is in neither context nor transcript.

        >>> async with chat.turn("And order 7?") as turn, turn.call(model="any") as call:
        ...     await call.complete({"role": "assistant", "content": "Shipped."})
        """
        self._check_open()
        self._key, self._is_withheld = checks.optional_name("key", key), withheld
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
            stream = self._begin_stream()
        if stream.stopped:
            await self._check_not_stopped()
        plain = (
            values.freeze(chunk, "the chunk")[1] if type(chunk) is dict else values.plain(chunk, "the chunk")
        )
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

    def _send_through(
        self, sender: Sender, seal: Callable[[Outgoing], Outgoing], paused: "AsyncCall | None"
    ) -> None:
        """Have `seal` make the request what its client will send. This call may go on from a paused one."""
        self._sender, self._seal = sender, seal
        if paused:
            self._earlier_text = paused.text
            self._options = replace(self._options, takes_queue=False)  # the paused reply must come last

    def _begin_stream(self) -> Stream:
        stream = self._stream = Stream(self._chat, self._started, self._format.assembler())
        if self._compact:
            self._chat.engine.heartbeat.keep(stream)
        return stream

    async def _check_not_stopped(self) -> None:
        if self._stream and self._stream.stopped:
            raise await self._chat.runtime.run(lambda: ownership_error(self._chat.log(), self._started))

    def _prepare(self) -> recording.Draft | None:
        log, engine = self._chat.log(), self._chat.engine
        draft = calls.prepare(log, engine.state(log), engine.cache.memo(log.head), self._options)
        if draft:
            if self._seal:
                draft.outgoing = self._seal(draft.outgoing)
            self._draft, self._recorded = draft, draft.outgoing
        return draft

    def _start(self, batch: Batch) -> calls.StartedCall:
        return calls.start(batch, self._parent.fence(batch), self._draft, self._options)

    def _began(self, claim: Claim[CallHeader], state: State) -> None:
        super()._began(claim, state)
        self._parent.count_call()

    def _streamed_reply(self) -> Reply | None:
        """The reply of a stream that is whole and not yet stored."""
        is_open = self._reply_messages is None and not self._ended
        return self._stream.assembler.reply() if is_open and self._stream else None

    def _parsed(self, reply: Reply) -> list[Message]:
        messages = self._format.as_reply(parse_all(reply.bodies, self._format.name))
        return [Message.of(m, metadata=reply.metadata) for m in messages] if reply.metadata else messages

    async def _reply(self, reply: Reply, given: list[Message] | None = None) -> None:
        await self._amend()
        fields, self._stop_reason = reply.header_fields(), reply.stop_reason
        if failure := reply.error:
            await self._settle_cut("error", failure, overflow=failure.code == "CONTEXT_OVERFLOW", **fields)
            raise TurnlogError(failure.code, failure.message)  # type: ignore[arg-type]
        messages = given or self._parsed(reply)

        def keep(_: None) -> None:
            self._reply_messages = messages

        def store(batch: Batch) -> None:
            calls.complete(batch, self._started, messages, self._key, **fields)
            if self._is_withheld:
                rewriting.take_back(batch, self._started)

        await self._end(store, keep)

    async def _cut(self, error: BaseException) -> None:
        status, failure = status_for_exception(error)
        phrases = self._options.profile.overflow_phrases if self._options.profile else ()
        overflow = failure is not None and formats.is_overflow(error, phrases)
        if failure and overflow:
            self._parent.note_refusal(error)
            failure = Failure("CONTEXT_OVERFLOW", failure.message)
        await self._settle_cut(status, failure, overflow=overflow)

    async def _settle_cut(self, status: Status, failure: Failure | None, **fields: Any) -> None:
        self._was_too_long = fields.get("overflow", False)
        failure = self._without_credentials(self._sender.fit_to_store(failure) if self._sender else failure)
        try:
            with suppress(TurnlogError):  # a request that is no longer JSON was never sent in that state
                await self._amend()
        finally:
            await self._end(lambda batch: self._settle(batch, status, failure, **fields))

    def _settle(
        self, batch: Batch, status: Status, failure: Failure | None, **fields: Any
    ) -> tuple[Message, ...]:
        cut_call(batch, self._started, status, failure, self._stream.deltas if self._stream else [], **fields)
        return ()

    def _changed_request(self) -> Outgoing | None:
        if self._request is None or self._request == self._recorded.decoded:
            return None
        return self._draft.rendered.changed_to(self._request)

    async def _amend(self) -> None:
        """Record the request as it now stands, if the caller has changed it in place."""
        if request := self._changed_request():
            await self._record(request)

    async def _record(self, request: Outgoing) -> None:
        draft = self._draft
        draft.memo.last_sent = replace(draft.memo.last_sent, fields=None)

        def keep(_: object, state: State) -> None:
            self._recorded = request

        sent = await self._chat.write(lambda batch: calls.amend(batch, self._started, draft, request), keep)
        draft.memo.last_amended = sent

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
