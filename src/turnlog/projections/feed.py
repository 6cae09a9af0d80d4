"""Events and live rows, as the updates that take a reader from its cursor to the present.

The feed folds the last few turns exactly as a transcript does, and tells how each step changed them. A
step gives at most one update that moves the cursor's position, after the text that led up to it, so every
update has a cursor of its own.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby
from typing import Any, Literal

from msgspec.structs import replace

from turnlog.log.branches import with_reused
from turnlog.log.events import (
    CallHeader,
    Delta,
    ExcludeHeader,
    Manifest,
    MessageHeader,
    MirrorHeader,
    NoteHeader,
    Record,
    RedactHeader,
    RewindHeader,
    TurnHeader,
    position_of,
)
from turnlog.log.spans import Source
from turnlog.projections.notes import Notes
from turnlog.projections.records import InFlight
from turnlog.projections.transcript import alternatives, last_turns, mark_after, mark_of, read_transcript
from turnlog.projections.turns import TurnFold
from turnlog.projections.updates import Kind, Update
from turnlog.projections.views import Cursor, Mark, Transcript, TranscriptPart, TranscriptTurn

_RECENT = 4  # turns that a fold starts with
_GROWTH = 16  # and so many more make it start again, which bounds the cost of a step
_UNSEEN = (0, 0, 0)
_SPOKEN: dict[str, Literal["thinking", "text"]] = {"thinking": "thinking", "text": "text"}


class Feed:
    def __init__(
        self,
        source: Source,
        manifest: Callable[[int], Manifest],
        notes: Callable[[int], Notes],
        cursor: Cursor,
        running: Collection[int],
    ) -> None:
        """`running` is where the work begins that is open at the cursor."""
        self.position = cursor.position
        self._source, self._manifest_at, self._notes_at = source, manifest, notes
        self._seen = dict(cursor.seen)
        self._told: dict[int, int] = {}  # of each stream: how many of its deltas need no second look
        self._start(running)

    @property
    def running(self) -> Collection[int]:
        return self._fold.open.keys()

    def events(self, records: Iterable[Record], in_flight: InFlight) -> Iterator[Update]:
        """The updates for the events that follow `position`."""
        for step in _steps(records):
            header = step[0].header
            if isinstance(header, RewindHeader | RedactHeader | ExcludeHeader | NoteHeader) or (
                isinstance(header, MirrorHeader) and header.targets
            ):
                yield self._restate(header, in_flight)
            else:
                yield from self._step(step, in_flight)
            if len(self._fold.turns) > self._most:
                self._start(self.running)

    def live(self, in_flight: InFlight) -> Iterator[Update]:
        """The updates for live rows that were read at `position`: text, then progress and expiry."""
        for work, (header, turn, _) in self._fold.open.items():
            if isinstance(header, CallHeader) and (deltas := in_flight.deltas.get(work)):
                told, self._told[work] = self._told.get(work), len(deltas)
                new = _split(deltas, self._seen.get(work, _UNSEEN))[1] if told is None else deltas[told:]
                yield from self._say(work, header.id, turn, new)
        for work, (header, turn, _) in self._fold.open.items():
            if not isinstance(header, CallHeader):
                mark = mark_of(header, turn, in_flight)
                if mark != self._seen.get(work, _UNSEEN):
                    self._seen[work] = mark
                    keep = self._shown[turn.id].settled
                    yield self._update("turn", turns=[self._view(turn, keep, in_flight)], keep=keep)

    def _start(self, running: Collection[int]) -> None:
        """Fold the last turns, back to where all running work began."""
        limit = _RECENT
        records = last_turns(self._source, self.position, limit)
        while records and running and records[0].header.seq > min(running):
            limit *= 4
            fewer, records = records, last_turns(self._source, self.position, limit)
            if len(fewer) == len(records) and limit > len(records):
                break
        self._manifest = self._manifest_at(self.position)
        self._notes = self._notes_at(self.position)
        self._fold = TurnFold(position for position, stand_in in self._manifest.excluded if not stand_in)
        for record in with_reused(self._source, records):
            self._fold.add(record)
        self._most = len(self._fold.turns) + _GROWTH
        self._shown = {turn.id: _Shown(turn, self._fold) for turn in self._fold.turns}
        self._alternatives: dict[str, list[TranscriptTurn]] = {}

    def _step(self, step: list[Record], in_flight: InFlight) -> Iterator[Update]:
        fold, last = self._fold, step[-1].header
        for record in with_reused(self._source, step):
            fold.add(record)
        before, self._shown = self._shown, {}
        changed = []
        for turn in fold.turns:
            shown = before.pop(turn.id, None)
            keep = shown.unchanged(turn, fold) if shown else 0
            if keep is not None:
                changed.append((turn, keep))
                shown = _Shown(turn, fold, shown)
            assert shown is not None
            self._shown[turn.id] = shown
        reply = position_of(last.id)  # a call, or a message that was appended whole
        for turn, keep in changed:
            said = _said(turn.parts[keep:], step[0].header.seq, reply if type(last) is CallHeader else 0)
            yield from self._say(reply, last.id, turn, _split(said, self._seen.get(reply, _UNSEEN))[1])
        self._move(last.seq)
        if changed:
            keep = changed[0][1] if len(changed) == 1 else 0
            views = [self._view(turn, keep, in_flight) for turn, _ in changed]
            yield self._update("turn", turns=views, keep=keep, removed=list(before))

    def _restate(
        self,
        header: RewindHeader | RedactHeader | ExcludeHeader | MirrorHeader | NoteHeader,
        in_flight: InFlight,
    ) -> Update:
        """The past has changed, so the transcripts on both sides of the event are compared."""
        # A redaction reaches alternatives too, which any turn may have. Like it, this reads the whole log.
        limit = None if isinstance(header, RedactHeader) else _RECENT
        replaced = header.targets if isinstance(header, MirrorHeader) else ()
        reach = header.target if isinstance(header, ExcludeHeader) else min(replaced, default=header.seq)
        while True:
            old, new = self._page(self.position, limit), self._page(header.seq, limit)
            held = {turn.id: turn for turn in old.turns}
            both = [turn for turn in new.turns if turn.id in held]
            # A manual compaction is a turn of its own, and the turn that changed may have begun before it.
            enough = any(t.position <= reach and t.parts and t.parts[0].id != t.id for t in both)
            if isinstance(header, NoteHeader):  # it changes one turn, which has its target or an alternative
                enough = old.turns != new.turns
            if limit is None or enough or not (old.earlier or new.earlier):
                break
            limit *= 4
        shared = both[0].position if both and (old.earlier or new.earlier) else 0
        erased = header.erased if isinstance(header, RedactHeader) else replaced
        turns = [t for t in new.turns if t.position >= shared and (held.get(t.id) != t or _holds(t, erased))]
        stay = {turn.id for turn in new.turns}
        removed = [turn.id for turn in old.turns if turn.position >= shared and turn.id not in stay]
        self.position = header.seq
        self._start(self.running)
        self._move(header.seq)
        running = {turn.id: turn for _, turn, _ in self._fold.open.values()}
        turns = [self._view(running[t.id], 0, in_flight) if t.id in running else t for t in turns]
        kind: Any = "exclude" if replaced else "turn" if header.kind == "child" else header.kind
        return self._update(kind, turns=turns, removed=removed)

    def _page(self, at: int, limit: int | None) -> Transcript:
        page = read_transcript(self._source, at, self._manifest_at(at), None, limit, None)
        self._notes_at(at).show(page.turns)
        return page

    def _say(self, reply: int, id: str, turn: TranscriptTurn, deltas: Iterable[Delta]) -> Iterator[Update]:
        where = {"turn_id": turn.id, "reply_id": id}
        for (kind, index), group in groupby(deltas, lambda d: (d.kind, d.index if d.kind == "tool" else 0)):
            run = list(group)
            added = "".join([delta.text for delta in run])
            self._seen[reply] = mark_after(run, self._seen.get(reply, _UNSEEN))
            if kind == "tool":
                part_id = f"{id}.{index}"
                yield self._update("arguments", arguments=added, name=run[0].name, part_id=part_id, **where)
            elif added:
                yield self._update(kind, text=added, **where)

    def _view(self, turn: TranscriptTurn, keep: int, in_flight: InFlight) -> TranscriptTurn:
        """A copy of a turn less its first parts, with what the reader has been told of the live rows."""
        if turn.id not in self._alternatives:
            found = alternatives(self._source, self.position, self._manifest, self._fold, turn)
            self._alternatives[turn.id] = found
        copies = {id(part): copy(part) for part in turn.parts[keep:]}
        view = replace(turn, parts=list(copies.values()), alternatives=self._alternatives[turn.id])
        scratch, told = TurnFold(), InFlight(progress=in_flight.progress)
        for work, (header, owner, part) in self._fold.open.items():
            if owner is turn:
                scratch.open[work] = (header, view, copies.get(id(part)))
                seen = self._seen.get(work, _UNSEEN)
                told.deltas[work] = _split(in_flight.deltas.get(work, ()), seen)[0]
                told.leases[work] = not seen[1]
                if part and id(part) in copies:  # a compaction is shown with its latest progress
                    self._seen[work] = (mark_of(header, turn, in_flight)[0], seen[1], 0)
        scratch.queued = [(view, copy(part)) for part in _queued(turn, self._fold)]
        scratch.finish(told)
        self._notes.show([view], left_out=turn.parts[:keep])
        return view

    def _move(self, position: int) -> None:
        self.position = position
        self._seen = {work: mark for work, mark in self._seen.items() if work in self.running}
        self._told = {work: count for work, count in self._told.items() if work in self.running}

    def _update(self, kind: Kind, **fields: Any) -> Update:
        seen = tuple((work, mark) for work, mark in sorted(self._seen.items()) if any(mark))
        return Update(kind=kind, cursor=str(Cursor(self.position, seen)), **fields)


class _Shown:
    """A turn as the reader last got it. Only the parts that may still change are copied and compared."""

    def __init__(self, turn: TranscriptTurn, fold: TurnFold, before: "_Shown | None" = None) -> None:
        at_work = {id(part) for _, _, part in fold.open.values()}
        self._turn = replace(turn, parts=[])
        self._queued = _queued(turn, fold)
        self._length: int = len(turn.parts)
        self._open: dict[int, TranscriptPart] = {}
        for index in [*before._open, *range(before._length, self._length)] if before else range(self._length):
            part = turn.parts[index]
            if id(part) in at_work or (part.call_id is not None and part.result_id is None):
                self._open[index] = copy(part)

    @property
    def settled(self) -> int:
        """How many leading parts can change no more."""
        return min(self._open, default=self._length)

    def unchanged(self, turn: TranscriptTurn, fold: TurnFold) -> int | None:
        """How many leading parts are as they were; `None` if all of the turn is."""
        keep = next((index for index, part in self._open.items() if turn.parts[index] != part), self._length)
        same = keep == len(turn.parts) and _queued(turn, fold) == self._queued
        return None if same and replace(turn, parts=[]) == self._turn else keep


def _queued(turn: TranscriptTurn, fold: TurnFold) -> list[TranscriptPart]:
    return [part for owner, part in fold.queued if owner is turn]


def _steps(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Events that make sense only together: a turn and its request, or work's end and its messages."""
    step: list[Record] = []
    for record in records:
        step.append(record)
        first, header = step[0].header, record.header
        in_request = type(first) is TurnHeader and len(step) <= first.inputs
        if not in_request and not (type(header) is MessageHeader and header.work):
            yield step
            step = []
    if step:
        yield step


def _said(parts: Sequence[TranscriptPart], first: int, call: int) -> list[Delta]:
    """The thinking and the text that the model's messages from position `first` on, or a cut call, left."""
    new = [
        p
        for p in parts
        if p.role == "assistant" and not p.redacted and (p.position >= first or p.position == call)
    ]
    return [Delta(0, _SPOKEN[p.kind], p.text) for p in new if p.kind in _SPOKEN]


def _split(deltas: Iterable[Delta], seen: Mark) -> tuple[list[Delta], list[Delta]]:
    """What a reader has seen of a reply, and the rest."""
    left = {"text": seen[0], "thinking": seen[1], "tool": seen[2]}
    before: list[Delta] = []
    after: list[Delta] = []
    for delta in deltas:
        if delta.kind == "tool":
            (before if left["tool"] > 0 else after).append(delta)
            left["tool"] -= 1
            continue
        cut = min(left[delta.kind], len(delta.text))
        left[delta.kind] -= cut
        if cut:
            before.append(replace(delta, text=delta.text[:cut]))
        if cut < len(delta.text):
            after.append(replace(delta, text=delta.text[cut:]))
    return before, after


def _holds(turn: TranscriptTurn, erased: Sequence[int]) -> bool:
    """Whether a turn, or another version of it, shows any of these events, which are in rising order."""
    spans = [(turn.position, turn.end), *((part.position, part.position) for part in turn.parts)]
    inside = any(bisect_left(erased, first) < bisect_right(erased, last) for first, last in spans)
    return inside or any(_holds(other, erased) for other in turn.alternatives)
