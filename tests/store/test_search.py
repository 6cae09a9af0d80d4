import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.postgres import sql
from tests.scripted import asks, assistant, exchange, refused, result, summarising, user
from turnlog import AsyncStore, Store, words


def found(scope, text, **options):
    return [hit.snippet for hit in scope.search(text, **options)]


def run_sql(target, on_sqlite, on_postgres):
    if "://" in target:
        return sql(target, on_postgres)
    with closing(sqlite3.connect(target, isolation_level=None)) as connection:
        return connection.execute(on_sqlite).fetchall()


def indexed(target):
    on_sqlite = "SELECT terms FROM search_recent UNION ALL SELECT postings FROM search_buckets"
    return str(run_sql(target, on_sqlite, "SELECT terms FROM turnlog_search"))


def test_a_hit_names_its_message(store, chat):
    chat.append([user("Where is my parcel?"), assistant("The parcel is in Leeds."), user("Thanks")])
    question, answer, _ = chat.history()
    assert [
        (h.conversation, h.message_id, h.position, h.role, h.snippet) for h in store.search("parcel")
    ] == [
        ("c", answer.id, 2, "assistant", "The parcel is in Leeds."),
        ("c", question.id, 1, "user", "Where is my parcel?"),
    ]
    assert found(chat, "leeds PARCEL") == found(chat, "parcel", limit=1) == ["The parcel is in Leeds."]
    assert found(chat, "parcel thanks") == found(chat, "parc") == []


@pytest.mark.parametrize(
    ("text", "hit", "miss"),
    [
        ("Crème brûlée", "CREME brulee", "crem"),
        ("cre\u0300me", "crème", "me"),
        ("Straße İstanbul ΟΔΌΣ", "strasse istanbul οδος", "strase"),
        ("ＦＵＬＬ ﬁle", "full file", "le"),
        ("明日は東京都に行きます", "東京", "大阪"),
        ("東京と京都", "京都", "東京都"),
        ("我的猫叫Tom你好", "猫 tom", "狗"),
        ("ｶﾞｲﾄﾞです", "ガイド", "カイト"),
        ("서울에서 만나요", "서울", "부산"),
        ("ฉันชอบกินข้าว", "กินข้าว", "ปลา"),
        ("मुझे किताब चाहिए", "किताब", "कातिब"),
        ("before\0after", "after\0before", "beforeafter"),
        ("ship it🚀now ❤\ufe0f", "🚀 ❤", "🙂"),
        ("soft\u00adware order_id=A-17", "software order_id a-17", "a-18"),
        ("x" * 5000 + "a", "x" * 5000 + "a", "x" * 5000 + "b"),
        ("near and or not", "NEAR AND OR NOT", "SPLIT"),
    ],
    ids=lambda value: ascii(value[:8]),
)
def test_what_counts_as_a_word(chat, text, hit, miss):
    chat.append([user(text)])
    assert (len(chat.search(hit)), len(chat.search(miss))) == (1, 0)


def test_any_text_is_a_safe_query(store, chat):
    chat.append([user("plain words")])
    for query in ("", " ", "\0", "\ud800", '"', "'", "\\", "*", "§", "a:* | !b", "'; DROP TABLE events; --"):
        assert store.search(query) == []
    for query in ('"plain', "plain*", "-plain", "(plain & 'words')", "^plain\0\ud800", "plain " * 10_000):
        assert found(store, query) == ["plain words"]
    assert store.search(" ".join(map(str, range(15_000)))) == []
    with refused("LIMIT_EXCEEDED"):
        store.search("a" * 100_001)
    for bad in (lambda: store.search(None), lambda: store.search("a", limit=0)):
        with refused("INVALID_OPTIONS"):
            bad()


def test_owners_find_only_their_own(store):
    for id, owner in [("a", "ann"), ("b", "Ann"), ("c", ...), ("d", "ann")]:
        store.conversation(id, owner=owner).append([user(f"secret {id}")])
    assert found(store, "secret", owner="ann") == ["secret d", "secret a"]
    assert found(store, "secret", fresh=False) == ["secret d", "secret a"]  # it indexed no one else's
    assert len(store.search("secret")) == 4
    assert found(store, "secret", owner="Ann", limit=1) == ["secret b"]
    assert found(store, "secret", owner="an") == found(store.conversation("new"), "secret") == []
    assert found(store.conversation("a"), "secret") == ["secret a"]
    with refused("WRONG_OWNER"):
        store.conversation("a", owner="Ann").search("secret")
    with refused("INVALID_OPTIONS"):
        store.search("secret", owner=None)


def test_only_what_is_new_is_indexed_and_only_when_asked(store, chat, monkeypatch):
    chat.append([user(f"old {n}") for n in range(1200)])
    assert chat.search("old", fresh=False) == []
    assert len(chat.search("old", limit=2000)) == 1200
    read = []
    monkeypatch.setattr(words, "terms", lambda text, terms=words.terms: read.append(text) or terms(text))
    chat.append([user("new")])
    assert found(store, "new", fresh=False) == read == []
    assert found(store, "new") == found(store, "new") == read == ["new"]


def test_compacted_messages_are_found_and_summaries_are_not(chat):
    chat.set_compaction(summarising("all about the locker"))
    exchange(chat, "My locker code is 4417", "Noted")
    assert chat.compact()
    assert found(chat, "locker") == ["My locker code is 4417"]


def test_tools_are_searched_and_thinking_is_not(chat):
    chat.append(
        [asks("1", name="get_weather", city="東京\nShibuya"), result("1", '{"sky": "\\ud83c\\udf27 \\\\/"}')]
    )
    thinking = {"type": "thinking", "thinking": "hidden", "signature": "s"}
    chat.append(
        [{"role": "assistant", "content": [thinking, {"type": "text", "text": "shown"}]}], format="anthropic"
    )
    assert [hit.role for hit in chat.search("weather 東京 shibuya")] == ["assistant"]
    assert found(chat, "🌧") == ['{"sky": "🌧 \\/"}']
    assert (found(chat, "shown"), found(chat, "hidden")) == (["shown"], [])


def test_a_snippet_shows_the_word_on_one_line(chat):
    chat.append([user("Straße ﬁ needles " * 900 + "the\x1b[0m\nNéedle here " + "tail " * 900)])
    [snippet] = found(chat, "needle")
    assert "the [0m Néedle here" in snippet and len(snippet) <= 162 and snippet[0] == snippet[-1] == "…"


def test_a_message_with_more_terms_than_a_tsvector_holds(chat):
    chat.append([user(" ".join(["aaa", *(f"word{n:08}" for n in range(100_000)), "zzz"])), user("aaa")])
    assert [hit.position for hit in chat.search("aaa zzz word00050000")] == [1]
    assert chat.search("word00050000 absent") == []


def test_near_misses_do_not_use_up_the_limit(chat):
    chat.append([user("東京都")] + [user("東京と京都")] * 30)
    assert found(chat, "東京都", limit=1) == ["東京都"]


def test_a_reader_finds_what_is_not_indexed_and_writes_nothing(store, chat, target):
    chat.append([user("apple one")])
    store.search("apple")
    store.conversation("d", owner="u").append([user("apple two"), user("apple three")])
    with Store(target, readonly=True) as reader:
        assert found(reader, "apple") == ["apple three", "apple two", "apple one"]
        assert found(reader, "apple", owner="u", limit=1) == ["apple three"]
        assert found(reader, "apple", fresh=False) == ["apple one"]
        assert reader.search("apple") == store.search("apple")


def test_hits_agree_with_a_plain_reading(store):
    rng = random.Random(1)
    vocabulary = ["red", "green", "blue", "猫", "子猫", "42"]
    said = []
    for n in range(120):
        id, text = rng.choice("abcd"), " ".join(rng.sample(vocabulary, 3))
        store.conversation(id, owner="uv"[id > "b"]).append([user(text)])
        said.append((id, text))
        if n % 5 == 0:
            owner, query, limit = rng.choice("uv"), rng.sample(vocabulary, 2), rng.randint(1, 9)
            wanted = [s for s in said if "uv"[s[0] > "b"] == owner and all(word in s[1] for word in query)]
            hits = store.search(" ".join(query), owner=owner, limit=limit)
            assert [(hit.conversation, hit.snippet) for hit in hits] == wanted[::-1][:limit]


@pytest.mark.parametrize("how", ["redact", "erase"])
def test_erased_text_leaves_the_index_and_the_files(store, chat, target, how):
    for n in range(20):  # many searches make many segments
        chat.append([user(f"zqxjsecret{n} 鬱鸞"), user("filler")])
        store.conversation("kept").append([user(f"harmless {n}")])
        store.search("filler")
    chat.fork("copy")
    assert len(store.search("zqxjsecret7")) == 2 and "zqxjsecret" in indexed(target)
    if how == "redact":
        chat.redact(*(message.id for message in chat.history()[::2]))
    else:
        assert store.erase(conversation="c") + store.erase(conversation="copy") == ["c", "copy"]
    assert "zqxjsecret" not in indexed(target)
    assert store.search("zqxjsecret7") == [] and len(store.search("harmless")) == 20
    if "://" not in target:
        everything = b"".join(path.read_bytes() for path in Path(target).parent.iterdir())
        assert b"harmless" in everything
        assert b"qxjsecret" not in everything and "鸞".encode() not in everything


@pytest.mark.parametrize("how", ["redact", "erase"])
def test_an_indexer_cannot_put_erased_text_back(store, chat, target, monkeypatch, how):
    chat.append([user("zqxjsecret"), user("harmless")])

    def erase_after_it_was_read(text):
        monkeypatch.undo()
        if how == "redact":
            chat.redact(chat.history()[0].id)
        else:
            store.erase(conversation="c")
            chat.append([user("harmless")])
        return words.terms(text)

    monkeypatch.setattr(words, "terms", erase_after_it_was_read)
    assert store.search("zqxjsecret") == []
    assert found(store, "harmless") == ["harmless"]
    assert "zqxjsecret" not in indexed(target)


def test_an_indexer_that_is_overtaken_loses_and_repeats_nothing(store, chat, monkeypatch):
    chat.append([user("word one")])

    def overtake(text):
        monkeypatch.undo()
        chat.append([user("word two")])
        store.search("word")
        chat.append([user("word three")])
        return words.terms(text)

    monkeypatch.setattr(words, "terms", overtake)
    assert found(store, "word") == ["word two", "word one"]
    assert found(store, "word") == ["word three", "word two", "word one"]


def test_a_lost_index_is_built_again(store, chat, target):
    chat.append([user("apple")])
    store.search("apple")
    run_sql(target, "DELETE FROM search_recent", "DELETE FROM turnlog_search")
    assert store.search("apple") == []
    store.reindex()
    assert found(store, "apple", fresh=False) == ["apple"]


def test_damage_hides_only_the_damaged_messages(store, chat, target):
    chat.append([user(f"apple {n}") for n in range(1, 5)])
    run_sql(
        target,
        "UPDATE events SET body = '[1]' WHERE slot & 255 = 2",
        "UPDATE turnlog_events SET body = '[1]' WHERE position = 2",
    )
    run_sql(
        target, "DELETE FROM events WHERE slot & 255 = 3", "DELETE FROM turnlog_events WHERE position = 3"
    )
    assert found(store, "apple") == ["apple 4", "apple 1"]


@pytest.mark.anyio
async def test_async_search(target):
    async with AsyncStore(target) as store:
        chat = store.conversation("c", owner="u")
        await chat.append([user("apple")])
        assert len(await chat.search("apple")) == len(await store.search("apple", owner="u")) == 1
