"""What each call sent and each compaction did, worked out here so that the page only has to show it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import filterfalse

from turnlog.log.events import (
    CallHeader,
    CompactionHeader,
    Manifest,
    MessageHeader,
    Receipt,
    Spans,
    TurnHeader,
    manifest_of,
)
from turnlog.log.outline import Outline
from turnlog.log.receipts import receipt_chain
from turnlog.projections.fates import Fate, Fates
from turnlog.values import Json
from turnlog.viewer.lists import PackedLists, shared_length
from turnlog.viewer.window import Window

# Each fate with a packed list of messages. A later group overrides an earlier.
Groups = list[tuple[Fate, int]]

_EARLIER = CallHeader(receipt=Receipt(""))  # stands for any call before the page


class Contexts:
    """Ask it about the calls in their order, since each answer builds on the one before."""

    def __init__(self, window: Window) -> None:
        self._window, self._outline = window, window.outline
        self.lists = PackedLists()
        # Messages of one kind are numbered together, so that most lists are a few ranges of numbers.
        messages = [header for header in self._outline.headers if isinstance(header, MessageHeader)]
        self.numbers = {h.seq: n for n, h in enumerate(sorted(messages, key=lambda header: header.kind))}
        self._tokens = {header.seq: header.tokens for header in messages}
        self._fates = Fates(window.log, self._outline)
        self._removals = sorted({h.seq for h in (*self._fates.exclusions, *self._outline.erasers.values())})
        self._live = {header.seq for header in self._outline.branch(window.end)}
        self._branch = _Branch(self._outline, window.first)
        self._base: tuple[int, list[int]] = (0, [])  # the last reply call, and its history
        self._start = -1  # the manifest that `_stated` and `_groups` are for
        self._spans: Spans = ()  # the manifest's
        self._stated: list[int] = []  # what they cover
        self._lengths = [0]  # of `_stated`, before each span and after the last
        self._groups: Groups = []
        self._grounds: object = None  # all that `_groups` depends on

    def pack(self, series: Hashable, positions: Iterable[int]) -> int:
        return self.lists.add(series, list(map(self.numbers.__getitem__, positions)))

    def of_call(self, position: int, at: int, purpose: str, receipt: Receipt | None) -> Json:
        """What a call sent, and the fate of each message before it. With no receipt, it sent the context."""
        outline, branch = self._outline, self._branch
        if (start := outline.last_manifest(at)) != self._start:
            self._begin(start)
        branch.move_to(at)
        context = self._stated + outline.appended(at)
        listed = self._history(receipt) if receipt else context
        if purpose == "reply" and (first := getattr(outline[position], "receipt", None)):
            self._base = position, listed if first is receipt else self._history(first)
        sent = listed if self._window.first == 1 else [p for p in listed if p > 0]
        groups: Groups = [("kept", self.pack("history", branch.messages)), *self._groups]
        if receipt and (request := self._fates.in_request(context, receipt, [*receipt.fields, *sent])):
            fates = self._fates.at(at)
            groups += self._grouped(purpose, [(p, fates.fate_in(request, p)) for p in branch.messages])
        series = "sent", purpose, getattr(outline[position], "format", "")
        return {
            "sent": 0 if receipt and receipt.quoted else self.pack(series, sent),
            "cut": len(sent) < len(listed) if receipt else self._window.first > 1,
            "fates": [group for group in groups if group[1]],
            "compactions": self.lists.add("compactions", branch.compactions.copy()),
            "abandoned": position not in self._live,
            "estimate": sum(map(self._tokens.__getitem__, sent))
            if not receipt and self._window.first == 1
            else 0,
        }

    def of_compaction(self, end: int) -> Groups:
        """The messages of the context before a compaction, by what it did with them."""
        after, outline = self._fates.at(end), self._outline
        kept = set(after.positions)
        before = outline.context(end - 1)
        return self._grouped(
            "effect",
            [(p, "kept" if p in kept else after.held_as(outline.original(p)) or "dropped") for p in before],
        )

    def _grouped(self, series: str, fates: Iterable[tuple[int, Fate | None]]) -> Groups:
        grouped: dict[Fate, list[int]] = defaultdict(list)
        for position, fate in fates:
            if fate:
                grouped[fate].append(position)
        return [(fate, self.pack((series, fate), positions)) for fate, positions in grouped.items()]

    def _begin(self, start: int) -> None:
        """Work out the fates at a manifest. They hold until the next, and mostly outlive a regeneration."""
        self._start = start
        self._restate(manifest_of(self._outline[start]) if start else None)
        self._branch.move_to(start)
        history, erased = self._branch.messages, self._outline.erasers
        if self._stated == history and not erased:
            self._grounds, self._groups = None, []
            return
        plain = set(self._stated).intersection(history).difference(erased)
        others = list(filterfalse(plain.__contains__, history))
        grounds = others, set(self._stated) - plain, bisect_right(self._removals, start)
        if grounds != self._grounds:
            fates = self._fates.at(start)
            self._grounds, self._groups = (
                grounds,
                self._grouped("context", [(p, fates.fate(p)) for p in others]),
            )

    def _restate(self, manifest: Manifest | None) -> None:
        """Each branch point adds a span to all later manifests, so only the spans that differ are read."""
        spans = manifest.spans if manifest else ()
        shared = shared_length(self._spans, spans)
        del self._stated[self._lengths[shared] :], self._lengths[shared + 1 :]
        for span in spans[shared:]:
            self._stated += self._outline.covered([span])
            self._lengths.append(len(self._stated))
        self._spans = spans

    def _history(self, receipt: Receipt) -> list[int]:
        """What a receipt lists, with gaps as in `with_gaps`. A call before the page holds nothing of it."""
        known, listed = self._base
        first, outline = self._window.first, self._outline
        for link in receipt_chain(receipt, lambda base: outline[base] if base >= first else _EARLIER, known):
            if not link.base:
                listed = []
            elif link.base < first:
                listed = [-link.keep] if link.keep else []
            else:
                listed = listed[: link.keep] if first == 1 else _leading(listed, link.keep)
            listed += outline.with_gaps(link.spans)
        return listed


def _leading(listed: list[int], count: int) -> list[int]:
    """The first `count` items of a list with gaps."""
    kept = []
    for item in listed:
        if count <= 0:
            break
        kept.append(max(item, -count))
        count -= 1 if item > 0 else -item
    return kept


class _Branch:
    """The messages and the compactions of a branch. Moving it to a nearby position costs the difference."""

    def __init__(self, outline: Outline, first: int) -> None:
        self._outline, self._first = outline, first
        self.messages: list[int] = []
        self.compactions: list[int] = []  # where each one that was applied began
        self._sizes = {0: (0, 0)}  # of those two lists, at each position of the branch

    def move_to(self, at: int) -> None:
        added, shared = [], 0
        for header in self._outline.branch(at):
            if header.seq in self._sizes:
                shared = header.seq
                break
            added.append(header)
        while next(reversed(self._sizes)) != shared:
            self._sizes.popitem()
        messages, compactions = self._sizes[shared]
        del self.messages[messages:], self.compactions[compactions:]
        for header in reversed(added):
            if type(header) is MessageHeader:
                self.messages.append(header.seq)
            elif type(header) is TurnHeader:
                self.messages += [position for position in header.reuses if position >= self._first]
            elif type(header) is CompactionHeader and header.manifest:
                self.compactions.append(header.start or header.seq)
            self._sizes[header.seq] = len(self.messages), len(self.compactions)
