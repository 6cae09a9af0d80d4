"""What a compactor is given, what is held back from it, and how the two are put together again."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from math import ceil

from turnlog import formats, tokens
from turnlog.compaction.contract import Estimator
from turnlog.formats.pairing import exchange_end
from turnlog.log.derivation import original_of
from turnlog.log.events import Spans, Trigger, TurnHeader
from turnlog.log.messages import Message
from turnlog.projections.state import State
from turnlog.projections.usage import ContextUsage

_LONG_BACKLOG = 200  # events


def request_of(turn: TurnHeader) -> tuple[int, ...]:
    """The positions of the messages that a turn began with."""
    return turn.reuses or tuple(range(turn.seq + 1, turn.seq + 1 + turn.inputs))


def held_back(state: State, trigger: Trigger) -> set[int]:
    """The positions of what must stay word for word: pinned messages, and the open turn's."""
    turn = state.turn
    if turn is None or trigger == "after_turn":
        return set(state.pinned)
    held = {*state.pinned, *request_of(turn)}
    if trigger != "before_call":
        held.update(original_of(m) for m in state.messages if original_of(m) > turn.seq and not m.stamp)
    return held


class Plan:
    """A context as one attempt sees it. It is the `state` of a policy and of a compactor."""

    def __init__(
        self,
        context: Sequence[Message],
        usage: ContextUsage,
        trigger: Trigger,
        held: Callable[[], Collection[int]],
    ) -> None:
        self.context = context
        self.usage = usage
        self.load_dropped: Callable[[], list[Message]] | None = None  # set once the policy has answered
        self.read_dropped: list[Message] | None = None  # set if the compactor has read it
        self.dropped_spans: Spans = ()
        self.model: str | None = None  # of the next request
        self._trigger = trigger
        self._held = held
        self._estimator: Estimator = tokens.estimate_messages

    def use(self, estimator: Estimator | None) -> None:
        """Count messages with a user's estimator, and no longer by what the provider reported."""
        if estimator:
            self._estimator = lambda messages: ceil(estimator(messages))
            self.usage = ContextUsage(self.usage.system, self.usage.tools, self._estimator([*self.context]))

    @property
    def messages(self) -> list[Message]:
        return list(self.given)

    @property
    def dropped(self) -> list[Message]:
        if self.read_dropped is None and self.load_dropped:
            self.read_dropped = self.load_dropped()
        return list(self.read_dropped or ())

    @property
    def has_backlog(self) -> bool:
        events = sum(last - first + 1 for first, last in self.dropped_spans)
        if self.read_dropped is not None or events <= _LONG_BACKLOG:
            return False
        # One failure drops less than a context, and the next summary takes that in with a single call.
        originals = [message.position for message in self.given if message.header.n]
        return events > 2 * (max(originals, default=0) - min(originals, default=0))

    @property
    def given(self) -> tuple[Message, ...]:
        return self._split[0]

    @property
    def offered(self) -> list[Message]:
        """All that the compactor has seen, and so all that its words may come from."""
        return [*(self.read_dropped or ()), *self.given]

    def estimate(self, messages: Sequence[Message]) -> int:
        """The whole next request's size, were the given messages replaced by these."""
        size = self._estimator([*self._kept, *messages])
        whole, reported = self._whole, self.usage.messages
        if whole and whole != reported:
            # Scaled, so that what the provider reported holds for the compactor as it did for the policy.
            # New text takes the scale only so far: beyond that, it comes of something else, such as media.
            given = set(map(id, self.given))
            old = self._estimator([*self._kept, *(m for m in messages if id(m) in given or original_of(m))])
            size = (old * reported + (size - old) * min(reported, 2 * whole)) // whole
        return self.usage.system + self.usage.tools + size

    def merge(self, result: Sequence[Message]) -> list[Message]:
        """The new context: the compactor's result, with each held message back among its neighbours."""
        _, lead, held = self._split
        places = {original_of(message): index for index, message in enumerate(self.context)}
        places.pop(0, None)
        waiting = list(held)
        merged = list(lead)
        for unit in formats.exchanges(result):
            place = next((places[p] for i in unit if (p := original_of(result[i])) in places), -1)
            while waiting and waiting[0][0] < place:
                merged.append(waiting.pop(0)[1])
            merged += result[unit.start : unit.stop]
        return merged + [message for _, message in waiting]

    @cached_property
    def _kept(self) -> list[Message]:
        _, lead, held = self._split
        return [*lead, *(message for _, message in held)]

    @cached_property
    def _whole(self) -> int:
        return self._estimator([*self._kept, *self.given])

    @cached_property
    def _split(self) -> tuple[tuple[Message, ...], Sequence[Message], list[tuple[int, Message]]]:
        """The repaired messages to give, the leading system messages, and the rest held, with places."""
        context, held = self.context, self._held()
        lead = next((i for i, m in enumerate(context) if m.role != "system" or m.stamp), len(context))
        free: list[Message] = []
        kept: list[tuple[int, Message]] = []
        start = lead
        while start < len(context):
            end = exchange_end(context, start)
            exchange = context[start:end]
            is_held = [original_of(message) in held or message.position in held for message in exchange]
            # A call is held with its results; a message that only came between the two is held alone.
            linked = [message.role == "assistant" or bool(message.header.results) for message in exchange]
            whole = any(h and link for h, link in zip(is_held, linked, strict=True))
            may_wait = end == len(context) and self._trigger in ("manual", "after_turn")
            whole = whole or (may_wait and is_open(exchange))
            for index, message in enumerate(exchange):
                if whole or is_held[index]:
                    kept.append((start + index, message))
                else:
                    free.append(message)
            start = end
        called = [key for _, message in kept for key in message.header.calls]
        return tuple(formats.pair(free, called)[0]), context[:lead], kept


def is_open(exchange: Sequence[Message]) -> bool:
    """Whether results may still come: calls are unanswered, and nothing else has been said since."""
    unanswered = sum(len(m.header.calls) - len(m.header.results) for m in exchange)
    return unanswered > 0 and exchange[-1].role != "user"
