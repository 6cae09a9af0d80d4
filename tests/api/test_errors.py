"""An error's class agrees with its code, and the code is shown once."""

import pickle
import re
import traceback
from pathlib import Path
from textwrap import dedent
from typing import get_args

import pytest

import turnlog
from turnlog import Message, TurnlogError, errors

CLASSES = [cls for cls in vars(errors).values() if isinstance(cls, type) and issubclass(cls, TurnlogError)]


@pytest.mark.parametrize("code", get_args(errors.Code))
def test_a_code_gives_its_class_and_is_shown_once(code):
    made = TurnlogError(code, "it went wrong")
    named = getattr(errors, code.title().replace("_", ""), None)
    for error in (made, pickle.loads(pickle.dumps(made))):
        assert type(error) is (named or type(made))
        assert (error.code, error.message) == (code, "it went wrong")
        assert "".join(traceback.format_exception(error)).count(code) == 1


def test_the_drawn_trees_are_the_real_one():
    tree = dedent(errors.__doc__.partition("\n\n")[2])
    assert tree in (Path(__file__).parents[2] / "docs/reference/errors.md").read_text("utf-8")
    path, drawn = [], {}
    for branches, name in re.findall(r"^(\W*)(\w+)", tree, re.MULTILINE):
        path[len(branches) // 4 :] = [name]
        drawn[getattr(turnlog, name)] = ["Exception", *path][-2]
    assert drawn == {cls: cls.__bases__[0].__name__ for cls in CLASSES}


def test_refusals_can_be_caught_by_class(store):
    chat = store.conversation("c", owner="ada")
    with pytest.raises(turnlog.NotFound):
        chat.info()
    with chat.turn("Hello"), pytest.raises(turnlog.Busy), chat.turn("Again", timeout=0):
        pass
    with pytest.raises(turnlog.Conflict, match="POSITION_CONFLICT"):
        chat.append(Message.user("Hi"), expected=0)
    with pytest.raises(turnlog.WrongOwner):
        store.conversation("c", owner="bob").history()


def test_an_error_that_wraps_another_is_stored_without_its_code(chat):
    with pytest.raises(turnlog.InvalidMessage) as raised, chat.turn("Hello"):
        chat.append([42])
    assert str(raised.value).count("INVALID_MESSAGE") == 1
    stored = chat.transcript().turns[0].error
    assert (stored.code, stored.message) == ("INVALID_MESSAGE", raised.value.message)
