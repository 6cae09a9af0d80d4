"""The figures that policies are compared by."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from turnlog import prices
from turnlog.log.events import CallHeader, CompactionHeader, Record, Usage
from turnlog.projections import usage
from turnlog.projections.records import moment
from turnlog.projections.state import State

# With no known price, a token counts as this many: one that a cache could serve, and any other.
_REPEATED, _FRESH = 0.1, 1.25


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
    summarizer_tokens: int = 0  # the total of that usage, and an estimate for the calls that reported none
    weighted_tokens: float = 0.0  # the bill where no price is known
    dollars: float | None = 0.0  # `None` unless every call's model has a known price
    lacking_calls: int = 0  # whose reply used an exact name that the context no longer held

    @property
    def bill(self) -> float:
        """Dollars, or else weighted tokens. Either way it includes the summariser."""
        return self.weighted_tokens if self.dollars is None else self.dollars

    @property
    def lacking_share(self) -> float:
        """The share of calls that lacked a name, from 0 to 1."""
        return self.lacking_calls / self.requests if self.requests else 0.0

    @property
    def repeated_share(self) -> float:
        """The most that a provider's prompt cache could have served, from 0 to 1."""
        return self.repeated_tokens / self.input_tokens if self.input_tokens else 0.0

    def __add__(self, other: "Totals") -> "Totals":
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in Totals.__struct_fields__}
        sums: dict[str, Any] = {name: None if None in (a, b) else a + b for name, (a, b) in pairs.items()}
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
    output: int  # its reply
    model: str | None
    time: int


class Meter:
    """Adds up requests, in the order in which they were sent."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._last: Size | None = None
        self._spending = usage.Meter()
        self._prompts: dict[int, int] = {}  # the estimate of each running summariser call

    def add(self, size: Size, lacked_a_name: bool) -> int:
        """Count a request, and give how many of its tokens repeat the one before."""
        last, self._last, tokens, repeated = self._last, size, size.tokens, 0
        if last and size.shared is not None:
            whole = last.overhead + last.estimate
            repeated = min(tokens, last.tokens * (last.overhead + size.shared) // (whole or 1))
        self.totals.requests += 1
        self.totals.input_tokens += tokens
        self.totals.repeated_tokens += repeated
        self.totals.peak_tokens = max(self.totals.peak_tokens, tokens)
        self.totals.lacking_calls += lacked_a_name
        self._charge(Usage(tokens, 0, repeated, tokens - repeated), size.model, size.time, size.output)
        return repeated

    def note(self, records: Iterable[Record], model: str | None) -> None:
        """Count the attempts that these events end. Their summarisers are billed at `model`'s prices."""
        for record in records:
            if isinstance(header := record.header, CompactionHeader):
                self.totals.compactions += header.status == "complete"
                self.totals.failed_compactions += header.status == "error"
            if isinstance(header, CompactionHeader) or getattr(header, "purpose", "") == "summary":
                spent = self._spending.add(header)
                self.totals.summarizer_calls += spent.calls
                self.totals.summarizer_usage += spent.usage
                used = spent.usage
                if isinstance(header, CallHeader) and not header.start:
                    self._prompts[header.seq] = header.message_tokens
                elif isinstance(header, CallHeader) and header.status == "complete" and not header.usage:
                    used = Usage(self._prompts.pop(header.start, 0))
                if used.total:
                    self.totals.summarizer_tokens += used.total
                    self._charge(used, model, header.time)

    def _charge(self, used: Usage, model: str | None, time: int, reply: int = 0) -> None:
        """A reply is the same under every policy, so it counts only in money."""
        totals = self.totals
        totals.weighted_tokens += _REPEATED * used.cached_tokens + _FRESH * (used.total - used.cached_tokens)
        if totals.dollars is not None:
            cost = prices.cost(model, used + Usage(output_tokens=reply), time=moment(time))
            totals.dollars = None if cost is None else totals.dollars + cost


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
