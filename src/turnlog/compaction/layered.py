"""A compactor that tries the cheapest thing first, and stops as soon as the history fits."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import ceil
from typing import TYPE_CHECKING

from turnlog.compaction.contract import Compacted, CompactionContext, CompactionState, Estimator, Summarize
from turnlog.compaction.last_resort import STRATEGY, last_resort
from turnlog.compaction.options import LayeredOptions
from turnlog.compaction.shortening import collapsed, truncated
from turnlog.compaction.standalone import Standalone
from turnlog.compaction.summarizer_call import SummaryFailed
from turnlog.compaction.summary import (
    HEADING,
    PROMPT,
    SummaryWriter,
    has_open_signed_thinking,
    is_conversation,
    is_summary,
    owed,
)
from turnlog.formats import exchanges
from turnlog.log.events import Failure
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Message

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

# Dropping stops at this share of the limit. A history just under it would be compacted again at once.
_DROP_TARGET = Fraction(3, 5)
_BETWEEN_ROLES = 4  # tokens of the message that keeps roles alternating


class LayeredCompactor:
    """Cuts old tool results, collapses their white space, summarises, and failing that drops the oldest."""

    def __init__(
        self,
        max_tokens: int,
        threshold: float = 0.8,
        preserve_recent: int = 4,
        max_tool_result_chars: int = 5000,
        summarize: Summarize | None = None,
        estimator: Estimator | None = None,
        *,
        summary_words: int = 1000,
        summary_input_tokens: int | None = None,
    ) -> None:
        self.options = LayeredOptions.check(
            max_tokens=max_tokens,
            threshold=threshold,
            preserve_recent=preserve_recent,
            max_tool_result_chars=max_tool_result_chars,
            summarize=summarize,
            estimator=estimator,
            summary_words=summary_words,
            summary_input_tokens=summary_input_tokens,
        )
        self.estimator = estimator
        # Exact, since 100 * 0.55 is a little over 55 in floating point.
        self._budget = self.options.max_tokens * Fraction(str(self.options.threshold))
        self._limit = ceil(self._budget)

    def should_compact(self, state: CompactionState, ctx: CompactionContext) -> bool:
        """Whether the next request is over budget, and there is something that may be done about it."""
        if ctx.usage.total < self._limit - _BETWEEN_ROLES and not ctx.forced:
            return False
        messages = state.messages
        if ctx.usage.total < self._stored_limit(messages) and not ctx.forced:
            return False
        if any(map(is_conversation, messages[: -self.options.preserve_recent])):
            return True
        return last_resort(messages, messages, ctx, self.options.max_tokens) is not None

    def has_work(self, state: CompactionState, ctx: CompactionContext) -> bool:
        """Whether a manual run would change anything. Finding out asks no summariser."""
        if self.options.summarize and _cuts(state.messages, self.options.preserve_recent):
            return True
        return self.compact(state, ctx).strategy != "none"

    def compact(self, state: CompactionState, ctx: CompactionContext) -> Compacted:
        # After a provider has refused the context, its size is the most that the real budget can be.
        overflowed = ctx.forced and ctx.trigger != "manual"
        limit = self._stored_limit(state.messages)
        limit = min(limit, ctx.usage.total) if overflowed else limit
        return _Attempt(self, state, ctx, limit, drop_target=ceil(limit * _DROP_TARGET)).run_to_last_resort()

    def run(
        self,
        messages: Iterable[object],
        *,
        format: FormatName = "openai-chat",
        dropped: Iterable[object] = (),
    ) -> Compacted:
        """Compact a history that the caller keeps. `dropped` is the last result's, for the next summary."""
        return self._run(Standalone(messages, dropped, format, self.estimator))

    async def arun(
        self,
        messages: Iterable[object],
        *,
        format: FormatName = "openai-chat",
        dropped: Iterable[object] = (),
    ) -> Compacted:
        """`run` for an async host. An async summariser runs on the caller's event loop."""
        from turnlog.compaction.async_bridge import on_a_thread

        standalone = Standalone(messages, dropped, format, self.estimator)
        return await on_a_thread(lambda portal: self._run(standalone, portal), standalone.cancelled)

    def _stored_limit(self, messages: Sequence[Message]) -> int:
        """The limit, less room for what a request puts next to a summary or before an opening reply."""
        has_seam = any(is_summary(first) or first.role == "assistant" for first in messages[:1])
        return max(1, self._limit - _BETWEEN_ROLES) if has_seam else self._limit

    def _run(self, standalone: Standalone, portal: "BlockingPortal | None" = None) -> Compacted:
        standalone.portal = portal
        return standalone.finish(
            _Attempt(self, standalone, standalone, self._limit, drop_target=self._limit).run()
        )


class _Attempt:
    """One pass down the layers. `result` always holds the best so far."""

    def __init__(
        self,
        compactor: LayeredCompactor,
        state: CompactionState,
        ctx: CompactionContext,
        limit: int,
        drop_target: int,
    ) -> None:
        self.options = compactor.options
        self.budget = int(compactor._budget)
        self.ctx = ctx
        self.limit = limit
        self.drop_target = drop_target
        self.given = state.messages
        self.state = state
        self.result = Compacted(
            self.given,
            strategy="none",
            tokens_before=ctx.usage.total,
            tokens_after=ctx.usage.total,
            options=self.options.numbers(),
            fits=ctx.usage.total < limit,
            dropped=owed(state) if self.options.summarize else (),
        )

    def run_to_last_resort(self) -> Compacted:
        """Only a stored conversation's window may be shortened, since its log keeps the originals."""
        result = self.run()
        if shortened := last_resort(result.messages, self.given, self.ctx, self.options.max_tokens):
            self._apply(STRATEGY, shortened)
        return result

    def run(self) -> Compacted:
        result, forced = self.result, self.ctx.forced
        if result.fits and not forced:
            return result
        if has_open_signed_thinking(self.given, self.ctx) and self._try_summary(len(self.given)):
            return result
        self._shorten()
        if result.fits and not forced:
            return result
        starts = _cuts(self.given, self.options.preserve_recent)
        if not starts or self._try_summary(starts[-1]):
            return result
        if not result.fits or (forced and self.ctx.trigger != "manual"):
            self._drop_oldest(starts)
        return result

    def _try_summary(self, cut_at: int) -> bool:
        """Try to replace all before `cut_at` with a summary. A summariser that failed is not asked again."""
        if self.options.summarize is None or self.result.error:
            return False
        try:
            self._summarise(self.options.summarize, cut_at)
        except SummaryFailed as failure:
            if self.result.tokens_before < self.limit:
                raise  # This is a manual run on a history that fits, so nothing needs to be dropped.
            self.result.error = Failure(failure.code, str(failure))
            self.result.dropped = owed(self.state)
        return self.result.error is None

    def _shorten(self) -> None:
        old, recent = self.given[: -self.options.preserve_recent], self.given[-self.options.preserve_recent :]
        cut = [truncated(message, self.options.max_tool_result_chars, self.ctx.id) for message in old]
        if _differ(old, cut):
            self._apply("tool_result_budget", cut + recent)
            if self.result.fits:
                return
        tight = [collapsed(message, self.ctx.id) for message in cut]
        if _differ(cut, tight):
            self._apply("micro_compact", tight + recent)

    def _summarise(self, summarize: Summarize, cut_at: int) -> None:
        writer = SummaryWriter(
            summarize,
            self.ctx,
            prompt=PROMPT,
            threshold=self.budget,
            words=self.options.summary_words,
            input_tokens=self.options.summary_input_tokens,
            result_chars=self.options.max_tool_result_chars,
        )
        try:
            written = writer.write(self.given[:cut_at], self.state)
        finally:
            self.result.model_calls, self.result.usage = writer.model_calls, writer.usage
        self._apply("auto_compact", [*written, *self.result.messages[cut_at:]])
        self.result.summary = written[-1].text.removeprefix(HEADING)
        self.result.dropped = ()

    def _drop_oldest(self, starts: list[int]) -> None:
        """Drop up to the first of `starts` that makes room, or else the last, but keep summaries."""
        messages = self.result.messages
        summaries = [index for index in range(starts[-1]) if is_summary(messages[index])]

        def kept(start: int) -> list[Message]:
            return [*(messages[index] for index in summaries if index < start), *messages[start:]]

        first = bisect_left(
            starts[:-1], True, key=lambda start: self.ctx.estimate(kept(start)) < self.drop_target
        )
        if lost := list(filter(is_conversation, self.given[: starts[first]])):
            self._apply("drop_oldest", kept(starts[first]))
            self.result.dropped = [*owed(self.state), *lost] if self.options.summarize else ()

    def _apply(self, strategy: str, messages: list[Message]) -> None:
        self.result.strategy = strategy
        self.result.messages = messages
        self.result.tokens_after = self.ctx.estimate(messages)
        self.result.fits = self.result.tokens_after < self.limit


def _cuts(messages: Sequence[Message], recent: int) -> list[int]:
    """Where the messages before the window may be cut, in order. Empty if they hold no conversation."""
    stops = [unit.stop for unit in exchanges(messages) if unit.stop <= len(messages) - recent]
    return [0, *stops] if stops and any(map(is_conversation, messages[: stops[-1]])) else []


def _differ(before: Sequence[Message], after: Sequence[Message]) -> bool:
    return any(old is not new for old, new in zip(before, after, strict=True))
