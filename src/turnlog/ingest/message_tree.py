"""A log's messages and imported compactions as a tree, which is how an import finds its place in it."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from turnlog.ingest.context_spans import ContextSpans
from turnlog.log.events import (
    CompactionHeader,
    DerivedHeader,
    Header,
    MessageHeader,
    RewindHeader,
    Span,
    Spans,
    UpdateHeader,
)
from turnlog.projections.details import decode_details
from turnlog.projections.reader import Log


class Node(Struct, gc=False):
    position: int
    parent: int
    ref: str | None = None
    role: str = ""  # empty for a compaction
    tokens: int = 0
    counted: bool = False  # it has a provider's usage
    erased: bool = False
    fingerprint: int = 0  # of the body; never stored
    complete: bool = True  # it was neither cancelled nor failed
    tainted: bool = False  # it is erased, or comes after one that is
    adjoins: bool = False  # no other node lies between it and its parent
    left: Spans = ()  # of a compaction: the context that it made
    depth: int = 0
    trail: ContextSpans | None = None  # the context after it, where this import has had it in hand


class _Stop(NamedTuple):
    """What `siblings` has worked out as far as a node."""

    position: int = 0
    turn: int = 0
    owed: tuple[int, ...] = ()  # a system message belongs to the turn after it
    pairs: int = 0


class MessageTree:
    def __init__(self, log: Log) -> None:
        self.nodes = {0: Node(0, 0)}
        self.latest: dict[str, Node] = {}  # by ref: an entry that has grown or moved has several nodes
        self.children: dict[int, list[int]] = {}
        self.tip = 0  # of the live branch
        self.moved = 0  # the time of the last message or rewind
        self.titles: set[str | None] = set()  # all that it has had
        self.details = decode_details(None)
        self.details_erased = self.summary_erased = False
        self.first_report: tuple[int, int] | None = None  # input tokens reported, and those of the messages
        self.trail: ContextSpans | None = None  # of the live branch, once this import has written to it
        self._compacted = False
        self._way = [_Stop()]  # by depth
        self._pairs: list[tuple[int, int]] = []
        self._tips = [0]  # by position
        for record in log.records():
            self.add(record.header, record.body)

    def add(self, header: Header, body: bytes) -> None:
        """Take in an event. Those that make no node may be left out."""
        self._tips += [self.tip] * (header.seq - len(self._tips))
        erased = bool(header.digest) and not body
        if type(header) is MessageHeader:
            if header.usage and header.usage.input_tokens and not (self.first_report or self._compacted):
                self.first_report = (
                    header.usage.input_tokens,
                    sum(n.tokens for n in self._back_from(self.tip)),
                )
            facts = header.role, header.tokens, header.usage is not None, not body, hash(body)
            self._grow(Node(header.seq, self.tip, header.ref, *facts, complete=header.status == "complete"))
            self.moved = max(self.moved, header.time)
        elif type(header) is CompactionHeader and header.ref:
            left = header.manifest.spans if header.manifest else ()
            self._grow(Node(header.seq, self.tip, header.ref, left=left))
            self.summary_erased |= erased
            self._compacted = True
        elif type(header) is RewindHeader:
            self.tip = self._tips[header.to]
            self.moved = max(self.moved, header.time)
        elif type(header) is DerivedHeader:
            self.summary_erased |= erased and header.stamp is not None and not header.original
        elif type(header) is UpdateHeader:
            self.details = decode_details(body)
            self.titles.add(self.details.title)
            self.details_erased |= erased
        self._tips.append(self.tip)

    def keep(self, trail: ContextSpans) -> None:
        """Note the context at the end of the live branch."""
        self.trail = self.nodes[self.tip].trail = trail

    def versions(self, position: int, other_than: str | None = None) -> list[int]:
        """Where the branches after a node begin, less those that only hold an outgrown copy."""
        found = [self.nodes[child] for child in self.children.get(position, ())]
        return [n.position for n in found if not n.ref or (n.ref != other_than and self.latest[n.ref] is n)]

    def siblings(self, tip: int, replaced: list[int]) -> list[tuple[int, int]]:
        """Each turn on the way to `tip`, paired with each alternative that no rewind on that way names.

        `replaced` are the other endings of the last turn. It costs the way from where the last call's parts.
        """
        way, pairs = self._way, self._pairs
        onward = list(takewhile(lambda node: not self._is_on_way(node), self._back_from(tip)))
        del way[onward[-1].depth if onward else self.nodes[tip].depth + 1 :]
        _, turn, owed, count = way[-1]
        del pairs[count:]
        for node in reversed(onward):
            opens = node.role in ("user", "system")
            if len(self.children[node.parent]) > 1:
                others = self.versions(node.parent, node.ref)
                owed += tuple(o for o in others if o > node.position or (o < node.position and not opens))
            if node.role != "system":
                turn = node.position if node.role == "user" else turn or node.position
                pairs += [(turn, self.spoken(other)) for other in owed]
                owed = ()
            way.append(_Stop(node.position, turn, owed, len(pairs)))
        return pairs + [(turn, self.spoken(other)) for other in replaced if turn]

    def summarised(self) -> Spans:
        """What the source had to summarise: its last compaction, what that left, and the branch since.

        That is not the context here, since the source knew nothing of exclusions and compactions made here.
        """
        spans: list[Span] = []
        node, joined = self.nodes[self.tip], False
        while node.role:
            last = spans.pop()[1] if joined else node.position
            spans.append((node.position, last))
            node, joined = self.nodes[node.parent], node.adjoins
        if node.position:
            spans.append((node.position, node.position))
        return (*node.left, *reversed(spans))

    def spoken(self, position: int) -> int:
        """Where a branch begins once its system messages are over."""
        while self.nodes[position].role == "system" and position in self.children:
            position = self.children[position][0]
        return position

    def _back_from(self, position: int) -> Iterator[Node]:
        while position:
            yield self.nodes[position]
            position = self.nodes[position].parent

    def _is_on_way(self, node: Node) -> bool:
        return node.depth < len(self._way) and self._way[node.depth].position == node.position

    def _grow(self, node: Node) -> None:
        outgrown = self.latest.get(node.ref or "")
        if outgrown and self._is_on_way(self.nodes[outgrown.parent]):
            del self._way[outgrown.depth :]  # it is nobody's alternative any more
        node.depth = self.nodes[node.parent].depth + 1
        node.tainted = node.erased or self.nodes[node.parent].tainted
        node.adjoins = node.parent == next(reversed(self.nodes))
        self.nodes[node.position] = node
        self.children.setdefault(node.parent, []).append(node.position)
        self.tip = node.position
        if node.ref:
            self.latest[node.ref] = node
