"""One summariser call, whichever way it answers: text, a `Summary` or a stream, sync or async."""

import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping

from msgspec.structs import asdict, replace

from turnlog import values
from turnlog.compaction.contract import CompactionContext, Summarize, Summary, SummaryRequest
from turnlog.errors import CompactionFailed, InvalidOptions, TurnlogError, message_of, shown
from turnlog.formats.replies.stop_reasons import ending_of
from turnlog.values import Json

# How open models mark their thinking, where the server leaves it in the text. It may never be closed.
_THINKING = re.compile(
    r"""\s*(?: <((?:\w+:)?(?:think|thinking|thought|reasoning))> .*? (?:</\1>|\Z)
             | \[THINK\] .*? (?:\[/THINK\]|\Z)
             | ◁think▷ .*? (?:◁/think▷|\Z)
             | <\|channel\|>analysis .*? (?:<\|channel\|>final<\|message\|>|\Z) )""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


class SummaryFailed(CompactionFailed):
    """The summariser gave nothing usable. A compactor may fall back on this error, and on no other."""


class _Pieces:
    """An answer as it arrives."""

    def __init__(self, ctx: CompactionContext, on_text: Callable[[int], None]) -> None:
        self._ctx = ctx
        self._on_text = on_text
        self._texts: list[str] = []
        self._size = 0
        self._facts: Json = {}  # the latest of each other field of a `Summary`

    def take(self, answer: object) -> Summary:
        if isinstance(answer, Awaitable | AsyncIterable):
            self._ctx.resolve(self._take_async(answer))
        else:
            self._take_sync(answer)
        return replace(Summary(values.whole("".join(self._texts))), **self._facts)

    async def _take_async(self, answer: object) -> None:
        if isinstance(answer, Awaitable):
            answer = await answer
        if not isinstance(answer, AsyncIterable):
            return self._take_sync(answer)
        try:
            async for piece in answer:
                self._add(piece)
        finally:
            if hasattr(answer, "aclose"):
                await answer.aclose()

    def _take_sync(self, answer: object) -> None:
        if isinstance(answer, str | Mapping) or not isinstance(answer, Iterable):
            return self._add(answer)
        try:
            for piece in answer:
                self._add(piece)
        finally:
            if hasattr(answer, "close"):
                answer.close()

    def _add(self, piece: object) -> None:
        self._ctx.cancelled.check()
        match piece:
            case None:  # what SDKs give for "no text"
                return
            case str():
                text = piece
            case Summary():
                text = piece.text
                self._facts |= {
                    name: value for name, value in asdict(piece).items() if value and name != "text"
                }
            case _:
                raise TypeError(f"expected text, a stream of text or a Summary, not {shown(piece)}")
        self._texts.append(text)
        self._size += len(text)
        self._on_text(self._size)


def ask(
    summarize: Summarize, request: SummaryRequest, ctx: CompactionContext, on_text: Callable[[int], None]
) -> Summary:
    """Make the call. `on_text` is told how many characters have come so far."""

    def send() -> Summary:
        try:
            return _Pieces(ctx, on_text).take(summarize(request))
        except Exception as error:
            ctx.cancelled.check()
            if isinstance(error, InvalidOptions) or getattr(error, "code", None) == "CANCELLED":
                raise
            raise _failed(error) from error

    return ctx.model_call(request, send)


def ask_client(prompt: str, ctx: CompactionContext, *, continuing: bool) -> Summary:
    """Make the call through the turn's own client."""
    try:
        return ctx.ask_for_summary(prompt, continuing=continuing)
    except TurnlogError as error:
        if error.code not in ("PROVIDER_ERROR", "CONTEXT_OVERFLOW"):
            raise
        raise _failed(error) from error


def _failed(error: Exception) -> SummaryFailed:
    return SummaryFailed(
        "COMPACTION_GENERATION_FAILED", f"the summariser raised {type(error).__name__}: {message_of(error)}"
    )


def _without_thinking(text: str) -> str:
    # Where the chat template opens the thinking, the answer has only the tag that closes it.
    start = text.find("</think>\n")
    start = start + len("</think>") if start >= 0 and "<think>" not in text[:start] else 0
    while thinking := _THINKING.match(text, start):
        start = thinking.end()
    return text[start:]


def usable_text(summary: Summary) -> str:
    """The text of a summary that is whole and not blank."""
    if ending_of(summary.stop_reason) != "finished" and summary.stop_reason != "stop_sequence":
        raise SummaryFailed(
            "COMPACTION_GENERATION_FAILED",
            f"the summariser stopped with {summary.stop_reason!r}, and only a finished summary is used; "
            "lift its output cap or try another model",
        )
    if not (text := _without_thinking(summary.text).strip()):
        raise SummaryFailed(
            "COMPACTION_EMPTY_SUMMARY", "the summariser returned no text; check its model and options"
        )
    return text
