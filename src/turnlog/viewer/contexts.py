"""What each call sent and each compaction did, worked out here so that the page only has to show it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from turnlog.log.events import CompactionHeader, MessageHeader, Receipt, Record
from turnlog.log.outline import Outline
from turnlog.log.receipts import apply_receipt, receipt_chain
from turnlog.log.spans import InMemory
from turnlog.projections.fates import Fate, Fates
from turnlog.projections.history import history
from turnlog.values import Json
from turnlog.viewer.lists import PackedLists

Groups = list[
    tuple[Fate, int]
]  # each fate with a packed list of messages; a later group overrides an earlier


class Contexts:
    """Ask it about the calls in their order, since each answer builds on the one before."""

    def __init__(self, records: list[Record]) -> None:
        self._source = InMemory(records)
        self.outline = outline = Outline(record.header for record in records)
        self.lists = PackedLists()
        # Messages of one kind are numbered together, so that most lists are a few ranges of numbers.
        messages = [header for header in outline.headers if isinstance(header, MessageHeader)]
        self.numbers = {h.seq: n for n, h in enumerate(sorted(messages, key=lambda header: header.kind))}
        self._tokens = {header.seq: header.tokens for header in messages}
        self._fates = Fates(self._source, outline)
        self._live = {header.seq for header in outline.branch(len(records))}
        self._base: tuple[int, list[int]] = (0, [])  # the last reply call, and its history
        self._begin(0)

    def pack(self, series: Hashable, positions: Iterable[int]) -> int:
        return self.lists.add(series, list(map(self.numbers.__getitem__, positions)))

    def of_call(self, position: int, at: int, purpose: str, receipt: Receipt | None) -> Json:
        """What a call sent, and the fate of each message before it. With no receipt, it sent the context."""
        outline = self.outline
        if (start := outline.last_manifest(at)) != self._start:
            self._begin(start)
        context, appended = outline.context(at), outline.appended(at)
        sent = self._history(receipt) if receipt else context
        if purpose == "reply" and (first := getattr(outline[position], "receipt", None)):
            self._base = position, sent if first is receipt else self._history(first)
        groups: Groups = [*self._groups, ("kept", self.pack("appended", appended))]
        if receipt and purpose != "summary":
            left_out = self._fates.left_out(context, [*receipt.fields, *sent])
            dropped = sorted(p for holder in left_out for p in self._held.get(holder, ()))
            dropped += filter(left_out.__contains__, appended) if left_out else ()
            groups.append(("dropped", self.pack(("left out", purpose), dropped)))
        return {
            "sent": self.pack(("sent", purpose, getattr(outline[position], "format", "")), sent),
            "fields": receipt.fields if receipt else (),
            "fates": [group for group in groups if group[1]],
            "compactions": self._compactions,
            "abandoned": position not in self._live,
            "estimate": sum(map(self._tokens.__getitem__, sent)) if purpose == "summary" else 0,
        }

    def of_compaction(self, end: int) -> Groups:
        """The messages of the context before a compaction, by what it did with them."""
        after = self._fates.at(end)
        kept = set(after.positions)
        effect: dict[Fate, list[int]] = defaultdict(list)
        for position in self.outline.context(end - 1):
            fate = "kept" if position in kept else after.held_as(self.outline.original(position))
            effect[fate or "dropped"].append(position)
        return [(fate, self.pack(("effect", fate), positions)) for fate, positions in effect.items()]

    def _begin(self, start: int) -> None:
        """Work out the fates at a manifest. They hold until the next one."""
        context = self._fates.at(start)
        by_fate: dict[Fate, list[int]] = defaultdict(list)
        self._start = start
        self._held: dict[int, list[int]] = defaultdict(list)  # what each message of the context stands for
        for message in history(self._source, start):
            by_fate[context.fate(message.position)].append(message.position)
            self._held[context.holder(message.position)].append(message.position)
        self._groups: Groups = [(fate, self.pack(fate, positions)) for fate, positions in by_fate.items()]
        applied = [h for h in self.outline.branch(start) if type(h) is CompactionHeader and h.manifest]
        self._compactions = self.lists.add("compactions", [h.start or h.seq for h in reversed(applied)])

    def _history(self, receipt: Receipt) -> list[int]:
        known, listed = self._base[0], self._base[1].copy()
        for link in receipt_chain(receipt, self.outline.__getitem__, known):
            apply_receipt(listed, link, self.outline.covered(link.spans))
        return listed
