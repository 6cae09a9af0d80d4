"""The tables, as named migrations. `storage/migrations.py` says how to add one."""

from turnlog.storage.sqlite import catalog_tables, files, postings
from turnlog.storage.sqlite.views import VIEWS, VIEWS_OF_PACKED_BODIES

_LOG = (
    """CREATE TABLE conversations (
        id TEXT NOT NULL UNIQUE,
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        revision INTEGER NOT NULL,
        position INTEGER NOT NULL,
        hash BLOB NOT NULL,
        checkpoint INTEGER NOT NULL,
        details INTEGER NOT NULL,
        created INTEGER NOT NULL,
        updated INTEGER NOT NULL,
        owner TEXT,
        family TEXT
    )""",
    "CREATE INDEX conversations_newest ON conversations (updated, id)",
    "CREATE INDEX conversations_owned ON conversations (owner, updated, id) WHERE owner NOT NULL",
    "CREATE INDEX conversations_family ON conversations (family) WHERE family NOT NULL",
    # `slot` is not the rowid, so that the rows of all conversations are added at the table's end. That halves
    # the cost of a shared commit.
    """CREATE TABLE events (
        slot INTEGER NOT NULL UNIQUE,  -- conversations.key << 32 | position
        label TEXT,  -- `Row.lookup`
        header TEXT NOT NULL,
        hash BLOB NOT NULL,
        salt BLOB,
        body TEXT
    )""",
    "CREATE INDEX events_labelled ON events (slot >> 32, label, slot) WHERE label NOT NULL",
    """CREATE TABLE live (
        conversation INTEGER NOT NULL,
        work INTEGER NOT NULL,
        n INTEGER NOT NULL,
        expires REAL NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (conversation, work, n)
    ) WITHOUT ROWID""",
)

# The triggers cost a commit one look-up, and a write only where the conversation was fully indexed.
_SEARCH = (
    """CREATE VIRTUAL TABLE search USING fts5 (
    terms, time UNINDEXED, tokenize=ascii, detail=none, columnsize=0
)""",
    """CREATE TABLE unindexed (
        conversation INTEGER PRIMARY KEY,
        owner TEXT,
        past INTEGER NOT NULL  -- the last position that is indexed
    )""",
    "CREATE INDEX unindexed_owned ON unindexed (owner) WHERE owner NOT NULL",
    """CREATE TRIGGER unindexed_new AFTER INSERT ON conversations BEGIN
        INSERT INTO unindexed VALUES (new.key, new.owner, 0) ON CONFLICT DO NOTHING;
    END""",
    """CREATE TRIGGER unindexed_more AFTER UPDATE OF position ON conversations
    WHEN new.position > old.position BEGIN
        INSERT INTO unindexed VALUES (new.key, new.owner, old.position) ON CONFLICT DO NOTHING;
    END""",
)

# `erasable.py` has the reasons. A store that has ever held a conversation may have stray copies of its text.
_ERASURE = (
    *postings.CREATE_TABLES,
    "INSERT INTO search_recent SELECT rowid, time, CAST(' ' || terms || ' ' AS BLOB) FROM search",
    "DROP TABLE search",
    "CREATE TABLE vacuum_due (due INTEGER)",
    "INSERT INTO vacuum_due SELECT 1 FROM sqlite_sequence WHERE name = 'conversations'",
)

MIGRATIONS: dict[str, tuple[str, ...]] = {
    "log": _LOG,
    "search": _SEARCH,
    "views": VIEWS,
    "erasure": _ERASURE,
    "files": files.TABLES + VIEWS_OF_PACKED_BODIES,
    "catalog": catalog_tables.TABLES,
}
