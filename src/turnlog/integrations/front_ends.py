"""What a front end may see of a conversation, and how each update changes that.

A front end's protocol can add to what its client holds, but hardly change it. So after each update a turn is
compared with what was shown of it: `only_grew` tells whether adding is enough.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from turnlog import Transcript, TranscriptPart, TranscriptTurn, Update
from turnlog.integrations import is_compaction

TURN_FAILED = "The turn failed."  # an exception's own text may quote a provider, a query or a path
TOOL_FAILED = "The tool failed."

_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|\s+', re.DOTALL)


class Item(NamedTuple):
    """A stretch of text or thinking, a tool call with its result, a file or a compaction.

    Its id is the same while it streams and after, and `chat.redact` takes it.
    """

    id: str
    text: str  # of a tool call, its arguments
    part: TranscriptPart  # the first of those that it shows
    at: int  # that part's index in the turn
    number: int = 0  # counts the items of one kind in a reply or a message
    step: str = ""  # of the model's items: the id of the first one in the same step
    lead: str = ""  # of a tool call: the id of the text, or else of the first call, that it goes with

    @property
    def kind(self) -> str:
        return self.part.kind

    @property
    def from_model(self) -> bool:
        return self.part.role == "assistant"

    @property
    def queued(self) -> bool:
        return self.part.status == "queued"

    @property
    def streaming(self) -> bool:
        return self.from_model and self.part.status == "running" and self.part.call_id is None

    @property
    def result(self) -> str | None:
        """What the tool gave, once it has."""
        if self.part.result_id is None:
            return None
        return TOOL_FAILED if self.part.error else self.part.text


def items(turn: TranscriptTurn, earlier: Sequence[Item] = (), start: int = 0) -> list[Item]:
    """The turn's items, given the `earlier` ones of its parts before `start`."""
    found = list(earlier)
    for at, part in enumerate(turn.parts[start:], start):
        if not _is_shown(part):
            continue
        last = found[-1] if found else None
        number = _count(found, part) + 1
        if part.kind in ("text", "thinking") and last and last.kind == part.kind and number > 1:
            found[-1] = last._replace(text=last.text + part.text)
            continue
        id = part.id if part.kind in ("file", "compaction") else f"{_source(part)}.{part.kind}{number}"
        item = Item(id, part.text if part.arguments is None else part.arguments, part, at, number)
        if item.from_model and last and last.from_model and _same_step(last.part, part):
            item = item._replace(step=last.step, lead=last.id if last.kind == "text" else last.lead or id)
        elif item.from_model:
            item = item._replace(step=id, lead=id)
        found.append(item if part.kind == "tool" else item._replace(lead=""))
    return found


def _is_shown(part: TranscriptPart) -> bool:
    if part.kind == "compaction":
        return True
    if part.role == "system":
        return False
    if part.kind == "tool":  # neither a result with no call, nor a call that broke off
        return part.arguments is not None and (part.call_id is not None or part.status == "running")
    return part.kind == "file" or (part.kind in ("text", "thinking") and bool(part.text))


def _source(part: TranscriptPart) -> str | None:
    """A reply's messages get their ids only as it settles, so its items are named after its call."""
    return part.reply_id or part.message_id


def _count(found: list[Item], part: TranscriptPart) -> int:
    for item in reversed(found):
        if _source(item.part) != _source(part):
            break
        if item.kind == part.kind:
            return item.number
    return 0


def _same_step(last: TranscriptPart, part: TranscriptPart) -> bool:
    """Where a reply was appended with no call, its messages are neighbours in the log."""
    return last.reply_id == part.reply_id and (bool(part.reply_id) or part.position <= last.position + 1)


class Shown:
    """A transcript's turns and their items, kept up to date. An update costs only what it reaches."""

    def __init__(self, transcript: Transcript) -> None:
        self._turns: list[TranscriptTurn] = []
        Update(kind="turn", cursor=transcript.cursor, turns=transcript.turns).apply(self._turns)
        self._items = {turn.id: items(turn) for turn in self._turns}

    def turn(self, id: str | None) -> TranscriptTurn | None:
        return next((turn for turn in reversed(self._turns) if turn.id == id), None)

    def newest(self) -> TranscriptTurn | None:
        return next((turn for turn in reversed(self._turns) if not is_compaction(turn)), None)

    def items(self, turn: TranscriptTurn) -> list[Item]:
        return self._items[turn.id]

    def all_items(self) -> list[Item]:
        return [item for turn in self._turns for item in self.items(turn)]

    def apply(self, update: Update) -> dict[str, tuple[list[Item], list[Item]]]:
        """For each turn that the update changed, its last items as they were and as they are."""
        update.apply(self._turns)
        for id in update.removed:
            self._items.pop(id, None)
        changes = {}
        ids = [update.turn_id] if update.turn_id else [turn.id for turn in update.turns]
        for turn in filter(None, map(self.turn, ids)):
            old = self._items.get(turn.id, [])
            keep = _streaming_from(turn) if update.reply_id else update.keep
            # The item before the change is rebuilt too, since a new part may add to it.
            start = max(bisect_left(old, keep, key=lambda item: item.at) - 1, 0)
            new = self._items[turn.id] = items(turn, old[:start], old[start].at if start else 0)
            changes[turn.id] = old[start:], new[start:]
        return changes


def _streaming_from(turn: TranscriptTurn) -> int:
    at = len(turn.parts)
    while at and turn.parts[at - 1].call_id is None and turn.parts[at - 1].status in ("running", "queued"):
        at -= 1
    return at


def only_grew(before: list[Item], after: list[Item]) -> bool:
    """Whether all that was shown still stands, in its order. Queued messages may be overtaken."""
    old, new = ([item for item in each if not item.queued] for each in (before, after))
    queued = {item.id for item in before if item.queued}
    return len(old) <= len(new) and all(map(_grew, old, new)) and queued <= {item.id for item in after}


def _grew(old: Item, new: Item) -> bool:
    if old.id != new.id or (old.part.name, old.part.url) != (new.part.name, new.part.url):
        return False
    if old.kind == "compaction":  # both protocols can change it in place
        return True
    if old.streaming:
        return added(old, new) is not None
    return old.text == new.text and old.result in (None, new.result)


def added(old: Item | None, new: Item) -> str | None:
    """The text that an item has gained; `None` if it has changed in some other way."""
    before, after = old.text if old else "", new.text
    if new.kind == "tool" and not after.startswith(before):
        # Some providers stream arguments as text and store them as JSON, which drops the spaces.
        before, after = (_STRING_OR_SPACE.sub(r"\1", text) for text in (before, after))
    return after[len(before) :] if after.startswith(before) else None


def is_at_work(turn: TranscriptTurn) -> bool:
    return turn.status == "running" and not turn.paused


def awaited(turn: TranscriptTurn, shown: list[Item]) -> dict[str, Item]:
    """The calls that a paused turn waits for, by its id, a slash, and the id that `turn.tool` takes."""
    waiting = [item for item in shown if turn.paused and item.part.status == "running"]
    return {f"{turn.id}/{item.part.pending_id}": item for item in waiting if item.part.pending_id is not None}


def stop_reason(turn: TranscriptTurn) -> str | None:
    """Why the turn's last reply ended."""
    return next((part.stop_reason for part in reversed(turn.parts) if part.role == "assistant"), None)
