"""Random use of the whole API, checked after every step against a naive model made of lists.

Two stores are open on one target, one blocking and one asynchronous, and each step uses either, so each
keeps meeting a log that the other has moved. In tests/faults/races.py they work at the same time.
"""

import copy
import random
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from inspect import isawaitable

from anyio.from_thread import start_blocking_portal

from tests.faults.support import noting
from tests.scripted import asks, assistant, chunk, refused, user
from turnlog import AsyncStore, Compacted, Compaction, Message, Stamp, Store, TurnlogError


class Boom(Exception):
    pass


class Bridged:
    """An object of the asynchronous API, used from blocking code."""

    def __init__(self, portal, inner):
        self.portal, self.inner = portal, inner

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        if not callable(found):
            return found

        async def run(*args, **kwargs):
            value = found(*args, **kwargs)
            value = await value if isawaitable(value) else value
            return Bridged(self.portal, value) if type(value).__name__.startswith("Async") else value

        return lambda *args, **kwargs: self.portal.call(lambda: run(*args, **kwargs))

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *exception):
        return self.__getattr__("__aexit__")(*exception)


@dataclass(eq=False)
class Item:
    id: str
    text: str
    sources: frozenset = frozenset()  # of a summary: its own words, and the items it was made from
    plain: bool = True  # neither a tool call nor a result


@dataclass
class Snapshot:
    context: list = field(default_factory=list)
    history: list = field(default_factory=list)
    turns: list = field(default_factory=list)  # (id, status, the position before it, its request)
    compactions: list = field(default_factory=list)  # (position, the context it made, the history's length)

    def copy(self):
        return Snapshot(list(self.context), list(self.history), list(self.turns), list(self.compactions))

    def holds(self, turn_id):
        return turn_id in [id for id, *_ in self.turns] + [item.id for item in self.history]


class Machine:
    def __init__(self, stores, seed, counts):
        self.stores = stores
        self.random = random.Random(seed)
        self.name = f"model-{seed}"
        self.at = [Snapshot()]  # by position
        self.rests = [0]  # positions at which no work was running
        self.excluded = {}  # for an item, the position of its exclusion
        self.pinned, self.redacted = set(), set()
        self.requests = {}
        self.written = []  # every message and summary, on any branch
        self.names = defaultdict(dict)  # for each kind of id: the items that redacting one erases
        self.appended, self.enqueued = [], []  # texts that wait for the reply, and for the next call
        self.delivered = []  # texts that left the queue before their turn ended
        self.words = 0
        self.labels, self.failed_turns = {}, []
        self.copied = set()  # the ids of the events that a fork began with
        self.cursor, self.mirror = None, {}
        self.annotations = {}  # by the id of a message
        self.children = {}  # by id: its task, and the result of the tool that ran it
        self.counts = counts  # of the whole run, to show that it had the rarer steps

    @property
    def now(self):
        return self.at[-1]

    def chat(self):
        return self.random.choice(self.stores).conversation(self.name)

    def word(self):
        self.words += 1
        return f"<{self.name}:{self.words}>"

    def saw(self, *texts, restated=None, plain=True):
        """Take in the events of one operation: the messages that it should have stored, and a new state."""
        texts, restated = list(texts), list(restated or ())
        for event in self.chat().events(len(self.at) - 1):
            now = self.now.copy()
            if event.kind == "message":
                item = Item(event.id, texts.pop(0), plain=plain)
                now.context.append(item)
                now.history.append(item)
                self.written.append(item)
                self.names["message"][item.id] = [item]
                if plain:
                    self.names["part"][f"{item.id}.0"] = [item]
                if event.header.ref:
                    self.names["queued"][event.header.ref] = [item]
            elif getattr(event.header, "manifest", None):
                now = restated.pop(0)(now)
                if event.kind == "compaction":
                    self.names["compaction"][event.id] = self.written[-1:]
                    [summary] = [m for m in self.chat().context(len(self.at)).messages if m.stamp]
                    self.names["summary"][summary.id] = self.written[-1:]
            self.at.append(now)
        assert not texts and not restated

    def cleaned(self, then, at):
        """What exclusions and redactions leave of the context that stood at a position."""
        choices = [(at, then.context, len(then.history)), *reversed(then.compactions), (0, [], 0)]
        for made, context, length in choices:
            gone = {item for item, since in self.excluded.items() if since > made and item not in context}
            if not any(item.sources & (self.redacted | gone) for item in context):
                return [item for item in context + then.history[length:] if item not in self.excluded]

    def last_left(self, turn_id, before):
        """The last position at which a turn was on the live branch."""
        return next(position for position in range(before, 0, -1) if self.at[position].holds(turn_id))

    def label(self, item):
        return item.id, "[redacted]" if {item, *item.sources} & self.redacted else item.text

    def check_context(self, model, position=None):
        found = [(m.id if not m.stamp else "", m.text) for m in self.chat().context(position).messages]
        assert found == [self.label(item) for item in model.context]

    def check(self, position=None):
        chat, model = self.chat(), self.now if position is None else self.at[position]
        self.check_context(model, position)
        assert [(m.id, m.text) for m in chat.history(position)] == [self.label(i) for i in model.history]
        if position is None or position in self.rests:
            turns = chat.transcript(position).turns
            ids = [id for turn in turns for part in turn.parts for id in (part.message_id, part.result_id)]
            assert {item.id for item in model.history} == set(ids) - {None}
            if position is None:
                self.check_notes(turns)
            statuses = {turn.id: turn.status for turn in turns}
            assert all(statuses[id] == status for id, status, *_ in model.turns)
            at = len(self.at) - 1 if position is None else position
            for other in (other for turn in turns for other in turn.alternatives):
                assert other.end == self.last_left(other.id, at)

    def check_notes(self, turns):
        gone = {item.id for item in self.redacted}
        for part in (part for turn in turns for part in turn.parts if part.kind == "text"):
            assert part.annotations == (
                {} if part.message_id in gone else self.annotations.get(part.message_id, {})
            )
        links = {part.result_id: part.conversation for turn in turns for part in turn.parts}
        for id, (task, asked, result) in self.children.items():
            assert links.get(result.id, id) == id
            child = self.stores[0].conversation(id)
            assert child.history()[0].text == ("[redacted]" if {asked, result} & self.redacted else task)
            assert child.info().labels == self.labels

    def step(self):
        steps = (
            [self.append] * 2
            + [self.turn] * 6
            + [self.compact] * 2
            + [self.replace, self.switch, self.redact] * 2
        )
        self.random.choice(
            [*steps, self.rewind, self.exclude, self.pin, self.seldom, self.relabel, self.annotate]
        )()
        self.rests.append(len(self.at) - 1)
        assert self.chat().position() == self.rests[-1]
        self.check()
        self.check(self.random.randrange(len(self.at)))
        if len(self.at) % 3 == 0:
            self.check_reports()

    def check_reports(self):
        """The catalog is brought up to date by either store, a few steps at a time."""
        store = self.random.choice(self.stores)
        words = {"labels": {"tenant": None, **self.labels}}

        def own(found):
            return [item for item in found if item.conversation == self.name]

        calls = [(c.id, c.status) for c in self.chat().calls() if c.id not in self.copied]
        assert sorted((c.id, c.status) for c in own(store.calls(**words))) == sorted(calls)
        spent = {row.group["conversation"]: row.calls for row in store.usage(["conversation"], **words)}
        assert spent.get(self.name, 0) == len(calls)
        assert [f.id for f in own(store.failures(kind="turn", **words))] == self.failed_turns[::-1]
        assert (self.name in [info.id for info in store.conversations(**words)]) == (len(self.at) > 1)
        assert own(store.calls(labels={"tenant": None if self.labels else "one"})) == []
        for change in self.stores[0].changes(self.cursor, timeout=0):
            self.cursor, self.mirror[change.conversation] = change.cursor, change.position
        assert self.mirror.get(self.name, 0) == len(self.at) - 1

    def finish(self):
        for position in range(len(self.at)):
            self.check(position)
        for id, (request, context) in self.requests.items():
            self.check_replay(id, request, context)
        chat, pages, before = self.chat(), [], None
        while (page := chat.transcript(limit=2, before=before)).turns:
            pages[:0], before = page.turns, page.turns[0].id
        assert pages == chat.transcript().turns
        self.check_reports()
        assert self.stores[0].verify(self.name).problems == []

    def check_replay(self, id, request, context):
        try:
            assert self.chat().replay(id) == request
            assert not any(item.text and item.text in str(request) for item in self.redacted)
        except TurnlogError as error:
            assert error.code == "REDACTED"
            assert self.redacted and (
                context is None or any({i, *i.sources} & self.redacted for i in context)
            )

    # Steps

    def append(self):
        chat, question, answer, key = self.chat(), self.word(), self.word(), self.word()
        position = chat.append([user(question), assistant(answer)], key=key, expected=len(self.at) - 1)
        self.saw(question, answer)
        assert self.chat().append([user(question), assistant(answer)], key=key) == position
        with refused("POSITION_CONFLICT"):
            self.chat().append(user("late"), expected=position - 1)

    def compactor(self, held):
        """A configuration, and what the model expects of it; `None` if it fails or has nothing to do."""
        text, fails, keep = self.word(), self.random.random() < 0.3, self.random.random() < 0.5

        def compact(state, ctx):
            if fails:
                raise Boom
            last = state.messages[-1]
            tail = [last] if keep and last.role != "tool" and not last.stamp else []
            return Compacted([Message.user(text, stamp=Stamp(ctx.id, "summary")), *tail])

        def apply(now):
            kept = [item for item in now.context if item in self.pinned or item in held]
            given = [item for item in now.context if item not in kept]
            tail = [item for item in given[-1:] if keep and item.plain and item.id]
            sources = frozenset(s for item in given for s in (item, *item.sources)) - self.redacted
            self.written.append(words := Item("", text))
            now.context = [
                Item("", text, sources | {words}),
                *(i for i in now.context if i in kept or i in tail),
            ]
            now.compactions.append((len(self.at), list(now.context), len(now.history)))
            return now

        idle = all(item in self.pinned or item in held for item in self.now.context)
        return Compaction(compact, triggers={"before_turn"}), None if fails or idle else apply

    def compact(self):
        chat = self.chat()
        config, apply = self.compactor(held=())
        chat.set_compaction(config)
        with suppress(Boom):
            assert chat.compact() == bool(apply)
        self.saw(restated=[apply] if apply else [])

    def turn(self, replaced=None):
        chat, question = self.chat(), self.word()
        before, restated, reused, earlier = len(self.at) - 1, [], [], len(self.written)
        if replaced:
            restated.append(lambda now: self.rewound(replaced[2]))
            if self.random.random() < 0.5:
                question, reused = None, replaced[3]
                restated.append(lambda now: self.reusing(now, reused))
        ending = self.random.choice(["answer"] * 4 + ["raise", "cut", "cancel", "interrupt"])
        entering = chat.turn(question, replace=replaced[0] if replaced else None)
        with suppress(Boom, KeyboardInterrupt), ExitStack() as stack:
            turn = stack.enter_context(entering)
            self.saw(*[question] if question else [], restated=restated)
            request = reused or self.now.history[-1:]
            self.maybe_compact(chat, turn, request)
            self.maybe_enqueue(turn)
            for _ in range(self.random.choice([0, 0, 1, 2])):
                turn = self.use_tool(turn, stack)
            reply_id, said = self.answer(turn, ending)
            if ending in ("raise", "interrupt"):
                raise Boom if ending == "raise" else KeyboardInterrupt
        self.saw(*said, *self.enqueued, *self.appended)
        self.delivered += [] if self.enqueued else self.appended
        request = [*request, *(item for item in self.written[earlier:] if item.text in self.delivered)]
        self.appended, self.enqueued = [], []
        self.names["reply"][reply_id] = [item for item in self.written[earlier:] if item.text in said]
        self.names["turn"][turn.id] = [*reused, *self.written[earlier:]]
        status = {"raise": "error", "cancel": "cancelled", "interrupt": "cancelled"}.get(ending, "complete")
        self.failed_turns += [turn.id] if status == "error" else []
        self.now.turns.append((turn.id, status, replaced[2] if replaced else before, request))

    def maybe_compact(self, chat, turn, request):
        if self.random.random() < 0.2:
            config, apply = self.compactor(held=request)
            chat.set_compaction(config)
            with turn.call(model="m"):
                chat.set_compaction(None)
            # An attempt may be resting after setbacks.
            applied = any(
                e.kind == "compaction" and e.status == "complete" for e in chat.events(len(self.at) - 1)
            )
            assert apply or not applied
            self.saw(restated=[apply] if applied else [])

    def maybe_enqueue(self, turn):
        if self.random.random() < 0.15:
            self.enqueued.append(self.word())
            self.owner_of(turn).enqueue(self.enqueued[-1])
            self.saw()
            assert [message.text for message in turn.queued] == self.enqueued
            parts = self.chat().transcript(limit=1).turns[0].parts[-len(self.enqueued) :]
            assert [(part.text, part.status) for part in parts] == [(t, "queued") for t in self.enqueued]
            self.check_context(self.now)
            if self.random.random() < 0.2:
                self.chat().redact(parts[-1].message_id)
                self.enqueued.pop()
                self.saw(restated=[self.restate])

    def maybe_append_during_reply(self):
        if self.random.random() < 0.15:
            self.appended.append(self.word())
            self.chat().append(user(self.appended[-1]))
            self.saw()
            self.check_context(self.now)

    def owner_of(self, turn):
        """The conversation in the store that runs this turn."""
        return self.stores[isinstance(turn, Bridged)].conversation(self.name)

    def call(self, turn):
        note = self.word()
        options = self.random.choice(
            [
                {},
                {},
                {"system": "Be brief."},
                {"edit": lambda request: request["messages"].append(user(note))},
            ]
        )
        self.edited = "edit" in options
        return turn.call(model="m", **options)

    def remember(self, call):
        self.saw(*self.enqueued)
        self.delivered += self.enqueued
        self.enqueued = []
        if self.random.random() < 0.15:
            call.request["messages"].append(user(self.word()))
            self.edited = True
        text = str(call.request)
        assert all(
            item.text in text for item in self.now.context if self.label(item)[1] == item.text and item.plain
        )
        self.requests[call.id] = copy.deepcopy(call.request), None if self.edited else self.now.context

    def use_tool(self, turn, stack):
        with self.call(turn) as call:
            self.remember(call)
            self.maybe_enqueue(turn)
            own_id = f"call_{len(self.at)}"
            call.complete(asks(self.random.choice(["a", "b", own_id])))
        self.saw("", plain=False)
        self.names["call"][call.id] = asked = self.written[-1:]
        [wanted] = call.tool_calls
        if self.random.random() < 0.2:
            turn.pause()
            turn = stack.enter_context(self.chat().resume(turn.id))
            assert turn.pending() == [wanted]
        output, task, child = self.word(), self.word(), None
        with turn.tool(wanted) as tool:
            if self.random.random() < 0.3:
                child = tool.conversation()
                child.append(user(task))
            self.maybe_enqueue(turn)
            tool.complete(output)
        self.saw(output, plain=False)
        self.names["tool run"][tool.id] = answered = self.written[-1:]
        if child:
            self.children[child.id] = task, *asked, *answered
            self.counts["children"] += 1
        if wanted.id == own_id:
            self.names["tool call"][own_id] = asked + answered
        return turn

    def answer(self, turn, ending):
        text, said = self.word(), []
        try:
            with self.call(turn) as call:
                self.remember(call)
                self.maybe_enqueue(turn)
                self.maybe_append_during_reply()
                said.append(text)
                if ending == "answer":
                    call.complete(assistant(text))
                else:
                    call.feed(chunk(text))
                if ending == "cancel":
                    # The store that owns the turn need not wait for its text to be saved.
                    assert self.owner_of(turn).cancel(turn.id)
                elif ending in ("raise", "interrupt"):
                    call.feed(chunk(finish="stop"))
        except TurnlogError as error:
            assert error.code == {"cut": "STREAM_INCOMPLETE", "cancel": "CANCELLED"}[ending]
        return call.id, said

    def rewound(self, position):
        then = self.at[position].copy()
        then.context = self.cleaned(then, position)
        return then

    def reusing(self, now, request):
        now.context += [item for item in request if item not in self.excluded]
        now.history += request
        return now

    def rewind(self):
        to = self.random.choice(self.rests[-12:])
        self.chat().rewind(to)
        self.saw(restated=[lambda now: self.rewound(to)])

    def versions_of(self, turn_id):
        [turn] = [turn for turn in self.chat().transcript().turns if turn.id == turn_id]
        return {turn.id, *(other.id for other in turn.alternatives)}

    def replace(self):
        if self.now.turns:
            replaced = self.random.choice(self.now.turns[-4:])
            self.turn(replaced)
            assert replaced[0] in self.versions_of(self.now.turns[-1][0])

    def switch(self):
        """Go to another version of any turn, as a person does with the arrows under it."""
        turns = self.chat().transcript().turns
        if choices := [(turn, other) for turn in turns for other in turn.alternatives]:
            turn, other = self.random.choice(choices)
            left = self.last_left(other.id, len(self.at) - 1)
            self.chat().rewind(other.end)
            self.saw(restated=[lambda now: self.rewound(left)])
            self.counts["switches"] += 1
            assert self.versions_of(other.id) >= {turn.id, *(version.id for version in turn.alternatives)}

    def some(self, items):
        items = [item for item in items if item.id and item.plain]
        return [self.random.choice(items)] if items else []

    def restate(self, now):
        now.context = self.cleaned(now, len(self.at) - 1)
        return now

    def exclude(self):
        for item in self.some(i for i in self.now.history if i not in self.excluded):
            self.excluded[item] = self.chat().exclude(item.id)
            self.saw(restated=[self.restate])

    def pin(self):
        # A pinned reply would hold the tool exchange that follows it, which the model knows nothing of.
        for item in self.some(i for *_, request in self.now.turns for i in request):
            self.chat().pin(item.id)
            self.pinned.add(item)
            self.saw()

    def seldom(self):
        self.random.choice([self.fork, self.retitle, self.share])()

    def redact(self):
        """Redact by an id of any kind, on any branch. `check` then finds what went and should have stayed."""
        if not self.names:
            return
        kind = min(self.names, key=lambda kind: (self.counts[f"redactions by {kind}"], self.random.random()))
        id, items = self.random.choice(list(self.names[kind].items())[-6:])
        erased = self.chat().redact(id)
        assert {item.id for item in items if item.id and item not in self.redacted} <= {e.id for e in erased}
        self.redacted.update(items)
        self.saw(restated=[self.restate] if erased else [])
        log = b"".join(event.wire or b"" for event in self.chat().events()).decode()
        assert not any(item.text and item.text in log for item in items)
        self.counts[f"redactions by {kind}"] += bool(erased)

    def fork(self):
        if len(self.at) > 1:
            self.name = self.chat().fork(self.word()[-40:]).id
            self.children = {}  # they stay the original's
            self.copied, self.failed_turns = {event.id for event in self.chat().events()}, []
            self.saw()

    def share(self):
        if len(self.at) > 1:
            shared = self.chat().fork(self.word()[-40:], owner="someone else")
            shown = [item for item in self.now.history if item not in self.excluded]
            assert [message.text for message in shared.history()] == [self.label(item)[1] for item in shown]
            assert {event.kind for event in shared.events()} <= {"message", "turn", "update", "fork"}
            assert self.stores[0].verify(shared.id).problems == []
            self.counts["shared copies"] += 1

    def annotate(self):
        for item in self.some(i for i in self.written if i not in self.redacted):
            name, value = self.random.choice(["rating", "note"]), self.random.choice([1, self.word(), None])
            self.chat().annotate(item.id, **{name: value})
            merged = {**self.annotations.get(item.id, {}), name: value}
            self.annotations[item.id] = {name: value for name, value in merged.items() if value is not None}
            self.saw()

    def relabel(self):
        tenant = self.random.choice(["one", "two", None])
        self.chat().update(labels={"tenant": tenant})
        self.labels = {"tenant": tenant} if tenant else {}
        self.saw()

    def retitle(self):
        title = self.word()
        self.chat().update(title=title)
        self.saw()
        assert self.chat().info().title == title


def run(target, seeds, steps, backend="asyncio"):
    """Play one conversation of so many steps for each seed, and count them."""
    counts = Counter()
    with (
        start_blocking_portal(backend) as portal,
        Store(target) as one,
        Bridged(portal, AsyncStore(target)) as two,
    ):
        for seed in seeds:
            machine = Machine([one, two], seed, counts)
            with noting(f"seed {seed}"):
                for _ in range(steps):
                    machine.step()
                machine.finish()
            counts.update(steps=steps, replays=len(machine.requests))
    return counts
