"""Finding the conversations of a selection in the conversation list. It blocks."""

from collections.abc import Callable, Iterator

from turnlog.engine import cataloguing, families
from turnlog.engine.commit_loop import Engine, owned
from turnlog.errors import TurnlogError
from turnlog.log.rows import Head
from turnlog.projections.reader import Log
from turnlog.projections.selection import LATEST, Selection
from turnlog.storage.contract import Backend

Listed = tuple[Head, bytes | None]  # a conversation, and the body of its last update
Place = tuple[int, str]  # in the list: a conversation's `updated` and its id
_Page = tuple[list[Listed], Place | None]  # and where the next one begins, if there may be one

_MOST_AT_ONCE = 1000


def selected(backend: Backend, selection: Selection) -> list[Head]:
    """The selected conversations with their children, each parent before its own."""
    if selection.ids:
        return families.with_descendants(backend, selected_parents(backend, selection))
    # One read sees the list at one moment. Paging would miss a conversation that moves up meanwhile.
    found = _listed(backend, selection.owner, (LATEST, ""), None)
    roots = families.roots(backend, [head for head, _ in found])
    chosen = {
        head.id for head, body in found if selection.covers(head.updated) and selection.admits(head, body)
    }
    return sorted(
        [head for head, _ in found if roots.get(head.id, head.id) in chosen],
        key=lambda head: (head.created, head.key),
    )


def selected_parents(backend: Backend, selection: Selection) -> list[Head]:
    """The selected conversations: in the order named, or else oldest first. One that is named must exist.

    A child is among them only if it is named.
    """
    if not selection.ids:
        heads = selected(backend, selection)
        children = families.parents(backend, heads)
        return [head for head in heads if head.id not in children]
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
    engine: Engine, selection: Selection, before: Place | None, wanted: int | None
) -> Iterator[Listed]:
    """The selected conversations, less children, newest first. They are read `wanted` or more at a time."""
    before, read = min(before or (selection.until, ""), (selection.until, "")), _reader(engine, selection)
    while True:
        found, next_before = read(before, wanted)
        children = families.parents(engine.backend, [head for head, _ in found])
        for head, body in found:
            if head.id not in children and selection.covers(head.updated) and selection.admits(head, body):
                yield head, body
        if wanted is None or next_before is None or next_before[0] < selection.since:
            return
        before, wanted = next_before, min(4 * wanted, _MOST_AT_ONCE)


def _reader(engine: Engine, selection: Selection) -> Callable[[Place, int | None], _Page]:
    """The catalog only proposes conversations: it is always the log's own labels that decide."""
    backend, required = engine.backend, selection.required_labels

    def from_the_list(before: Place, limit: int | None) -> _Page:
        found = _listed(backend, selection.owner, before, limit)
        return found, (found[-1][0].updated, found[-1][0].id) if len(found) == limit else None

    def from_the_catalog(before: Place, limit: int | None) -> _Page:
        places = backend.catalog.labelled(
            backend.catalog.term(*min(required.items())), before, limit or LATEST
        )
        found = _listed(backend, None, before, None, [id for _, id in places])
        return found, places[-1] if len(places) == limit else None

    if required and selection.owner is None and backend.catalog.exists and not cataloguing.catch_up(engine):
        return from_the_catalog
    return from_the_list


def _listed(
    backend: Backend, owner: str | None, before: Place, limit: int | None, ids: list[str] | None = None
) -> list[Listed]:
    found = backend.heads(owner=owner, ids=ids, before=before, limit=limit)
    return [(head, body and backend.codec.decrypted(body)) for head, body in found]


def _named(backend: Backend, name: str, owner: str | None) -> Head:
    head = backend.head(name)
    if head is None:
        raise TurnlogError("NOT_FOUND", f"there is no conversation {name!r}; `turnlog list` shows them all")
    return owned(head, owner)
