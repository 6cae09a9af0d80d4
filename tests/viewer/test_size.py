"""What the page is given stays small."""

from tests.scripted import exchange
from turnlog import Store
from turnlog.viewer import render


def test_translations_and_regenerations_keep_the_file_linear():
    sizes = []
    with Store(":memory:") as store:
        chat = store.conversation("long")
        chat.update(title="Long")
        empty = len(render(chat))
        for half in range(2):
            for n in range(100, 160):
                exchange(chat, f"Question {half} {n}", f"Answer {half} {n}")
                with chat.turn(f"Again {half} {n}") as turn, turn.call(format="anthropic") as call:
                    call.complete("First try.")
                with chat.turn(replace=turn.id) as turn, turn.call() as call:
                    call.complete("Second try.")
            sizes.append(len(render(chat)) - empty)

    assert sizes[1] < 2.1 * sizes[0]
