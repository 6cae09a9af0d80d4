"""The events of a compaction attempt: its start, its summarizer's calls, and its result."""

from typing import Any

from msgspec import Struct

from turnlog.commands.batch import Batch
from turnlog.commands.settling import final, outcome_body, settle
from turnlog.compaction import backoff
from turnlog.compaction.contract import Compacted
from turnlog.compaction.plan import Plan
from turnlog.errors import TurnlogError
from turnlog.log.derivation import original_of, sources_of
from turnlog.log.events import (
    CallHeader,
    CompactionHeader,
    Failure,
    Outcome,
    Receipt,
    Spans,
    Status,
    Trigger,
    Usage,
)
from turnlog.log.lifecycle import Claim, inside, is_running
from turnlog.log.messages import Message
from turnlog.log.spans import pick, spans_of
from turnlog.projections.fallback import less_excluded
from turnlog.projections.reader import Log
from turnlog.projections.state import State
from turnlog.projections.stored import messages_in


class Report(Struct, frozen=True):
    """What a compactor has used and shown through its `ctx`."""

    model_calls: int = 0
    usage: Usage | None = None
    summary: str | None = None


def start(batch: Batch, turn: int, trigger: Trigger, plan: Plan) -> Claim[CompactionHeader]:
    attempt = CompactionHeader(status="running", turn=turn, trigger=trigger, tokens_before=plan.usage.total)
    batch.add(attempt)
    return Claim(attempt, attempt)


def check_fresh(began: State, now: State) -> None:
    """Refuse a result if the context has changed, other than by growing, since the attempt began."""
    if now.changed != began.changed:
        raise TurnlogError(
            "COMPACTION_STALE",
            f"event {now.changed} changed the context while the compactor ran; compact again",
        )


def apply(
    batch: Batch, attempt: CompactionHeader, began: State, plan: Plan, result: Compacted, report: Report
) -> None:
    """Make a compactor's result the context, followed by the messages that arrived while it ran."""
    check_fresh(began, batch.state)
    everything = sources_of(plan.offered)
    merged = [
        m
        if m.position
        else batch.add_derived(m, sources_of(m.sources) or everything, original=original_of(m))
        for m in plan.merge(result.messages)
    ]
    gained = result.fits and result.tokens_after < result.tokens_before
    longest = None if result.fits else backoff.until_room(result.messages, result.tokens_after)
    header = final(
        attempt,
        "complete",
        # The outcome holds the summary, whose writer may have seen held messages too.
        sources=sources_of([*plan.offered, *(m for m in result.messages if not m.position)]),
        strategy=result.strategy,
        tokens_before=result.tokens_before,
        tokens_after=result.tokens_after,
        fits=result.fits,
        model_calls=max(result.model_calls, report.model_calls),
        usage=result.usage or report.usage,
        **(
            {}
            if gained
            else backoff.setback(batch.state.attempt, attempt.trigger, batch.state.count, longest)
        ),
    )
    for call in inside(batch.state, attempt):
        settle(batch, call, "cancelled", None)
    changes: dict[str, Any] = {}
    unread = plan.dropped_spans if plan.read_dropped is None else ()
    changes["dropped"] = _joined(batch.log, unread, sources_of(result.dropped))
    if result.window:
        changes["windows"] = tuple({**dict(began.manifest.windows), plan.model or "": result.window}.items())
    if [m.position for m in merged] == [m.position for m in plan.context]:
        changes["prefix_changed_at"] = batch.state.prefix_changed_at
    summary = report.summary if result.summary is None else result.summary
    body = outcome_body(Outcome(result.error, summary, result.options))
    batch.add_manifest(header, merged + batch.state.messages[began.length :], body, **changes)


def _joined(log: Log, earlier: Spans, later: Spans) -> Spans:
    """Both lists of spans, with the two at the seam as one if they are neighbours."""
    if earlier and later:
        seam = [log.record(position).header for position in (earlier[-1][1], later[0][0])]
        if len(spans_of(seam)) == 1 and type(seam[0]) is type(seam[1]):
            return (*earlier[:-1], (earlier[-1][0], later[0][1]), *later[1:])
    return (*earlier, *later)


def fail(
    batch: Batch,
    attempt: CompactionHeader,
    plan: Plan,
    status: Status,
    failure: Failure | None,
    report: Report,
) -> None:
    """End an attempt with no result. A failure that is the compactor's own delays the next attempt."""
    is_setback = failure and failure.code != "COMPACTION_STALE"
    settle(
        batch,
        attempt,
        status,
        failure,
        sources=sources_of([*plan.context, *plan.offered]),
        tokens_before=plan.usage.total,
        model_calls=report.model_calls,
        usage=report.usage,
        **(
            backoff.setback(batch.state.attempt, attempt.trigger, batch.state.count, None)
            if is_setback
            else {}
        ),
    )


def start_summary_call(
    batch: Batch, attempt: CompactionHeader, receipt: Receipt, **fields: Any
) -> CallHeader:
    return batch.add(
        CallHeader(
            status="running",
            turn=attempt.turn,
            receipt=receipt,
            purpose="summary",
            parent=attempt.seq,
            **fields,
        )
    )


def end_summary_call(
    batch: Batch, call: CallHeader, plan: Plan, status: Status, failure: Failure | None, **fields: Any
) -> None:
    """End a summarizer's call, unless it has already ended with its attempt."""
    if is_running(batch.state, call):
        sources = sources_of(plan.offered) if failure else ()  # an error's text may quote them
        batch.add(final(call, status, sources=sources, **fields), outcome_body(Outcome(failure)))


def unsummarised(log: Log, state: State) -> list[Message]:
    """What was dropped for want of a summary, oldest first, less any that a redaction brought back."""
    dropped = messages_in(pick(log, state.manifest.dropped))
    present = set(map(original_of, state.messages))
    absent = {m.position: m for m in dropped if original_of(m) not in present}.values()
    return less_excluded(log, sorted(absent, key=original_of), state.manifest.excluded)
