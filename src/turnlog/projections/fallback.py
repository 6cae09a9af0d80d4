"""What exclusions and redactions leave of a context."""

from collections.abc import Collection, Iterable

from turnlog.log.branches import backwards
from turnlog.log.derivation import sole_source, stands_for
from turnlog.log.events import CompactionHeader, DerivedHeader, Record, Spans
from turnlog.log.messages import Flag, Message
from turnlog.log.spans import Source, pick
from turnlog.projections.history import originals
from turnlog.projections.stored import messages_in, stored_messages

Exclusions = Iterable[tuple[int, int]]  # a message, and what stands in for it (0: nothing)


def surviving(
    source: Source, at: int, messages: list[Message], excluded: Exclusions, *, applied: Spans | None = None
) -> list[Message]:
    """The context at `at` with no excluded message, and with nothing that was made from an erased one.

    If a summary has to go, the context falls back to the last compaction that is not affected, followed by
    the originals since. `applied` are the exclusions that `messages` already obey; by default, all.
    """
    excluded = tuple(excluded)
    check = _Check(source, excluded)
    context = check.usable(messages, excluded if applied is None else applied)
    if context is None:
        context = _fall_back(source, at, check)
    return less_excluded(source, context, excluded)


def less_excluded(source: Source, messages: list[Message], excluded: Exclusions) -> list[Message]:
    """The messages, with each excluded one left out or replaced by its stand-in."""
    if not (stand_ins := dict(excluded)):
        return list(messages)
    kept, placed = [], {0}
    for message in messages:
        stand_in = next((stand_ins[p] for p in _goes_with(message) if p in stand_ins), None)
        if stand_in is None or 0 < stand_in <= message.position:  # made from the stand-in, if it is later
            kept.append(message)
        elif stand_in not in placed:
            placed.add(stand_in)
            kept += stored_messages(source, [stand_in])
    return kept


def _goes_with(message: Message) -> tuple[int, int]:
    """The positions whose exclusion takes this message out of the context."""
    return message.position, sole_source(message.header)


def _fall_back(source: Source, at: int, check: "_Check") -> list[Message]:
    later: list[Record] = []
    for record in backwards(source, at):
        header = record.header
        # A compaction that dropped messages for want of a summary is passed over, or they would be lost.
        if isinstance(header, CompactionHeader) and header.manifest and not header.manifest.dropped:
            context = check.usable(messages_in(pick(source, header.manifest.spans)), header.manifest.excluded)
            if context is not None:
                return context + originals(source, reversed(later))
        later.append(record)
    return originals(source, reversed(later))


class _Check:
    """Finds the summaries that exclusions and redactions affect, in one context after another."""

    def __init__(self, source: Source, excluded: Spans) -> None:
        self._source, self._excluded = source, set(excluded)
        self._quoted: dict[int, int] = {}  # for a derived message, an excluded one that it was made from

    def usable(self, messages: list[Message], applied: Spans) -> list[Message] | None:
        """The context with originals in place of erased forms; `None` if a summary in it is affected."""
        context: list[Message] = []
        present = {message.position for message in messages}
        for message in messages:
            if not (isinstance(message.header, DerivedHeader) and message.header.flags & Flag.ERASED):
                context.append(message)
                continue
            original = stands_for(message.header, lambda p: self._source.read((p, p))[0].header)
            [restored] = stored_messages(self._source, [original.seq])
            if isinstance(original, DerivedHeader) and restored.header.flags & Flag.ERASED:
                return None
            if original.seq not in present:
                present.add(original.seq)
                context.append(restored)
        gone = {target for target, _ in self._excluded.difference(applied)}
        # One that is still there does not count: a compactor that names no sources also lists what it kept.
        gone = gone.difference(*map(_goes_with, context)) if gone else gone
        return None if gone and self._is_summarised(context, gone) else context

    def _is_summarised(self, context: list[Message], gone: Collection[int]) -> bool:
        """Whether any of these messages lives on in the context, at any remove."""
        first = min(gone)
        # Each derived message to look into, and for each one reached, the one that was made from it.
        pending = [m.header for m in context if isinstance(m.header, DerivedHeader) and m.position > first]
        reached = {header.seq: 0 for header in pending}
        while pending:
            made = pending.pop()
            if self._quoted.get(made.seq) in gone:
                return True
            for record in pick(self._source, [span for span in made.sources if span[1] >= first]):
                header = record.header
                if header.seq in gone and not record.erased:
                    position = made.seq
                    while position:  # noted, so that a chain of summaries is read once
                        self._quoted[position], position = header.seq, reached[position]
                    return True
                if isinstance(header, DerivedHeader) and header.seq not in reached:
                    reached[header.seq] = made.seq
                    pending.append(header)
        return False
