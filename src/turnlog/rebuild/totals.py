"""The figures that policies are compared by."""

from collections.abc import Iterable

from msgspec import Struct

from turnlog.log.events import CompactionHeader, Record, Usage
from turnlog.projections import usage
from turnlog.projections.state import State


class Totals(Struct, kw_only=True):
    """What a run of requests cost."""

    requests: int = 0
    input_tokens: int = 0
    peak_tokens: int = 0
    repeated_tokens: int = 0  # of `input_tokens`: what the request before began with too
    compactions: int = 0
    failed_compactions: int = 0
    summarizer_calls: int = 0
    summarizer_usage: Usage = Usage()

    @property
    def repeated_share(self) -> float:
        """The most that a provider's prompt cache could have served, from 0 to 1."""
        return self.repeated_tokens / self.input_tokens if self.input_tokens else 0.0

    def __add__(self, other: "Totals") -> "Totals":
        sums = {name: getattr(self, name) + getattr(other, name) for name in Totals.__struct_fields__}
        sums["peak_tokens"] = max(self.peak_tokens, other.peak_tokens)
        return Totals(**sums)


class Size(Struct, frozen=True):
    """One request, in tokens."""

    tokens: int  # all of it
    overhead: int  # system prompt and tools
    estimate: int  # its messages, before any correction by what a provider reported
    shared: (
        int | None
    )  # of `estimate`, what the request before began with too; `None` if they open differently


class Meter:
    """Adds up requests, in the order in which they were sent."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._last: Size | None = None
        self._spending = usage.Meter()

    def add(self, size: Size) -> int:
        """Count a request, and give how many of its tokens repeat the one before."""
        last, self._last, tokens, repeated = self._last, size, size.tokens, 0
        if last and size.shared is not None:
            whole = last.overhead + last.estimate
            repeated = min(tokens, last.tokens * (last.overhead + size.shared) // (whole or 1))
        self.totals.requests += 1
        self.totals.input_tokens += tokens
        self.totals.repeated_tokens += repeated
        self.totals.peak_tokens = max(self.totals.peak_tokens, tokens)
        return repeated

    def note(self, records: Iterable[Record]) -> None:
        """Count the compaction attempts that these events end, and what their summarisers spent."""
        for record in records:
            if isinstance(header := record.header, CompactionHeader):
                self.totals.compactions += header.status == "complete"
                self.totals.failed_compactions += header.status == "error"
            if isinstance(header, CompactionHeader) or getattr(header, "purpose", "") == "summary":
                spent = self._spending.add(header)
                self.totals.summarizer_calls += spent.calls
                self.totals.summarizer_usage += spent.usage


def shared_tokens(earlier: State, later: State) -> int:
    """The estimate of the messages that two contexts begin with."""
    if earlier.manifest_position == later.manifest_position:
        return earlier.tokens
    shared = 0
    for old, new in zip(earlier.messages, later.messages, strict=False):
        if old.wire != new.wire:
            break
        shared += old.header.tokens
    return shared
