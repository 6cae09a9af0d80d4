"""Whatever happens, a reader that applies its updates holds the transcript, and hears each word once."""

import copy
import random
from contextlib import suppress

import pytest

from tests.loopback import Say, spell
from tests.scripted import assistant, summarising, user
from turnlog import Message


def outline(turns):
    """Turns as a reader sees them. The parts of a reply have their own ids only once it has settled."""
    turns = [copy.copy(turn) for turn in turns]
    for turn in turns:
        turn.parts = [
            (part.kind, part.text, part.message_id, part.reply_id, part.name, part.arguments)
            if part.status == "running" and not part.call_id
            else part
            for part in turn.parts
        ]
    return turns


class Reader:
    """It holds one `follow` open."""

    def __init__(self, chat):
        page = chat.transcript()
        self.chat, self.turns, self.cursor, self.heard = chat, page.turns, page.cursor, ""
        self.updates = chat.follow(page.cursor, timeout=5)

    def catch_up(self):
        page = self.chat.transcript()
        for _ in list(self.chat.follow(self.cursor, timeout=0)):
            update = self.next()
            update.apply(self.turns)
            self.cursor = update.cursor
            self.heard += update.text if update.kind == "text" else ""
        assert outline(self.turns) == outline(page.turns)

    def next(self):
        return next(self.updates)


class Reconnecting(Reader):
    def next(self):
        return next(self.chat.follow(self.cursor, timeout=0))


class Play:
    """Random use of a conversation, with readers of the given kinds."""

    def __init__(self, chat, seed, *kinds):
        self.chat, self.random, self.kinds = chat, random.Random(seed), kinds
        self.readers = [kind(chat) for kind in kinds]
        self.first, self.spoken, self.count, self.redacted = list(self.readers), "", 0, False

    def words(self):
        self.count += 1
        return f"word {self.count} é🙂 "

    def look(self):
        """Some readers read, and now and then a new one joins."""
        for reader in self.readers:
            if self.random.random() < 0.3:
                reader.catch_up()
        if self.random.random() < 0.05:
            self.readers.append(self.pick(self.kinds)(self.chat))

    def pick(self, items):
        return self.random.choice(items) if items else None

    def aside(self):
        """What may happen at any moment."""
        parts = [p for t in self.chat.transcript().turns for p in t.parts if p.status == "complete"]
        target, roll = self.pick([part.message_id for part in parts if part.message_id]), self.random.random()
        if roll > 0.95:
            self.chat.enqueue(self.words())
        elif roll > 0.92:
            self.chat.append(Message.user(self.words()))
        elif roll > 0.9:
            with self.chat.call(purpose="title") as call:
                self.look()
                call.complete("A title")
        elif roll < 0.04 and target:
            self.chat.exclude(target)
        elif roll < 0.05 and target:
            self.redacted = bool(self.chat.redact(target)) or self.redacted
        elif roll < 0.08:
            self.chat.update(title=self.words())
        elif roll < 0.11:
            self.chat.compact()
        self.look()

    def reply(self, turn):
        calls = [("lookup", {"n": n}) for n in range(self.random.choice([0, 0, 1, 2]))]
        said = Say(self.words(), calls, thinking=self.random.choice(["", "Let me see."]))
        with turn.call(model="m") as call:
            whole, chunks = spell(self.chat.format, said, call.request, self.count)
            if self.random.random() < 0.3:
                call.complete(whole)
                chunks = []
            try:
                for chunk in chunks:
                    call.feed(chunk)
                    if self.random.random() < 0.25:
                        self.save()
                        self.aside()
                    if self.random.random() < 0.02:
                        raise OSError("the connection was reset")
            finally:
                self.spoken += call.text
        return call.tool_calls

    def save(self):
        """Do now what the background thread would soon do, so that a seed always plays the same."""
        # `cancel` saves the streamed text first, and stops nothing when it names a finished message.
        assert not self.chat.cancel(next(event.id for event in self.chat.events() if event.kind == "message"))

    def turn(self, opening, *, resumed=False):
        with suppress(OSError), opening as turn:
            self.aside()
            asked = self.asked if resumed else []
            for _ in range(3):
                for wanted in asked:
                    if wanted in turn.pending():  # unless it was excluded or redacted meanwhile
                        with turn.tool(wanted) as tool:
                            self.aside()
                            tool.complete(self.words(), error=self.random.random() < 0.2)
                asked = self.asked = self.reply(turn)
                if not asked:
                    return
                if self.random.random() < 0.2:
                    turn.pause()
                    return

    def move(self):
        chat, roll = self.chat, self.random.random()
        turns = chat.transcript().turns
        asked = [turn for turn in turns if any(part.role == "user" for part in turn.parts)]
        paused = self.pick([turn.id for turn in turns if turn.paused])
        if paused and roll < 0.6:
            self.turn(chat.resume(paused), resumed=True)
        elif paused and roll < 0.8:
            chat.cancel(paused)
        elif roll < 0.15 and asked:
            self.turn(chat.turn(self.pick([None, self.words()]), replace=self.pick(asked[-3:]).id))
        elif roll < 0.25:
            chat.rewind(self.pick([0, *(other.end for t in turns for other in (t, *t.alternatives))]))
        elif roll < 0.35:
            chat.append([user(self.words()), assistant(text := self.words())], format="openai-chat")
            self.spoken += text
        elif roll < 0.4 and not turns:
            chat.append(Message.system("Be brief."))
        else:
            self.turn(chat.turn(self.words()))
        self.aside()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini"])
def test_updates_rebuild_the_transcript(store, format, seed):
    chat = store.conversation("c", format=format)
    chat.set_compaction(summarising())
    play = Play(chat, f"{format} {seed}", Reader, Reconnecting)
    for _ in range(14):
        play.move()
    play.turn(chat.turn("The end"))
    for reader in play.readers:
        reader.catch_up()
    if not play.redacted:
        assert [reader.heard for reader in play.first] == [play.spoken] * 2
