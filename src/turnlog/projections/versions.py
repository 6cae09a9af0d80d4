"""Versions of a turn: which ones a rewind links, and where the branch of each was last left."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

from turnlog.log.branches import backwards, begins_turn, branch_spans
from turnlog.log.events import CompactionHeader, Header, Manifest, MessageHeader, Record, RewindHeader, Span
from turnlog.log.spans import Source, forwards


@runtime_checkable
class Indexed(Source, Protocol):
    """A log that finds its manifests without reading the events between them."""

    def manifest(self, at: int) -> tuple[Record | None, Manifest]:
        """The last manifest at or before `at`, and its event."""


class Links(NamedTuple):
    """What a rewind records, so that the transcript can lead back to the branch that it leaves."""

    abandoned: tuple[int, ...]  # as in `RewindHeader`
    siblings: set[tuple[int, int]]  # as in `Manifest`


def links(source: Indexed, head: int, to: int) -> Links:
    """The links of a rewind from `head` to `to`."""
    # An import lists only the siblings on its live branch, so those of the entered branch are added.
    siblings = {*source.manifest(head)[1].siblings, *source.manifest(to)[1].siblings}
    abandoned, entered = _link(source, head, to, siblings)
    rewinds = Rewinds(source)
    # The entered version may have been last left on another branch than `to`, which is then linked too.
    while entered:
        left_at = last_branch(rewinds.between(entered, head), (entered, entered), head)[-1][1]
        entered = _link(source, left_at, to, siblings)[1] if left_at != to else 0
    return Links(abandoned, siblings)


def _link(source: Source, head: int, to: int, siblings: set[tuple[int, int]]) -> tuple[tuple[int, ...], int]:
    """Add the siblings where two branches part. Gives the versions abandoned, or else the one entered."""
    leaving, entering, shared = _diverge(source, head, to)
    ours, theirs = _first_said(leaving), _first_said(entering)
    if ours and theirs and not (begins_turn(ours) and begins_turn(theirs)):
        # The branches part within a turn, as where an imported reply was regenerated.
        turn = theirs.seq if begins_turn(theirs) else _turn_around(source, shared) or theirs.seq
        siblings.update([(turn, ours.seq), (turn, theirs.seq)])
        return (), theirs.seq
    left, entered = _first_versions(leaving), _first_versions(entering)
    left = (*sorted(other for turn, other in siblings if turn in left[-1:]), *left)  # and its later versions
    if entered:
        siblings.update((entered[-1], other) for other in left)
    return () if entered else left, theirs.seq if theirs else 0


def _diverge(source: Source, left: int, entered: int) -> tuple[list[Header], list[Header], int]:
    """The events that each of two branches has to itself, oldest first, and the last position they share."""
    walks = [backwards(source, left, 64), backwards(source, entered, 8)]
    heads = [next(walk, None) for walk in walks]
    own: tuple[list[Header], list[Header]] = ([], [])
    while True:
        positions = [head.header.seq if head else 0 for head in heads]
        side = int(positions[1] > positions[0])
        head = heads[side]
        if head is None or positions[0] == positions[1]:
            return own[0][::-1], own[1][::-1], positions[0]
        own[side].append(head.header)
        heads[side] = next(walks[side], None)


def _opens(header: Header) -> bool:
    return begins_turn(header) and not isinstance(header, CompactionHeader)


def _continues(header: Header) -> bool:
    """Whether this is a reply or a result that was appended or imported, outside any explicit turn."""
    return type(header) is MessageHeader and not header.turn and header.role in ("assistant", "tool")


def _first_said(headers: Iterable[Header]) -> Header | None:
    return next((header for header in headers if _opens(header) or _continues(header)), None)


def _first_versions(headers: Iterable[Header]) -> tuple[int, ...]:
    """The versions of a branch's first turn, as that branch knows them. Its own comes last."""
    versions: tuple[int, ...] = ()
    for header in headers:
        if isinstance(header, RewindHeader):
            versions += header.abandoned
        elif _opens(header):
            return (*versions, header.seq)
    return versions


def _turn_around(source: Source, position: int) -> int:
    """Where the turn begins that holds this position; 0 if only instructions come before it."""
    first = 0
    for record in backwards(source, position, 8):
        if begins_turn(record.header):
            return record.header.seq if _opens(record.header) else first
        if _continues(record.header):
            first = record.header.seq
    return first


class Rewinds:
    """The rewinds of a log. Where it has an index, only manifests are read, and the turns share them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._manifests: dict[int, tuple[int, int | None]] = {}  # the last one's position, and its `to`

    def between(self, first: int, last: int) -> list[tuple[int, int]]:
        """The position and the target of each rewind in this range, oldest first."""
        if not isinstance(self._source, Indexed):
            headers = (record.header for record in forwards(self._source, first + 1, last))
            return [(header.seq, header.to) for header in headers if isinstance(header, RewindHeader)]
        found = []
        while last > first:
            if last not in self._manifests:
                record = self._source.manifest(last)[0]
                header = record.header if record else RewindHeader()
                self._manifests[last] = header.seq, header.to if isinstance(header, RewindHeader) else None
            position, to = self._manifests[last]
            if position > first and to is not None:
                found.append((position, to))
            last = position - 1
        return found[::-1]


def last_branch(rewinds: list[tuple[int, int]], version: Span, until: int) -> list[Span]:
    """The branch that last held a version, from the version's first event to where it was left, or `until`.

    `version` is the turn as it was first written. Taking it apart from its end, as `pop` does, is no choice
    of a branch.
    """
    first, last = version
    # Rewinds cut the log into runs. A run holds the version if the run that it goes on from does.
    runs = [(first, 0), *(rewind for rewind in rewinds if rewind[0] > first)]
    starts = [start for start, _ in runs]
    ends = [*(start - 1 for start in starts[1:]), until]
    holds, chosen = [True], 0
    for index, (start, to) in enumerate(runs[1:], 1):
        holds.append(to >= first and holds[bisect_right(starts, to) - 1])
        if holds[index] and not (to < last and start == ends[index] < until):
            chosen = index
    return branch_spans(runs, ends[chosen])
