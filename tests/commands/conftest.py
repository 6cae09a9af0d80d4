"""Commands run here with no database, engine, thread or clock."""

import random

import pytest
from msgspec.structs import replace

from turnlog.commands.batch import Batch
from turnlog.log.row_reader import RowReader
from turnlog.log.rows import Block, Head
from turnlog.projections.reader import Log
from turnlog.projections.state import State


class MemoryLog(RowReader):
    """One conversation in lists. `run` decides a command and commits what it added."""

    def __init__(self):
        self.current, self.stored, self.live_rows = Head("c"), [], {}
        self.state = State()

    def head(self, id):
        return self.current

    def rows(self, head, first, last):
        return self.stored[first - 1 : last]

    def read(self, head, spans):
        rows = [row for span in spans for row in self.rows(head, *span)]
        return Block(b"\n".join(row.header for row in rows), [row.body or b"" for row in rows])

    def file(self, id):
        return None

    def file_salt(self):
        return bytes(32)

    def look_up(self, head, lookup, at):
        return max((row.seq for row in self.stored[:at] if row.lookup == lookup), default=0)

    def live(self, head):
        return [self.live_rows[place] for place in sorted(self.live_rows)]

    @property
    def log(self):
        return Log(self, self.current)

    def batch(self):
        position = self.current.position
        return Batch(self.log, self.state, None, 1_000_000 + position, random.Random(position).randbytes)

    def run(self, command, *args, **kwargs):
        batch = self.batch()
        value = command(batch, *args, **kwargs)
        if commit := batch.seal():
            self.current, self.state = replace(commit.head, key=1), batch.state
            self.stored += commit.rows
            self.live_rows = {at: row for at, row in self.live_rows.items() if row.work not in commit.settled}
            self.live_rows |= {(row.work, row.n): row for row in commit.live}
        return value

    def events(self, after=0):
        return [(record.header.kind, record.header.status) for record in self.log.records(after)]

    def texts(self):
        return [message.text for message in self.state.messages]


@pytest.fixture
def memory():
    return MemoryLog()
