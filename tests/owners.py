"""Everything that one owner can do, with arguments drawn from all that anyone has used.

Owners draw on the same few conversation ids, refs, keys and phrases, and know each other's event ids. Only an
owner's name and secret word are theirs alone. Each operation gives all that it showed its caller.
"""

import json
from contextlib import ExitStack
from datetime import timedelta

from tests.scripted import asks, assistant, chunk, exchange, summarising, user
from turnlog import Message, recall, viewer
from turnlog.importers import ImportedDetails, ImportedMessage, ImportedParent, import_files

IDS = tuple(f"chat-{n}" for n in range(7))
COMMON = "a phrase that everyone writes"
OPERATIONS = []


def operation(function):
    OPERATIONS.append(function)
    return function


class Parent:
    def __init__(self, name, secret, world):
        self.name, self.secret, self.world, self.rng = name, secret, world, world.rng
        self.exports = []
        self.open_turns = []  # each outlives its step, and perhaps its conversation

    @property
    def store(self):
        """Any worker's, since each has a cache of its own."""
        return self.rng.choice(self.world.stores)

    def any_id(self):
        return self.rng.choice(IDS)

    def new_id(self):
        """Mostly a free one. Few ids go round, so an owner makes room by erasing their oldest."""
        taken = [id for id in IDS if self.world.auditor.conversation(id).position()]
        free = [id for id in IDS if id not in taken]
        if len(free) < 2:
            for oldest in self.store.conversations(owner=self.name)[1:][-1:]:
                free += self.store.erase(conversation=oldest.id, owner=self.name)
        return self.rng.choice(free) if free and self.rng.random() < 0.7 else self.any_id()

    def chat(self):
        """Mostly one of their own, so that histories grow."""
        mine = self.world.ids_of(self.name)
        id = self.rng.choice(mine) if mine and self.rng.random() < 0.7 else self.any_id()
        return self.store.conversation(id, owner=self.name)

    def event(self, chat, kind):
        """An event's id: mostly of this conversation, whoever owns it."""
        found = self.world.event_ids(chat.id if self.rng.random() < 0.85 else self.any_id(), kind)
        return self.rng.choice(found or ["1-none"])

    def text(self):
        return self.rng.choice([COMMON, f"{COMMON} and {self.secret}"])

    def key(self):
        return self.rng.choice([None, None, "k1", "k2"])

    def words(self):
        return self.rng.choice(["phrase", *(owner.secret for owner in self.world.owners)])

    def file(self):
        """Files of one name, which all begin alike."""
        path = self.world.folder / f"{self.any_id()}.json"
        messages = [user(COMMON), assistant(COMMON), user(self.secret)]
        path.write_text(json.dumps(messages[: self.rng.randint(1, 3)]))
        return path


# Writing


@operation
def append(me):
    return me.chat().append([user(me.text()), assistant(me.text())], key=me.key())


@operation
def turn(me):
    chat = me.chat()
    replace = me.event(chat, "turn") if me.rng.random() < 0.3 else None
    return exchange(chat, me.text(), me.text(), key=me.key(), replace=replace, timeout=0)[1].request


@operation
def pause_and_resume(me):
    chat = me.chat()
    with chat.turn(me.text(), timeout=0) as paused:
        with paused.call(model="m") as call:
            call.complete(asks("t1", note=me.text()))
        paused.pause()
    with me.store.conversation(chat.id, owner=me.name).resume(paused.id) as resumed:
        [wanted] = resumed.pending()
        with resumed.tool(wanted) as tool:
            tool.complete(me.text())
    return wanted


@operation
def begin_a_reply(me):
    with ExitStack() as blocks:
        call = blocks.enter_context(
            blocks.enter_context(me.chat().turn(me.text(), timeout=0)).call(model="m")
        )
        call.feed(chunk(me.secret))
        me.open_turns.append((blocks.pop_all(), call))
    return call.request


@operation
def end_a_reply(me):
    while me.open_turns:
        blocks, call = me.open_turns.pop()
        with blocks:
            call.feed(chunk(me.secret, "stop"))


@operation
def enqueue(me):
    return me.chat().enqueue(me.text(), key=me.key())


@operation
def side_call(me):
    with me.chat().call(purpose="title", model="m") as call:
        call.complete(assistant(me.text()))
    return call.request


@operation
def cancel(me):
    chat = me.chat()
    return chat.cancel(me.event(chat, "turn"))


@operation
def record(me):
    return me.chat().record({"model": "m", "messages": [user(me.text())]})


@operation
def update(me):
    return me.chat().update(title=me.text(), data={"note": me.text()})


@operation
def compact(me):
    chat = me.chat()
    chat.set_compaction(summarising(me.text()))
    return chat.compact_if_due(), chat.compact()


@operation
def edit(me):
    chat = me.chat()
    return me.rng.choice([chat.rewind, chat.exclude, chat.pin])(me.event(chat, "message"))


@operation
def pop(me):
    return [message.text for message in [me.chat().pop()] if message]


@operation
def fork(me):
    return me.chat().fork(me.new_id()).info()


@operation
def share(me):
    """A copy for a third owner has what was shown, and not the name of the first."""
    shared = me.chat().fork(me.new_id(), owner="guest")
    try:
        assert me.name not in repr(list(me.store.export(shared.id)))
        return [message.text for message in shared.history()]
    finally:
        me.store.erase(conversation=shared.id, owner="guest")


@operation
def delegate(me):
    with me.chat().turn(me.text(), timeout=0) as turn:
        child = turn.conversation("helper")
        exchange(child, me.text(), me.text())
    return child.info()


@operation
def annotate(me):
    chat = me.chat()
    return chat.annotate(me.event(chat, "message"), comment=me.text())


@operation
def rebuild(me):
    rebuilt = me.chat().rebuild(None, into=me.rng.choice([None, me.new_id()]))
    return [one.context.render() for one in (rebuilt, *rebuilt.calls)]


@operation
def ingest(me):
    entries = [ImportedMessage(f"ref{n}", Message.user(me.text())) for n in range(me.rng.randint(1, 3))]
    chat = me.store.conversation(me.new_id(), owner=me.name)
    parent = [ImportedParent(me.any_id())] if me.rng.random() < 0.2 else []  # perhaps someone else's
    chat.ingest([*parent, *entries, ImportedDetails(me.text())])
    return chat


@operation
def import_a_file(me):
    return import_files(me.store, me.file(), owner=me.name)


@operation
def restore(me):
    """An export of theirs, or one of someone else's that they came by."""
    exports = me.exports + [export for owner in me.world.owners for export in owner.exports[-1:]]
    return exports and me.store.restore(me.rng.choice(exports), owner=me.name)


# Erasing


@operation
def redact(me):
    chat = me.chat()
    return chat.redact(me.event(chat, me.rng.choice(["message", "message", "turn", "call", "tool"])))


@operation
def erase(me):
    which = me.rng.choices([{"conversation": me.chat().id}, {"older_than": timedelta(0)}, {}], [10, 1, 1])[0]
    return me.store.erase(owner=me.name, **which)


@operation
def keep_only_a_fork(me):
    """The fork still names its parent, whose id anyone may now take."""
    chat = ingest(me)
    chat.fork(me.new_id())
    return me.store.erase(conversation=chat.id, owner=me.name)


@operation
def ingest_and_redact(me):
    chat = ingest(me)
    return chat.redact(chat.history()[0].header.id)


# Reading


@operation
def export(me):
    blocks = list(me.store.export(*me.rng.sample(IDS, me.rng.randint(0, 1)), owner=me.name))
    if not me.open_turns:  # restored, such a turn would be settled in the background, during another's step
        me.exports.append(blocks)
    return blocks


@operation
def export_calls(me):
    return list(me.store.export_calls(*me.rng.sample(IDS, me.rng.randint(0, 1)), owner=me.name))


@operation
def verify(me):
    return me.store.verify(*me.rng.sample(IDS, me.rng.randint(0, 1)), owner=me.name)


@operation
def conversations(me):
    cursors = [info.cursor for info in me.world.listed.values()]
    return me.store.conversations(owner=me.name, after=me.rng.choice([None, me.any_id(), *cursors[:1]]))


@operation
def search(me):
    chat, words = me.chat(), me.words()
    hits = me.store.search(words, owner=me.name) if me.rng.random() < 0.5 else chat.search(words)
    assert {hit.conversation for hit in hits} <= {*me.world.ids_of(me.name)}
    return hits


@operation
def read(me):
    chat = me.chat()
    return me.rng.choice(
        [
            lambda: (chat.position(), chat.key_position("k1"), chat.stats(), chat.calls()),
            lambda: (chat.info(), chat.children()),
            lambda: chat.context().render(),
            lambda: [message.text for message in chat.history()],
            lambda: [event.wire for event in chat.events()],
            lambda: chat.transcript(),
            lambda: list(chat.follow(timeout=0)),
            lambda: recall.run(chat, {"query": me.words()}),
            lambda: viewer.render(chat),
        ]
    )()


@operation
def audit(me):
    chat = me.chat()
    call = me.event(chat, "call")
    return me.rng.choice([chat.replay, chat.explain, lambda call: chat.diff(call, 1)])(call)
