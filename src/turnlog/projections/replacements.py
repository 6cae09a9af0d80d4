"""The log as front ends may read it: with a host's new text in place of the text that it replaced."""

from msgspec.structs import replace

from turnlog.log.events import DerivedHeader, Manifest, MessageHeader, Record, Span
from turnlog.log.spans import Source


def shown(source: Source, manifest: Manifest) -> Source:
    return _Shown(source, dict(manifest.replaced)) if manifest.replaced else source


class _Shown:
    def __init__(self, source: Source, replaced: dict[int, int]) -> None:
        self._source, self._replaced = source, replaced

    def read(self, *spans: Span) -> list[Record]:
        return [self._new(r) if r.header.seq in self._replaced else r for r in self._source.read(*spans)]

    def _new(self, record: Record) -> Record:
        """A message keeps its id and its place. One that was taken back reads as an unseen event."""
        old = record.header
        if not (position := self._replaced[old.seq]):
            return Record(DerivedHeader(seq=old.seq, id=old.id, time=old.time, turn=old.turn))
        [new] = self._source.read((position, position))
        assert isinstance(new.header, MessageHeader)
        fields = ("format", "calls", "results", "flags", "wrapped")
        return Record(replace(old, **{name: getattr(new.header, name) for name in fields}), new.body)
