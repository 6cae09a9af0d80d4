"""Finding the conversations of a selection in the conversation list. It blocks."""

from collections.abc import Iterator

from turnlog.engine.commit_loop import owned
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.projections.reader import Log
from turnlog.projections.selection import Selection
from turnlog.storage.contract import Backend

Listed = tuple[Head, bytes | None]  # a conversation, and the body of its last update
Place = tuple[int, str]  # in the list: a conversation's `updated` and its id

_MOST_AT_ONCE = 1000


def selected(backend: Backend, selection: Selection) -> list[Head]:
    """The selected conversations: in the order named, or else oldest first. One that is named must exist."""
    if not selection.ids:
        # One read sees the list at one moment. Paging would miss a conversation that moves up meanwhile.
        found = _listed(backend, selection.owner, (selection.until, ""), None)
        heads = [
            head for head, body in found if selection.covers(head.updated) and selection.admits(head, body)
        ]
        return sorted(heads, key=lambda head: head.key)
    heads = [_named(backend, id, selection.owner) for id in selection.ids]
    return [head for head in heads if selection.covers(head.updated) and admitted(backend, selection, head)]


def admitted(backend: Backend, selection: Selection, head: Head) -> bool:
    """Whether the conversation, as of this head, has the selection's owner and labels."""
    if not (selection.labels and head.details):
        return selection.admits(head, None)
    try:
        return selection.admits(head, Log(backend, head).record(head.details).body)
    except TurnlogError:
        if (backend.head(head.id) or Head(head.id)).key == head.key:
            raise
        return False  # it was erased meanwhile


def newest(
    backend: Backend, selection: Selection, before: Place | None, wanted: int | None
) -> Iterator[Listed]:
    """The selected conversations, newest first. They are read `wanted` at a time, or more if few match."""
    before = min(before or (selection.until, ""), (selection.until, ""))
    while True:
        found = _listed(backend, selection.owner, before, wanted)
        for head, body in found:
            if head.updated < selection.since:
                return
            if selection.admits(head, body):
                yield head, body
        if wanted is None or len(found) < wanted:
            return
        before, wanted = (head.updated, head.id), min(4 * wanted, _MOST_AT_ONCE)


def _listed(backend: Backend, owner: str | None, before: Place, limit: int | None) -> list[Listed]:
    found = backend.heads(owner=owner, before=before, limit=limit)
    return [(head, body and backend.codec.decrypted(body)) for head, body in found]


def _named(backend: Backend, name: str, owner: str | None) -> Head:
    head = backend.head(name)
    if head is None:
        raise TurnlogError("NOT_FOUND", f"there is no conversation {name!r}; `turnlog list` shows them all")
    return owned(head, owner)
