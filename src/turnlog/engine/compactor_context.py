"""The `ctx` of a stored conversation's compactor. Its methods run on the compactor's thread."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from turnlog import formats, values
from turnlog.commands import compacting, recording
from turnlog.commands.appending import parse_all
from turnlog.commands.batch import Batch
from turnlog.commands.outgoing import Outgoing
from turnlog.compaction.contract import CompactionContext, Summary, SummaryRequest
from turnlog.compaction.plan import Plan
from turnlog.compaction.summary_fields import for_a_summary
from turnlog.engine.runtime import Resolve, drive
from turnlog.engine.work import Parent
from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.formats.base import Reply
from turnlog.formats.blocks import label
from turnlog.log.events import CallHeader, CompactionHeader, Failure, Receipt, Status, Trigger, Usage
from turnlog.log.lifecycle import status_for_exception
from turnlog.log.messages import Message
from turnlog.log.spans import pick, singly
from turnlog.projections.memo import Memo
from turnlog.projections.receipts import named_fields
from turnlog.projections.records import Progress, outcome_of
from turnlog.projections.state import State
from turnlog.tokens import estimate_messages, estimate_text
from turnlog.values import Json

T = TypeVar("T")


class StoredContext(CompactionContext):
    on_loop: Resolve | None = None
    progress = Progress()
    model_calls = 0
    spent: Usage | None = None

    def __init__(
        self,
        parent: Parent,
        plan: Plan,
        trigger: Trigger,
        forced: bool,
        state: State,
        fence: Callable[[Batch], CompactionHeader],  # gives the attempt, if its result is still wanted
        request: Mapping[str, object],  # the next request's fields; empty if they are not known
    ) -> None:
        super().__init__("", trigger, plan.usage, plan.estimate, forced=forced)
        self._parent = parent
        self._plan = plan
        self._state = state
        self._fence = fence
        self._request = request
        refused = state.call.model if state.call else None
        self.model = plan.model = label(request.get("model")) or refused
        self.learnt_window = dict(state.manifest.windows).get(self.model or "")
        if state.overflow:
            # Another model's refusal says nothing of this one's window.
            is_known = state.call_end and self.model == refused
            error = outcome_of(parent.chat.log().record(state.call_end)).error if is_known else None
            self.refusal = error.message if error else ""

    @property
    def request(self) -> Mapping[str, object]:
        last = self._state.call
        if self._request or not (last and last.receipt):
            return self._request
        records = pick(self._parent.chat.log(), singly(named_fields(last.receipt, last.receipt.fields)))
        return {name: value for r in records if r.body for name, value in values.decode(r.body).items()}

    @property
    def report(self) -> compacting.Report:
        return compacting.Report(self.model_calls, self.spent, self.progress.summary)

    def emit(self, *, progress: float | None = None, summary: str | None = None) -> None:
        last = self.progress
        self.progress = Progress(
            last.progress
            if progress is None or math.isnan(progress)
            else min(max(float(progress), 0.0), 1.0),
            last.summary if summary is None else values.whole(str(summary)),
        )

    @property
    def can_ask(self) -> bool:
        # Where the provider keeps the history, a request of a compactor's would become part of it.
        pending = self._parent.pending
        return pending is not None and not pending.options.format.is_partial(pending.options.fields)

    @property
    def whole_context(self) -> Sequence[Message]:
        return self._plan.context

    def ask_for_summary(self, prompt: str, *, continuing: bool) -> Summary:
        asking = Message.user(prompt)
        messages = (
            [*self._plan.context, asking]
            if continuing
            else [asking.derived_from(*self._plan.context, *self._plan.offered)]
        )
        return self._ask(messages, partial(for_a_summary, with_tools=continuing))

    def ask(self, messages: Sequence[Message], **fields: Any) -> Summary:
        """Send these messages through the turn's client, with the fields of its call and then `fields`.

        Messages that begin as the context does make a request that begins as the last one did, so the
        provider's cache serves it. A new message that quotes stored ones must be `derived_from` them.
        """
        return self._ask(messages, lambda given: given | values.plain(fields, "the request"))

    def _ask(self, messages: Sequence[Message], change: Callable[[Json], Json]) -> Summary:
        if (pending := self._parent.pending) is None:
            raise InvalidOptions("there is no client to ask, as the turn has not used `send` or `stream`")
        sender, options, format = pending.sender, pending.options, pending.options.format
        state, fields = self._state, change(options.fields)
        renderer = formats.Renderer(
            format.name, state.prefix_changed_at, options.profile, state.attempt is not None
        )
        rendering = renderer.render(messages, sending=True, fields=fields)
        rendered = Outgoing.rendered(format, rendering, fields)
        envelope = sender.seal(recording.with_edit(rendered, options.edit))
        draft = recording.Draft(format, self._state, Memo(), rendering, rendered, envelope.recorded)

        def send() -> Summary:
            wait = drive if self._parent.chat.runtime.may_block else self.resolve
            try:
                reply = format.reply(wait(sender.post(envelope)))
            except Exception as error:
                self.cancelled.check()
                text = sender.hide_credentials(f"{type(error).__name__}: {error}")
                raise TurnlogError(
                    "CONTEXT_OVERFLOW" if formats.is_overflow(error) else "PROVIDER_ERROR", text
                ) from error
            if reply.error:
                raise TurnlogError(reply.error.code, sender.hide_credentials(reply.error.message))  # type: ignore[arg-type]
            text = "".join([message.text for message in parse_all(reply.bodies, format.name)])
            return Summary(
                text, reply.usage, reply.stop_reason, reply.model, reply.response_id, reply.raw_usage
            )

        model = label(envelope.recorded.written.fields.get("model"))
        return self._call(
            lambda batch: recording.record(batch, draft, draft.outgoing)[0],
            send,
            format=format.name,
            model=model,
            message_tokens=estimate_messages(messages),
        )

    def model_call(self, request: SummaryRequest, send: Callable[[], Summary]) -> Summary:
        offered, position = self._plan.offered, self._state.position
        return self._call(
            lambda batch: recording.record_summary(batch, request, offered, position),
            send,
            message_tokens=estimate_text(request.system + request.prompt),
        )

    def _call(
        self, record: Callable[[Batch], Receipt], send: Callable[[], Summary], **fields: Any
    ) -> Summary:
        call = self._parent.chat.write_unbatched(
            lambda batch: compacting.start_summary_call(batch, self._fence(batch), record(batch), **fields)
        )
        self.model_calls += 1
        self._parent.count_call()
        try:
            summary = send()
            usage = summary.usage
        except BaseException as error:
            self._end_call(call, *(("cancelled", None) if self.cancelled else status_for_exception(error)))
            raise
        if usage:
            self.spent = (self.spent or Usage()) + usage
        reply = Reply(
            [], usage, summary.stop_reason, None, summary.model, summary.response_id, summary.raw_usage
        )
        self._end_call(call, "complete", None, **reply.header_fields())
        return summary

    def resolve(self, awaitable: Awaitable[T]) -> T:
        from concurrent.futures import CancelledError

        try:
            value: T = self.on_loop(awaitable) if self.on_loop else super().resolve(awaitable)
        except BaseException as error:
            if isinstance(error, CancelledError):  # this may come just before the caller's task hears of it
                self.cancelled.set()
            self.cancelled.check()
            raise
        return value

    def _end_call(self, call: CallHeader, status: Status, failure: Failure | None, **fields: Any) -> None:
        self._parent.chat.write_unbatched(
            lambda batch: compacting.end_summary_call(batch, call, self._plan, status, failure, **fields)
        )
