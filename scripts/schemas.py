"""Write the JSON Schemas in schemas/ from the types that read and write events."""

import json
import operator
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import msgspec

from turnlog.export.lines import Line
from turnlog.log.events import Details, Header, Outcome

FOLDER = Path(__file__).parents[1] / "schemas"
_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_RAW = {"header": Header, "body": Any, "reply": list[dict[str, Any]]}  # what these fields' raw bytes spell


def generate():
    """The text of each file, by its name."""
    described = {
        "header": ("An event's header", Header),
        "outcome": ("The body of the final event of work", _spelt_out(Outcome)),
        "details": ("The body of an update", Details),
        "export-line": ("One line of an export", reduce(operator.or_, map(_spelt_out, get_args(Line)))),
    }
    return {f"{name}.json": _text(title, kind) for name, (title, kind) in described.items()}


def _text(title, kind):
    schema = msgspec.json.schema(kind, schema_hook={object: {"description": "Any JSON value."}}.__getitem__)
    return json.dumps({"$schema": _DIALECT, "title": title, **schema}, indent=2) + "\n"


def _spelt_out(struct):
    """The same struct, with a type for each field that is kept as raw bytes."""
    fields = [
        (f.name, _RAW[f.name], msgspec.NODEFAULT if f.required else msgspec.UNSET)
        if f.type is msgspec.Raw
        else (f.name, f.type, f.default)
        for f in msgspec.structs.fields(struct)
    ]
    config = struct.__struct_config__
    namespace = {"__doc__": struct.__doc__}
    return msgspec.defstruct(
        struct.__name__, fields, tag=config.tag, tag_field=config.tag_field, namespace=namespace
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in generate().items():
        (FOLDER / name).write_text(text)
