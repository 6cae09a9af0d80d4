"""What the exports of chat apps share: a list of conversations, each a tree of messages."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from turnlog import TurnlogError
from turnlog.importers.reading import Damage, values
from turnlog.importers.source import Found, Source, usable_id
from turnlog.ingest.entries import Entry, ImportedBranch, ImportedDetails, ImportedMessage


class Tree(ABC):
    """One conversation. A layout says what its nodes are, and this walks them."""

    layout: ClassVar[str]

    def __init__(self, source: Source, line: int, number: int) -> None:
        self.source, self.line, self._number = source, line, number
        self.id: str | None = None
        self.title: object = None
        self.created: object = None
        self.updated: object = None
        self.current: str | None = None  # the node that was on screen last
        self.parents: dict[str, str | None] = {}  # of every node, in the file's order
        self.children: dict[str | None, list[str]] = {}

    @abstractmethod
    def load(self, value: Any) -> None:
        """Set the attributes from the file's value. Raises `Damage` if that is no conversation."""

    @abstractmethod
    def messages(self, node_id: str, before: ImportedMessage | None) -> list[ImportedMessage]:
        """A node's messages, given the one that they follow. An error skips only this node."""

    @property
    def name(self) -> str:
        return self.id or f"{self.source.stem}-{self._number}"

    def damaged(self, node_id: str, error: TurnlogError) -> None:
        cause = f"message {usable_id(node_id) or '?'} of conversation {self.name}: {error.message}"
        self.source.damaged(self.line, TurnlogError(error.code, cause))

    def entries(self) -> Iterator[Entry]:
        self._link()
        yield ImportedBranch(None, self.source.time(self.created))  # the first messages may have no time
        cursor = current = None
        unreached = set(self.parents)
        pending: list[tuple[str, ImportedMessage | None]]  # nodes to come, with the message before each
        pending = [(node_id, None) for node_id in reversed(self.children.get(None, []))]
        while pending:
            node_id, before = pending.pop()
            unreached.remove(node_id)
            for entry in self._readable_messages(node_id, before):
                if cursor is not before:
                    yield ImportedBranch(before.ref if before else None)
                yield entry
                cursor = before = entry
            current = before if node_id == self.current else current
            pending += [(child, before) for child in reversed(self.children.get(node_id, []))]
        for node_id in sorted(unreached):
            self.damaged(node_id, Damage(0, "its line of parents runs in a circle"))
        if cursor is None:
            self.source.skip("empty conversations")
            return
        yield ImportedDetails(self.title if isinstance(self.title, str) else None, {"source": self.layout})
        yield ImportedBranch((current or cursor).ref, self.source.time(self.updated))

    def _link(self) -> None:
        """The live branch is written last, so that no rewind is needed to get back to it."""
        live, node_id = set(), self.current
        while node_id in self.parents and node_id not in live:
            live.add(node_id)
            node_id = self.parents[node_id]
        for node_id in sorted(self.parents, key=live.__contains__):
            parent = self.parents[node_id]
            self.children.setdefault(parent if parent in self.parents else None, []).append(node_id)

    def _readable_messages(self, node_id: str, before: ImportedMessage | None) -> list[ImportedMessage]:
        try:
            return self.messages(node_id, before)
        except TurnlogError as error:
            self.damaged(node_id, error)
            return []


def read_export(source: Source, layout: type[Tree]) -> Iterator[Found]:
    try:
        for number, (value, line, _) in enumerate(values(source.file), 1):
            tree = layout(source, line, number)
            try:
                tree.load(value)
            except Damage as damage:
                source.damaged(line, Damage(line, f"conversation {number} {damage}"))
            else:
                yield Found(tree.name, list(tree.entries()), named=tree.id is not None)
    except Damage as damage:
        source.damaged(damage.line, Damage(0, f"{damage}; nothing after it could be read", damage.code))
