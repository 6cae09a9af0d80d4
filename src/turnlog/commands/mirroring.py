"""Keeping the log in step with a host: a program or framework that holds a list of messages of its own.

Mostly the list has only grown, and its new end is appended. `rewriting.py` deals with every other case.
"""

from collections.abc import Sequence

from msgspec import Struct

from turnlog import formats, values
from turnlog.commands import queueing, turns
from turnlog.commands.aligning import Known, is_erased, is_placeholder, is_request, is_unspoken, meaning
from turnlog.commands.batch import Batch
from turnlog.commands.rewriting import Rewrite
from turnlog.commands.settling import close_open_turn, recover
from turnlog.errors import TurnlogError
from turnlog.formats.base import CallScope
from turnlog.log.branches import backwards, begins_turn
from turnlog.log.derivation import original_of
from turnlog.log.events import CompactionHeader, TurnHeader
from turnlog.log.lifecycle import Claim
from turnlog.log.messages import Message, body_of
from turnlog.projections.held import Held, held_messages
from turnlog.projections.memo import Memo


class Mirrored(Struct, frozen=True):
    """What `mirror` made of a list."""

    added: list[Message]  # the new messages, as they are stored
    changed: bool  # it recorded a change of context: the list had done more than grow
    differs: bool  # the context is not the list, as after a compaction, a redaction or someone else's message


class MirroredTurn(Claim[TurnHeader], frozen=True):
    held: Held


def mirror(batch: Batch, memo: Memo, bodies: Sequence[object], format: str) -> tuple[Mirrored, Held]:
    """Store what a host's list has that the log lacks. Gives what to remember of the list, too."""
    recover(batch)
    step = _Step(batch, memo, bodies, format)
    step.follow()
    step.append(step.news)
    return step.result()


def start_turn(batch: Batch, memo: Memo, bodies: Sequence[object], format: str) -> MirroredTurn:
    """Open a turn whose request is the user's messages at the end of a host's list."""
    close_open_turn(batch)
    step = _Step(batch, memo, bodies, format)
    if again := step.asked_again():
        claim = turns.start(batch, again[1], replaces=again[0])
        return MirroredTurn(claim.work, claim.taken_by, Held())
    step.follow()
    start = len(step.news)
    while start and is_request(step.news[start - 1]):
        start -= 1
    step.append(step.news[:start])
    claim = turns.start(batch, step.news[start:])
    step.stored += batch.state.messages[batch.state.length - claim.work.inputs :]
    return MirroredTurn(claim.work, claim.taken_by, step.result()[1])


class _Step:
    """From a host's last list to its next."""

    def __init__(self, batch: Batch, memo: Memo, bodies: Sequence[object], format: str) -> None:
        state, last = batch.state, memo.held
        if not state.manifest_position <= last.position <= state.position:
            last = Held()
        self._batch, self._memo, self._format, self._last = batch, memo, format, last
        self._added: list[Message] = []
        self._is_changed = False
        self.stored = held_messages(batch, state, last)
        self._has_grown = bool(last.position) and bodies[: len(last.bodies)] == last.bodies
        old, seen = (len(last.messages), len(last.bodies)) if self._has_grown else (0, 0)
        fresh = _parsed(bodies[seen:], seen, format, Held() if self._has_grown else last)
        self._given = [*last.parsed[:seen], *fresh]
        copies = [
            body if isinstance(body, bytes | Message) else body_of(new)
            for body, new in zip(bodies[seen:], fresh, strict=True)
        ]
        self._bodies = [*last.bodies[:seen], *copies]
        known = Known(batch, self.stored[old:])
        if (count := known.leading(fresh)) is None:
            count = known.leading(fresh := known.in_order(fresh))
        self._is_extended = count is not None
        self.news = fresh[count:]

    def follow(self) -> None:
        """Record what the host has changed. That leaves `news` with the messages to append."""
        if not self._is_extended:
            rewrite = Rewrite(self._batch, self.stored, self._last)
            rendering = self._memo.render(
                self._batch.state, self._format, CallScope()
            )  # as `render` gives it
            self.stored, self.news = rewrite.follow(self._in_order(), rendering)
            self._added, self._is_changed = rewrite.added, True

    def _in_order(self) -> list[Message]:
        return Known(self._batch, self.stored).in_order(self._given)

    def append(self, messages: Sequence[Message]) -> None:
        """A message waits for a reply that is under way. One that already waits is known again."""
        batch, state = self._batch, self._batch.state
        turn = state.turn.seq if state.turn else 0
        waits, queued = turn and queueing.is_replying(state), list(state.queued)
        for message in messages:
            twin = next((m for m in queued if meaning(m) == meaning(message)), None)
            queued = [m for m in queued if m is not twin]
            if not waits:
                self.stored.append(batch.add_message(message, turn=turn, mirrored=True, ref=twin and twin.id))
                self._added.append(self.stored[-1])
            elif not twin:
                self._added.append(batch.add_queued(message, turn=turn, appended=True))

    def asked_again(self) -> tuple[str, list[Message]] | None:
        """The turn that the host has gone back to, with its new request; none, if that is as it was."""
        given = self._given
        start = len(given)
        while start and is_request(given[start - 1]):
            start -= 1
        if start == len(given) or (self._is_extended and self.news):
            return None
        known = Known(self._batch, [message for message in self.stored if not is_unspoken(message)])
        before = [message for message in self._in_order()[:start] if not is_unspoken(message)]
        rest = known.messages[len(before) :]
        if not (rest and is_request(rest[0]) and all(map(known.is_same, known.messages, before))):
            return None
        count = next((at for at, message in enumerate(rest) if not is_request(message)), len(rest))
        request = given[start:]
        is_same = count == len(request) and all(map(known.is_same, rest, request))
        # With no exchange before it, another request need not be an edit: some programs send no history.
        is_edit = any(map(is_request, before)) and not known.is_same(rest[0], request[0])
        turn_id = self._turn_of(
            original_of(rest[0]), original_of(known.messages[len(before) - 1]) if before else 0
        )
        return (turn_id, [] if is_same else request) if turn_id and (is_same or is_edit) else None

    def _turn_of(self, request: int, previous: int) -> str | None:
        """The live turn that this message begins, unless the message before it is in that turn too."""
        for record in backwards(self._batch, self._batch.position, 32):
            header = record.header
            if header.seq <= previous:
                break
            if isinstance(header, TurnHeader) and not header.start:
                if request in header.reuses[:1] or (header.inputs and request == header.seq + 1):
                    return header.id
            elif header.seq == request and begins_turn(header) and not isinstance(header, CompactionHeader):
                return header.id
        return None

    def result(self) -> tuple[Mirrored, Held]:
        state, last = self._batch.state, self._last
        differs, has_erased_text = last.differs, last.has_erased_text
        if self._is_changed or not self._has_grown:
            erased = sum(map(is_erased, self.stored))
            has_erased_text = bool(erased) and sum(map(is_placeholder, self._given)) < erased
            positions = [
                [message.position for message in messages] for messages in (self.stored, state.messages)
            ]
            differs = has_erased_text or positions[0] != positions[1]
        held = Held(self.stored, self._bodies, self._given, state.position, differs, has_erased_text)
        # What waits in the queue is in the list and not yet in the context, so then nothing is remembered.
        return Mirrored(self._added, self._is_changed, differs), Held() if state.queued else held


def _parsed(bodies: Sequence[object], first: int, format: str, last: Held) -> list[Message]:
    """The bodies as messages. Those that the last list had are not read again."""
    by_wire = {
        b if isinstance(b, bytes) else m.wire: m for b, m in zip(last.bodies, last.parsed, strict=True)
    }
    messages = []
    for index, body in enumerate(bodies, first):
        try:
            wire = values.freeze(body)[0] if by_wire and type(body) is dict else body
            known = by_wire.get(wire) if isinstance(wire, bytes) else None
            messages.append(
                known or formats.parse(_decoded(body) if isinstance(body, bytes) else body, format)
            )
        except TurnlogError as error:
            raise TurnlogError(error.code, f"message {index}: {error.message}") from None
    return messages


def _decoded(wire: bytes) -> object:
    """A recorded client gives each message as its JSON."""
    try:
        return values.decode(wire)
    except (ValueError, RecursionError) as error:
        raise TurnlogError("INVALID_MESSAGE", f"its bytes are not JSON: {error}") from None
