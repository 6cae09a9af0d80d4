"""The shape of a Claude Code log: which lines make one message, and which message follows which.

Records name their parents, but those links are no path to walk: the lines of one reply and the results of
its parallel calls look like forks. So a reply and all that answers it are one step, and steps make the tree.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from turnlog.importers import claude_records as records
from turnlog.importers.claude_queue import Queue
from turnlog.importers.claude_records import TITLES, Compacted, Kind, Line, Link, Spoken
from turnlog.importers.reading import Damage, decode, lines
from turnlog.importers.source import Source, at, usable_id


class Step(Struct, eq=False):
    """A prompt; a reply, with its results; or a compaction's boundary, with its summary."""

    kind: Literal["prompt", "reply", "compaction"]
    parent: "Step | None"
    lines: list[Line]
    followers: list[Line] = []
    message_id: str | None = None
    calls: int = 0
    kept: "list[Step]" = []  # by a compaction, word for word
    kept_first: bool = False  # they come before its summary


class Thread(Struct, eq=False):
    """A session, or one of its sub-agents."""

    session: str | None
    agent: str | None
    steps: list[Step] = []
    callers: dict[str, Step] = {}


class Outline:
    """A first pass over a file, which keeps no text."""

    def __init__(self, source: Source) -> None:
        self.threads: list[Thread] = []
        self.places: dict[str, tuple[Thread, Step | None]] = {}  # by uuid
        self._source = source
        self._holders: dict[str, tuple[Thread, Step]] = {}  # by uuid: the step that a message is part of
        self._queue = Queue()
        self._latest: dict[tuple[str | None, str | None], Thread] = {}
        self._titles: list[tuple[int, dict[str, Any]]] = []
        for number, offset, data in lines(source.file):
            try:
                link: Link = decode(data, number, records.LINK)
                assert data is not None
                self._add(link, data, Line(number, offset, len(data), usable_id(link.uuid) or f"#{number}"))
            except Damage as damage:
                source.damaged(number, damage)
        sessions = [thread for thread in self.threads if thread.agent is None and thread.steps]
        # A prompt follows the results of the tools that were running, so it waits for them.
        if sessions and len(sessions[-1].steps[-1].followers) >= sessions[-1].steps[-1].calls:
            self._hand_over(sessions[-1], None)
        for _ in range(len(self._queue)):
            source.skip("queued prompts that no model has seen")

    def titles(self) -> Iterator[tuple[Thread, str]]:
        """Each title with the thread that it names, the best last."""
        for _, record in sorted(self._titles, key=lambda pair: pair[0]):
            title = record.get("customTitle") or record.get("aiTitle") or record.get("summary")
            place = self.places.get(str(record.get("leafUuid")))
            thread = place[0] if place else self._latest.get((str(record.get("sessionId")), None))
            if thread and thread.steps and isinstance(title, str):
                yield thread, title
            else:
                self._source.skip("titles of conversations in other files")

    def _add(self, link: Link, data: bytes, line: Line) -> None:
        if link.type in TITLES:
            self._titles.append((TITLES.index(link.type), decode(data, line.number, records.WHOLE)))
            return
        if link.uuid in self.places:
            self._source.skip("repeated records")
            return
        if link.type == "queue-operation" and link.operation in records.QUEUE_OPERATIONS:
            self._queue.apply(decode(data, line.number, records.WHOLE), line)
        spoken = decode(data, line.number, records.SPOKEN) if link.type in ("user", "assistant") else None
        queued = link.attachment is not None and link.attachment.type == "queued_command"
        wanted = spoken or queued or link.subtype == "compact_boundary"
        if not wanted:
            self._skip(link, data, line)
            if not link.uuid:
                return
        thread, step = self._place(link)
        if self._queue and thread.agent is None and (queued or link.type == "user"):
            record = decode(data, line.number, records.WHOLE)
            if queued:
                self._queue.attached(at(record, "attachment", "prompt"))
            else:
                self._queue.said(at(record, "message", "content"))
        if spoken:
            step = self._speak(thread, step, link.type, spoken, line)
        elif queued:
            thread.steps.append(step := Step("prompt", step, [line]))
        elif wanted:
            thread.steps.append(step := Step("compaction", self._hand_over(thread, step), [line]))
            if link.compact_metadata:
                self._keep(thread, step, link.compact_metadata)
        if link.uuid:
            self.places[link.uuid] = thread, step
            if wanted and step:
                self._holders[link.uuid] = thread, step

    def _skip(self, link: Link, data: bytes, line: Line) -> None:
        if isinstance(link.message, Kind) and link.message.role:
            raise Damage(
                line.number, f"a message's record has the type {link.type!r:.40}, not user or assistant"
            )
        what, is_known = records.kind_of(link)
        if is_known:
            self._source.skip(what)
        else:
            self._source.unknown(line.number, what, decode(data, line.number, records.WHOLE))

    def _hand_over(self, thread: Thread, parent: Step | None) -> Step | None:
        """Add the prompts that only the queue has logged, and give the step that the next one follows."""
        for line in self._queue.take_handed() if thread.agent is None else ():
            last = thread.steps[-1] if thread.steps else None
            thread.steps.append(Step("prompt", last, [line]))
            parent = thread.steps[-1] if parent is last else parent
        return parent

    def _keep(self, thread: Thread, compaction: Step, facts: Compacted) -> None:
        """Kept records keep their old parents, so what follows the last of them follows the compaction."""
        if (listed := facts.preserved_messages) and listed.uuids:
            anchor, tail = listed.anchor_uuid, listed.uuids[-1]
            holders = filter(None, map(self._holders.get, listed.uuids))
            compaction.kept = list(dict.fromkeys(step for holder, step in holders if holder is thread))
        elif segment := facts.preserved_segment:
            anchor, tail = segment.anchor_uuid, segment.tail_uuid
            compaction.kept = self._between(thread, segment.head_uuid, tail)
        else:
            return
        if compaction.kept:
            compaction.kept_first = anchor == compaction.lines[0].ref
            self.places[tail] = thread, compaction
        else:
            self._source.skip("lists of kept messages that are not in their file")

    def _between(self, thread: Thread, first: str, last: str) -> list[Step]:
        places = [self.places.get(uuid) for uuid in (first, last)]
        head, step = [place[1] if place and place[0] is thread else None for place in places]
        steps = []
        while head and step:
            steps.append(step)
            if step is head:
                return steps[::-1]
            step = step.parent
        return []

    def _place(self, link: Link) -> tuple[Thread, Step | None]:
        """A record's thread, and the step that it follows. Where its parent is missing, that is the last."""
        agent = (link.agent_id or "") if link.is_sidechain else None
        place = self.places.get(link.parent_uuid or link.logical_parent_uuid or "")
        if place and (place[0].agent is None) == (agent is None):
            thread, step = place
        else:
            is_root = link.parent_uuid is None and link.subtype != "compact_boundary"
            known = self._latest.get((link.session_id, agent))
            # Sub-agents that share their session's file have no ids: each root begins another.
            if known is None or (agent == "" and (is_root or place)):
                known = Thread(link.session_id, agent if agent != "" else (link.uuid or "inline")[:8])
                self.threads.append(known)
            thread, step = known, known.steps[-1] if known.steps and not is_root else None
        # A resumed session's file may begin with the lines of the session before it.
        thread.session = link.session_id or thread.session
        self._latest[thread.session, agent] = thread
        return thread, step

    def _speak(self, thread: Thread, parent: Step | None, role: str, spoken: Spoken, line: Line) -> Step:
        message, last = spoken.message, thread.steps[-1] if thread.steps else None
        blocks = [] if isinstance(message.content, str) else message.content
        if role == "assistant":
            step = next((s for s in (parent, last) if s and message.id and s.message_id == message.id), None)
            if step is None:
                parent = self._hand_over(thread, parent)
                thread.steps.append(step := Step("reply", parent, [], message_id=message.id))
            step.lines.append(line)
            for block in blocks:
                if block.type == "tool_use":
                    thread.callers[str(block.id)] = step
                    step.calls += 1
            return step
        answered = [thread.callers.get(str(b.tool_use_id)) for b in blocks if b.type == "tool_result"]
        if spoken.is_compact_summary and (parent is None or parent.kind != "compaction"):
            thread.steps.append(step := Step("compaction", parent or last, [line]))
        elif parent and spoken.is_compact_summary:
            step = parent
        # A result that comes after the model has spoken again stays where it came.
        elif answered and (caller := answered[0]) and (caller is last or caller is parent):
            step = caller
        elif parent and parent is last and parent.calls and (answered or spoken.is_meta):
            step = parent
        else:
            parent = parent if answered or spoken.is_meta else self._hand_over(thread, parent)
            thread.steps.append(step := Step("prompt", last if answered else parent, [line]))
            return step
        step.followers.append(line)
        return step
