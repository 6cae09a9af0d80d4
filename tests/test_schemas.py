import json
import runpy
from pathlib import Path
from typing import get_args

from jsonschema import Draft202012Validator

from tests.tampering import Tables, eventful
from turnlog import Store
from turnlog.log.events import Header

ROOT = Path(__file__).parents[1]


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_schemas_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/schemas.py"))["generate"]()
    stored = {path.name: path.read_text() for path in (ROOT / "schemas").iterdir()}
    assert stored == generated, "run scripts/schemas.py"


def test_an_export_with_every_kind_of_event_is_valid(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        fork = eventful(store).fork("fork")
        fork.mirror(fork.context().messages[1:])
        with fork.turn("Ask an expert.") as turn:
            turn.conversation("expert")
        fork.annotate(turn.id, rating=1)
        Tables(str(tmp_path / "chat.db")).flip(2, "body")
        lines = [
            json.loads(line) for line in b"".join(store.export(everything=True, damaged=id)).splitlines()
        ]
    line, header, outcome, details = map(validator, ("export-line", "header", "outcome", "details"))
    bodies = {"update": details, **dict.fromkeys(("turn", "call", "tool", "compaction"), outcome)}
    for found in lines:
        line.validate(found)
    events = [found for found in lines if found["turnlog"] == "event"]
    for event in events:
        header.validate(event["header"])
        if "body" in event and event["header"]["kind"] in bodies:
            bodies[event["header"]["kind"]].validate(event["body"])
    kinds = {kind.__struct_config__.tag for kind in get_args(Header)}
    assert {event["header"]["kind"] for event in events} == kinds
    assert not line.is_valid({**events[0], "header": {**events[0]["header"], "status": "finished"}})

    documented = (ROOT / "docs/reference/event-format.md").read_text()
    assert [kind for kind in kinds if f"| `{kind}` |" not in documented] == []
