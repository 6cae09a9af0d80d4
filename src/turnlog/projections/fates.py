"""What became of each message: whether a context still holds it, in what form, and whether a request did.

`explain` and the viewer both take their answers from here.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Literal

from turnlog import values
from turnlog.log.events import (
    DerivedHeader,
    ExcludeHeader,
    Header,
    MessageHeader,
    Receipt,
    Record,
    manifest_of,
)
from turnlog.log.outline import Outline
from turnlog.log.spans import Source, pick, singly
from turnlog.projections.quotations import quotations
from turnlog.projections.stored import stored_messages

Fate = Literal["kept", "shortened", "summarised", "dropped", "excluded", "redacted"]


class Fates:
    """Answers for any position of one log, and remembers what holds for all positions."""

    def __init__(self, source: Source, outline: Outline) -> None:
        self.outline, self._source = outline, source
        self.exclusions = [header for header in outline.headers if type(header) is ExcludeHeader]
        self._taken: dict[int, list[int]] = {}
        self._words: dict[int, list[bytes]] = {}

    def at(self, position: int) -> "ContextFates":
        return ContextFates(self, position)

    def is_summary(self, position: int) -> bool:
        """Whether a message of a context was made from others, and is no form of a single one."""
        header = self.outline[position]
        if type(header) is not DerivedHeader or self.outline.original(position) != position:
            return False
        return bool(header.stamp) or not header.results  # a result with no stamp was made up by a repair

    def taken_by(self, summary: int) -> list[int]:
        """The originals and the earlier summaries that a summary took in."""
        if summary not in self._taken:
            outline = self.outline
            # If a compactor names no sources, all that it was given is listed, including what it kept.
            kept = set(map(outline.original, outline.context(outline.applier(summary).seq)))
            sources = map(outline.original, outline.covered(outline[summary].sources))
            self._taken[summary] = [p for p in sources if p not in kept or self.is_summary(p)]
        return self._taken[summary]

    def in_request(self, context: list[int], receipt: Receipt, listed: Collection[int]) -> dict[int, Fate]:
        """The messages of a context that a request left out, or held only a part of."""
        quoted = quotations(self._source, context, receipt) if receipt.quoted else None
        if quoted is None:
            return dict.fromkeys(self._left_out(context, listed), "dropped")
        return {p: "shortened" if p in quoted else "dropped" for p in context if not quoted.get(p)}

    def _left_out(self, context: list[int], listed: Collection[int]) -> set[int]:
        """The messages of a context that a request did not hold in any form. Its receipt lists `listed`."""
        missing = set(context).difference(listed)
        edits: dict[int, list[Record]] = defaultdict(list)  # for a message, the edits that may quote it
        for position in set(listed).difference(context) if missing else ():
            sources = self.outline.covered(self.outline[position].sources)
            # What a caller wrote names the whole context as its source, so only its text tells what it holds.
            is_edit = getattr(self.outline[position], "edited", False) or len(sources) > 1
            if (
                is_edit
                and context[0] in sources
                and not (edit := pick(self._source, singly([position]))[0]).erased
            ):
                for source in missing.intersection(sources):
                    edits[source].append(edit)
            else:
                missing.difference_update(sources)
        return missing - {p for p in missing.intersection(edits) if self._is_quoted(p, edits[p])}

    def _is_quoted(self, position: int, edits: list[Record]) -> bool:
        if position not in self._words:
            parts = stored_messages(self._source, [position])[0].parts
            texts = [p.name if p.kind == "tool_call" else p.text for p in parts if p.kind != "thinking"]
            self._words[position] = [values.encode(text.strip())[1:-1] for text in texts if text]
        return all(any(text in edit.body for edit in edits) for text in self._words[position])


class ContextFates:
    """The context at one position, and how it holds each earlier message."""

    def __init__(self, fates: Fates, at: int) -> None:
        self._fates, self._outline, self._at = fates, fates.outline, at
        self.positions = self._outline.context(at)
        self._forms = {self._outline.original(position): position for position in self.positions}
        self._exclusions = {header.target: header for header in fates.exclusions if header.seq <= at}
        self._summaries = self._summarised()

    def fate(self, position: int) -> Fate:
        if self._outline.is_erased(position, self._at):
            return "redacted"
        if held := self.held_as(position):
            return held
        exclusion = self._exclusions.get(position)
        is_whole = exclusion and exclusion.manifest and (position, 0) in exclusion.manifest.excluded
        return "excluded" if is_whole else "dropped"

    def held_as(self, position: int) -> Fate | None:
        """The form in which the context holds a message, if it does."""
        if form := self._forms.get(position):
            return "kept" if form == position else "shortened"
        return "summarised" if position in self._summaries else None

    def holder(self, position: int) -> int:
        """The message of the context that holds this one's text: itself, its form, a summary, or 0."""
        if self._outline.is_erased(position, self._at):
            return 0
        return self._forms.get(position) or self._summaries.get(position, (0, 0))[1]

    def fate_in(self, request: dict[int, Fate], position: int) -> Fate | None:
        """The fate that a request gave a message, where that differs from its fate in the context."""
        fate = request.get(self.holder(position))
        return None if fate == "shortened" and self.fate(position) != "kept" else fate

    def cause(self, position: int) -> Header | None:
        """The event that decided a message's fate."""
        match self.fate(position):
            case "kept":
                return None
            case "shortened":
                return self._outline.applier(self._forms[position])
            case "summarised":
                return self._outline.applier(self._summaries[position][0])
            case "dropped":
                return self._removals.get(position)
            case "excluded":
                return self._exclusions[position]
            case "redacted":
                return self._outline.erasers[position]

    def _summarised(self) -> dict[int, tuple[int, int]]:
        """For each message in a summary: the first summary that took it in, and the one in the context."""
        found: dict[int, tuple[int, int]] = {}
        pending = [(p, p) for p in reversed(self.positions) if self._fates.is_summary(p)]
        while pending:
            pair = summary, current = pending.pop()
            for position in self._fates.taken_by(summary):
                if position not in found and self._fates.is_summary(position):
                    pending.append((position, current))
                found[position] = min(found.get(position, pair), pair)
        return found

    @cached_property
    def _removals(self) -> dict[int, Header]:
        """For each message that has left the context, the last event with which it did."""
        outline, found, present = self._outline, {}, set[int]()
        for header in reversed(list(outline.branch(self._at))):
            if type(header) is MessageHeader:
                present.add(header.seq)
            elif manifest_of(header):
                before, present = present, set(map(outline.original, outline.context(header.seq)))
                found.update(dict.fromkeys(before - present, header))
        return found
