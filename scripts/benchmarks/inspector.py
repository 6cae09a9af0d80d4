"""The time to open the inspector's pages, on small stores and chats and on large ones."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from urllib.request import urlopen

from benchmarks.whole_store import fill, heading, race
from turnlog import Store
from turnlog.inspector import Inspector
from turnlog.viewer import render

SMALL = 100  # conversations, or messages
TURNS = SMALL // 2  # the newest of each chat, which have recorded calls


def chat_of(store: Store, messages: int) -> str:
    """A chat that was never compacted, so each of its last calls sends all of it."""
    chat = store.conversation(f"chat-{messages}")
    for first in range(SMALL, messages, 1000):
        numbers = range(first, min(first + 1000, messages))
        chat.append([{"role": ("user", "assistant")[n % 2], "content": f"Message {n}"} for n in numbers])
    for n in range(TURNS):
        with chat.turn(f"Question {n}") as turn, turn.call(model="gpt-4o") as call:
            call.complete(f"Answer {n}")
    return f"chat?id={chat.id}"


@contextmanager
def serving(target: str) -> Iterator[Callable[[str], bytes]]:
    with Store(target, readonly=True) as store, Inspector(store) as inspector:

        def get(page: str) -> bytes:
            with urlopen(inspector.url + page) as response:
                return response.read()

        threading.Thread(target=inspector.serve_forever, daemon=True).start()
        yield get
        inspector.shutdown()


def branch_points() -> None:
    print("\n| `turnlog view`, branch points | CPU, ms | For each |\n|--:|--:|--:|")
    with Store(":memory:") as store:
        chat = store.conversation("branches")
        for n in range(1, 801):
            turn = None
            for question in (f"Question {n}", None):
                with chat.turn(question, replace=turn and turn.id) as turn, turn.call() as call:
                    call.complete(f"Answer {n}")
            if n in (200, 400, 800):
                began = time.process_time()
                render(chat)
                taken = (time.process_time() - began) * 1000
                print(f"| {n} | {taken:,.0f} | {taken / n:.2f} |")


def run(targets: Mapping[str, Callable[[], object]], size: int) -> None:
    for name, new_target in targets.items():
        small, large = str(new_target()), str(new_target())
        fill(small, SMALL)
        fill(large, size)
        with Store(small) as few, Store(large) as many:
            short, long = chat_of(few, SMALL), chat_of(many, size)
            few.usage(), many.usage()  # a store in use has its catalog
        with serving(small) as of_few, serving(large) as of_many:
            heading(name, f"{SMALL}", f"{size:,}")
            for row, page in (("Conversations", ""), ("Failures", "failures")):
                race(f"{row}, in a store of so many", 15, partial(of_few, page), partial(of_many, page))
            race("A chat of so many messages", 15, partial(of_few, short), partial(of_many, long))
            middle = f"{long}&at={size // 2}"
            race("The middle of that chat", 15, partial(of_few, short), partial(of_many, middle))
    branch_points()
    print()
