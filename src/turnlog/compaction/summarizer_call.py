"""One summariser call, whichever way it answers: text, a `Summary` or a stream, sync or async."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping

from turnlog import values
from turnlog.compaction.contract import CompactionContext, Summarize, Summary, SummaryRequest
from turnlog.errors import CompactionFailed, InvalidOptions, message_of, shown
from turnlog.log.events import Usage

_FINISHED = {"stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token"}


class SummaryFailed(CompactionFailed):
    """The summariser gave nothing usable. A compactor may fall back on this error, and on no other."""


class _Pieces:
    """An answer as it arrives."""

    def __init__(self, ctx: CompactionContext, on_text: Callable[[int], None]) -> None:
        self._ctx = ctx
        self._on_text = on_text
        self._texts: list[str] = []
        self._size = 0
        self._usage: Usage | None = None
        self._stop_reason: str | None = None

    def take(self, answer: object) -> Summary:
        if isinstance(answer, Awaitable | AsyncIterable):
            self._ctx.resolve(self._take_async(answer))
        else:
            self._take_sync(answer)
        return Summary(values.whole("".join(self._texts)), self._usage, self._stop_reason)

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
                self._usage = piece.usage or self._usage
                self._stop_reason = piece.stop_reason or self._stop_reason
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
            raise SummaryFailed(
                "COMPACTION_GENERATION_FAILED",
                f"the summariser raised {type(error).__name__}: {message_of(error)}",
            ) from error

    return ctx.model_call(request, send)


def usable_text(summary: Summary) -> str:
    """The text of a summary that is whole and not blank."""
    if summary.stop_reason is not None and summary.stop_reason.lower() not in _FINISHED:
        raise SummaryFailed(
            "COMPACTION_GENERATION_FAILED",
            f"the summariser stopped with {summary.stop_reason!r}, and only a finished summary is used; "
            "lift its output cap or try another model",
        )
    if not (text := summary.text.strip()):
        raise SummaryFailed(
            "COMPACTION_EMPTY_SUMMARY", "the summariser returned no text; check its model and options"
        )
    return text
