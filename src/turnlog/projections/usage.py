"""Usage: the estimated size of a request, and what the events of a log have spent."""

from msgspec import Struct
from msgspec.structs import astuple

from turnlog.log.events import BaseHeader, CallHeader, CompactionHeader, MessageHeader, Usage


class ContextUsage(Struct, frozen=True):
    """Estimated tokens of the next request."""

    system: int
    tools: int
    messages: int

    @property
    def total(self) -> int:
        return self.system + self.tools + self.messages


def estimated_tokens(call: CallHeader) -> int:
    """The size of a call's whole request, as it was estimated before it was sent."""
    return call.system_tokens + call.tool_tokens + call.message_tokens


class Spent(Struct, frozen=True):
    """Model calls, and the tokens that providers reported."""

    calls: int = 0
    usage: Usage = Usage()


NOTHING = Spent()


class Meter:
    """What each event adds to a total. Give it the events in order."""

    def __init__(self) -> None:
        self._attempts: dict[int, Spent] = {}  # what the summariser's calls have added, for each compaction
        self._parents: dict[int, int] = {}  # the compaction of each summariser's call that is running

    def add(self, header: BaseHeader) -> Spent:
        if type(header) is MessageHeader:  # only an imported reply has usage of its own
            return Spent(1, header.usage) if header.usage else NOTHING
        if isinstance(header, CallHeader):
            spent = Spent(int(not header.start), header.usage or Usage())
            if attempt := header.parent or self._parents.pop(header.start, 0):
                before = self._attempts.get(attempt, NOTHING)
                self._attempts[attempt] = Spent(before.calls + spent.calls, before.usage + spent.usage)
                if header.status == "running":
                    self._parents[header.seq] = attempt
            return spent
        if isinstance(header, CompactionHeader) and header.status != "running":
            # Its totals include the calls that were recorded. The rest are those that the compactor reported.
            known = self._attempts.pop(header.start, NOTHING)
            pairs = zip(astuple(header.usage or Usage()), astuple(known.usage), strict=True)
            rest = Usage(*[max(0, total - counted) for total, counted in pairs])
            return Spent(max(0, header.model_calls - known.calls), rest)
        return NOTHING
