"""A store with a key holds no readable text, and does all that it does without one."""

import base64
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.scenario import Scenario
from tests.faults.support import eventually
from tests.scripted import chunk, user
from tests.storage.test_files import PDF, ask, query, stored_sizes, with_files
from turnlog import InvalidOptions, Store, StoreDamaged, StoreError, TurnlogError, WrongEncryptionKey
from turnlog.cli import main
from turnlog.storage import open_backend

KEY, OTHER = bytes(range(32)), bytes(range(200, 232))
SECRETS = [b"parcel", b"zanzibar", b"quixotic", b"marmalade", PDF[:24], PDF[-24:], base64.b64encode(PDF)[:24]]


def readable(target):
    """The secrets that can be found in SQLite's files, or in PostgreSQL's tables."""
    if target.startswith("postgres"):
        names = query(target, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        cells = [cell for (name,) in names for row in query(target, f"SELECT * FROM {name}") for cell in row]
        held = b"".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
    else:
        held = b"".join(path.read_bytes() for path in Path(target).parent.glob(Path(target).name + "*"))
    return [secret for secret in SECRETS if secret in held]


def fill(store):
    chat = store.conversation("c", owner="ada")
    chat.update(title="zanzibar", data={"note": "quixotic"})
    _, call = ask(chat, with_files(PDF), "anthropic")
    chat.append(user("quixotic " * 10_000))
    assert len(store.search("parcel")) == 1
    return call


def check(store, call):
    chat = store.conversation("c", owner="ada")
    assert chat.replay(call.id) == call.request
    assert chat.file(chat.transcript().turns[0].parts[1].id).data == PDF
    assert [info.title for info in store.conversations(owner="ada")] == [chat.info().title] == ["zanzibar"]
    assert [hit.snippet[:16] for hit in store.search("PARCEL read")] == ["Read this parcel"]
    assert store.search("absent") == []
    assert store.verify().ok


def streamed(store):
    return [part.text for part in store.conversation("live").transcript().turns[0].parts[1:]]


def test_nothing_that_was_written_can_be_read_without_the_key(target):
    with Store(target, encryption_key=KEY) as store, Store(target, encryption_key=KEY) as other:
        call = fill(store)
        with store.conversation("live").turn("Hi") as turn, turn.call(model="m") as stream:
            stream.feed(chunk("marmalade"))
            eventually(lambda: streamed(other) == ["marmalade"], "the text is saved")
            assert readable(target) == []
            stream.feed(chunk(finish="stop"))
        check(other, call)
        assert len(stored_sizes(target)) == 1
        export = b"".join(store.export("c"))
        with Store(":memory:") as plain:
            plain.restore(export.splitlines(True))
            check(plain, call)
        salts = query(target, "SELECT salt FROM {}events WHERE salt IS NOT NULL")
        assert salts and not [salt for (salt,) in salts if base64.b64encode(salt) in export]
        store.erase(owner="ada")
        assert stored_sizes(target) == store.search("parcel") == []


def test_the_whole_api_works_with_a_key(target):
    with Store(target, encryption_key=KEY) as store:
        scenario = Scenario("s")
        scenario.play_blocking(store)
        scenario.check(store)
    assert scenario.finished


@pytest.mark.parametrize("readonly", [False, True])
def test_a_wrong_or_missing_key_is_refused_as_the_store_opens(target, readonly):
    Store(target, encryption_key=KEY).close()
    for options in ({}, {"encryption_key": OTHER}, {"encryption_key": [OTHER, OTHER[::-1]]}):
        with pytest.raises(WrongEncryptionKey):
            Store(target, readonly=readonly, **options)
    Store(target, readonly=readonly, encryption_key=KEY).close()


def test_a_key_may_be_spelt_in_hex_or_base64(tmp_path):
    url_safe = base64.urlsafe_b64encode(OTHER)
    for key in (OTHER, OTHER.hex() + "\n", base64.b64encode(OTHER).decode(), url_safe, url_safe.rstrip(b"=")):
        Store(tmp_path / "s.db", encryption_key=key).close()
    with pytest.raises(WrongEncryptionKey):
        Store(tmp_path / "s.db")


@pytest.mark.parametrize(
    "key", [None, "", [], "hunter2", "hunter2!" * 4, "hunter2!" * 8, KEY[:16], [KEY, None], 7]
)
def test_what_is_no_key_is_refused_and_not_repeated(key):
    with pytest.raises(InvalidOptions) as refusal:
        Store(":memory:", encryption_key=key)
    assert "hunter2" not in str(refusal.value)


def test_a_list_moves_the_store_to_its_first_key(target):
    with Store(target, encryption_key=KEY) as running:
        Store(target, encryption_key=[OTHER, KEY], readonly=True).close()
        Store(target, encryption_key=KEY).close()
        Store(target, encryption_key=[OTHER, KEY]).close()
        call = fill(running)
    with Store(target, encryption_key=OTHER) as store:
        check(store, call)
    with pytest.raises(WrongEncryptionKey):
        Store(target, encryption_key=KEY)


def test_a_store_that_exists_is_encrypted_as_it_opens(target):
    with Store(target) as plain:
        call = fill(plain)
        with pytest.raises(StoreError), plain.conversation("live").turn("Hi") as turn, turn.call() as stream:
            stream.feed(chunk("marmalade"))
            heads = plain.verify().heads
            plain.close()
    assert readable(target) == SECRETS[:-1]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: Store(target, encryption_key=KEY).close(), range(3)))
    assert readable(target) == []
    assert len(stored_sizes(target)) == 1
    with Store(target, encryption_key=KEY) as store:
        check(store, call)
        assert (store.verify().heads, streamed(store)) == (heads, ["marmalade"])


def test_a_rival_that_encrypts_a_file_first_loses_nothing(target, monkeypatch):
    with Store(target) as plain:
        call = fill(plain)
    backend = open_backend(target, readonly=False)
    read = backend.file

    def overtaken(id):
        Store(target, encryption_key=KEY).close()
        return read(id)

    monkeypatch.setattr(backend, "file", overtaken)
    Store(backend, encryption_key=KEY).close()
    assert len(stored_sizes(target)) == 1
    with Store(target, encryption_key=KEY) as store:
        check(store, call)
        assert store.verify().ok


def test_encrypting_goes_on_after_an_interruption(target, monkeypatch):
    with Store(target) as plain:
        plain.conversation("first").append(with_files(PDF))
        plain.conversation("first").redact(plain.conversation("first").history()[0].id)
        plain.conversation("first").append(user("marmalade"))
        call = fill(plain)
    backend = open_backend(target, readonly=False)
    replace = backend.replace_bodies
    monkeypatch.setattr(backend, "replace_bodies", lambda c: replace(c) if c.head.id == "first" else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Store(backend, encryption_key=KEY)
    with Store(target, encryption_key=KEY, readonly=True) as half:
        assert half.verify().ok and b"zanzibar" in readable(target)
    with Store(target, encryption_key=KEY) as store:
        check(store, call)
    assert readable(target) == []


def test_a_process_without_the_key_can_store_no_more_plain_text(target):
    with Store(target) as plain:
        plain.conversation("c").append(user("parcel"))
        Store(target, encryption_key=KEY).close()
        with pytest.raises(TurnlogError, match=r"now.encrypted"):
            plain.conversation("new").append(user("marmalade"))
        for read in (plain.conversation("c").history, lambda: plain.search("parcel"), plain.verify):
            with pytest.raises(WrongEncryptionKey):
                read()
    assert readable(target) == []
    with Store(target, encryption_key=KEY) as store:
        assert len(store.search("parcel")) == 1


@pytest.mark.parametrize("readonly", [False, True])
def test_a_process_without_the_key_neither_misreads_nor_spoils_the_indexes(target, readonly):
    Store(target).close()
    with Store(target, readonly=readonly) as plain, Store(target, encryption_key=KEY) as store:
        chat = store.conversation("c", owner="ada")
        with chat.turn("parcel") as turn, turn.call(model="m") as call:
            call.complete("Shipped")
        assert len(store.search("parcel")) == 1
        for read in (
            lambda: list(plain.changes(timeout=0)),
            lambda: plain.calls(owner="ada"),
            lambda: plain.search("parcel"),
        ):
            with pytest.raises(WrongEncryptionKey):
                read()
        assert [found.id for found in store.calls(owner="ada")] == [call.id]


def test_changed_ciphertext_is_damage(target):
    with Store(target, encryption_key=KEY) as store:
        store.conversation("c").append([user("parcel"), user("other")])
        cut = "substr(body, 1, 40)" if "://" in target else "substr(CAST(body AS BLOB), 1, 40) || x'00'"
        query(target, f"UPDATE {{}}events SET body = {cut}" + " || '\\x00'::bytea" * ("://" in target))
        assert [problem.position for problem in store.verify().problems] == [1, 2]
        with pytest.raises(StoreDamaged):
            store.conversation("c").history()


def test_commands_take_the_key_from_the_environment_or_a_file(tmp_path, monkeypatch, capsys):
    target, copy = str(tmp_path / "s.db"), str(tmp_path / "copy.db")
    with Store(target) as plain:
        fill(plain)
    assert main(["encrypt", target]) == 2
    monkeypatch.setenv("TURNLOG_ENCRYPTION_KEY", KEY.hex())
    assert main(["reindex", target]) == 0 and readable(target)
    assert main(["copy", target, copy, "--everything"]) == 0 and not readable(copy)
    assert main(["encrypt", target]) == 0 and not readable(target)
    assert main(["encrypt", str(tmp_path / "typo.db")]) == 1 and not os.path.exists(tmp_path / "typo.db")

    monkeypatch.delenv("TURNLOG_ENCRYPTION_KEY")
    assert main(["list", target]) == 1
    assert "WRONG_ENCRYPTION_KEY" in capsys.readouterr().err
    monkeypatch.setenv("TURNLOG_ENCRYPTION_KEY_FILE", str(keys := tmp_path / "keys"))
    keys.write_text(f"\ufeff{OTHER.hex()}\r\n{KEY.hex()}\r\n")
    assert main(["encrypt", target]) == 0
    keys.write_bytes(OTHER)
    assert main(["list", target]) == 0
    assert "zanzibar" in capsys.readouterr().out


@pytest.mark.parametrize("key", [..., KEY])
def test_the_views_read_bodies_with_files_and_pass_over_encrypted_ones(target, key):
    with Store(target, encryption_key=key) as store:
        fill(store)
    bodies = [str(body) for (body,) in query(target, "SELECT body FROM {}messages ORDER BY position")]
    assert len(bodies) == 3 and len(bodies[0]) < 300
    assert ("Read this parcel" in bodies[0]) == (key is ...)
    assert query(target, "SELECT status, error FROM {}calls") == [("complete", None)]


@pytest.mark.parametrize("key", [..., KEY])
def test_a_dump_of_sqlite_keeps_the_bodies(tmp_path, key):
    with Store(tmp_path / "s.db") as store:
        fill(store)
    with Store(tmp_path / "s.db", encryption_key=key) as store:
        store.conversation("c").append(with_files(PDF))
    with closing(sqlite3.connect(tmp_path / "s.db")) as old, closing(sqlite3.connect(":memory:")) as new:
        new.executescript(
            "\n".join(
                line for line in old.iterdump() if "TABLE events" in line[:20] or 'INTO "events"' in line[:30]
            )
        )
        bodies = "SELECT CAST(body AS BLOB) FROM events ORDER BY slot"
        assert new.execute(bodies).fetchall() == old.execute(bodies).fetchall()
