"""The message behind an id that counts within a turn, as AG-UI's do."""

from collections.abc import Sequence
from itertools import groupby

from turnlog.errors import TurnlogError
from turnlog.log.branches import backwards, previous, with_reused
from turnlog.log.events import CallHeader, Header
from turnlog.log.spans import Source
from turnlog.projections.turns import TurnFold
from turnlog.projections.views import TranscriptPart, TranscriptTurn


def counted_message(
    source: Source, headers: Sequence[Header], start: Header, kind: str, number: int
) -> str | None:
    """The id of the message or call that holds a turn's text of this kind and number, counted from 1."""
    fold = TurnFold()
    for record in with_reused(source, list(backwards(source, _last_seen(headers, start)))[::-1]):
        fold.add(record)
    turn = next((turn for turn in fold.finish(None) if turn.id == start.id), None)
    if turn is None:
        return None
    shown = [part for part in turn.parts if part.text or part.kind not in ("text", "thinking")]
    runs = [next(parts) for _, parts in groupby(shown, lambda part: (part.message_id, _kind(part)))]
    found = [part for part in runs if _kind(part) == kind]
    if kind == "reasoning":
        _check_numbering(turn, found[number - 1].position if number <= len(found) else turn.end)
    if number <= len(found):
        return found[number - 1].message_id
    running = [work for work, owner, _ in fold.open.values() if owner is turn and type(work) is CallHeader]
    replies = [call.id for call in running if call.purpose == "reply"]  # their text is not in the log yet
    return replies[-1] if replies and kind in ("assistant", "reasoning") else None


def _last_seen(headers: Sequence[Header], event: Header) -> int:
    """The last position at which an event was on the live branch."""
    live = {event.seq}
    for header in headers[event.seq :]:
        if previous(header) in live:
            live.add(header.seq)
    return max(live)


def _kind(part: TranscriptPart) -> str | None:
    return {"text": part.role.replace("tool", "user"), "thinking": "reasoning"}.get(part.kind)


def _check_numbering(turn: TranscriptTurn, position: int) -> None:
    """An erased reply has lost its thinking, so an id from before that would now name a later reply's."""
    if any(part.redacted and part.role == "assistant" and part.position <= position for part in turn.parts):
        raise TurnlogError(
            "REDACTED",
            f"turn {turn.id} has an erased reply, so its reasoning is numbered anew; "
            "give the id of the reply's text, or of its part in the transcript",
        )
