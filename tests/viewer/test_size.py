"""What the page is given stays small."""

import pytest

from tests.scripted import exchange
from turnlog import Store
from turnlog.viewer import render


def regenerate(chat, text):
    exchange(chat, None, text, replace=chat.transcript(limit=1).turns[-1].id)


def exclude(chat, text):
    chat.exclude(chat.history()[-1].id)


def ask_another_provider(chat, text):
    with chat.turn(text) as turn, turn.call("anthropic") as call:
        call.complete(text)


@pytest.mark.parametrize("change", [regenerate, exclude, ask_another_provider])
def test_the_file_stays_linear_with_a_change_after_every_turn(change):
    sizes = []
    with Store(":memory:") as store:
        chat = store.conversation("long")
        chat.update(title="Long")
        empty = len(render(chat))
        for half in range(2):
            for n in range(100, 200):
                exchange(chat, f"Question {half} {n}", f"Answer {half} {n}")
                change(chat, f"Another {half} {n}")
            sizes.append(len(render(chat)) - empty)

    assert sizes[1] < 2.1 * sizes[0]
