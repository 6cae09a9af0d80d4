"""Threads on two stores, one of them asynchronous, that all work on one conversation at once."""

import copy
import itertools
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from anyio.from_thread import start_blocking_portal

from tests.faults.support import LONG_LEASE, allowing, check_goes_on, noting, stored_text, unsettled
from tests.formats.validity import assert_valid
from tests.model import Bridged
from tests.scripted import asks, assistant, chunk, user
from turnlog import AsyncStore, Compacted, Compaction, Message, Stamp, Store, TurnlogError

_THREADS, _STEPS = 4, 15


def words_in(value):
    return re.findall(r"<\d+>", str(value))


def _quote_all(state, ctx):
    """A summary that loses no word, so that a word which leaves the context shows."""
    time.sleep(0.002)
    text = " ".join(["Said:", *words_in([message.text for message in state.messages])])
    return Compacted([Message.user(text, stamp=Stamp(ctx.id, "summary"))])


class Race:
    def __init__(self, stores, name):
        self.stores, self.name = stores, name
        self.numbers = itertools.count()
        self.said, self.redacted, self.cancelled, self.answered, self.forks = [], [], [], [], []
        self.sent = {}

    def word(self):
        return f"<{next(self.numbers)}>"

    def play(self, seed):
        rng, counts = random.Random(seed), Counter()
        steps = [self.turn] * 5 + [self.append, self.compact, self.cancel, self.read] * 2
        steps += [self.rewind, self.redact, self.fork, self.pin]
        for _ in range(_STEPS):
            chat = rng.choice(self.stores).conversation(self.name)
            with allowing(counts, "BUSY", "CANCELLED", "COMPACTION_STALE"):
                rng.choice(steps)(chat, rng)
            counts["steps"] += 1
        return counts

    def append(self, chat, rng):
        chat.append([user(question := self.word()), assistant(answer := self.word())], key=question)
        self.said += [question, answer]

    def turn(self, chat, rng):
        if rng.random() < 0.3:
            chat.set_compaction(Compaction(_quote_all, triggers={"before_turn", "before_call"}))
        with chat.turn(question := self.word(), timeout=rng.choice([0, 0.1])) as turn:
            self.said.append(question)
            if rng.random() < 0.5:
                with turn.call(model="m") as call:
                    self.sent[call.id] = copy.deepcopy(call.request)
                    call.complete(asks(f"c{next(self.numbers)}"))
                # An append or a redaction meanwhile may close the step.
                with allowing(Counter(), "UNKNOWN_TOOL_CALL"), turn.tool(call.tool_calls[0]) as tool:
                    tool.complete(output := self.word())
                    self.said.append(output)
            with turn.call(model="m") as call:
                self.sent[call.id] = copy.deepcopy(call.request)
                call.feed(chunk(answer := self.word()))
                time.sleep(rng.choice([0, 0.01]))
                call.feed(chunk(finish="stop"))
            self.said.append(answer)
        self.answered.append(call.id)

    def compact(self, chat, rng):
        chat.set_compaction(Compaction(_quote_all, triggers=()))
        chat.compact()

    def cancel(self, chat, rng):
        for turn in chat.transcript(limit=1).turns:
            if turn.status == "running" and chat.cancel(turn.id):
                self.cancelled.append(turn.id)

    def rewind(self, chat, rng):
        chat.rewind(max(2, chat.position() - rng.randrange(10)))

    def redact(self, chat, rng):
        message = rng.choice(chat.history()[-6:])
        chat.redact(message.id)
        self.redacted += words_in(message.text)

    def pin(self, chat, rng):
        chat.pin(rng.choice(chat.history()).id)

    def fork(self, chat, rng):
        self.forks.append(chat.fork(f"{self.name}-{next(self.numbers)}").id)

    def read(self, chat, rng):
        assert_valid(chat.context().render(), "openai-chat")
        problems = self.stores[0].verify(self.name).problems
        assert problems == [], problems

    def check(self, cold):
        """What must hold in whatever order the steps fell."""
        chat = cold.conversation(self.name)
        assert not unsettled(chat)
        events = chat.events()
        turns = [event for event in events if event.kind == "turn"]
        assert [turn.id for turn in turns[::2]] == [turn.id for turn in turns[1::2]], "turns overlap"
        ended = {event.id: event.status for event in events}
        assert all(ended[id] == "cancelled" for id in self.cancelled)
        assert all(ended[id] == "complete" for id in self.answered)

        stored = Counter(words_in([event.wire for event in events if event.kind == "message"]))
        assert [word for word in self.said if stored[word] != (word not in self.redacted)] == []
        for name in (self.name, *self.forks):
            copied = cold.conversation(name)
            assert not {*words_in(stored_text(copied))} & {*self.redacted}
            in_context = words_in([message.text for message in copied.context().messages])
            assert sorted(in_context) == sorted(words_in([message.text for message in copied.history()]))
            for warm in (store.conversation(name) for store in self.stores):
                assert warm.context().render() == copied.context().render()
        for id, request in self.sent.items():
            self._check_replay(chat, id, request)
        check_goes_on(cold, chat)

    def _check_replay(self, chat, id, request):
        assert_valid(request, "openai-chat")
        try:
            assert chat.replay(id) == request
            assert not {*words_in(request)} & {*self.redacted}
        except TurnlogError as error:
            assert error.code == "REDACTED" and any(event.kind == "redact" for event in chat.events())


def run(new_target, seeds):
    counts, interval = Counter(), sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    try:
        for seed in seeds:
            with noting(f"seed {seed}"):
                counts += _race(new_target(), seed)
    finally:
        sys.setswitchinterval(interval)
    return counts


def _race(target, seed):
    with (
        start_blocking_portal(("asyncio", "trio")[seed % 2]) as portal,
        Store(target, lease=LONG_LEASE) as one,
        Bridged(portal, AsyncStore(target, lease=LONG_LEASE)) as two,
        ThreadPoolExecutor(_THREADS) as threads,
    ):
        race = Race([one, two], "c")
        race.append(one.conversation("c"), None)
        counts = sum(threads.map(race.play, [f"{seed}-{n}" for n in range(_THREADS)]), Counter())
        with Store(target) as cold:
            race.check(cold)
    return counts + Counter(races=1, replays=len(race.sent))
