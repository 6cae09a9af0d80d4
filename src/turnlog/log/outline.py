"""A log's headers without its bodies, and what the context was at any position of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from turnlog.log.branches import previous
from turnlog.log.derivation import stands_for
from turnlog.log.events import Header, MessageHeader, Span, manifest_of
from turnlog.log.redactions import erased_by
from turnlog.log.spans import Source, SpanIndex, forwards


class Outline:
    """The headers from position 1 on. It answers for any position among them."""

    def __init__(self, headers: Iterable[Header]) -> None:
        self.headers = every = list(headers)
        self.erasers = {position: header for header in every for position in erased_by([header])}
        self._index = SpanIndex(lambda position: type(every[position - 1]), every)
        self._manifests = [header.seq for header in every if manifest_of(header)]
        self._messages = [header.seq for header in every if type(header) is MessageHeader]

    @staticmethod
    def read(source: Source, last: int) -> "Outline":
        return Outline(record.header for record in forwards(source, 1, last))

    def __getitem__(self, position: int) -> Header:
        return self.headers[position - 1]

    def covered(self, spans: Iterable[Span]) -> list[int]:
        """The positions that these spans list, in their order."""
        return self._index.covered(spans)

    def original(self, position: int) -> int:
        """The position of the message that this one stands for."""
        return stands_for(self[position], self.__getitem__).seq

    def last_manifest(self, at: int) -> int:
        """The position of the last event up to `at` that states the whole context; 0 if there is none."""
        count = bisect_right(self._manifests, at)
        return self._manifests[count - 1] if count else 0

    def appended(self, at: int) -> list[int]:
        """The messages that have joined the context between the last manifest and `at`."""
        messages = self._messages
        return messages[bisect_right(messages, self.last_manifest(at)) : bisect_right(messages, at)]

    def context(self, at: int) -> list[int]:
        """The context at a position: what the last manifest lists, and the messages appended since."""
        start = self.last_manifest(at)
        manifest = manifest_of(self[start]) if start else None
        return self.covered(manifest.spans if manifest else ()) + self.appended(at)

    def branch(self, at: int) -> Iterator[Header]:
        """The branch that was live at `at`, newest event first."""
        while at > 0:
            yield (header := self[at])
            at = previous(header)

    def applier(self, position: int) -> Header:
        """The event that put a derived message into the context."""
        return self[self._manifests[bisect_left(self._manifests, position)]]

    def is_erased(self, position: int, at: int) -> bool:
        return position in self.erasers and self.erasers[position].seq <= at
