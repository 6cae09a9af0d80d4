"""The records of a Codex thread, which may be spread over several rollouts.

A fork or a revert begins a new file. Its `history_base` names the rollout that it goes on from, and how far.
A rollout's id ends its file's name: `rollout-TIME-THREAD.jsonl`, or `…-THREAD_ROLLOUT.jsonl` after a revert.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog.importers.reading import Damage, as_utf8, decode, lines
from turnlog.importers.source import File, Source, at, moment

KINDS = (
    "session_meta",
    "response_item",
    "inter_agent_communication",
    "event_msg",
    "turn_context",
    "compacted",
)
END_OF_INHERITED = "end of the inherited history"  # a kind of record that no file has

_RECORD = msgspec.json.Decoder(dict[str, Any])
_REVERTED = re.compile(r"_[0-9a-f-]{36}$").search
_ID_LENGTH = 36


class Record(Struct, gc=False):
    kind: str
    payload: dict[str, Any]
    ref: str
    time: datetime | None
    ordinal: int  # its place in the thread's history
    source: Source
    line: int


def is_old_header(record: dict[str, Any]) -> bool:
    return {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}


def import_order(file: File) -> str:
    """Sorts reverts after all other files, oldest first, so that a thread's newest ends up live."""
    return file.stem if file.layout == "codex" and _REVERTED(file.stem) else ""


def header(file: IO[bytes]) -> dict[str, Any]:
    """A fork's file may go on with its parent's header, so only the first line counts."""
    for number, _, line in lines(file):
        try:
            kind, payload = _kind_and_payload(decode(line, number, _RECORD), number)
        except Damage:
            break
        return payload if kind == "session_meta" else {}
    return {}


def history(source: Source) -> Iterator[Record]:
    """A rollout's header, then the records that it inherits, then its own."""
    base = header(source.file).get("history_base")
    for index, record in enumerate(_records(source)):
        yield record
        if index == 0 and (base or _REVERTED(source.stem)):
            yield from _inherited(source, base)
            yield replace(record, kind=END_OF_INHERITED)


def _inherited(source: Source, base: object) -> Iterator[Record]:
    for file, end in reversed(_ancestors(source, base)):
        with file.open() as opened, as_utf8(opened) as text:
            ancestor, reached = Source(text, file.name, file.stem), 0
            for record in _records(ancestor):
                reached = record.ordinal + 1
                if reached <= end:
                    yield record
                if reached >= end:
                    break
        if ancestor.problems or reached < end:
            source.damaged(1, Damage(1, f"part of the history that it inherits is missing from {file.name}"))


def _ancestors(source: Source, base: object) -> list[tuple[File, int]]:
    """The rollouts that one goes on from, nearest first, each with the ordinal at which its share ends."""
    found: list[tuple[File, int]] = []
    seen = {source.stem}
    while base:
        id, end = str(at(base, "thread_id")), at(base, "end_ordinal_exclusive")
        file = next(
            (file for file in source.others if file.stem.endswith(id) and file.stem not in seen), None
        )
        if file is None or type(end) is not int:
            cause = (
                f"it inherits its history from rollout {id!r:.60}, which is not among the files; "
                "import Codex's `sessions` and `archived_sessions` folders together"
            )
            source.damaged(1, Damage(1, cause))
            break
        seen.add(file.stem)
        found.append((file, min(end, found[-1][1]) if found else end))
        with file.open() as opened, as_utf8(opened) as text:
            base = header(text).get("history_base")
    return found


def _records(source: Source) -> Iterator[Record]:
    """A ref is a line's count. In a file that goes on from another, the rollout's id comes before it."""
    goes_on = header(source.file).get("history_base") or _REVERTED(source.stem)
    prefix = f"{source.stem[-_ID_LENGTH:]}:" if goes_on else ""
    for count, (number, _, line) in enumerate(lines(source.file), 1):
        try:
            record = decode(line, number, _RECORD)
            kind, payload = _kind_and_payload(record, number)
        except Damage as damage:
            source.damaged(number, damage)
            continue
        ref = f"{prefix}{count}" if count > 1 else "1"  # every file of a thread repeats its instructions
        ordinal = record["ordinal"] if type(record.get("ordinal")) is int else count - 1
        yield Record(kind, payload, ref, moment(record.get("timestamp")), ordinal, source, number)


def _kind_and_payload(record: dict[str, Any], number: int) -> tuple[str, dict[str, Any]]:
    """A record's kind and payload, in the current layout or in the older one that has no envelope."""
    if "payload" not in record and record.get("type") not in KINDS[:-1]:
        if "record_type" in record:
            return str(record["record_type"]), record
        return "session_meta" if is_old_header(record) else "response_item", record
    kind, payload = str(record.get("type")), record.get("payload")
    if kind in KINDS and not isinstance(payload, dict):
        raise Damage(number, f"the payload of a `{kind}` record must be an object")
    return kind, payload if isinstance(payload, dict) else {"content": payload}
