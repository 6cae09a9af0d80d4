"""A compactor that replaces the conversation with a summary and the user's latest messages."""

from bisect import bisect_left
from collections.abc import Sequence

from turnlog.compaction.contract import Compacted, CompactionContext, CompactionState, Estimator, Summarize
from turnlog.compaction.options import PromptOptions
from turnlog.compaction.summary import HEADING, SummaryWriter, is_appendix, is_conversation, owed
from turnlog.compaction.user_words import user_text
from turnlog.log.events import Stamp
from turnlog.log.messages import Message

_APPENDIX_HEADING = "[Recent user messages, oldest first]\n"
_APPENDIX_TEXTS = 10
_CUT = "\n[Truncated]"


class PromptCompactor:
    """Summarises everything, under the caller's own `prompt`."""

    def __init__(
        self,
        summarize: Summarize,
        prompt: str,
        threshold_tokens: int,
        summary_words: int = 1000,
        appendix_tokens: int | None = None,
        *,
        estimator: Estimator | None = None,
        summary_input_tokens: int | None = None,
    ) -> None:
        self.options = PromptOptions.check(
            summarize=summarize,
            prompt=prompt,
            threshold_tokens=threshold_tokens,
            summary_words=summary_words,
            appendix_tokens=appendix_tokens,
            estimator=estimator,
            summary_input_tokens=summary_input_tokens,
        )
        self.estimator = estimator

    def should_compact(self, state: CompactionState, ctx: CompactionContext) -> bool:
        """Whether the next request has reached the threshold, and has conversation to summarise."""
        due = ctx.forced or ctx.usage.total >= self.options.threshold_tokens
        return due and any(map(is_conversation, state.messages))

    def has_work(self, state: CompactionState, ctx: CompactionContext) -> bool:
        """Whether there is anything that no summary has taken in yet."""
        return state.has_backlog or any(map(is_conversation, [*owed(state), *state.messages]))

    def compact(self, state: CompactionState, ctx: CompactionContext) -> Compacted:
        options = self.options
        result = Compacted(state.messages, strategy="none", options=options.numbers())
        if self.has_work(state, ctx):
            writer = SummaryWriter(
                options.summarize,
                ctx,
                prompt=options.prompt,
                threshold=options.threshold_tokens,
                words=options.summary_words,
                input_tokens=options.summary_input_tokens,
            )
            written = writer.write(state.messages, state)
            result.messages = [*written, *self._appendix([*state.dropped, *state.messages], ctx)]
            result.strategy, result.summary = "summary", written[-1].text.removeprefix(HEADING)
            result.model_calls, result.usage = writer.model_calls, writer.usage
        result.tokens_before, result.tokens_after = ctx.usage.total, ctx.estimate(result.messages)
        result.fits = result.tokens_after < options.threshold_tokens
        return result

    def _appendix(self, messages: Sequence[Message], ctx: CompactionContext) -> list[Message]:
        """One message with as many of the last user texts as fit, or none."""
        room = self.options.appendix_tokens
        ceiling = ctx.estimate([]) + (self.options.threshold_tokens // 10 if room is None else room)

        def too_large(texts: Sequence[str]) -> bool:
            return ctx.estimate([_listing(texts)]) > ceiling

        from_user = [
            old for old in messages if old.role == "user" and is_conversation(old) and user_text(old).strip()
        ]
        if not from_user:  # as in a long tool loop: the last appendix still holds the user's latest messages
            return [old for old in messages if is_appendix(old) and ctx.estimate([old]) <= ceiling][-1:]
        from_user = from_user[-_APPENDIX_TEXTS:]
        texts = list(map(user_text, from_user))
        while len(texts) > 1 and too_large(texts):
            del texts[0], from_user[0]
        if too_large(texts):
            [text] = texts
            keep = bisect_left(range(len(text)), True, key=lambda size: too_large([text[:size] + _CUT])) - 1
            if keep < 1:
                return []
            texts = [text[:keep] + _CUT]
        return [_listing(texts).derived_from(*from_user, stamp=Stamp(ctx.id, "appendix"))]


def _listing(texts: Sequence[str]) -> Message:
    return Message.user(_APPENDIX_HEADING + "\n".join(f"- {text}" for text in texts))
