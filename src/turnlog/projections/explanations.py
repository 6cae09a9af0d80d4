"""What a call got of each message of the history, and which event decided that."""

from collections import Counter, defaultdict
from typing import Literal

from msgspec import Struct

from turnlog import values
from turnlog.log.derivation import stands_for
from turnlog.log.events import (
    CallHeader,
    DerivedHeader,
    ExcludeHeader,
    Header,
    MessageHeader,
    Receipt,
    Record,
    manifest_of,
)
from turnlog.log.messages import Message
from turnlog.log.spans import Source, pick, singly
from turnlog.projections import history as branches
from turnlog.projections import receipts
from turnlog.projections.outline import EventRef, Outline, preview
from turnlog.projections.stored import messages_in

Fate = Literal["kept", "shortened", "summarised", "dropped", "excluded", "redacted"]


class Explained(Struct, frozen=True):
    """One message of the history, as a call got it."""

    id: str
    position: int
    role: str
    text: str  # how the original begins
    fate: Fate
    event: EventRef | None = None  # what decided it; the call itself, where only its request left it out
    stand_in: str | None = None  # the id of the shortened form or the summary that the call got
    rewritten: bool = False  # it was translated, repaired or edited for this request


class Explanation(Struct, frozen=True):
    call_id: str
    rendered_from: int
    messages: list[Explained]

    @property
    def counts(self) -> dict[Fate, int]:
        return dict(Counter(message.fate for message in self.messages))


def explain(source: Source, call: CallHeader, receipt: Receipt) -> Explanation:
    at = receipt.rendered_from
    outline = Outline(source, at)
    context = _Context(outline, at)
    request = _Request(source, outline, receipt, context.positions)
    explained = []
    for message in branches.history(source, at):
        fate, event, held = context.fate(message.position)
        if held and not request.has(held, message):
            fate, event, held = "dropped", call, 0
        explained.append(
            Explained(
                id=message.header.id,
                position=message.position,
                role=message.role,
                text=preview(message),
                fate=fate,
                event=EventRef.of(event) if event else None,
                stand_in=outline[held].id if held not in (0, message.position) else None,
                rewritten=bool(held) and held not in request.listed,
            )
        )
    return Explanation(call.id, at, explained)


class _Context:
    """The context that a request was rendered from, and how it came to be."""

    def __init__(self, outline: Outline, at: int) -> None:
        self._outline, self._at = outline, at
        self.positions = outline.context(at)
        self._forms = {self._original(position): position for position in self.positions}
        self._exclusions = {h.target: h for h in outline.headers if type(h) is ExcludeHeader}
        self._left: dict[int, Header] = {}  # the event with which a message last left the context
        self._seen: dict[int, int] = {}  # the last manifest that still had it
        present: set[int] = set()
        for header in reversed(list(outline.branch(at))):
            if type(header) is MessageHeader:
                present.add(header.seq)
            elif manifest := manifest_of(header):
                before, present = present, set(map(self._original, outline.covered(manifest.spans)))
                self._left.update(dict.fromkeys(before - present, header))
                self._seen.update(dict.fromkeys(present, header.seq))
        self._summaries = self._summarised()

    def fate(self, position: int) -> tuple[Fate, Header | None, int]:
        """What became of a message, by which event, and the position of what holds it in the context."""
        outline, form = self._outline, self._forms.get(position)
        if outline.is_erased(position, self._at):
            return "redacted", outline.erasers[position], 0
        if form == position:
            return "kept", None, position
        if form:
            return "shortened", outline.applier(form), form
        if position in self._summaries:
            first, current = self._summaries[position]
            return "summarised", outline.applier(first), current
        if position in self._exclusions:
            exclusion = self._exclusions[position]
            if exclusion.manifest and (position, 0) in exclusion.manifest.excluded:
                return "excluded", exclusion, 0
        return "dropped", self._left.get(position), 0

    def _original(self, position: int) -> int:
        return stands_for(self._outline[position], self._outline.__getitem__).seq

    def _summarised(self) -> dict[int, tuple[int, int]]:
        """For each message in a summary: the first summary that took it in, and the one in the context."""
        found: dict[int, tuple[int, int]] = {}
        visited: set[int] = set()
        pending = [(p, p) for p in reversed(self.positions) if self._is_summary(p)]
        while pending:
            summary, current = pending.pop()
            for position in map(self._original, self._outline.covered(self._outline[summary].sources)):
                if self._is_summary(position):
                    if position not in visited:
                        visited.add(position)
                        pending.append((position, current))
                # A compactor that names no sources is said to have used all it was given, also what it kept.
                elif summary > self._seen.get(position, 0):
                    found[position] = min(found.get(position, (summary, current)), (summary, current))
        return found

    def _is_summary(self, position: int) -> bool:
        header = self._outline[position]
        if type(header) is not DerivedHeader or self._original(position) != position:
            return False
        return bool(header.stamp) or not header.results  # a result with no stamp was made up by a repair


class _Request:
    """What a request held of its context."""

    def __init__(self, source: Source, outline: Outline, receipt: Receipt, context: list[int]) -> None:
        self._source = source
        fields, history = receipts.resolve(source, receipt)
        self.listed = {record.header.seq for record in history}
        self._made: dict[int, list[Record]] = defaultdict(list)  # from a message, for this request
        self._edits: set[int] = set()
        own = set(context)
        for record in (*fields, *history):
            if record.header.seq not in own:
                sources = outline.covered(record.header.sources)
                for position in sources:
                    self._made[position].append(record)
                # What a caller wrote names the whole context as its source, so only its text can tell.
                if context and context[0] in sources:
                    self._edits.add(record.header.seq)

    def has(self, position: int, original: Message) -> bool:
        made = self._made.get(position, ())
        if position in self.listed or any(r.erased or r.header.seq not in self._edits for r in made):
            return True
        if not made:
            return False
        stand_in = position != original.position
        message = messages_in(pick(self._source, singly([position])))[0] if stand_in else original
        said = [p.name if p.kind == "tool_call" else p.text for p in message.parts if p.kind != "thinking"]
        quoted = [values.encode(text.strip())[1:-1] for text in said if text]
        return all(any(text in record.body for record in made) for text in quoted)
