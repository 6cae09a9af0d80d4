"""The catalog's tables. Triggers mark a conversation as behind, and clear up after an erased one."""

# A number is never below the clock, so a cursor stays good when the file is put back from a backup.
NEXT_NUMBER = "(SELECT max(ifnull(max(number), 0) + 1, strftime('%s', 'now') * 1000000) FROM changes)"

TABLES = (
    "CREATE TABLE catalog (salt BLOB NOT NULL)",
    "INSERT INTO catalog VALUES (randomblob(32))",
    "CREATE TABLE uncatalogued (key INTEGER PRIMARY KEY, past INTEGER NOT NULL)",
    "INSERT INTO uncatalogued SELECT key, 0 FROM conversations",
    """CREATE TABLE tallies (
        key INTEGER, list INTEGER, position INTEGER, time INTEGER, id TEXT, kind TEXT, status TEXT,
        model TEXT, purpose TEXT, calls INTEGER, input_tokens INTEGER, output_tokens INTEGER,
        cached_tokens INTEGER, cache_write_tokens INTEGER, reasoning_tokens INTEGER,
        PRIMARY KEY (list, time, key, position)
    ) WITHOUT ROWID""",
    "CREATE INDEX tallies_own ON tallies (key, position)",
    """CREATE TABLE labels (
        key INTEGER, name INTEGER, term INTEGER, updated INTEGER, PRIMARY KEY (key, name)
    ) WITHOUT ROWID""",
    "CREATE INDEX labels_newest ON labels (term, updated)",
    """CREATE TABLE labelled_tallies (
        term INTEGER, list INTEGER, time INTEGER, key INTEGER, position INTEGER,
        PRIMARY KEY (term, list, time, key, position)
    ) WITHOUT ROWID""",
    "CREATE INDEX labelled_tallies_own ON labelled_tallies (key)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, key INTEGER UNIQUE, position INTEGER, erased_id TEXT)",
    """CREATE TRIGGER uncatalogued_new AFTER INSERT ON conversations BEGIN
        INSERT INTO uncatalogued VALUES (new.key, 0) ON CONFLICT DO NOTHING;
    END""",
    """CREATE TRIGGER uncatalogued_more AFTER UPDATE OF position ON conversations
    WHEN new.position > old.position BEGIN
        INSERT INTO uncatalogued VALUES (new.key, old.position) ON CONFLICT DO NOTHING;
    END""",
    f"""CREATE TRIGGER catalog_erased AFTER DELETE ON conversations BEGIN
        DELETE FROM uncatalogued WHERE key = old.key;
        DELETE FROM tallies WHERE key = old.key;
        DELETE FROM labels WHERE key = old.key;
        DELETE FROM labelled_tallies WHERE key = old.key;
        REPLACE INTO changes VALUES ({NEXT_NUMBER}, old.key, 0, old.id);
    END""",
)
