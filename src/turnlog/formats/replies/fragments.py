"""Joining the fragments of a stream into the objects that they spell."""

from collections.abc import Sequence
from typing import Any

from turnlog.formats.blocks import optional
from turnlog.values import Json

_LABELS = ("role", "id", "type", "name", "format", "channel")  # some servers repeat these in every chunk


class _Text(list[str]):
    """The fragments of one string, joined once at the end."""


def add(whole: Json, key: str, value: object) -> None:
    """Add a fragment to a field: text is joined; objects, and list items with one `index`, are merged."""
    held = whole.get(key)
    if value is None:
        whole.setdefault(key, None)
    elif key in _LABELS:
        whole[key] = held or value
    elif type(value) is str:
        if type(held) is not _Text:
            held = whole[key] = _Text()
        held.append(value)
    elif type(value) is dict:
        if type(held) is not dict:
            held = whole[key] = {}
        for name, item in value.items():
            add(held, name, item)
    elif type(value) is list:
        if type(held) is not list:
            held = whole[key] = []
        for item in value:
            entry = {"item": held.pop() if held and _continues(held[-1], item) else None}
            add(entry, "item", item)
            held.append(entry["item"])
    else:
        whole[key] = value


def _continues(last: object, item: object) -> bool:
    if type(last) is not dict or type(item) is not dict or "index" not in item:
        return False
    return (last.get("index"), last.get("type")) == (item["index"], item.get("type", last.get("type")))


def joined(value: Any) -> Any:
    if type(value) is _Text:
        return "".join(value)
    if type(value) is dict:
        return {key: joined(item) for key, item in value.items()}
    return [joined(item) for item in value] if type(value) is list else value


def without_repeats(items: Sequence[Json], id_field: str) -> list[Json]:
    """The items without a call that was streamed twice. Calls that share only their id are both kept."""
    kept: list[Json] = []
    latest: dict[str, Json] = {}
    for item in items:
        if id := optional(item, id_field):
            said = {**item, "id": None}  # beside a `call_id`, each copy may have an id of its own
            if latest.get(id) == said:
                continue
            latest[id] = said
        kept.append(item)
    return kept
