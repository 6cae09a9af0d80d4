"""Codex rollouts, in the current layout and in the older one that has no envelope."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec.structs import replace

from turnlog import Message, TurnlogError, Usage
from turnlog.importers import codex_files, codex_records
from turnlog.importers.codex_files import Record
from turnlog.importers.codex_records import as_message
from turnlog.importers.reading import as_utf8
from turnlog.importers.source import Found, Source, at, usable_id
from turnlog.ingest.entries import Entry, ImportedBranch, ImportedCompaction, ImportedDetails, ImportedMessage

# The prefixes of user messages that Codex writes itself. A rollback does not count them as turns.
_INJECTED = (
    "# AGENTS.md instructions",
    "<environment_context>",
    "<skill>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_instructions>",
    "<user_shell_command>",
)


def recognises(value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value:
        return False
    has_envelope = value.get("type") in codex_files.KINDS and "payload" in value
    return has_envelope or "record_type" in value or codex_files.is_old_header(value)


def read(source: Source) -> Iterator[Found]:
    with as_utf8(source.file) as source.file:
        meta = codex_files.header(source.file)
        id = usable_id(meta.get("id"))
        yield Found(id or source.stem, _Rollout(source), id is not None, usable_id(_parent(meta)))


def _parent(meta: dict[str, Any]) -> Any:
    return meta.get("parent_thread_id") or at(meta, "source", "subagent", "thread_spawn", "parent_thread_id")


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not message.text.lstrip().startswith(_INJECTED)


class _Rollout:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Entry]:
        session = _Session()
        for record in codex_files.history(self._source):
            try:
                session.add(record)
            except TurnlogError as error:
                record.source.damaged(record.line, error)
            yield from session.ready
            session.ready.clear()
        yield from session.turn
        yield from session.step
        if session.path:
            yield ImportedDetails(session.title, session.facts or {"source": "codex"})


class _Session:
    def __init__(self) -> None:
        self.ready: list[Entry] = []
        self.turn: list[Entry] = []  # the last prompt and what follows it, while it may yet be aborted
        self.step: list[ImportedMessage] = []  # a reply and its results, whose usage is reported after them
        self.path: list[tuple[str, str]] = []  # the live branch: refs, each with what it is
        self.title: str | None = None
        self.facts: dict[str, str] = {}
        self._model: object = None
        self._counted: object = None

    def add(self, record: Record) -> None:
        kind, payload, ref, time = record.kind, record.payload, record.ref, record.time
        event = payload.get("type")
        if kind == "inter_agent_communication":
            self._add_message(codex_records.as_entry(ref, codex_records.as_agent_message(payload), time))
        elif kind == "response_item" and event != "ghost_snapshot":
            self._add_message(codex_records.as_entry(ref, payload, time))
        elif kind == "compacted":
            self._compact(payload, ref, time)
        elif kind == "session_meta" and not self.facts:
            self._begin(payload, ref, time)
        elif kind == codex_files.END_OF_INHERITED:
            self._branch(time)
        elif kind == "turn_context":
            self._model = payload.get("model")
        elif kind == "event_msg" and event == "token_count":
            self._count(payload.get("info"))
        elif kind == "event_msg" and event == "turn_aborted":
            self._abort()
        elif kind == "event_msg" and event == "thread_rolled_back":
            self._roll_back(payload.get("num_turns"), time)
        elif kind == "event_msg" and event == "thread_name_updated":
            self.title = name if isinstance(name := payload.get("thread_name"), str) else self.title
        else:
            if kind == "event_msg" and event in ("task_complete", "turn_complete"):
                self._end_step()
                self._end_turn()
            codex_records.skip(record)

    def _begin(self, meta: dict[str, Any], ref: str, time: datetime | None) -> None:
        facts = {
            "source": "codex",
            "cwd": meta.get("cwd"),
            "branch": at(meta, "git", "branch"),
            "version": meta.get("cli_version"),
            "forked_from": meta.get("forked_from_id"),
            "parent": _parent(meta),
        }
        self.facts = {name: fact for name, fact in facts.items() if fact and isinstance(fact, str)}
        if self.path:
            return
        self.ready.append(ImportedBranch(None, time))  # the older layout has no other time
        if text := at(meta, "base_instructions", "text"):
            self.ready.append(ImportedMessage(ref, as_message({"instructions": text}), time))
            self.path.append((ref, "instructions"))

    def _add_message(self, entry: ImportedMessage) -> None:
        message = entry.message
        if message.role == "assistant":
            if self.step and self.step[-1].message.role != "assistant":
                self._end_step()
            if not self.step:
                model = {"model": self._model} if isinstance(self._model, str) else {}
                entry = replace(
                    entry, message=Message.of(message, metadata=message.metadata | model), growing=True
                )
        if self.step or message.role == "assistant":
            self.step.append(entry)
        else:
            self._emit(entry)
        self.path.append((entry.ref, "prompt" if _is_prompt(message) else message.role))

    def _emit(self, entry: ImportedMessage | ImportedCompaction) -> None:
        begins_turn = isinstance(entry, ImportedMessage) and _is_prompt(entry.message)
        if begins_turn:
            self._end_turn()
        (self.turn if self.turn or begins_turn else self.ready).append(entry)

    def _end_step(self) -> None:
        for entry in self.step:
            self._emit(entry)
        self.step = []

    def _end_turn(self) -> None:
        self.ready += self.turn
        self.turn = []

    def _abort(self) -> None:
        """The turn's prompt is marked as cancelled, and so is a reply that was under way."""
        if self.step and self.step[-1].message.role == "assistant":
            self.step[-1] = replace(self.step[-1], status="cancelled")
        self._end_step()
        if self.turn:
            self.turn[0] = replace(self.turn[0], status="cancelled")
        self._end_turn()

    def _count(self, info: object) -> None:
        """Codex repeats the last count as the next call begins; only a new count is for the current step."""
        names = ("input_tokens", "output_tokens", "cached_input_tokens")
        counts = [at(info, "last_token_usage", name) for name in names]
        usage = Usage(*(count if type(count) is int and 0 <= count < 2**31 else 0 for count in counts))
        counted = usage, at(info, "total_token_usage")
        if usage.total and counted != self._counted:
            self._counted = counted
            if self.step:
                self.step[0] = replace(self.step[0], usage=usage)
                self._end_step()

    def _compact(self, payload: dict[str, Any], ref: str, time: datetime | None) -> None:
        history, summary = payload.get("replacement_history"), payload.get("message")
        summary = summary if isinstance(summary, str) and summary else None
        context: list[str | Message] = [kept for kept, what in self.path if what == "instructions"]
        if isinstance(history, list):
            context += [as_message(item) for item in history if at(item, "type") != "ghost_snapshot"]
        else:  # before Codex logged the new history, it was the user's messages and then the summary
            context += [kept for kept, what in self.path if what in ("system", "user", "prompt")]
            context += [as_message({"role": "user", "content": summary})] if summary else []
        self._end_step()
        self._emit(ImportedCompaction(ref, context, time, summary=summary))
        self.path.append((ref, "compaction"))

    def _roll_back(self, turns: object, time: datetime | None) -> None:
        if type(turns) is not int or turns < 0:
            raise TurnlogError("INVALID_FILE", f"`num_turns` is {turns!r:.40}, and must be a whole number")
        prompts = (index for index in reversed(range(len(self.path))) if self.path[index][1] == "prompt")
        if undone := list(islice(prompts, min(turns, len(self.path)))):
            del self.path[undone[-1] :]
            self._branch(time)

    def _branch(self, time: datetime | None) -> None:
        """Make the end of the path the end of the live branch, even if nothing follows it."""
        self._end_step()
        self._end_turn()
        self.ready.append(ImportedBranch(self.path[-1][0] if self.path else None, time))
