"""Full-text search. No write waits for it: a search first indexes what is new in its own scope."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from heapq import nlargest
from operator import attrgetter

from msgspec import Struct

from turnlog import checks, words
from turnlog.engine.commit_loop import Engine
from turnlog.engine.selecting import admitted
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.events import MessageHeader, Record, Role
from turnlog.log.rows import Head
from turnlog.log.spans import BLOCK
from turnlog.projections.reader import Log
from turnlog.projections.records import moment
from turnlog.projections.selection import Selection
from turnlog.projections.stored import as_message
from turnlog.storage.contract import Backend
from turnlog.storage.index import Entry, Gap, Match

MAX_QUERY = 100_000  # characters
_SNIPPET = 160
_BATCH = 100_000  # terms that are indexed together; on SQLite, writers wait for that long
_GAP_COST = 100  # what a gap itself counts for in a batch, in terms


class Hit(Struct, frozen=True):
    """A message that a search found."""

    conversation: str
    message_id: str
    position: int
    role: Role
    time: datetime
    snippet: str  # plain text on one line


class _Found(Struct, frozen=True):
    match: Match
    message: tuple[int, str | int]  # the same for each copy of an imported message that has grown
    hit: Hit


_recency = attrgetter("match")


def search(engine: Engine, text: str, selection: Selection, limit: int, fresh: bool) -> list[Hit]:
    """The newest messages that hold all the words. The selection names one conversation at most. Blocks."""
    if not isinstance(text, str):
        raise InvalidOptions(f"the query is {shown(text)}, and must be text")
    if len(text) > MAX_QUERY:
        raise TurnlogError(
            "LIMIT_EXCEEDED",
            f"the query has {len(text):,} characters and the limit is {MAX_QUERY:,}; shorten it",
        )
    checks.count("limit", limit)
    backend, query = engine.backend, words.Query(text)
    owner, conversation = selection.owner, next(iter(selection.ids), None)

    @cache
    def has_labels(id: str) -> bool:
        return not selection.labels or admitted(backend, selection, backend.head(id) or Head(id))

    def is_selected(match: Match) -> bool:
        return selection.covers(match.time) and has_labels(match.id)

    if conversation is not None:
        engine.log(conversation, owner)  # refuses another owner's
    if not query.terms:
        return []
    # Gaps are listed first, so what another process indexes meanwhile is in a gap or in the index.
    gaps = backend.index.gaps(owner, conversation) if fresh else []
    found: list[_Found] = []
    if engine.readonly:
        scanned = _scan(backend, [gap for gap in gaps if has_labels(gap.id)], query)
        found = nlargest(limit, (one for one in scanned if is_selected(one.match)), key=_recency)
    else:
        _index(backend, gaps)
    found += _look_up(backend, query, owner, conversation, limit, is_selected)
    backend.check_key()
    latest = {one.message: one for one in sorted(found, key=_recency)}
    return [one.hit for one in nlargest(limit, latest.values(), key=_recency)]


def reset(engine: Engine) -> None:
    """Build the index again from the logs. Blocks."""
    engine.check_writable()
    backend = engine.backend
    backend.index.clear()
    _index(backend, backend.index.gaps(None, None))


def _index(backend: Backend, gaps: list[Gap]) -> None:
    batch: list[tuple[Gap, list[Entry]]] = []
    size = 0

    def store() -> None:
        backend.check_key()  # or else words that were read before the store had one would be left in it
        backend.index.fill(batch)

    for gap, messages in _blocks(backend, gaps):
        worded = [(header, terms) for header, text in messages if (terms := words.terms(text))]
        entries = [Entry(h.seq, h.time, backend.codec.index_terms(terms)) for h, terms in worded]
        batch.append((gap, entries))
        size += _GAP_COST + sum(len(entry.terms) for entry in entries)
        if size >= _BATCH:
            store()
            batch, size = [], 0
    if batch:
        store()


def _scan(backend: Backend, gaps: list[Gap], query: words.Query) -> Iterator[_Found]:
    for gap in gaps:
        found = (
            _found(Match(header.time, gap.id, header.seq, gap.key), header, text, query)
            for _, messages in _blocks(backend, [gap])
            for header, text in messages
            if query.matches(text)
        )
        yield from {one.message: one for one in found}.values()


def _look_up(
    backend: Backend,
    query: words.Query,
    owner: str | None,
    conversation: str | None,
    limit: int,
    is_selected: Callable[[Match], bool],
) -> Iterator[_Found]:
    """The index gives candidates. Each is read from the log, to see whether it really matches."""
    seen: set[Match] = set()
    messages = set()
    asked = limit
    while True:
        matches = backend.index.find(backend.codec.index_terms(query.terms), owner, conversation, asked)
        for match in [match for match in matches if match not in seen and is_selected(match)]:
            seen.add(match)
            for header, text in _read(backend, Gap(match.id, match.key, match.position - 1, match.position)):
                if query.matches(text):
                    yield (found := _found(match, header, text, query))
                    messages.add(found.message)
            if len(messages) == limit:
                return
        if len(matches) < asked:
            return
        asked *= 8


def _found(match: Match, header: MessageHeader, text: str, query: words.Query) -> _Found:
    snippet = query.excerpt(text, _SNIPPET)
    hit = Hit(match.id, header.id, header.seq, header.role, moment(header.time), snippet)
    return _Found(match, (match.key, header.ref or header.seq), hit)


def _blocks(backend: Backend, gaps: list[Gap]) -> Iterator[tuple[Gap, list[tuple[MessageHeader, str]]]]:
    for gap in gaps:
        for after in range(gap.after, gap.last, BLOCK):
            block = Gap(gap.id, gap.key, after, min(after + BLOCK, gap.last))
            yield block, _read(backend, block)


def _read(backend: Backend, gap: Gap) -> list[tuple[MessageHeader, str]]:
    """The original messages among some events, with their text.

    What is erased or damaged is left out, so that one bad row cannot stop every search; `verify` names it.
    """
    log = Log(backend, Head(gap.id, gap.key, position=gap.last)).without_files()
    try:
        return _texts(log.records(gap.after))
    except Exception as error:  # a changed body can fail in any way; what is not damage fails again below
        if isinstance(error, TurnlogError) and error.code == "STORAGE_FAILED":
            raise
    events = log.checked(gap.after + 1, gap.last)
    return _texts(Record(e.header, e.row.body or b"") for e in events if e.header and not e.fault)


def _texts(records: Iterable[Record]) -> list[tuple[MessageHeader, str]]:
    return [
        (record.header, words.searched_text(as_message(record.header, record.body)))
        for record in records
        if type(record.header) is MessageHeader and record.body
    ]
