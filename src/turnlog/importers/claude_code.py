"""Claude Code's session logs. A session is a conversation, and so is each of its sub-agents."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from turnlog import Message, TurnlogError, Usage, formats
from turnlog.formats.anthropic_rules import as_blocks
from turnlog.importers.claude_records import BOOKKEEPING, TITLES, Line
from turnlog.importers.claude_threads import Node, Outline, Thread
from turnlog.importers.reading import as_utf8, decode
from turnlog.importers.source import Found, Source, at, moment, usable_id
from turnlog.ingest.entries import Entry, ImportedBranch, ImportedCompaction, ImportedDetails, ImportedMessage

_MARKS = ("uuid", "sessionId", "leafUuid", "snapshot")


class _Record(Struct, rename="camel", gc=False):
    message: Any = None
    timestamp: Any = None
    attachment: Any = None
    content: Any = None
    compact_metadata: Any = None
    is_api_error_message: Any = None
    cwd: Any = None
    git_branch: Any = None
    version: Any = None


_RECORD = msgspec.json.Decoder(_Record)


def recognises(value: Any) -> bool:
    if not isinstance(value, dict) or {"messages", "role"} & value.keys():
        return False
    kind = str(value.get("type"))
    if kind in ("user", "assistant"):
        return at(value, "message", "content") is not None
    is_known = kind in (*TITLES, *BOOKKEEPING, "system", "attachment")
    return is_known and any(mark in value for mark in _MARKS)


def read(source: Source) -> Iterator[Found]:
    with as_utf8(source.file) as source.file:
        outline = Outline(source)
        titles = dict(outline.titles())
        for thread in outline.threads:
            session = usable_id(thread.session) or source.stem
            id = session if thread.agent is None else f"{session}.agent-{usable_id(thread.agent)}"
            if thread.nodes:
                entries = _Conversation(source, thread, titles.get(thread))
                yield Found(id, entries, bool(thread.session), None if thread.agent is None else session)


class _Conversation:
    """A second pass, which reads the lines of one node at a time."""

    def __init__(self, source: Source, thread: Thread, title: str | None) -> None:
        self._source, self._thread, self._title = source, thread, title

    def __iter__(self) -> Iterator[Entry]:
        refs: dict[Node, list[str]] = {}  # of each node's messages
        ends: dict[Node | None, str | None] = {None: None}  # the entry that each node's children follow
        cursor = None
        for node in self._thread.nodes:
            entries = self._compaction(node, refs) if node.kind == "compaction" else self._messages(node)
            ends[node] = entries[-1].ref if entries else ends[node.parent]
            refs[node] = [entry.ref for entry in entries if isinstance(entry, ImportedMessage)]
            if entries:
                if cursor != ends[node.parent]:
                    yield ImportedBranch(ends[node.parent])
                yield from entries
                cursor = ends[node]
        if cursor:
            yield self._details()

    def _details(self) -> ImportedDetails:
        thread = self._thread
        first = self._record(thread.nodes[0].lines[0])
        facts = {"cwd": first.cwd, "branch": first.git_branch, "version": first.version}
        facts["parent"] = thread.session if thread.agent is not None else None
        known = {name: fact for name, fact in facts.items() if fact and isinstance(fact, str)}
        return ImportedDetails(self._title, {"source": "claude-code", **known})

    def _record(self, line: Line) -> _Record:
        self._source.file.seek(line.offset)
        record: _Record = decode(self._source.file.read(line.size), line.number, _RECORD)
        return record

    def _messages(self, node: Node) -> list[ImportedMessage | ImportedCompaction]:
        first = self._reply(node.lines) if node.kind == "reply" else self._user(node.lines[0])
        return [entry for entry in (first, *map(self._user, node.followers)) if entry]

    def _user(self, line: Line) -> ImportedMessage | None:
        try:
            record = self._record(line)
            # A prompt that was typed while the model worked is in an attachment, or only in the queue.
            given = record.message if isinstance(record.message, dict) else record.attachment
            content = given.get("content", given.get("prompt")) if given else record.content
            body = {"role": "user", "content": content}
            return ImportedMessage(line.ref, formats.parse(body, "anthropic"), moment(record.timestamp))
        except TurnlogError as error:
            self._source.damaged(line.number, error)
            return None

    def _reply(self, lines: list[Line]) -> ImportedMessage | None:
        try:
            return self._merged(lines)
        except TurnlogError:
            pass
        readable = []
        for line in lines:
            try:
                self._merged([line])
                readable.append(line)
            except TurnlogError as error:
                self._source.damaged(line.number, error)
        try:
            return self._merged(readable) if readable else None
        except TurnlogError as error:  # Each line is fine, but together they exceed a limit.
            self._source.damaged(readable[0].number, error)
            return None

    def _merged(self, lines: list[Line]) -> ImportedMessage:
        """One reply from its lines. Each repeats the usage so far, so the largest is the whole."""
        records = [self._record(line) for line in lines]
        first, contents = records[0], [record.message["content"] for record in records]
        content = contents[0] if len(contents) == 1 else [b for c in contents for b in as_blocks(c)]
        model, failed = first.message.get("model"), bool(first.is_api_error_message)
        metadata = {"model": model} if isinstance(model, str) else None
        usage = max((_usage(record.message) for record in records), key=lambda usage: usage.total)
        return ImportedMessage(
            lines[0].ref,
            Message.of({"role": "assistant", "content": content}, "anthropic", metadata=metadata),
            moment(first.timestamp),
            usage if usage.total else None,
            status="error" if failed else "complete",
            sent=not failed,
            growing=True,
        )

    def _compaction(
        self, node: Node, refs: dict[Node, list[str]]
    ) -> list[ImportedMessage | ImportedCompaction]:
        summary = [entry.message for line in node.followers if (entry := self._user(line))]
        if not summary:  # it is still being written, or is damaged: the context is not known to have changed
            self._source.skip("compactions with no summary")
            return []
        try:
            boundary = self._record(node.lines[0])
        except TurnlogError as error:
            self._source.damaged(node.lines[0].number, error)
            boundary = _Record()
        facts = boundary.compact_metadata or {}
        before = facts.get("preTokens")
        kept = [ref for earlier in node.kept for ref in refs[earlier]]
        compaction = ImportedCompaction(
            node.lines[0].ref,
            [*kept, *summary] if node.kept_first else [*summary, *kept],
            moment(boundary.timestamp),
            "manual" if facts.get("trigger") == "manual" else "before_call",
            "\n\n".join([message.text for message in summary]),
            before if type(before) is int and 0 < before < 2**31 else 0,
        )
        return [compaction]


def _usage(message: dict[str, Any]) -> Usage:
    return formats.get("anthropic").reply({"content": [], "usage": message.get("usage")}).usage or Usage()
