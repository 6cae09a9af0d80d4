"""What a follower is told, and how that changes the transcript that it holds."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from turnlog.projections.views import TranscriptPart, TranscriptTurn

Kind = Literal["text", "thinking", "arguments", "turn", "rewind", "redact", "exclude", "annotation"]


class Update(Struct, frozen=True, kw_only=True):
    """One change to a transcript.

    `text`, `thinking` and `arguments` add to a reply. Every other kind takes out the turns in `removed` and
    then puts in `turns`: `turn` as work goes on, and the others when the past has changed.
    """

    kind: Kind
    cursor: str  # `follow` goes on from here with no gap and no repeat
    text: str = ""
    turn_id: str | None = None  # of the reply
    reply_id: str | None = None  # its parts have it too, and as their `message_id` while it streams
    arguments: str = ""  # more of a tool call's JSON text
    part_id: str | None = None  # of that tool call, for as long as it streams
    name: str | None = None  # of its tool, in its first update at least
    turns: list[TranscriptTurn] = field(default_factory=list)
    keep: int = 0  # so many leading parts of the turn are as they were, and are left out of it here
    removed: list[str] = field(default_factory=list)

    def apply(self, turns: list[TranscriptTurn]) -> None:
        """Bring a transcript's turns up to date, in place. Turns older than its first stay out of it."""
        if self.removed:
            removed = set(self.removed)
            turns[:] = [turn for turn in turns if turn.id not in removed]
        for new in self.turns:
            if not turns or new.position > turns[-1].position:
                turns.append(replace(new, parts=list(new.parts)))
            elif (index := _find(turns, new.id)) is not None:
                turns[index] = replace(new, parts=turns[index].parts[: self.keep] + new.parts)
        if self.reply_id and (index := _find(turns, self.turn_id)) is not None:
            (self._add_arguments if self.kind == "arguments" else self._add_text)(turns[index])

    def _add_text(self, turn: TranscriptTurn) -> None:
        end = _before_queue(turn)
        last = turn.parts[end - 1] if end else None
        if last and (last.message_id, last.kind) == (self.reply_id, self.kind):
            turn.parts[end - 1] = replace(last, text=last.text + self.text)
        else:
            part = self._part(turn, f"{self.reply_id}.{self.kind}{end}", self.kind)
            turn.parts.insert(end, replace(part, text=self.text))

    def _add_arguments(self, turn: TranscriptTurn) -> None:
        end = _before_queue(turn)
        for at in reversed(range(end)):  # the pieces of parallel calls may come by turns
            part = turn.parts[at]
            if part.message_id != self.reply_id:
                break
            if (part.id, part.kind) == (self.part_id, "tool"):
                turn.parts[at] = replace(part, arguments=f"{part.arguments}{self.arguments}")
                return
        part = self._part(turn, str(self.part_id), "tool")
        turn.parts.insert(end, replace(part, name=self.name, arguments=self.arguments))

    def _part(self, turn: TranscriptTurn, id: str, kind: str) -> TranscriptPart:
        return TranscriptPart(
            id=id,
            kind=kind,
            role="assistant",
            position=turn.end,
            status="running",
            message_id=self.reply_id,
            reply_id=self.reply_id,
        )


def _before_queue(turn: TranscriptTurn) -> int:
    """How many parts come before the queued ones, which stay last."""
    end = len(turn.parts)
    while end and turn.parts[end - 1].status == "queued":
        end -= 1
    return end


def _find(turns: list[TranscriptTurn], id: str | None) -> int | None:
    return next((index for index in reversed(range(len(turns))) if turns[index].id == id), None)
