"""A log's messages and imported compactions as a tree, which is how an import finds its place in it."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple, assert_never

from msgspec import Struct

from turnlog.ingest.context_spans import ContextSpans
from turnlog.log.branches import previous
from turnlog.log.derivation import is_stamped_summary
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    Span,
    Spans,
    ToolHeader,
    TurnHeader,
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
    follows_erased: bool = False  # it is erased, or comes after one that is
    adjoins: bool = False  # no other node lies between it and its parent
    left: Spans = ()  # of a compaction: the context that it made
    depth: int = 0
    context: ContextSpans | None = None  # the context after it, where this import has had it in hand


class _Stop(NamedTuple):
    """What `siblings` has worked out as far as a node."""

    position: int = 0
    turn: int = 0
    unpaired: tuple[int, ...] = ()  # alternatives to a system message, which wait for the turn after it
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
        self.context: ContextSpans | None = None  # of the live branch, once this import has written to it
        self._compacted = False
        self._path = [_Stop()]  # by depth
        self._pairs: list[tuple[int, int]] = []
        self._tips = [0]  # by position
        for record in log.records():
            self.add(record.header, record.body)

    def add(self, header: Header, body: bytes) -> None:
        """Take in an event. Those that make no node may be left out."""
        self._tips += [self.tip] * (header.seq - len(self._tips))
        erased = Record(header, body).erased
        self.tip = self._tips[previous(header)]
        match header:
            case DerivedHeader() | QueuedHeader():
                self.summary_erased |= erased and is_stamped_summary(header)
            case MessageHeader():
                self._add_message(header, body)
            case CompactionHeader():
                if header.ref:
                    left = header.manifest.spans if header.manifest else ()
                    self._grow(Node(header.seq, self.tip, header.ref, left=left))
                    self.summary_erased |= erased
                    self._compacted = True
            case RewindHeader():
                self.moved = max(self.moved, header.time)
            case UpdateHeader():
                self.details = decode_details(body)
                self.titles.add(self.details.title)
                self.details_erased |= erased
            case (
                FieldsHeader()
                | TurnHeader()
                | CallHeader()
                | AmendHeader()
                | ToolHeader()
                | PauseHeader()
                | ResumeHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | RedactHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass
            case _:
                assert_never(header)
        self._tips.append(self.tip)

    def _add_message(self, header: MessageHeader, body: bytes) -> None:
        if header.usage and header.usage.input_tokens and not (self.first_report or self._compacted):
            self.first_report = header.usage.input_tokens, sum(n.tokens for n in self._back_from(self.tip))
        facts = header.role, header.tokens, header.usage is not None, not body, hash(body)
        self._grow(Node(header.seq, self.tip, header.ref, *facts, complete=header.status == "complete"))
        self.moved = max(self.moved, header.time)

    def keep(self, context: ContextSpans) -> None:
        """Note the context at the end of the live branch."""
        self.context = self.nodes[self.tip].context = context

    def versions(self, position: int, other_than: str | None = None) -> list[int]:
        """Where the branches after a node begin, less those with only an old copy of a grown message."""
        found = [self.nodes[child] for child in self.children.get(position, ())]
        return [n.position for n in found if not n.ref or (n.ref != other_than and self.latest[n.ref] is n)]

    def siblings(self, tip: int, replaced: list[int]) -> list[tuple[int, int]]:
        """Each turn on the path to `tip`, paired with each alternative that no rewind on that path names.

        `replaced` are the other endings of the last turn. Only the part of the path that differs from
        the last call's is walked.
        """
        path, pairs = self._path, self._pairs
        onward = list(takewhile(lambda node: not self._is_on_path(node), self._back_from(tip)))
        del path[onward[-1].depth if onward else self.nodes[tip].depth + 1 :]
        _, turn, unpaired, count = path[-1]
        del pairs[count:]
        for node in reversed(onward):
            opens = node.role in ("user", "system")
            if len(self.children[node.parent]) > 1:
                others = self.versions(node.parent, node.ref)
                unpaired += tuple(o for o in others if o > node.position or (o < node.position and not opens))
            if node.role != "system":
                turn = node.position if node.role == "user" else turn or node.position
                pairs += [(turn, self.after_instructions(other)) for other in unpaired]
                unpaired = ()
            path.append(_Stop(node.position, turn, unpaired, len(pairs)))
        return pairs + [(turn, self.after_instructions(other)) for other in replaced if turn]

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

    def after_instructions(self, position: int) -> int:
        """Where a branch begins once its system messages are over."""
        while self.nodes[position].role == "system" and position in self.children:
            position = self.children[position][0]
        return position

    def _back_from(self, position: int) -> Iterator[Node]:
        while position:
            yield self.nodes[position]
            position = self.nodes[position].parent

    def _is_on_path(self, node: Node) -> bool:
        return node.depth < len(self._path) and self._path[node.depth].position == node.position

    def _grow(self, node: Node) -> None:
        outgrown = self.latest.get(node.ref or "")
        if outgrown and self._is_on_path(self.nodes[outgrown.parent]):
            del self._path[outgrown.depth :]  # it is nobody's alternative any more
        node.depth = self.nodes[node.parent].depth + 1
        node.follows_erased = node.erased or self.nodes[node.parent].follows_erased
        node.adjoins = node.parent == next(reversed(self.nodes))
        self.nodes[node.position] = node
        self.children.setdefault(node.parent, []).append(node.position)
        self.tip = node.position
        if node.ref:
            self.latest[node.ref] = node
