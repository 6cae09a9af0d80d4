"""Any file gives a coded error or a sound store, and importing it again adds nothing."""

import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.validity import assert_valid
from tests.importers.logs import (
    CLAUDE_AI,
    NODES,
    OPEN_WEBUI,
    QUEUED,
    ROLLOUT,
    SESSION,
    imported,
    node,
    texts,
    tree,
    write,
)
from turnlog import Store, TurnlogError
from turnlog.importers import import_files

CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
PLAIN = [
    {
        "id": "p",
        "messages": [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c"}],
    },
    {"request": {"instructions": "Be brief.", "input": [{"role": "user", "content": "Hi"}]}},
    [{"role": "user", "parts": [{"text": "Hi"}]}],
]
TOOLS = [node("c", "a4", "assistant", "q", recipient="web"), node("t", "c", "tool", "hit")]
FORK = [
    ROLLOUT[0] | {"payload": {"id": "f", "history_base": {"thread_id": "log", "end_ordinal_exclusive": 2}}}
]
EXPORTS = [
    [[tree(*NODES, *TOOLS)]],
    [[CLAUDE_AI]],
    [[OPEN_WEBUI]],
    [[*OPEN_WEBUI["chat"]["history"]["messages"].values()]],
]
SAMPLES = st.sampled_from([SESSION, QUEUED, ROLLOUT, FORK + ROLLOUT[1:], PLAIN, *EXPORTS])
JUNK = st.sampled_from(
    [
        None,
        True,
        -1,
        2**70,
        1e300,
        "",
        "\0",
        "\ud800",
        "u1",
        "a1",
        "m1",
        "user",
        "tool",
        [],
        {},
        [1],
        [{}],
        {"a": []},
    ]
)
seeded = settings(
    derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck), database=None
)


def check(path):
    with Store(":memory:") as store:
        try:
            report = import_files(store, path)
        except TurnlogError as error:
            assert str(path) in str(error)
            assert store.conversations() == []
            return
        assert store.verify().ok
        for found in report.conversations:
            chat = store.conversation(found.id)
            chat.transcript()
            assert_valid(chat.context().render("openai-chat"), "openai-chat")
        assert not any(found.events for found in import_files(store, path).conversations)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@seeded
@given(SAMPLES, st.randoms(use_true_random=False), st.lists(JUNK, min_size=1, max_size=4))
def test_changed_values(tmp_path, sample, random, junk):
    records = json.loads(json.dumps(sample))
    for value in junk:
        holder, key = random.choice(list(places(records)) or [([0], 0)])
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(value)
    check(write(tmp_path / "log.jsonl", records))


@seeded
@given(SAMPLES, st.randoms(use_true_random=False), st.binary(max_size=3), st.sampled_from([0, 1, 30, 9999]))
def test_changed_bytes(tmp_path, sample, random, new, gone):
    path = write(tmp_path / "log.jsonl", sample)
    data = path.read_bytes()
    at = random.randrange(len(data))
    path.write_bytes(data[:at] + new + data[at + gone :])
    check(path)


@seeded
@given(
    st.sampled_from([SESSION, QUEUED, ROLLOUT]).flatmap(
        lambda lines: st.lists(st.sampled_from(lines), max_size=25)
    )
)
def test_lines_in_any_order(tmp_path, records):
    check(write(tmp_path / "log.jsonl", records))


@seeded
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=1, max_size=12))
def test_a_tree_that_grows_between_exports(tmp_path, moves):
    nodes, paths = [], {"root": []}
    with Store(":memory:") as store:
        for n, (parent, current, export) in enumerate(moves):
            parent = list(paths)[parent % len(paths)]
            nodes.append(node(f"n{n}", parent, ("user", "assistant")[len(paths[parent]) % 2], f"n{n}"))
            paths[f"n{n}"] = [*paths[parent], f"n{n}"]
            if export or n == len(moves) - 1:
                current = f"n{current % len(nodes)}"
                conversation = tree(*nodes, current=current, updated=1_700_000_100 + n)
                chat = imported(store, write(tmp_path / "conversations.json", [[conversation]]))
                assert texts(chat.history()) == texts(chat.context().messages) == paths[current]
        assert sum(event.kind == "message" for event in chat.events()) == len(nodes)
