"""Pairs tool calls with their results, whatever the format.

An exchange is a reply of the model, and the results that came before its next reply. Inside one, a result
moves next to its call, a later result for the same call replaces an interim one, and a call with no result
gets one that says so. Once the model has replied again, the earlier exchange no longer changes. A result
that comes after that is sent as a note, at the position where it arrived, unless the provider had agreed
to go on while the tool ran.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from turnlog.formats.base import Repair
from turnlog.formats.matching import Matcher, ModelStep, separate_duplicate_ids
from turnlog.formats.registry import get
from turnlog.log.messages import Message


def exchange_end(messages: Sequence[Message], start: int) -> int:
    """Where the exchange that begins at `start` ends. A run of system messages counts as one exchange.

    This reads only headers, and does not pair anything. It goes on until the model's next reply unless every
    call's key has come back, so the exchange holds every result that `OpenCalls` could match.
    """
    end, size = start, len(messages)
    if messages[start].header.role == "system":
        while end < size and messages[end].header.role == "system":
            end += 1
        return end
    waiting: dict[str, int] = {}  # how many calls have each key
    while end < size and (header := messages[end].header).role == "assistant":
        for key in header.calls:
            waiting[key] = waiting.get(key, 0) + 1
        end += 1
    if not waiting:
        return max(end, start + 1)
    while end < size and (header := messages[end].header).role != "assistant" and (waiting or header.results):
        for key in header.results:
            if (count := waiting.pop(key, 0)) > 1:
                waiting[key] = count - 1
        end += 1
    return end


def _same_step(first: Message, second: Message) -> bool:
    one, other = first.header, second.header
    neighbours = one.role == other.role == "assistant" and one.format == other.format
    return neighbours and one.status == "complete" and get(one.format).multi_message_replies


class Pairer:
    """Pairs the exchanges of one history."""

    def __init__(self, called: Iterable[str] = (), target: str | None = None) -> None:
        self._called = set(called)
        self._target = target  # the format that they are sent in
        self._mentions: dict[str, list[int]] = {}  # by a call's key: the indices of it and of its results
        self._indexed = 0

    def exchange(
        self, messages: Sequence[Message], start: int, end: int, repairs: list[Repair]
    ) -> tuple[list[ModelStep], list[Message]]:
        """An exchange's steps, each with exactly its results, and the other messages that follow them."""
        steps: list[ModelStep] = []
        rest: list[Message] = []
        for message in messages[start:end]:
            if message.header.role != "assistant":
                rest.append(message)
            elif steps and _same_step(steps[-1].reply[-1], message):
                steps[-1].reply.append(message)
            else:
                steps.append(ModelStep([message], []))
        called = [key for step in steps for message in step.reply for key in message.header.calls]
        results = [key for message in rest for key in message.header.results]
        if not called and not results:
            return steps, rest
        in_place = len(steps) == 1 and all(message.header.role == "tool" for message in rest[:-1])
        if in_place and sorted(called) == sorted(results):
            by_order = len(rest) == 1 and get(steps[0].reply[0].format).max_id_length is None
            if by_order or len(set(called)) == len(called):
                steps[0].results = rest
                return steps, []
        others = Matcher(steps, repairs, self._target).sort(
            rest, lambda key: self._last_with(key, messages, start)
        )
        for step in steps:
            separate_duplicate_ids(step, repairs)
        return steps, others

    def _last_with(self, key: str, messages: Sequence[Message], before: int) -> Message | None:
        """The last earlier message that makes or answers this call; `None` if it was never made."""
        for index in range(self._indexed, before):
            header = messages[index].header
            for found in (*header.calls, *(key for key in header.results if key in self._mentions)):
                self._mentions.setdefault(found, []).append(index)
        self._indexed = max(self._indexed, before)
        mentions = self._mentions.get(key, [])
        if count := bisect_left(mentions, before):
            return messages[mentions[count - 1]]
        return messages[before] if key in self._called else None


def pair(messages: Sequence[Message], called: Iterable[str] = ()) -> tuple[list[Message], list[Repair]]:
    """The history with each call answered directly after it. Each message stays in its own format.

    `called` are calls that were made outside these messages: a result of one is late, and not an orphan.
    """
    paired: list[Message] = []
    repairs: list[Repair] = []
    pairer = Pairer(called)
    start = 0
    while start < len(messages):
        end = exchange_end(messages, start)
        if end == start + 1 and not ((header := messages[start].header).calls or header.results):
            paired.append(messages[start])
        else:
            steps, others = pairer.exchange(messages, start, end, repairs)
            for step in steps:
                paired += step.reply + step.results
            paired += others
        start = end
    return paired, repairs


def exchanges(messages: Sequence[Message]) -> list[range]:
    """A paired history as the smallest units that may be kept or dropped: a step stays with its results."""
    starts = [
        index
        for index, message in enumerate(messages)
        if not index or not (message.header.results or _same_step(messages[index - 1], message))
    ]
    return list(map(range, starts, [*starts[1:], len(messages)]))
