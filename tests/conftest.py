import itertools
from contextlib import closing

import pytest

from turnlog import Store
from turnlog.storage import open_backend


@pytest.fixture(scope="session")
def postgres():
    """One server for the whole run. Without fsync it survives all but a crash of the machine."""
    from tests.postgres import any_server

    with any_server(fsync="off", autovacuum="off", shared_buffers="32MB", max_connections=200) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def new_target(request, tmp_path):
    """A function that gives places where a new, empty store can be opened, on each back end."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").schema
    names = (f"chat{n or ''}.db" for n in itertools.count())
    return lambda: str(tmp_path / next(names))


@pytest.fixture
def target(new_target):
    return new_target()


@pytest.fixture
def backend(target):
    """An open back end, for a test that watches or disturbs what a store does with it."""
    with closing(open_backend(target, readonly=False)) as backend:
        yield backend


@pytest.fixture
def store(target):
    with Store(target) as store:
        yield store


@pytest.fixture
def chat(store):
    return store.conversation("c")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
