"""What a follower is told, and how that changes the transcript that it holds."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from turnlog.projections.views import TranscriptPart, TranscriptTurn

Kind = Literal["text", "thinking", "turn", "rewind", "redact", "exclude", "annotation"]


class Update(Struct, frozen=True, kw_only=True):
    """One change to a transcript.

    `text` and `thinking` add to a reply. Every other kind takes out the turns in `removed` and then puts in
    `turns`: `turn` as work goes on, and the others when the past has changed.
    """

    kind: Kind
    cursor: str  # `follow` goes on from here with no gap and no repeat
    text: str = ""
    turn_id: str | None = None  # of the reply
    reply_id: str | None = None  # the `message_id` of the reply's parts, for as long as it streams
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
        if self.text and (index := _find(turns, self.turn_id)) is not None:
            self._extend(turns[index])

    def _extend(self, turn: TranscriptTurn) -> None:
        end = before_queue(turn)
        last = turn.parts[end - 1] if end else None
        if last and (last.message_id, last.kind) == (self.reply_id, self.kind):
            turn.parts[end - 1] = replace(last, text=last.text + self.text)
            return
        turn.parts.insert(
            end,
            TranscriptPart(
                id=f"{self.reply_id}.{self.kind}{end}",
                kind=self.kind,
                role="assistant",
                position=turn.end,
                status="running",
                text=self.text,
                message_id=self.reply_id,
            ),
        )


def before_queue(turn: TranscriptTurn) -> int:
    """How many parts come before the queued ones, which stay last."""
    end = len(turn.parts)
    while end and turn.parts[end - 1].status == "queued":
        end -= 1
    return end


def _find(turns: list[TranscriptTurn], id: str | None) -> int | None:
    return next((index for index in reversed(range(len(turns))) if turns[index].id == id), None)
