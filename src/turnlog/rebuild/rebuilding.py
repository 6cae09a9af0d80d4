"""Offline rebuild: the history played again under another compaction configuration.

`steps` reads what was recorded, `playback` plays it through the real triggers in a scratch store, and
`totals` measures both in the same way.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import cast

from msgspec import Struct
from msgspec.structs import asdict

from turnlog.audit.verifying import checked_rows
from turnlog.commands import forking
from turnlog.commands.batch import Batch
from turnlog.compaction.contract import Compaction
from turnlog.engine import listing
from turnlog.engine.handle import Handle
from turnlog.engine.runtime import Runtime
from turnlog.erasure.erasing import erase
from turnlog.erasure.redacting import catch_up
from turnlog.errors import InvalidOptions, TurnlogError
from turnlog.log.events import Origin
from turnlog.log.format_table import FormatName
from turnlog.projections.context import Context
from turnlog.projections.memo import Memo
from turnlog.projections.reader import Log
from turnlog.projections.records import moment
from turnlog.projections.selection import Selection
from turnlog.projections.state import State
from turnlog.rebuild.lacking import LackedName
from turnlog.rebuild.playback import Playback
from turnlog.rebuild.steps import recorded_steps
from turnlog.rebuild.totals import Meter, Totals, shared_tokens

__all__ = ["LackedName", "Rebuild", "RebuiltCall", "Totals", "rebuild"]


class RebuiltCall(Struct, frozen=True):
    """One model request, as it would have been."""

    id: str  # of the recorded call or, where there is none, of the reply's first message
    position: int  # of that event, in the source
    time: datetime
    format: FormatName
    context: Context
    input_tokens: int
    repeated_tokens: int  # how much of it the request before it began with too
    recorded_tokens: int  # its size in the source
    lacked: list[LackedName]  # the names that its recorded reply used and `context` no longer held
    recorded_lacked: list[LackedName]  # the same, of its context in the source


class Rebuild(Totals, kw_only=True):
    """What a conversation would have cost, beside what it did."""

    recorded: Totals
    calls: list[RebuiltCall]  # empty where `each` was given them
    context: Context  # at the end


async def rebuild(
    chat: Handle, config: Compaction | None, into: str | None, each: Callable[[RebuiltCall], object] | None
) -> Rebuild:
    source = await chat.runtime.run(chat.log)
    origin = None if into is None else await chat.runtime.run(_reserve, chat, source, into)
    steps, recorded = await chat.runtime.run(recorded_steps, source)
    calls: list[RebuiltCall] = []
    meter = Meter()
    earlier, memo, model = State(), Memo(), None
    with Playback(chat, source, steps, config, origin) as playback:
        while request := await playback.next_request():
            step, state, tokens, lacked = request
            repeated = meter.add(step.size(tokens, state.tokens, shared_tokens(earlier, state)), bool(lacked))
            earlier, model = state, step.model
            format = cast("FormatName", step.format)
            context = Context(state, chat.format, memo, chat.profile)
            call = RebuiltCall(
                *(step.id, step.position, moment(step.time), format, context),
                *(tokens, repeated, step.tokens, lacked, step.lacked),
            )
            if isinstance(answer := (each or calls.append)(call), Awaitable):
                await _on_a_loop(chat.runtime, answer)
        played, last = await chat.runtime.run(playback.finish)
        await chat.runtime.run(meter.note, played.records(), model)
        if into is not None:
            await chat.runtime.run(_store, chat, source, played, into)
    return Rebuild(
        **asdict(meter.totals),
        recorded=recorded,
        calls=calls,
        context=Context(last, chat.format, None, chat.profile),
    )


async def _on_a_loop(runtime: Runtime, answer: Awaitable[object]) -> None:
    if type(runtime) is Runtime:
        getattr(answer, "close", list)()
        raise InvalidOptions(
            "each is async, and a Store has no event loop; use a plain function or AsyncStore"
        )
    await answer


def _reserve(chat: Handle, source: Log, into: str) -> Origin:
    """The new conversation's origin. Whatever would refuse it does so now, before a summary is paid for."""
    chat.engine.check_writable()
    listing.info(source)
    log = chat.engine.log(into, None)
    forking.refuse_existing(chat.engine.batch(log, chat.engine.state(log), None))
    for _ in checked_rows(source, source.head.position):
        pass
    return forking.descendant(source, into)


def _store(chat: Handle, source: Log, played: Log, into: str) -> None:
    def decide(batch: Batch) -> None:
        forking.refuse_existing(batch)
        for header, row in checked_rows(played, played.head.position):
            batch.add_copy(header, row)
        batch.resume_from(played.state(played.head.position))

    chat.engine.write_unbatched(into, None, decide)
    if chat.engine.log(chat.id, None).head.key != source.head.key:
        erase(chat.engine, Selection((into,)))
        raise TurnlogError("NOT_FOUND", f"conversation {chat.id!r} was erased while it was being rebuilt")
    catch_up(chat, source, into)
