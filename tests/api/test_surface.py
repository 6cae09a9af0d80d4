"""`help()`, an editor and `get_type_hints` tell the truth about both forms of the API."""

import inspect
import pydoc
import re
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

import jedi
import msgspec
import pytest

import turnlog
from scripts import blocking
from tests.api.surface import CLASSES, NAMES, functions


def test_the_sync_classes_are_current():
    stale = [path.name for path, text in blocking.modules().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `python scripts/blocking.py`"


@pytest.mark.parametrize("name", NAMES)
def test_both_forms_take_the_same_arguments(name):
    plain, awaited = functions(getattr(turnlog, name)), functions(getattr(turnlog, "Async" + name))
    assert awaited
    for member, original in awaited.items():
        assert list(inspect.signature(plain[member]).parameters) == list(
            inspect.signature(original).parameters
        )
        assert not inspect.iscoroutinefunction(plain[member])


@pytest.mark.parametrize("name", NAMES)
def test_help_on_a_sync_class_speaks_of_nothing_async(name):
    text = pydoc.plain(pydoc.render_doc(getattr(turnlog, name)))
    assert re.findall(r".*(?:Async|\bawait\b|\basync\b).*", re.sub(r".*\(.*inner: .*", "", text)) == []


def test_help_says_what_a_method_gives():
    assert get_type_hints(turnlog.Store.conversation)["return"] is turnlog.Conversation
    assert re.search(r"\) -> '?Conversation'?\n.*A handle", pydoc.plain(pydoc.render_doc(turnlog.Store)))


@pytest.mark.parametrize("cls", CLASSES)
def test_every_member_is_documented_and_typed(cls):
    for name, function in functions(cls).items():
        assert inspect.getdoc(function), name
        assert {*get_type_hints(function)} == {*inspect.signature(function).parameters, "return"} - {"self"}


def classes_in(hint):
    if isinstance(hint, list) or get_origin(hint):
        for part in hint if isinstance(hint, list) else get_args(hint):
            yield from classes_in(part)
    elif isinstance(hint, type) and hint.__module__.startswith("turnlog."):
        yield hint


def test_every_type_that_is_taken_or_given_is_exported():
    waiting, seen = [*CLASSES], set()
    while waiting:
        seen.add(cls := waiting.pop())
        signatures = [get_type_hints(function) for function in functions(cls).values()]
        # A result's own constructors are the store's business, so only what its methods give counts.
        hints = [hint for s in signatures for name, hint in s.items() if cls in CLASSES or name == "return"]
        if issubclass(cls, msgspec.Struct):
            hints += [hint for name, hint in get_type_hints(cls).items() if not name.startswith("_")]
        # A header is the stored form of an event, which docs/reference/event-format.md describes.
        waiting += {found for found in classes_in(hints) if not found.__name__.endswith("Header")} - seen
    assert turnlog.Problem in seen
    assert {cls for cls in seen if getattr(turnlog, cls.__name__, None) is not cls} == set()


@pytest.mark.parametrize("store", ["Store", "AsyncStore"])
def test_an_editor_shows_the_signature_and_the_docstring(store):
    project = jedi.Project(Path(turnlog.__file__).parents[1])
    start = f"from turnlog import {store}\nchat = {store}('chat.db').conversation('c')\n"

    def script(line):
        return jedi.Script(start + line, project=project, environment=jedi.InterpreterEnvironment())

    [signature] = script("chat.append(").get_signatures()
    assert [param.name for param in signature.params] == ["messages", "format", "key", "expected"]
    assert "Store finished messages" in signature.docstring()
    [definition] = script("chat.append").goto()
    assert "def append(" in definition.get_line_code()
    assert {*functions(turnlog.Conversation)} <= {found.name for found in script("chat.").complete()}
    assert "tool" in {found.name for found in script("chat.turn('Hello').").complete()}
