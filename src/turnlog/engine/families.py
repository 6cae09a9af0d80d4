"""Finding a conversation's children: the conversations of its sub-agents. All of this blocks.

A child goes wherever its parent goes. One whose parent is not in the store stands on its own.
"""

from collections.abc import Iterable

from turnlog.log.row_reader import RowReader
from turnlog.log.rows import Head, children_of
from turnlog.storage.contract import Backend


def children(backend: Backend, parent: Head) -> list[Head]:
    """Oldest first."""
    found = [head for head, _ in backend.heads(family=children_of(parent.id)) if head.owner == parent.owner]
    return sorted(found, key=lambda head: (head.created, head.key))


def with_descendants(backend: Backend, heads: Iterable[Head]) -> list[Head]:
    """Each conversation once, followed by its children and theirs."""
    found: dict[str, Head] = {}
    waiting = [*heads][::-1]
    while waiting:
        if (head := waiting.pop()).id not in found:
            found[head.id] = head
            waiting += children(backend, head)[::-1]
    return [*found.values()]


def parents(backend: Backend, heads: Iterable[Head]) -> dict[str, Head]:
    """The parent of each of these conversations that has one, by the child's id."""
    named = [(head, head.parent) for head in heads if head.parent]
    ids = sorted({id for _, id in named})
    found = {head.id: head for head, _ in backend.heads(ids=ids)} if ids else {}
    return {head.id: found[id] for head, id in named if id in found and found[id].owner == head.owner}


def roots(backend: Backend, heads: Iterable[Head]) -> dict[str, str]:
    """For each of these conversations that has a parent, the one that all its ancestors work for."""
    above: dict[str, str] = {}
    while found := parents(backend, [head for head in heads if head.id not in above]):
        above |= {id: parent.id for id, parent in found.items()}
        heads = found.values()

    def root(id: str) -> str:
        seen = set()  # a restored export could hold a circle
        while id in above and id not in seen:
            seen.add(id)
            id = above[id]
        return id

    return {id: root(id) for id in above}


def ancestry(backend: RowReader, id: str) -> list[str]:
    """This id, its parent's, and so on. The last need not be in the store."""
    line = [id]
    while (head := backend.head(line[-1])) and head.parent and head.parent not in line:
        line.append(head.parent)
    return line
