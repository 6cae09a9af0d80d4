"""The reads of one conversation that need more than its state. Each blocks."""

from turnlog.engine.handle import Handle
from turnlog.projections import receipts
from turnlog.projections.notes import Notes
from turnlog.projections.reader import Log
from turnlog.projections.records import InFlight
from turnlog.projections.replacements import shown
from turnlog.projections.transcript import read_transcript
from turnlog.projections.views import Transcript
from turnlog.values import Json


def snapshot(chat: Handle) -> tuple[Log, InFlight]:
    """The log and its live rows, as they were at one moment."""
    log = chat.log()
    while True:
        in_flight = log.in_flight()
        earlier, log = log, chat.log()
        # Live rows come and go only with events, so with no new event these belong to this log.
        if log.head.hash == earlier.head.hash:
            for work in chat.engine.heartbeat.of(chat.id):
                progress = work.progress if work.position <= log.head.position else None
                if progress and log.record(work.position).header.id == work.id:
                    in_flight.progress[work.position] = progress
            return earlier, in_flight  # a later revision would claim live rows that were not read


def transcript(chat: Handle, at: int | None, limit: int | None, before: int | str | None) -> Transcript:
    log, in_flight = snapshot(chat) if at is None else (chat.log(), None)
    log = log.without_files()
    position = log.check(at)
    if isinstance(before, str):
        before = log.find(before, "turn", "message", "compaction").header.seq
    manifest = log.manifest(position)[1]
    page = read_transcript(shown(log, manifest), position, manifest, in_flight, limit, before)
    Notes(log, position).show(page.turns)
    return page


def replay(log: Log, call_id: str, raw: bool = False) -> Json | bytes:
    receipt = log.receipt(log.find(call_id, "call").header.seq)
    fields, history = receipts.resolve(log, receipt)
    log.check_bodies([*fields, *history])
    return (receipts.join_bytes if raw else receipts.join)(receipt, fields, history)
