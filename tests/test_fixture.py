"""A store and an export that were written once, by scripts/fixture.py. Every release must read them.

A format that is not released yet has no files, so its sample is written as the tests run.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from tests.faults.support import check_goes_on
from tests.scripted import refused
from turnlog import Store
from turnlog.log.events import FORMAT_VERSION, Header, Status

FOLDER = Path(__file__).parent / "fixtures"
VERSIONS = range(1, FORMAT_VERSION + 1)


def observed(store):
    """What a store holds, leaving out all that a later renderer may do differently."""
    heads = store.verify().heads
    found = {}
    for info in store.conversations():
        chat = store.conversation(info.id)
        found[info.id] = {
            "details": [heads[info.id], info.owner, info.title, info.data],
            "calls": [call.id for call in chat.calls()],
            "history": [message.body for message in chat.history()],
            "context": [message.body for message in chat.context().messages],
            "turns": [[turn.id, turn.status, len(turn.alternatives)] for turn in chat.transcript().turns],
        }
    return found


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = shutil.copytree(FOLDER, tmp_path_factory.mktemp("samples"), dirs_exist_ok=True)
    if not (folder / f"format-{FORMAT_VERSION}.sqlite").exists():
        subprocess.run([sys.executable, FOLDER.parents[1] / "scripts/fixture.py", folder], check=True)
    return folder


def copy_of(samples, version, tmp_path):
    return shutil.copyfile(samples / f"format-{version}.sqlite", tmp_path / "copy.db")


def check(store, samples, version):
    expected = json.loads((samples / f"format-{version}.json").read_bytes())
    assert store.verify().problems == []
    assert observed(store) == expected["conversations"]
    assert len(store.search("shipped", owner="ada")) >= 4
    for name, held in expected["conversations"].items():
        chat = store.conversation(name)
        for call in held["calls"]:
            if expected["requests"][call] == "REDACTED":
                with refused("REDACTED"):
                    chat.replay(call)
            else:
                assert chat.replay(call) == expected["requests"][call]
        check_goes_on(store, chat)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_store_of_each_format_replays_its_calls_and_goes_on(samples, version, tmp_path):
    with Store(copy_of(samples, version, tmp_path)) as store:
        check(store, samples, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_so_does_an_export(samples, version, store):
    with (samples / f"format-{version}.jsonl").open("rb") as lines:
        store.restore(lines)
    check(store, samples, version)


def test_the_newest_has_every_kind_of_event_and_every_status(samples, tmp_path):
    with Store(copy_of(samples, FORMAT_VERSION, tmp_path), readonly=True) as store:
        events = [event for info in store.conversations() for event in store.conversation(info.id).events()]
    assert {event.kind for event in events} == {kind.__struct_config__.tag for kind in get_args(Header)}
    assert {event.status for event in events} == set(get_args(Status))
