"""Small logs written by hand, for testing the pure rules with no database."""

import json

from turnlog.log.events import CompactionHeader, DerivedHeader, Manifest, MessageHeader, Record, RewindHeader
from turnlog.log.outline import Outline
from turnlog.log.spans import InMemory, spans_of


class HandLog(InMemory):
    """Each method appends one event, and gives its position."""

    def __init__(self):
        self.records = []
        super().__init__(self.records)

    def __getitem__(self, position):
        return self.records[position - 1].header

    @property
    def outline(self):
        return Outline.read(self, len(self.records))

    def spans(self, *positions):
        return spans_of(self[position] for position in positions)

    def add(self, header, text=None):
        header.seq = len(self.records) + 1
        header.id = f"{header.seq}-test"
        body = b""
        if text is not None:
            body = json.dumps({"role": header.role, "content": text}).encode()
            header.digest = f"digest of {header.seq}"
        self.records.append(Record(header, body))
        return header.seq

    def say(self, text="hello", **fields):
        count = sum(record.header.kind == "message" for record in self.records)
        return self.add(MessageHeader(n=count + 1, **fields), text)

    def derive(self, *sources, text="derived", **fields):
        return self.add(DerivedHeader(sources=self.spans(*sources), **fields), text)

    def compact(self, *context):
        return self.add(CompactionHeader(manifest=Manifest(self.spans(*context))))

    def rewind(self, to):
        return self.add(RewindHeader(to=to, manifest=Manifest(self.spans(*self.outline.context(to)))))
