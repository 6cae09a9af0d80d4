"""The reads of one conversation that a back end provides. The pure layers know no more of storage."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from turnlog.log.codec import Codec
from turnlog.log.events import Span
from turnlog.log.rows import Block, Head, Live, Row


class RowReader(ABC):
    codec = Codec()  # what turns this store's rows into events; a back end never uses it

    @abstractmethod
    def head(self, id: str) -> Head | None: ...

    @abstractmethod
    def read(self, head: Head, spans: Sequence[Span]) -> Block:
        """The headers and bodies of all events in these rising spans."""

    @abstractmethod
    def rows(self, head: Head, first: int, last: int) -> list[Row]: ...

    @abstractmethod
    def file(self, id: str) -> bytes | None: ...

    @abstractmethod
    def file_salt(self) -> bytes:
        """The store's random bytes for the ids of files. They never change."""

    @abstractmethod
    def look_up(self, head: Head, lookup: str, at: int) -> int:
        """The last position up to `at` whose row has this `lookup`, or 0."""

    @abstractmethod
    def live(self, head: Head) -> list[Live]:
        """The conversation's live rows as they are now, ordered by work and `n`."""

    def live_from(self, head: Head, work: int, first: int) -> list[Live]:
        """The live rows of one piece of work from `n = first` on, so a follower reads only what is new."""
        return [live for live in self.live(head) if live.work == work and live.n >= first]
