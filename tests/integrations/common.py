"""What the tests of every framework check."""

import json
import subprocess
import sys
from pathlib import Path

from tests.formats.validity import assert_valid
from turnlog import LayeredCompactor, Store, formats

SECRET = "my card is 4111-1111-SECRET"


def compactor(max_tokens=400):
    return LayeredCompactor(max_tokens=max_tokens, summarize=lambda request: "EARLIER ORDERS")


def lookup(order: str) -> str:
    """Find an order."""
    return f"order {order} is " + "on its way, " * 25


def in_another_process(module, function, *args):
    """What a function gives, as JSON, when a process of its own runs it."""
    code = f"import json, sys, {module} as m; print(json.dumps(m.{function}(*sys.argv[1:])))"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def replays(chat):
    return [chat.replay(call.id) for call in chat.calls() if call.purpose == "reply"]


def statuses(chat):
    return ["paused" if turn.paused else turn.status for turn in chat.transcript().turns]


def assert_usable(chat):
    """Nothing owns the conversation, and every provider would take its context."""
    assert "running" not in statuses(chat)
    assert all(call.status != "running" for call in chat.calls())
    for format in formats.NAMES:
        assert_valid(chat.context().render(format), format)


def assert_forgotten(target, text="SECRET"):
    with Store(target) as store:
        assert store.verify().ok
    files = [path for path in Path(target).parent.iterdir() if path.is_file()]
    assert files
    assert not [path for path in files if text.encode() in path.read_bytes()]


def stored_bytes(target):
    """What the log's events take, without the free pages and indexes of the file."""
    with Store(target) as store:
        return sum(len(line) for line in store.export(everything=True))
