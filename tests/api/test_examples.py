"""The examples in docstrings run, and print what they say."""

import ast
import doctest
import inspect

import pytest

import turnlog
from tests.api.surface import CLASSES, functions
from tests.loopback import Provider, Say
from tests.wire.clients import client_for, closed

pytestmark = pytest.mark.anyio
DOCUMENTED = [(turnlog.Store, turnlog.as_async)] + [
    (cls, member)
    for cls in CLASSES
    for member in (cls, *functions(cls).values())
    if ">>>" in (member.__doc__ or "")
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def run(documented, names, capsys):
    """Like doctest, which cannot await."""
    for example in doctest.DocTestParser().get_examples(documented.__doc__):
        result = eval(compile(example.source, "<example>", "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            await result
        assert capsys.readouterr().out == example.want, example.source


@pytest.mark.parametrize(
    ("cls", "documented"), DOCUMENTED, ids=[f"{cls.__name__}.{member.__name__}" for cls, member in DOCUMENTED]
)
async def test_example(cls, documented, capsys):
    names = {}
    await run(turnlog.AsyncConversation if "Async" in cls.__name__ else turnlog.Conversation, names, capsys)
    store = names["store"]
    try:
        if "(client" not in documented.__doc__:
            return await run(documented, names, capsys)
        with Provider(Say("Shipped.")) as provider:
            names["client"] = client = client_for(
                "openai-chat", provider.url, is_async := "Async" in cls.__name__
            )
            await run(documented, names, capsys)
            await closed(client, is_async)
    finally:
        if closing := store.close():
            await closing


@pytest.mark.parametrize("cls", CLASSES)
def test_every_method_has_an_example(cls):
    methods = [name for name in functions(cls) if inspect.isfunction(getattr(cls, name))]
    assert [name for name in methods if ">>>" not in getattr(cls, name).__doc__] == []
