"""A compaction with no store, for a host that keeps its own history."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from itertools import takewhile
from secrets import token_hex
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from turnlog.compaction.contract import Compacted, CompactionContext, Estimator
from turnlog.errors import InvalidOptions
from turnlog.formats import convert, parse
from turnlog.log.messages import Message
from turnlog.projections.usage import ContextUsage
from turnlog.tokens import estimate_messages

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

T = TypeVar("T")


class Standalone(CompactionContext):
    """Both `state` and `ctx` of such a run. It holds back leading system messages, as a store does."""

    has_backlog = False

    def __init__(
        self, history: Iterable[object], dropped: Iterable[object], format: str, estimator: Estimator | None
    ) -> None:
        messages = _parsed("messages", history, format)
        self._system = list(takewhile(lambda message: message.role == "system", messages))
        self._format = messages[-1].format if messages else format
        self._given = {id(message) for message in messages}
        self.messages = messages[len(self._system) :]
        self.dropped = _parsed("dropped", dropped, format)
        self.portal: BlockingPortal | None = None  # to the host's event loop, where it has one

        def estimate(rest: Sequence[Message]) -> int:
            return (estimator or estimate_messages)([*self._system, *rest])

        super().__init__(token_hex(8), "manual", ContextUsage(0, 0, estimate(self.messages)), estimate)

    def resolve(self, awaitable: Awaitable[T]) -> T:
        return self.portal.call(lambda: awaitable) if self.portal else super().resolve(awaitable)

    def finish(self, result: Compacted) -> Compacted:
        """The result as the host's whole history."""
        messages = [old if id(old) in self._given else self._for_host(old) for old in result.messages]
        return replace(result, messages=[*self._system, *messages])

    def _for_host(self, new: Message) -> Message:
        if new.format != self._format and not new.header.results:
            [new] = convert(new, self._format)
        return new.derived_from()  # naming its sources would keep all that it replaced in memory


def _parsed(name: str, items: Iterable[object], format: str) -> list[Message]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        raise InvalidOptions(f"{name} is of type {type(items).__name__}; pass a list of messages")
    return [parse(item, format) for item in items]
