"""A conversation with every kind of event, and ways to change a store behind turnlog's back."""

import json
import sqlite3
from contextlib import closing, suppress

from tests.scripted import asks, assistant, exchange, user
from turnlog import LayeredCompactor
from turnlog.log.codec import link
from turnlog.log.events import GENESIS


def eventful(store, id="c", owner="ann"):
    chat = store.conversation(id, owner=owner)
    chat.append(
        [{"role": "system", "content": "Be brief."}, user("hello \u2028 é \0"), assistant("hi")], key="k"
    )
    chat.update(title="Everything", data={"n": 1.5e300})
    with chat.turn("look it up") as turn:
        with turn.call(model="m") as call:
            call.request["temperature"] = 0
            call.complete(asks("t1"))
        turn.pause()
    chat.enqueue("and be quick")
    with chat.resume(turn.id) as turn:
        with turn.tool("t1") as tool:
            tool.complete("found " * 50)
        with suppress(TimeoutError), turn.call(model="m"):
            raise TimeoutError("slow")
        with turn.call("anthropic", model="m", max_tokens=9) as call:
            call.complete({"role": "assistant", "content": "done"})
    first, _ = exchange(chat, "a secret", "noted")
    exchange(chat, None, "noted again", replace=first.id)
    history = chat.history()
    chat.pin(history[1].id)
    chat.exclude(history[2].id)
    chat.redact(history[-2].id)
    chat.set_compaction(LayeredCompactor(10_000, preserve_recent=2, summarize=lambda request: "Summary."))
    chat.compact()
    exchange(chat, "last question", "last answer")
    return chat


class Tables:
    """The same statements on either back end, with `{events}`, `{list}` and `{position}` filled in."""

    def __init__(self, target):
        self.target, self.postgres = target, "://" in target

    def run(self, statement, *parameters):
        if self.postgres:
            from tests.postgres import sql

            names = {"events": "turnlog_events", "list": "turnlog_conversations", "position": "position"}
            return sql(self.target, statement.format(**names).replace("?", "%s"), *parameters)
        names = {"events": "events", "list": "conversations", "position": "(slot & 4294967295)"}
        with closing(sqlite3.connect(self.target)) as connection, connection:
            return connection.execute(statement.format(**names), parameters).fetchall()

    def _of(self, id):
        key = "key" if self.postgres else "slot >> 32"
        return f"{key} = (SELECT key FROM {{list}} WHERE id = '{id}')"

    def get(self, position, column, id="c"):
        where = f"{self._of(id)} AND {{position}} = ?"
        [(value,)] = self.run(f"SELECT {column} FROM {{events}} WHERE {where}", position)
        return value.encode() if isinstance(value, str) else value

    def set(self, position, column, value, id="c"):
        where = f"{self._of(id)} AND {{position}} = ?"
        self.run(f"UPDATE {{events}} SET {column} = ? WHERE {where}", value, position)

    def flip(self, position, column, id="c"):
        value = bytearray(self.get(position, column, id))
        value[len(value) // 2] ^= 1
        self.set(position, column, bytes(value), id)

    def remove(self, first, last=2**31, id="c"):
        self.run(f"DELETE FROM {{events}} WHERE {self._of(id)} AND {{position}} BETWEEN ? AND ?", first, last)

    def forge(self, position, change, last):
        """Rewrite a header as a faulty writer would have written it, with a chain that agrees."""
        header = json.loads(self.get(position, "header"))
        change(header)
        self.set(position, "header", json.dumps(header, separators=(",", ":")).encode())
        hash = self.get(position - 1, "hash") if position > 1 else GENESIS
        for at in range(position, last + 1):
            self.set(at, "hash", hash := link(hash, self.get(at, "header")))
        self.run("UPDATE {list} SET hash = ? WHERE id = 'c'", hash)


def first_of(chat, kind, status=None):
    return next(e.seq for e in chat.events() if e.kind == kind and status in (None, e.status))
