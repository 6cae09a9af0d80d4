"""Annotations and links to sub-agents: what is shown with a message or a turn, and was written after it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from turnlog import values
from turnlog.log.events import AnnotationHeader, ChildHeader, NoteHeader, Record, position_of
from turnlog.log.rows import NOTE_STRETCH, notes_lookup
from turnlog.log.spans import pick, singly
from turnlog.projections.reader import Log
from turnlog.projections.views import TranscriptPart, TranscriptTurn


def last_note(log: Log, target: int, at: int) -> Record | None:
    """The last note up to position `at` about the stretch that `target` is in."""
    position = log.backend.look_up(log.head, notes_lookup(target), at)
    return log.record(position) if position else None


class Notes:
    """The notes up to a position. Those about a stretch of the log are read when first asked for."""

    def __init__(self, log: Log, at: int) -> None:
        self._log, self._at = log, at
        self._stretches: dict[int, dict[int, list[Record]]] = {}

    def about(self, target: int) -> list[Record]:
        """Oldest first."""
        stretch = target // NOTE_STRETCH
        if stretch not in self._stretches:
            self._stretches[stretch] = self._read(target)
        return self._stretches[stretch].get(target, [])

    def annotation(self, target: int) -> Record | None:
        return next((r for r in reversed(self.about(target)) if type(r.header) is AnnotationHeader), None)

    def annotations(self, target: int) -> dict[str, Any]:
        record = self.annotation(target)
        found: dict[str, Any] = values.decode(record.body) if record and record.body else {}
        return found

    def children(self, target: int) -> list[ChildHeader]:
        return [record.header for record in self.about(target) if type(record.header) is ChildHeader]

    def show(self, turns: Iterable[TranscriptTurn], left_out: Sequence[TranscriptPart] = ()) -> None:
        """Put the notes on turns and their alternatives. `left_out` is the parts that an update lacks."""
        for turn in turns:
            if self.about(turn.position):
                turn.annotations = self.annotations(turn.position)
                turn.conversations = [
                    c.conversation for c in self.children(turn.position) if c.call_id is None
                ]
            cut = turn.parts[0].position if turn.parts else 0  # the message that `left_out` may end within
            calls = Counter((part.position, part.call_id) for part in left_out if part.position == cut)
            for part in turn.parts:
                if self.about(part.position):
                    part.annotations = self.annotations(part.position)
                    nth = calls[part.position, part.call_id]
                    calls[part.position, part.call_id] += 1
                    for child in self.children(part.position) if part.call_id is not None else ():
                        if (child.call_id, child.nth) == (part.call_id, nth):
                            part.conversation = child.conversation
                if part.result_id and (of_result := self.annotations(position_of(part.result_id))):
                    part.annotations = part.annotations | of_result
            self.show(turn.alternatives)

    def _read(self, target: int) -> dict[int, list[Record]]:
        newest_first: list[Record] = []
        last = last_note(self._log, target, self._at)
        while last and isinstance(header := last.header, NoteHeader):
            newest_first += [last, *reversed(pick(self._log, singly(header.others)))]
            last = self._log.record(header.continues) if header.continues else None
        found: dict[int, list[Record]] = {}
        for record in reversed(newest_first):
            assert isinstance(record.header, NoteHeader)
            found.setdefault(record.header.target, []).append(record)
        return found
