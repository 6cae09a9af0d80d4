"""Following a host whose list is not simply the last one with more at its end. It takes one event."""

from collections.abc import Hashable, Sequence

from turnlog.commands import aligning
from turnlog.commands.aligning import Gap, Known, is_erased, is_request, is_unspoken, meaning
from turnlog.commands.batch import Batch
from turnlog.commands.queueing import is_replying
from turnlog.formats.base import Rendering, origins
from turnlog.log.derivation import is_stamped_summary, original_of, sources_of
from turnlog.log.events import CallHeader, DerivedHeader, MessageHeader, MirrorHeader, Stamp, TurnHeader
from turnlog.log.messages import Message
from turnlog.log.spans import spans_of
from turnlog.projections.fallback import less_excluded
from turnlog.projections.held import Held, held_messages, known_until
from turnlog.projections.history import history
from turnlog.projections.stored import as_message

_SUMMARY = Stamp("mirror", "summary")


class Rewrite:
    """Works out the host's list as stored messages, and then the context that follows from it."""

    def __init__(self, batch: Batch, held: list[Message], last: Held) -> None:
        state = batch.state
        self._batch, self._last, self._before = batch, last, state.messages
        self._known_until = known_until(state, held, last)
        self._sent = state.call.seq if state.call else 0
        self._held = {original_of(m): m for m in held if not self._has_arrived(m)}
        self._answered = max((m.position for m in held if m.role == "assistant"), default=0)
        self._list: list[Message] = []  # the host's, less what is new at its end
        self._gone: list[Message] = []
        self._replaced: dict[int, int] = {}
        self._rewritten: set[int] = set()
        self._stay: list[Message] = []  # they are gone from the list, and their summary may not be stored
        self._history: Known | None = None
        self.added: list[Message] = []

    def follow(self, given: Sequence[Message], rendering: Rendering) -> tuple[list[Message], list[Message]]:
        """Store the change. Gives the list as stored messages, and the new ones that are left to append."""
        known = self._with_context(list(self._held.values()), set(self._held))
        *inner, last = Known(self._batch.log, known).gaps(_unrendered(given, known, rendering))
        for gap in inner:
            self._inner_gap(gap)
        news = self._last_gap(last)
        context = self._context()
        arrived = [m for m in context if self._has_arrived(m) and m.position > self._sent]
        if arrived and arrived == context[-len(arrived) :] and self._list[-1:] != arrived[-1:]:
            while news and not is_request(news[0]):  # the reply was written without them
                context.insert(-len(arrived), self._add(news.pop(0)))
        _commit(self._batch, self._before, context, self._list, self._replaced)
        return self._list, news

    def _has_arrived(self, message: Message) -> bool:
        """Whether someone else appended this message, and the host has had no occasion to take it up."""
        header = message.header
        if type(header) is not MessageHeader or header.work or header.mirrored:
            return False
        if header.seq <= (self._last.position if header.ref and header.turn else self._known_until):
            return False
        turn = self._batch.log.record(header.turn).header if header.turn else None
        return not (isinstance(turn, TurnHeader) and header.seq <= turn.seq + turn.inputs)

    def _with_context(self, messages: list[Message], skip: set[int]) -> list[Message]:
        """These messages, with those of the context that are not in `skip`, each after its neighbour."""
        present = set(map(original_of, messages))
        after: dict[int, list[Message]] = {}
        neighbour = 0
        for message in self._before:
            if (original := original_of(message)) in present:
                neighbour = original
            elif original not in skip:
                after.setdefault(neighbour, []).append(message)
        return [*after.get(0, ()), *(m for own in messages for m in (own, *after.pop(original_of(own), ())))]

    def _missing(self, gap: Gap) -> list[Message]:
        """The host's messages in a gap, other than those that it need never have kept."""
        old = [message for message in gap.old if original_of(message) in self._held]
        return [message for message in old if not is_unspoken(message)]

    def _inner_gap(self, gap: Gap) -> None:
        old = self._missing(gap)
        versions = aligning.inner_versions(old, gap.new)
        gone = self._drop(old, versions)
        if not old:
            self._list += [message for message in gap.old if original_of(message) in self._held]
        is_late = not gone and gap.same[0].position > self._known_until
        returned = self._returned(gap.new, versions)
        for index, message in enumerate(gap.new):
            if index in versions:
                self._rewrite(versions[index], message)
            elif index in returned:
                self._list.append(returned[index])
            elif is_late and message.role != "system":
                self._add(message)
            else:
                self._summarise(gone, message)
        self._list += gap.same

    def _last_gap(self, gap: Gap) -> list[Message]:
        old, new = self._missing(gap), gap.new
        end = len(new) - (bool(new) and is_request(new[-1]))  # a person may well ask the same again
        returned = self._returned(new[:end], {}) if any(map(is_request, old)) else {}
        versions = {} if returned else aligning.last_versions(old, new, self._sent)
        gone = self._drop(old, versions)
        start = max([*versions, *returned], default=-1) + 1
        for index, message in enumerate(new[:start]):
            if index in versions:
                self._rewrite(versions[index], message)
            elif index in returned:
                self._list.append(returned[index])
            else:
                self._summarise(gone, message)
        if not any(map(is_request, gone)) and any(map(is_request, self._list)):
            # The request stays and its answer does not, so that was rejected. A cut reply is merely left out.
            taken_back = [
                m for m in gone if m.header.status == "complete" and not is_stamped_summary(m.header)
            ]
            self._replaced |= dict.fromkeys(map(original_of, taken_back), 0)
        elif gone:
            # All was dropped up to the end. What now comes before the next request stands for it.
            while start + 1 < len(new) and (new[start].role == "system" or is_request(new[start + 1])):
                self._summarise(gone, new[start])
                start += 1
        return new[start:]

    def _drop(self, old: list[Message], versions: dict[int, Message]) -> list[Message]:
        rewritten = {message.position for message in versions.values()}
        gone = [message for message in old if message.position not in rewritten]
        self._gone += gone
        return gone

    def _returned(self, new: list[Message], versions: dict[int, Message]) -> dict[int, Message]:
        """The messages, by index, that the host once dropped and now has again."""
        unknown = [index for index in range(len(new)) if index not in versions]
        if all(new[index].role == "system" for index in unknown):
            return {}
        if self._history is None:
            log = self._batch.log
            dropped = [m for m in history(log, log.head.position) if m.position not in self._held]
            self._history = Known(log, [m for m in dropped if not self._has_arrived(m)])
        found = self._history.find([new[index] for index in unknown])
        return {index: stored for index, stored in zip(unknown, found, strict=True) if stored}

    def _add(self, message: Message) -> Message:
        turn = self._batch.state.turn
        stored = self._batch.add_message(message, turn=turn.seq if turn else 0, mirrored=True)
        self._list.append(stored)
        self.added.append(stored)
        return stored

    def _rewrite(self, old: Message, new: Message) -> None:
        if is_erased(old):  # its new form may say much the same
            self._list.append(old)
            return
        original = original_of(old)
        form = self._batch.add_derived(new, sources_of([old]), original=original)
        self._list.append(form)
        self._rewritten.add(original)
        is_shortened = original < self._answered and (
            old.header.results or (old.header.calls == new.header.calls and _is_cut_from(old.text, new.text))
        )
        if old.role != "system" and not is_shortened:
            self._replaced[original] = form.position

    def _summarise(self, gone: list[Message], message: Message) -> None:
        """Store what the host wrote in place of some messages, unless it may quote redacted text."""
        if self._last.has_erased_text and any(map(is_erased, gone)):
            read = message.header
            header = DerivedHeader(role=read.role, format=read.format, tokens=read.tokens, stamp=_SUMMARY)
            header.sources = sources_of(filter(is_erased, gone))
            self._list.append(as_message(self._batch.add(header), b""))
            self._stay += gone
        else:
            self._list.append(self._batch.add_derived(message.derived_from(stamp=_SUMMARY), sources_of(gone)))

    def _context(self) -> list[Message]:
        """The host's list, with turnlog's own changes in force and with what the host has never had."""
        forms = {original_of(message): message for message in self._before}
        listed = set(map(original_of, self._list))
        compacted = {original for original in self._held if original not in forms}
        gone = set(map(original_of, self._gone)).difference(map(original_of, self._stay))
        # A summary of turnlog's goes once the host has dropped or replaced what it stands for.
        is_outdated = bool(compacted & set(self._replaced)) or bool(gone and not compacted & listed)
        context = []
        for message in self._list:
            original = original_of(message)
            if original in compacted and not is_outdated:
                continue
            if not (is_erased(message) and is_stamped_summary(message.header)):
                is_own = original in self._rewritten or original not in self._held
                context.append(message if is_own else forms.get(original, message))
        skip = set(self._held).difference(map(original_of, self._stay))
        follows_gone = False
        for message in self._before:
            if (original := original_of(message)) in self._held:
                follows_gone = original in gone
            elif isinstance(message.header, DerivedHeader) and not message.header.original:
                skip |= {original} if is_outdated else set()
            elif follows_gone and not self._has_arrived(message):
                skip.add(original)
        return self._with_context(context, skip)


def take_back(batch: Batch, call: CallHeader) -> None:
    """Record that the host has rejected this call's reply."""
    before = batch.state.messages
    if reply := {message.position: 0 for message in before if message.header.work == call.seq}:
        held = [m for m in held_messages(batch, batch.state, Held()) if m.position not in reply]
        _commit(batch, before, [m for m in before if m.position not in reply], held, reply)


def _commit(
    batch: Batch, before: list[Message], context: list[Message], held: list[Message], changes: dict[int, int]
) -> None:
    """`changes` has the position of each replaced message's new form, or 0 if it was taken back."""
    state = batch.state
    restored = {position for position, _ in state.manifest.replaced} & {m.position for m in held}
    excluded, replaced = (
        tuple(sorted(({at: new for at, new in pairs if at not in restored} | changes).items()))
        for pairs in (state.manifest.excluded, state.manifest.replaced)
    )
    targets = tuple(sorted({*changes, *restored}))
    context = less_excluded(batch, context, excluded)
    # Thinking is signed with what comes before it, so a change after the last reply leaves it valid.
    replies = [at + 1 for at, message in enumerate(context) if message.role == "assistant"]
    signed = len(before) if is_replying(state) else min(len(before), max(replies, default=0))
    keeps_prefix = [m.position for m in context[:signed]] == [m.position for m in before[:signed]]
    listed, shown = (spans_of(message.header for message in messages) for messages in (held, context))
    batch.add_manifest(
        MirrorHeader(held=None if listed == shown else listed, targets=targets),
        context,
        excluded=excluded,
        replaced=replaced,
        prefix_changed_at=state.prefix_changed_at if keeps_prefix else batch.position + 1,
    )


def _is_cut_from(old: str, new: str) -> bool:
    return old.startswith(new.rstrip(". …"))


def _unrendered(given: Sequence[Message], known: list[Message], rendering: Rendering) -> list[Message]:
    """The list, with stored messages in place of the shortened or repaired forms that turnlog handed out."""
    stored = {original_of(message): message for message in known}
    own = set(map(meaning, (message for message in known if not is_erased(message))))
    behind: dict[Hashable, list[list[Message]]] = {}
    for item in (*rendering.system, *rendering.items):
        if (not item.position or type(item.header) is DerivedHeader) and (key := meaning(item)) not in own:
            sources = [stored[at] for at in map(original_of, origins(item)) if at in stored]
            # What a repair adds beside a message, such as a missing result, stands for nothing.
            sources = [source for source in sources if item.position or source.role == item.role]
            if not (sources and all(map(is_erased, sources))):  # placeholders all read alike
                behind.setdefault(key, []).append(sources)
    if not behind:
        return list(given)
    messages: list[Message] = []
    seen: set[Hashable] = set()
    for message in given:
        # Several of the list's messages may have been made from one.
        forms = behind.get(meaning(message))
        more = [m for m in forms.pop(0) if meaning(m) not in seen] if forms else [message]
        messages += more
        seen.update(map(meaning, more))
    return messages
