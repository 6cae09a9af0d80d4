"""Kinds of method that scripts/blocking.py can make synchronous, tried on a small class."""

import ast
import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import pytest

from scripts import blocking


class AsyncCall:
    left_with = None

    async def __aiter__(self) -> AsyncIterator[str]:
        try:
            yield "a"
            yield "b"
        finally:
            self.left_with = "closed"

    @asynccontextmanager
    async def block(self, value: int, /, *more: int, scale: int = 1) -> AsyncIterator[int]:
        try:
            yield sum(more, value) * scale
        except KeyError as error:
            self.left_with = error

    async def others(self) -> "list[AsyncCall]":
        return [self]


@pytest.fixture
def pair():
    """An `AsyncCall`, and its generated twin."""
    [definition] = ast.parse(inspect.getsource(AsyncCall)).body
    members = [blocking.WRAP.format(name="Call"), *(twin for _, twin in blocking.members(definition))]
    names, inner = {}, AsyncCall()
    exec(blocking.HEADER + "class Call:\n" + blocking.indent("\n".join(members), "    "), names)
    return inner, names["Call"](inner)


def test_an_iterable(pair):
    inner, call = pair
    items = iter(call)
    assert next(items) == "a"
    items.close()
    assert inner.left_with == "closed"
    assert list(call) == ["a", "b"]


def test_a_context_manager(pair):
    inner, call = pair
    with call.block(1, 2, scale=10) as value:
        assert value == 30
    with call.block(1):
        raise KeyError
    assert isinstance(inner.left_with, KeyError)
    with pytest.raises(OSError), call.block(1):
        raise OSError


def test_a_list_of_handles(pair):
    _, call = pair
    assert [type(other) for other in call.others()] == [type(call)]
