"""Counts of what a log holds, on every branch."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from msgspec import Struct
from msgspec.structs import astuple

from turnlog.log.branches import begins_turn
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    Spans,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    Usage,
    manifest_of,
)
from turnlog.projections.usage import Meter, estimated_tokens


class Stats(Struct):
    """Add those of several conversations with `+`."""

    events: int = 0
    turns: int = 0
    messages: int = 0
    calls: int = 0  # model requests: a summariser's and imported replies with usage too
    failed_calls: int = 0
    cancelled_calls: int = 0
    tool_calls: int = 0
    failed_tools: int = 0
    compactions: int = 0  # that were applied
    failed_compactions: int = 0
    fallback_compactions: int = 0  # of those applied: the summariser failed, so messages were dropped
    redactions: int = 0
    usage: Usage = Usage()  # as providers reported it
    peak_tokens: int = 0  # the largest request: as reported, or else as estimated

    def __add__(self, other: "Stats") -> "Stats":
        total = Stats(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))
        total.peak_tokens = max(self.peak_tokens, other.peak_tokens)
        return total


def count(headers: Iterable[Header]) -> Stats:
    stats = Stats()
    estimates: dict[int, int] = {}  # of the calls that are running
    meter = Meter()
    unsummarised: Spans = ()  # the messages that have been dropped for want of a summary
    for header in _each_once(headers, stats):
        spent = meter.add(header)
        stats.calls += spent.calls
        stats.usage += spent.usage
        stats.turns += begins_turn(header) and not isinstance(header, CompactionHeader)
        match header:
            case DerivedHeader() | QueuedHeader():
                pass
            case MessageHeader():
                stats.messages += 1
                stats.tool_calls += len(header.calls)
                stats.peak_tokens = max(stats.peak_tokens, spent.usage.input_tokens)
            case CallHeader():
                if not header.start:
                    estimates[header.seq] = estimated_tokens(header)
                if header.status != "running":
                    stats.failed_calls += header.status == "error"
                    stats.cancelled_calls += header.status == "cancelled"
                    estimate = estimates.pop(header.start or header.seq, 0)
                    if header.purpose != "summary":
                        stats.peak_tokens = max(stats.peak_tokens, spent.usage.input_tokens or estimate)
            case ToolHeader():
                stats.failed_tools += header.status == "error"
            case CompactionHeader():
                stats.compactions += header.status == "complete"
                stats.failed_compactions += header.status == "error"
                stats.fallback_compactions += fell_back(header, unsummarised)
            case RedactHeader():
                stats.redactions += 1
            case (
                FieldsHeader()
                | TurnHeader()
                | AmendHeader()
                | PauseHeader()
                | ResumeHeader()
                | RewindHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | UpdateHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass
            case _:
                assert_never(header)
        if manifest := manifest_of(header):
            unsummarised = manifest.dropped
    return stats


def fell_back(compaction: CompactionHeader, dropped_before: Spans) -> bool:
    """Whether a compaction asked for a summary, got none, and dropped more messages instead."""
    manifest = compaction.manifest
    return bool(manifest and compaction.model_calls and manifest.dropped not in ((), dropped_before))


def _each_once(headers: Iterable[Header], stats: Stats) -> Iterator[Header]:
    """Counts the events. Of an imported message that was stored again as it grew, it gives only the last."""
    imported: dict[str, Header] = {}
    for header in headers:
        stats.events += 1
        if type(header) is MessageHeader and header.ref:
            imported[header.ref] = header
        else:
            yield header
    yield from imported.values()
