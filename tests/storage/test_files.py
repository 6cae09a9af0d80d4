"""Files are stored once for each owner, come back byte for byte, and go with their last user."""

import base64
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.scripted import asks, user
from turnlog import NotFound, Redacted, Store, StoreDamaged

PDF = random.Random(1).randbytes(200_000)


def attached(*texts):
    files = [{"type": "file", "file": {"filename": "a.pdf", "file_data": text}} for text in texts]
    return {"role": "user", "content": [{"type": "text", "text": "Read this parcel"}, *files]}


def with_files(*files):
    return attached(*("data:application/pdf;base64," + base64.b64encode(data).decode() for data in files))


def query(target, statement):
    if target.startswith("postgres"):
        from tests.postgres import sql

        return sql(target, statement.format("turnlog_"))
    with closing(sqlite3.connect(target, isolation_level=None)) as connection:
        return connection.execute(statement.format("")).fetchall()


def stored_sizes(target):
    return sorted(size for (size,) in query(target, "SELECT length(data) FROM {}files"))


def ask(chat, message, format=None, **options):
    with chat.turn(message, **options) as turn, turn.call(format, model="m") as call:
        call.complete("Done.")
    return turn, call


def test_translations_edits_forks_and_other_chats_share_one_copy(store, target):
    chat = store.conversation("c", owner="ada")
    calls = [ask(chat, with_files(PDF))[1]]
    for format in ("anthropic", "gemini", "openai-responses"):
        turn, call = ask(chat, "And then?", format)
        calls += [call, ask(chat, "Or else?", format, replace=turn.id)[1]]
    chat.fork("fork")
    store.conversation("other", owner="ada").append(with_files(PDF, PDF))
    assert stored_sizes(target) == [len(PDF)]
    assert query(target, "SELECT max(length(body)) FROM {}events")[0][0] < 1000
    with Store(target) as cold:
        assert [cold.conversation("fork").replay(call.id) for call in calls] == [c.request for c in calls]
        assert cold.verify().ok


def test_each_owner_has_a_copy_of_their_own(store, target):
    for owner in ("ada", "bob"):
        store.conversation(owner, owner=owner).append(with_files(PDF))
    store.conversation("nobody's").append(with_files(PDF))
    assert len(stored_sizes(target)) == 3


def test_every_spelling_is_the_same_file_and_comes_back_as_it_was(store, target):
    wrapped = base64.encodebytes(PDF).decode()
    spellings = [
        base64.b64encode(PDF).decode(),
        base64.urlsafe_b64encode(PDF).decode().rstrip("="),
        *(wrapped, wrapped.strip(), wrapped.replace("\n", "\r\n")),
    ]
    store.conversation("c").append(attached(*spellings))
    assert stored_sizes(target) == [len(PDF)]
    with Store(target) as cold:
        chat = cold.conversation("c")
        assert chat.history()[0].body == attached(*spellings)
        assert [chat.file(part.id).data for part in chat.transcript().turns[0].parts[1:]] == [PDF] * 5


def test_text_that_looks_like_a_file_is_read_whole(store, target):
    chance = random.Random(2)
    pieces = ["A" * 5000, "Zm9v" * 1500, "B", "=", ",", '"', "\\", "\n", "\r\n", "-", "+", " ", "\0", "é"]
    texts = [
        "".join(chance.choices([*pieces, "turnlogFile00000"], k=chance.randint(1, 6))) for _ in range(300)
    ]
    store.conversation("c").append([user(text) for text in texts])
    assert stored_sizes(target)
    with Store(target) as cold:
        chat = cold.conversation("c")
        assert [message.text for message in chat.history()] == texts
        assert [turn.parts[0].text for turn in chat.transcript().turns] == texts
        assert cold.verify().ok


def test_only_the_reads_that_need_a_file_load_it(backend, monkeypatch):
    with Store(backend) as store:
        chat = store.conversation("c")
        ask(chat, with_files(PDF, PDF[::-1]), "anthropic")
        loaded, load = [], backend.file
        monkeypatch.setattr(backend, "file", lambda id: loaded.append(id) or load(id))
        parts = chat.transcript(limit=20).turns[0].parts
        assert (len(chat.calls()), chat.stats().messages, len(store.search("parcel"))) == (1, 2, 1)
        assert loaded == []
        file = chat.file(parts[2].id)
        assert (file.data, file.media_type, file.name) == (PDF[::-1], "application/pdf", "a.pdf")
        assert len(loaded) == 1


def test_a_file_in_a_tool_result_is_fetched_by_its_part(store):
    chat = store.conversation("c", format="anthropic")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PDF).decode()}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "image", "source": source}]}
    store.conversation("c").append([user("Draw"), asks("c1")])
    chat.append({"role": "user", "content": [result]})
    assert chat.file(f"{chat.transcript().turns[0].parts[1].result_id}.0.0").data == PDF


def test_a_part_that_holds_no_file_is_refused(chat):
    link = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    chat.append([with_files(PDF), {"role": "user", "content": [link]}])
    first, second = chat.history()
    for id in (first.id, f"{first.id}.0", f"{first.id}.9", f"{first.id}.-1", f"{second.id}.0", "nonsense"):
        with pytest.raises(NotFound):
            chat.file(id)
    chat.redact(first.id)
    with pytest.raises(Redacted):
        chat.file(f"{first.id}.1")


def test_a_file_goes_with_its_last_user(store, target):
    one, two = store.conversation("one"), store.conversation("two")
    ask(one, with_files(PDF, PDF[:9000]), "anthropic")
    one.fork("fork")
    ask(two, with_files(PDF))
    one.redact(one.history()[0].id)
    assert stored_sizes(target) == [len(PDF)]
    assert two.history()[0].body == with_files(PDF)
    store.erase(conversation="two")
    assert stored_sizes(target) == query(target, "SELECT * FROM {}file_uses") == []
    assert store.verify().ok


def test_no_byte_of_an_erased_file_stays_in_sqlite(tmp_path):
    chance = random.Random(3)
    files = [chance.randbytes(chance.randint(3100, 30_000)) for _ in range(60)]
    with Store(tmp_path / "s.db") as store:
        for number, data in enumerate(files):
            store.conversation(str(number)).append(with_files(data))
        for number in chance.sample(range(50), 50):
            store.erase(conversation=str(number))
        disk = b"".join(map(Path.read_bytes, tmp_path.iterdir()))
    assert [n for n, data in enumerate(files) if data[:16] in disk or data[-16:] in disk] == [*range(50, 60)]


def test_writers_and_erasures_of_one_file_never_lose_it(target):
    message = with_files(PDF[:6000])

    def churn(name):
        with Store(target) as store:
            for _ in range(15):
                store.conversation(name).append(message)
                assert store.conversation(name).history()[0].body == message
                store.erase(conversation=name)

    with ThreadPoolExecutor() as threads:
        list(threads.map(churn, "abcd"))
    assert stored_sizes(target) == []


def test_an_export_has_whole_bodies_and_a_restore_shares_them_again(store, new_target):
    for id in "ab":
        ask(store.conversation(id), with_files(PDF))
    export = b"".join(store.export(everything=True))
    assert export.count(base64.b64encode(PDF)) == 2
    with Store(target := new_target()) as other:
        other.restore(export.splitlines(True))
        assert other.verify().heads == store.verify().heads
    assert stored_sizes(target) == [len(PDF)]


@pytest.mark.parametrize("damage", ["DELETE FROM {}files", "UPDATE {}files SET data = 'other'"])
def test_a_lost_or_changed_file_is_damage(store, target, damage):
    _, call = ask(store.conversation("c"), with_files(PDF))
    query(target, damage)
    assert [problem.position for problem in store.verify().problems] == [2]
    with pytest.raises(StoreDamaged):
        store.conversation("c").replay(call.id)
