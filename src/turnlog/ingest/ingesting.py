"""Storing a conversation that happened elsewhere, and later only what has been added to it.

The entries are a walk through a tree, and so is the log. A cursor follows the entries through the log, and
where the log has no next step, one is written. A message that has grown since it was stored is written anew
on a branch, with copies of what followed it, so the result reads as a single import of the whole would.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from turnlog import checks, tokens, values
from turnlog.commands.batch import Batch
from turnlog.commands.rewinding import go_back
from turnlog.commands.settling import close_open_turn
from turnlog.engine import families
from turnlog.engine.handle import Handle
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.ingest.context_spans import ContextSpans
from turnlog.ingest.entries import (
    Entry,
    ImportedBranch,
    ImportedCompaction,
    ImportedDetails,
    ImportedMessage,
    ImportedParent,
    Ingested,
    check_types,
)
from turnlog.ingest.linking import link_family
from turnlog.ingest.message_tree import MessageTree, Node
from turnlog.log.events import (
    CompactionHeader,
    Details,
    ExcludeHeader,
    Failure,
    Manifest,
    Outcome,
    RewindHeader,
    Stamp,
    UpdateHeader,
)
from turnlog.log.messages import Message
from turnlog.projections.records import microseconds
from turnlog.projections.state import columns, restore
from turnlog.projections.stored import stored_body, stored_messages

__all__ = ["Entry", "Ingested", "ingest"]

_COMMIT_BYTES = 4 * 1024 * 1024
_COMMIT_SPANS = _COMMIT_BYTES // 12
_WITHHELD = Failure("REDACTED", "its summary was not imported, as it may quote what has been redacted")


class _Place(Struct):
    """How far an import has come. A commit that is decided again starts from a copy of it."""

    result: Ingested
    cursor: str | None = None  # the ref of the entry that the next one follows
    time: int = 0
    branched: int = 0  # the time of a branch that nothing has followed yet
    taken: int = 0  # entries of the chunk in hand
    began: bool = False


def ingest(chat: Handle, entries: Iterable[Entry]) -> Ingested:
    """Blocks. It commits a few megabytes at a time, and running it again finishes one that was cut short."""
    place, tree = _Place(Ingested()), None

    def decide(batch: Batch) -> "_Commit":
        nonlocal tree
        _check_owner(batch, chat.owner)
        current = tree if tree and batch.position == place.result.position else MessageTree(batch.log)
        tree = None  # deciding changes it, so it is good again only once the commit is made
        commit = _Commit(batch, current, replace(place, result=replace(place.result)))
        commit.take(chunk)
        return commit

    for chunk in _chunks(entries):
        place.taken = 0
        while place.taken < len(chunk):
            commit = chat.write_unbatched(decide)
            place, tree = commit.place, commit.tree
    link_family(chat)
    return place.result


def _check_owner(batch: Batch, owner: str | None) -> None:
    """A handle with no owner opens any conversation, but what it imports is nobody's and joins nobody's."""
    head = batch.log.head
    if owner is None and head.owner is not None:
        raise TurnlogError(
            "WRONG_OWNER",
            f"conversation {head.id!r} has an owner; name that owner, or import under another id",
        )


def _chunks(entries: Iterable[Entry]) -> Iterator[list[Entry | None]]:
    """The entries, checked, and then `None` for their end."""
    if not isinstance(entries, Iterable):
        raise InvalidOptions(f"entries is {shown(entries)}, and must be a list or another iterable")
    chunk: list[Entry | None] = []
    refs: set[str] = set()
    size = 0
    for entry in entries:
        _check(entry, refs)
        chunk.append(entry)
        size += 1000 + (len(entry.message.wire) if isinstance(entry, ImportedMessage) else 0)
        if size > _COMMIT_BYTES:
            yield chunk
            chunk, size = [], 0
    yield [*chunk, None]


def _check(entry: object, refs: set[str]) -> None:
    check_types(entry)
    if isinstance(entry, ImportedParent):
        checks.name("the parent's id", entry.conversation)
        if refs:
            raise InvalidOptions("an ImportedParent follows a message; make it the first entry")
    if isinstance(entry, ImportedMessage | ImportedCompaction):
        if checks.name("an entry's ref", entry.ref) in refs:
            raise InvalidOptions(f"the ref {shown(entry.ref)} is used twice; give each entry its own")
        refs.add(entry.ref)


class _Commit:
    """Turns entries into the events of one batch."""

    def __init__(self, batch: Batch, tree: MessageTree, place: _Place) -> None:
        self.batch, self.tree, self.place, self.result = batch, tree, place, place.result
        self._written = False
        self._unloaded: Manifest | None = None
        self._spans = 0  # in the manifests so far

    def take(self, chunk: list[Entry | None]) -> None:
        """Take entries until one needs those before it committed."""
        start = self.batch.position
        while self.place.taken < len(chunk) and self._spans < _COMMIT_SPANS:
            entry = chunk[self.place.taken]
            if time := getattr(entry, "time", None):
                self.place.time = microseconds(time)
            if not self._take(entry):
                break
            self.place.taken += 1
        self._load()
        self.result.events += self.batch.position - start
        self.result.position = self.batch.position

    def _take(self, entry: Entry | None) -> bool:
        place = self.place
        if entry is None:  # an older copy of the source, which brings nothing, must not move the live branch
            is_news = self.result.messages or self.result.compactions or place.branched > self.tree.moved
            return not is_news or self._go_to_cursor(None)
        if isinstance(entry, ImportedDetails):
            self._describe(entry)
            return True
        if isinstance(entry, ImportedParent):
            origin = self.batch.origin  # only a conversation that is new has one
            if origin and origin.conversation not in families.ancestry(
                self.batch.log.backend, entry.conversation
            ):
                self.batch.origin = replace(origin, parent=entry.conversation)
            return True
        if isinstance(entry, ImportedBranch):
            self._node(entry.to)
            place.cursor, place.branched = entry.to, place.time if entry.time else 0
            return True
        known = self.tree.latest.get(entry.ref)
        if not (known or place.began) and len(self.tree.nodes) > 1:
            raise self._conflict(f"does not hold {entry.ref!r}, which the import begins with")
        grown = known and isinstance(entry, ImportedMessage) and self._has_grown(entry, known)
        if known and not grown and known.position > self._node(place.cursor).position:
            self.result.known += 1
        elif not self._go_to_cursor(entry):
            return False
        elif isinstance(entry, ImportedMessage):
            self._add_message(entry, known)
        else:
            self._compact(entry)
            self.tree.keep(ContextSpans.of(self.batch.state))
        place.cursor, place.branched, place.began = entry.ref, 0, True
        return True

    def _node(self, ref: str | None) -> Node:
        node = self.tree.nodes[0] if ref is None else self.tree.latest.get(ref)
        if node is None:
            raise TurnlogError(
                "NOT_FOUND",
                f"conversation {self.batch.log.head.id!r} has no entry {shown(ref)}; name an earlier one",
            )
        return node

    def _has_grown(self, entry: ImportedMessage, known: Node) -> bool:
        """Whether this is more than what is stored under its ref. Raises if it is something else."""
        message = entry.message
        same = known.role == message.role
        if same and known.erased:
            if entry.growing or known.tokens == message.header.tokens:
                return False
        elif same:
            gained = entry.growing and entry.usage is not None and not known.counted
            gained |= entry.status != "complete" and known.complete
            if known.fingerprint == hash(stored_body(message)):
                return gained
            [stored] = stored_messages(self.batch.log, [known.position])
            if stored.body == message.body:
                return gained
            if entry.growing:
                return len(message.wire) > len(stored.wire)
        raise self._conflict(f"holds another message as {entry.ref!r}")

    def _conflict(self, why: str) -> TurnlogError:
        return TurnlogError(
            "CONVERSATION_EXISTS",
            f"conversation {self.batch.log.head.id!r} exists and {why}; import under another id",
        )

    def _go_to_cursor(self, entry: ImportedMessage | ImportedCompaction | None) -> bool:
        """Make the cursor the end of the live branch, ready for `entry`."""
        batch, tree = self.batch, self.tree
        node = self._node(self.place.cursor)
        to = node.position
        if to != tree.tip and self._written and not node.context:
            return False  # this rewind reads the log, so it opens a commit
        if not self._written and (entry or to != tree.tip):
            close_open_turn(batch)
            self._written = True
        if to == tree.tip:
            return True
        others = tree.versions(to, entry.ref if entry else None)
        opens = not isinstance(entry, ImportedMessage) or entry.message.role in ("user", "system")
        abandoned = tuple(map(tree.after_instructions, others)) if opens else ()
        header = RewindHeader(to=to, abandoned=abandoned, time=self.place.time)
        explicit = [pair for pair in batch.state.manifest.siblings if pair[0] not in tree.nodes]
        siblings = sorted(dict.fromkeys(explicit + tree.siblings(to, [] if opens else others)))
        if context := node.context:
            # Thinking that follows a placeholder was signed against the text that stood there.
            prefix_changed_at = batch.position + 1 if node.follows_erased else context.prefix_changed_at
            context = replace(context, prefix_changed_at=prefix_changed_at)
            self._restate(header, context, siblings=tuple(siblings))
        else:
            go_back(batch, header, siblings)
        tree.add(header, b"")
        tree.keep(context or ContextSpans.of(batch.state))
        self.result.branches += bool(others)
        return True

    def _restate(
        self, header: RewindHeader | ExcludeHeader, context: ContextSpans, **changes: object
    ) -> None:
        """Add an event that states this context. The batch's state lacks its messages until `_load`."""
        changes |= {
            "spans": context.spans(),
            "prefix_changed_at": context.prefix_changed_at,
            "dropped": context.dropped,
        }
        self._unloaded = manifest = self.batch.add_manifest(header, [], b"", **changes).manifest
        assert manifest is not None
        self._spans += len(manifest.spans) + len(manifest.excluded) + len(manifest.siblings)

    def _load(self) -> None:
        batch = self.batch
        if self._unloaded:
            checkpoint, *later = batch.read((batch.state.manifest_position, batch.position))
            state = restore(batch, checkpoint, self._unloaded)
            state.fold(*columns(later))
            batch.resume_from(state)
            self._unloaded = None

    def _add_message(self, entry: ImportedMessage, earlier: Node | None) -> None:
        batch, message = self.batch, entry.message
        context = self.tree.context or ContextSpans.of(batch.state)
        if earlier and earlier.erased:
            message = Message(message.header, b"")
        stored = batch.add_message(
            message, ref=entry.ref, time=self.place.time, usage=entry.usage, status=entry.status
        )
        self.tree.add(stored.header, stored_body(stored))
        self.result.messages += 1
        if not entry.sent or (earlier and earlier.position in dict(batch.state.manifest.excluded)):
            excluded = (*batch.state.manifest.excluded, (stored.position, 0))
            self._restate(
                ExcludeHeader(target=stored.position, time=self.place.time), context, excluded=excluded
            )
        else:
            context = context.extended(stored.header)
        self.tree.keep(context)

    def _compact(self, entry: ImportedCompaction) -> None:
        self._load()
        batch, state = self.batch, self.batch.state
        before = state.messages
        header = CompactionHeader(ref=entry.ref, time=self.place.time, trigger=entry.trigger)
        header.tokens_before = entry.tokens_before or state.usage().total
        if self.tree.summary_erased or self.tree.nodes[self.tree.tip].follows_erased:
            header.status = "error"
            body = values.encode(Outcome(error=_WITHHELD))
            self.tree.add(batch.add(header, body), body)
            self.result.withheld += 1
            return
        sources = self.tree.summarised()
        by_position = {message.position: message for message in before}
        by_body: dict[bytes, list[Message]] = {}
        for message in reversed(before):
            by_body.setdefault(message.wire, []).append(message)
        first = batch.position + 1
        after = []
        for item in entry.context:
            if isinstance(item, str):
                kept = by_position.get(self._node(item).position)
                after += [kept] if kept else []
            elif same := by_body.get(item.wire):
                after.append(same.pop())
            else:
                stamped = item.derived_from(stamp=item.stamp or Stamp(entry.ref, "summary"))
                after.append(batch.add_derived(stamped, sources, time=self.place.time))
        header.strategy, header.tokens_after = "imported", tokens.estimate_messages(after)
        if (report := self.tree.first_report) and state.reported_usage and not state.call:
            header.tokens_after = tokens.interpolated(header.tokens_after, report, state.reported_usage[::2])
        header.sources = (*sources, (first, batch.position)) if first <= batch.position else sources
        body = values.encode(Outcome(summary=values.whole(entry.summary))) if entry.summary else b""
        self.tree.add(batch.add_manifest(header, after, body), body)
        self.result.compactions += 1

    def _describe(self, entry: ImportedDetails) -> None:
        tree, now = self.tree, self.tree.details
        title, data = values.freeze([entry.title, entry.data], "the title and data")[1]
        wanted = Details(
            now.title if title is None or title in tree.titles else title,
            data if not tree.titles else now.data,
            now.labels,
        )
        if wanted != now and not tree.details_erased:
            body = values.encode(wanted)
            tree.add(self.batch.add(UpdateHeader(time=self.place.time), body), body)
