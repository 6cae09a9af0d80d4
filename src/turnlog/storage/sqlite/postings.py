"""Which messages hold which terms, kept so that one message's terms can be erased at a bounded cost.

FTS5 cannot do that. It keeps a deleted entry's terms until all of its index is merged. Its `secure-delete`
option needs SQLite 3.42, and its own tables are rebalanced even then (see `erasable.py`).

A new entry is a row of `search_recent`, which a search scans. When that table has grown, its entries are
sealed into a segment: `_BUCKETS` rows of `search_buckets`, each a JSON object from terms to the numbers of
the entries that have them. A term's checksum picks its bucket, so a search reads one row of each segment for
each term.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from zlib import crc32

import msgspec

from turnlog import values
from turnlog.errors import TurnlogError
from turnlog.storage.sqlite.erasable import rewrite_table

TABLES = {
    # Each term stands between two spaces.
    "search_recent": "(slot INTEGER PRIMARY KEY, time INTEGER, terms BLOB)",
    # The id is segment * _BUCKETS + bucket.
    "search_buckets": "(id INTEGER PRIMARY KEY, postings TEXT)",
    # The id is segment << 32 | the entry's number.
    "search_sealed": "(id INTEGER PRIMARY KEY, slot INTEGER UNIQUE, time INTEGER)",
    "search_segments": """(conversation INTEGER, segment INTEGER, PRIMARY KEY (conversation, segment))
        WITHOUT ROWID""",
}
CREATE_TABLES = tuple(f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items())

_BUCKETS = 256
_RECENT_BYTES = 256 * 1024  # of terms, at which they are sealed
_SEGMENT_BYTES = 1024 * 1024  # of terms, after which a segment takes no further entry
_LAST_SEGMENT = f"(SELECT ifnull(max(id), 0) / {_BUCKETS} FROM search_buckets)"
_EVERY_SEGMENT = f"SELECT 1 UNION ALL SELECT segment + 1 FROM segments WHERE segment < {_LAST_SEGMENT}"
_NEWEST = "ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT :limit"

Found = tuple[int, str, int, int]  # the fields of a `Match`


def add(connection: sqlite3.Connection, entries: Sequence[tuple[int, int, Sequence[str]]]) -> None:
    """Index each (slot, time, terms), unless that event has been erased."""
    connection.execute(
        """INSERT OR REPLACE INTO search_recent
           SELECT slot, json_extract(entry.value, '$[1]'), CAST(json_extract(entry.value, '$[2]') AS BLOB)
           FROM json_each(?) AS entry CROSS JOIN events ON slot = json_extract(entry.value, '$[0]')
           WHERE body NOT NULL""",
        (_json([(slot, time, f" {' '.join(terms)} ") for slot, time, terms in entries]),),
    )
    seal(connection)


def seal(connection: sqlite3.Connection) -> None:
    """Move the recent entries into segments, if there are enough of them."""
    if connection.execute("SELECT total(length(terms)) FROM search_recent").fetchone()[0] < _RECENT_BYTES:
        return
    entries, size = [], 0
    for entry in connection.execute("SELECT slot, time, terms FROM search_recent"):
        entries.append(entry)
        if (size := size + len(entry[2])) >= _SEGMENT_BYTES:
            _add_segment(connection, entries)
            entries, size = [], 0
    if entries:
        _add_segment(connection, entries)
    connection.execute("DELETE FROM search_recent")  # with no WHERE, this zeroes every page


def _add_segment(connection: sqlite3.Connection, entries: list[tuple[int, int, bytes]]) -> None:
    [(segment,)] = connection.execute(f"SELECT {_LAST_SEGMENT} + 1")
    holders: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, (_, _, terms) in enumerate(entries):
        for term in terms.split():
            holders[term].append(number)
    buckets: list[dict[str, list[int]]] = [{} for _ in range(_BUCKETS)]
    for term, numbers in holders.items():
        buckets[crc32(term) % _BUCKETS][term.decode()] = numbers
    connection.execute(
        "INSERT INTO search_buckets SELECT ? + key, value FROM json_each(?)",
        (segment * _BUCKETS, _json(buckets)),
    )
    connection.execute(
        """INSERT INTO search_sealed
           SELECT ? + key, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)""",
        (segment << 32, _json([entry[:2] for entry in entries])),
    )
    connection.execute(
        """INSERT OR IGNORE INTO search_segments
           SELECT slot >> 32, ?1 FROM search_sealed WHERE id >= ?1 << 32""",
        (segment,),
    )


def find(
    connection: sqlite3.Connection, terms: Sequence[str], owner: str | None, id: str | None, limit: int
) -> list[Found]:
    """The newest entries with all the terms, in the conversations that have this owner and id."""
    given: dict[str, object] = {"owner": owner, "id": id, "limit": limit}
    wanted = [sql for sql, value in (("c.owner = :owner", owner), ("c.id = :id", id)) if value is not None]
    scope = " AND ".join(wanted) or "1"
    select = "SELECT s.time, c.id, s.slot - (c.key << 32), c.key FROM"
    tables = "search_recent s CROSS JOIN conversations c ON c.key = s.slot >> 32"
    if id is not None:
        tables = """conversations c CROSS JOIN search_recent s
            ON s.slot BETWEEN c.key << 32 AND (c.key + 1 << 32) - 1"""
    holds = " AND ".join(f"instr(terms, :term{n})" for n in range(len(terms)))
    spaced = {f"term{n}": f" {term} ".encode() for n, term in enumerate(terms)}
    # The recent entries are read first, so one that is sealed meanwhile is found twice, and never missed.
    recent = f"{select} {tables} WHERE {scope} AND {holds} {_NEWEST}"
    found = connection.execute(recent, given | spaced).fetchall()
    segments = _EVERY_SEGMENT
    if wanted:
        segments = f"""SELECT DISTINCT segment FROM conversations c
            CROSS JOIN search_segments ON conversation = c.key WHERE {scope}"""
    if ids := _sealed_with(connection, terms, segments, given):
        sealed = f"""{select} json_each(:ids) AS asked CROSS JOIN search_sealed s ON s.id = asked.value
            CROSS JOIN conversations c ON c.key = s.slot >> 32 WHERE {scope} {_NEWEST}"""
        found += connection.execute(sealed, given | {"ids": _json(ids)}).fetchall()
    return sorted(set(found), reverse=True)[:limit]


def _sealed_with(
    connection: sqlite3.Connection, terms: Sequence[str], segments: str, given: dict[str, object]
) -> list[int]:
    """The ids of the entries that have all the terms, in the segments that this query selects."""
    joins, lists, keys = [], [], {}
    for n, term in enumerate(terms):
        keys[f"key{n}"] = f'"{term}"'
        joins.append(
            f"""CROSS JOIN search_buckets b{n}
                ON b{n}.id = segment * {_BUCKETS} + :bucket{n} AND instr(b{n}.postings, :key{n})"""
        )
        lists.append(f"json_extract(b{n}.postings, '$.' || :key{n})")
    buckets = {f"bucket{n}": crc32(term.encode()) % _BUCKETS for n, term in enumerate(terms)}
    [(found,)] = connection.execute(
        f"""WITH RECURSIVE segments (segment) AS ({segments})
            SELECT json_group_array(json_array(segment, {", ".join(lists)}))
            FROM segments {" ".join(joins)}""",
        given | keys | buckets,
    )
    return [
        segment << 32 | number
        for segment, *holders in values.decode(found)
        for number in set(min(holders, key=len)).intersection(*holders)
    ]


def erase(connection: sqlite3.Connection, slots: Sequence[tuple[int, int]]) -> None:
    """Remove the entries in these ranges of slots, and every term that only they had."""
    if connection.executemany("DELETE FROM search_recent WHERE slot BETWEEN ? AND ?", slots).rowcount > 0:
        rewrite_table(connection, "search_recent")
    gone: defaultdict[int, set[int]] = defaultdict(set)
    for span in slots:
        for (id,) in connection.execute("SELECT id FROM search_sealed WHERE slot BETWEEN ? AND ?", span):
            gone[id >> 32].add(id & 0xFFFFFFFF)
    connection.executemany("DELETE FROM search_sealed WHERE slot BETWEEN ? AND ?", slots)
    for segment, numbers in gone.items():
        _erase_from_segment(connection, segment, numbers)


def _erase_from_segment(connection: sqlite3.Connection, segment: int, gone: set[int]) -> None:
    ids = (segment * _BUCKETS, (segment + 1) * _BUCKETS - 1)
    any_left = "SELECT 1 FROM search_sealed WHERE id BETWEEN ?1 << 32 AND (?1 + 1 << 32) - 1"
    if not connection.execute(any_left, (segment,)).fetchone():
        connection.execute("UPDATE search_buckets SET postings = NULL WHERE id BETWEEN ? AND ?", ids)
        return
    changes = []
    buckets = "SELECT id, CAST(postings AS BLOB) FROM search_buckets WHERE id BETWEEN ? AND ?"
    for id, postings in connection.execute(buckets, ids).fetchall():
        bucket = _read_bucket(postings)
        touched = [term for term, numbers in bucket.items() if not gone.isdisjoint(numbers)]
        for term in touched:
            bucket[term] = [number for number in bucket[term] if number not in gone]
            if not bucket[term]:
                del bucket[term]
        if touched:  # spaces keep the row's length, so SQLite overwrites it where it stands
            changes.append((values.encode(bucket).ljust(len(postings)), id))
    connection.executemany("UPDATE search_buckets SET postings = CAST(? AS TEXT) WHERE id = ?", changes)


def _read_bucket(postings: bytes) -> dict[str, list[int]]:
    try:
        return msgspec.json.decode(postings, type=dict[str, list[int]])
    except (ValueError, TypeError) as error:
        raise TurnlogError("STORE_DAMAGED", "the search index is damaged; reindex, and try again") from error


def _json(value: object) -> str:
    return values.encode(value).decode()
