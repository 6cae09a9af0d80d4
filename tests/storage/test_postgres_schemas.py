"""A PostgreSQL store is the one in the first schema of its search path, and never one behind it."""

from urllib.parse import quote

import pytest

from tests.postgres import Bouncer, sql
from tests.scripted import exchange, refused, user
from turnlog import Store


@pytest.fixture
def url(postgres):
    """A database with a store in `public`, which must come through each test untouched."""
    url = postgres.url(postgres.database())
    with Store(url) as neighbour:
        neighbour.conversation("c").append(user("the neighbour's apple"))
        neighbour.search("apple")
    before = rows(url)
    yield url
    assert rows(url) == before


def rows(url):
    tables = "conversations", "events", "live", "search"
    return [sql(url, f"SELECT * FROM public.turnlog_{table}") for table in tables]


def with_path(url, path):
    return f"{url}?options=" + quote("-csearch_path=" + path.replace(" ", "\\ "))


def use(store):
    """Every table and function, on a store that must be empty."""
    assert store.conversations() == store.search("apple") == []
    exchange(store.conversation("c"), "my apple", "yes")
    store.reindex()
    assert [hit.snippet for hit in store.search("apple")] == ["my apple"]
    assert store.erase(conversation="c") == ["c"]


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        ("tenant", "tenant,public"),
        ("tenant", '"$user", Tenant , public'),
        ('"a-b"', "a-b,public"),
        ('"A ""b"", $1 turnlog_c"', '"A ""b"", $1 turnlog_c",public'),
        ("t" * 70, "t" * 70 + ",public"),
        ("turnlog", '"$user",public'),
    ],
)
def test_a_store_is_made_in_the_first_schema(url, schema, path):
    sql(url, f"CREATE SCHEMA {schema}")
    with refused("NOT_A_STORE"):
        Store(with_path(url, path), readonly=True)
    with Store(with_path(url, path)) as store:
        use(store)
    assert sql(url, f"SELECT count(*) FROM {schema}.turnlog_format") == [(1,)]


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("path", ["absent,public", '"$user",absent,public', '"",public', "absent", ""])
def test_a_missing_first_schema_is_not_passed_over(url, path, readonly):
    with refused("NOT_FOUND", "search path"):
        Store(with_path(url, path), readonly=readonly)


def test_nor_is_one_that_the_role_may_not_use(url):
    sql(
        url,
        "CREATE SCHEMA tenant; CREATE ROLE outsider; GRANT ALL ON ALL TABLES IN SCHEMA public TO outsider",
    )
    with refused("NOT_FOUND", "USAGE"):
        Store(with_path(url, "tenant,public") + quote(" -crole=outsider"))


@pytest.mark.parametrize(
    "loss",
    [
        "SCHEMA tenant",
        "TABLE tenant.turnlog_conversations",
        "TABLE tenant.turnlog_events",
        "TABLE tenant.turnlog_live",
        "TABLE tenant.turnlog_search",
        "FUNCTION tenant.turnlog_commit",
        "FUNCTION tenant.turnlog_delete",
    ],
)
def test_what_a_store_has_lost_is_not_taken_from_the_next(url, loss):
    sql(url, "CREATE SCHEMA tenant")
    with Store(with_path(url, "tenant,public")) as store:
        use(store)
        sql(url, f"DROP {loss} CASCADE")
        with refused("STORAGE_FAILED", "does not exist"):
            use(store)


def test_behind_a_pooler_too(postgres, url):
    database = url.rpartition("/")[2]
    sql(url, f"CREATE SCHEMA tenant; ALTER DATABASE {database} SET search_path = tenant, public")
    with Bouncer(postgres) as bouncer, Store(bouncer.url(database)) as store:
        use(store)
        for _ in range(6):
            assert sql(bouncer.url(database), "SHOW search_path") == [("tenant, public",)]
        sql(url, "DROP TABLE tenant.turnlog_events CASCADE")
        with refused("STORAGE_FAILED", "does not exist"):
            store.conversation("c").append(user("mine"))
