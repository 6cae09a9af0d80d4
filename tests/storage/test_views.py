import json
import re

from sqlite_utils import Database

from tests.postgres import sql
from tests.scripted import user
from tests.tampering import eventful
from turnlog import Message, Store
from turnlog.importers import ImportedMessage


def test_the_views_agree_with_the_api(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        chat = eventful(store)
        store.conversation("d").append([Message.user("tagged", metadata={"a": 1})])
        with chat.turn("tokens?") as turn, turn.call() as call:
            usage = {"prompt_tokens": 9, "completion_tokens": 2}
            call.complete({"choices": [{"message": {"role": "assistant", "content": "9"}}], "usage": usage})
        events, calls, stats = chat.events(), chat.calls(), chat.stats()
    db = Database(tmp_path / "chat.db")

    def rows(sql):
        return [tuple(row.values()) for row in db.query(sql)]

    messages = rows(
        "SELECT position, id, role, format, body FROM messages WHERE conversation = 'c' ORDER BY 1"
    )
    assert [(*row[:-1], json.loads(row[-1] or "null")) for row in messages] == [
        (e.seq, e.id, e.header.role, e.header.format, e.body) for e in events if e.kind == "message"
    ]
    assert json.loads(rows("SELECT body FROM messages WHERE conversation = 'd'")[0][0]) == user("tagged")
    assert rows("SELECT id, status, purpose, input_tokens, error FROM calls") == [
        (c.id, c.status, c.purpose, c.usage and c.usage.input_tokens, c.error and c.error.code) for c in calls
    ]
    assert rows("SELECT count(*), sum(input_tokens), sum(output_tokens) FROM calls") == [
        (stats.calls, stats.usage.input_tokens, stats.usage.output_tokens)
    ]
    assert rows("SELECT trigger, strategy, summary FROM compactions") == [
        ("manual", "auto_compact", "Summary.")
    ]
    db.close()


def test_an_imported_message_that_grew_is_one_row(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        for id, text in [("c", "one"), ("c", "one two"), ("d", "three")]:
            store.conversation(id).ingest([ImportedMessage("1", Message.user(text), growing=True)])
    db = Database(tmp_path / "chat.db")
    assert [json.loads(row["body"]) for row in db["messages"].rows] == [user("one two"), user("three")]
    db.close()


def test_postgres_has_the_same_views(tmp_path, postgres):
    target = postgres.schema()
    with Store(tmp_path / "chat.db") as store, Store(target) as copy:
        eventful(store)
        store.conversation("d").append([Message.user("tagged", metadata={"a": 1}), user("a\0b \\u0000")])
        for text in ("one", "one two"):
            store.conversation("e").ingest([ImportedMessage("1", Message.user(text), growing=True)])
        copy.restore(store.export(everything=True))
    db = Database(tmp_path / "chat.db")
    for view in ("messages", "calls", "compactions"):
        names = [column.name for column in db[view].columns if column.name != "time"]
        query = f"SELECT {', '.join(names)} FROM {{}} ORDER BY conversation, position"
        expected = [list(row.values()) for row in db.query(query.format(view))]
        for row in expected if view == "messages" else ():
            row[-1] = json.loads(re.sub(r"(?<!\\)\\u0000", "\ufffd", row[-1] or "null"))
        assert expected and [list(row) for row in sql(target, query.format(f"turnlog_{view}"))] == expected
    db.close()
