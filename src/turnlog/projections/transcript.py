"""The transcript: what the person sees. It is read backwards from the head, so a page costs a page."""

from collections.abc import Sequence
from itertools import chain
from zlib import crc32

from turnlog import values
from turnlog.log.branches import backwards, begins_turn, with_reused
from turnlog.log.events import CallHeader, CompactionHeader, Delta, Manifest, Record, Span, WorkHeader
from turnlog.log.spans import BLOCK, Source, forwards, pick, singly
from turnlog.projections.records import InFlight
from turnlog.projections.turns import TurnFold, only_instructions
from turnlog.projections.versions import Rewinds, last_branch
from turnlog.projections.views import Cursor, Mark, Transcript, TranscriptTurn


def read_transcript(
    source: Source,
    at: int,
    manifest: Manifest,
    in_flight: InFlight | None,
    limit: int | None,
    before: int | None,
) -> Transcript:
    """Up to `limit` turns that begin before position `before`, as they stood at `at`."""
    end = at if before is None else min(before - 1, at)
    fold = TurnFold(position for position, stand_in in manifest.excluded if not stand_in)
    for record in with_reused(source, last_turns(source, end, limit)):
        fold.add(record)
    _run_to_end(source, fold, end, at)
    seen = tuple(
        (position, mark)
        for position, (header, turn, _) in fold.open.items()
        if in_flight and any(mark := mark_of(header, turn, in_flight))
    )
    turns = fold.finish(in_flight)
    if end < at and turns and only_instructions(turns[-1]):
        turns.pop()  # the next page has it, as part of its first turn
    page = turns[-limit:] if limit else turns
    rewinds = Rewinds(source)
    for turn in page:
        turn.alternatives = alternatives(source, at, manifest, fold, turn, rewinds)
    return Transcript(page, str(Cursor(at, seen)), page[0].id if len(turns) > len(page) else None)


def alternatives(
    source: Source,
    at: int,
    manifest: Manifest,
    fold: TurnFold,
    turn: TranscriptTurn,
    rewinds: Rewinds | None = None,
) -> list[TranscriptTurn]:
    """A turn's other versions. The `end` of each is where its branch was last left."""
    switched = [other for position, other in manifest.siblings if position == turn.position]
    versions = sorted({*fold.abandoned.get(turn.position, ()), *switched} - {turn.position})
    if not versions:
        return []
    until = at if _may_have_switched(source, manifest, {turn.position, *versions}) else turn.position
    since = (rewinds or Rewinds(source)).between(versions[0], until)
    found: dict[int, TranscriptTurn] = {}
    for position in versions:
        unbroken = (position, next((rewind - 1 for rewind, _ in since if rewind > position), until))
        version = _first_turn(source, [unbroken])
        branch = last_branch(since, (position, version.end), until)
        if branch != [unbroken]:
            version = _first_turn(source, branch)
        version.end = branch[-1][1]
        # A version of the reply alone is left out where it is part of the live turn, or of another version.
        if version.end < until:
            found.setdefault(version.end, version)
    return list(found.values())


def _may_have_switched(source: Source, manifest: Manifest, versions: set[int]) -> bool:
    """Whether an older version may have been live since the newest began. An import keeps no note of that."""
    if any(position in versions for position, _ in manifest.siblings):
        return True
    return any(getattr(record.header, "ref", None) for record in pick(source, singly([min(versions)])))


def _first_turn(source: Source, branch: list[Span]) -> TranscriptTurn:
    """The turn that begins a stretch of a branch."""
    position = branch[0][0]
    records: list[Record] = []
    for record in chain.from_iterable(forwards(source, first, last, 32) for first, last in branch):
        header = record.header
        if records and begins_turn(header) and not isinstance(header, CompactionHeader):
            break
        records.append(record)
        if isinstance(header, WorkHeader) and header.start == position:
            break
    fold = TurnFold()
    for record in with_reused(source, records):
        fold.add(record)
    return fold.turns[0]


def last_turns(source: Source, end: int, limit: int | None) -> list[Record]:
    """The branch's last events: whole turns, and one more than `limit` where there are that many."""
    records = []
    turns = 0
    earliest = end  # the oldest position that the events so far refer to
    for record in backwards(source, end, min(4 * limit + 8, BLOCK) if limit else BLOCK):
        records.append(record)
        header = record.header
        earliest = min(earliest, header.turn or end, getattr(header, "start", 0) or end)
        if limit and begins_turn(header):
            turns += 1
            # Not at a compaction: a rewind just before it has the alternatives of the turn after it.
            if turns > limit and header.seq <= earliest and not isinstance(header, CompactionHeader):
                break
    return records[::-1]


def _run_to_end(source: Source, fold: TurnFold, end: int, at: int) -> None:
    """A manual compaction runs beside turns, so work on this page may end after the next page begins."""
    for record in forwards(source, end + 1, at, 64) if fold.open else ():
        header = record.header
        if header.turn in fold.open or getattr(header, "start", 0) in fold.open:
            fold.add(record)
        if not fold.open:
            return


def mark_of(work: WorkHeader, turn: TranscriptTurn, in_flight: InFlight) -> Mark:
    """What a cursor notes of running work, once its reader has seen all that the live rows say of it."""
    if isinstance(work, CallHeader):
        return mark_after(in_flight.deltas.get(work.seq, ()))
    progress = in_flight.progress.get(work.seq)
    expired = work.seq == turn.position and not turn.paused and in_flight.expired(work.seq)
    return crc32(values.encode(progress)) if progress else 0, int(expired), 0


def mark_after(deltas: Sequence[Delta], seen: Mark = (0, 0, 0)) -> Mark:
    """A call's mark, once its reader has seen these too. A tool's pieces are counted, as one may be empty."""
    text, thinking = (sum(len(d.text) for d in deltas if d.kind == kind) for kind in ("text", "thinking"))
    return seen[0] + text, seen[1] + thinking, seen[2] + sum(delta.kind == "tool" for delta in deltas)
