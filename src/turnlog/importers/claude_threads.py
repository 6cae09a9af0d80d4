"""The shape of a Claude Code log: which lines make one message, and which message follows which.

Records name their parents, but by those links the lines of one reply and the results of its parallel calls
look like forks. So a reply and its results are grouped into one node, and the tree is built from nodes.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from turnlog.importers import claude_records as records
from turnlog.importers.claude_queue import Queue
from turnlog.importers.claude_records import TITLES, Compacted, Kind, Line, Link, MessageRecord
from turnlog.importers.reading import Damage, decode, lines
from turnlog.importers.source import Source, at, usable_id


class Node(Struct, eq=False):
    """A prompt; a reply, with its results; or a compaction's boundary, with its summary."""

    kind: Literal["prompt", "reply", "compaction"]
    parent: "Node | None"
    lines: list[Line]
    followers: list[Line] = []
    message_id: str | None = None
    calls: int = 0
    kept: "list[Node]" = []  # the nodes that a compaction kept word for word
    kept_first: bool = False  # they come before its summary


class Thread(Struct, eq=False):
    """A session, or one of its sub-agents."""

    session: str | None
    agent: str | None
    nodes: list[Node] = []
    callers: dict[str, Node] = {}


class Outline:
    """A first pass over a file, which keeps no text."""

    def __init__(self, source: Source) -> None:
        self.threads: list[Thread] = []
        self.places: dict[str, tuple[Thread, Node | None]] = {}  # by uuid
        self._source = source
        self._holders: dict[str, tuple[Thread, Node]] = {}  # by uuid: the node that a message is part of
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
        sessions = [thread for thread in self.threads if thread.agent is None and thread.nodes]
        # A prompt follows the results of the tools that were running, so it waits for them.
        if sessions and len(sessions[-1].nodes[-1].followers) >= sessions[-1].nodes[-1].calls:
            self._add_queued_prompts(sessions[-1], None)
        for _ in range(len(self._queue)):
            source.skip("queued prompts that no model has seen")

    def titles(self) -> Iterator[tuple[Thread, str]]:
        """Each title with the thread that it names, the best last."""
        for _, record in sorted(self._titles, key=lambda pair: pair[0]):
            title = record.get("customTitle") or record.get("aiTitle") or record.get("summary")
            place = self.places.get(str(record.get("leafUuid")))
            thread = place[0] if place else self._latest.get((str(record.get("sessionId")), None))
            if thread and thread.nodes and isinstance(title, str):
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
        message_record = (
            decode(data, line.number, records.MESSAGE) if link.type in ("user", "assistant") else None
        )
        queued = link.attachment is not None and link.attachment.type == "queued_command"
        wanted = message_record or queued or link.subtype == "compact_boundary"
        if not wanted:
            self._skip(link, data, line)
            if not link.uuid:
                return
        thread, node = self._place(link)
        if self._queue and thread.agent is None and (queued or link.type == "user"):
            record = decode(data, line.number, records.WHOLE)
            if queued:
                self._queue.saw_attachment(at(record, "attachment", "prompt"))
            else:
                self._queue.saw_user_message(at(record, "message", "content"))
        if message_record:
            node = self._add_message(thread, node, link.type, message_record, line)
        elif queued:
            thread.nodes.append(node := Node("prompt", node, [line]))
        elif wanted:
            thread.nodes.append(node := Node("compaction", self._add_queued_prompts(thread, node), [line]))
            if link.compact_metadata:
                self._keep(thread, node, link.compact_metadata)
        if link.uuid:
            self.places[link.uuid] = thread, node
            if wanted and node:
                self._holders[link.uuid] = thread, node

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

    def _add_queued_prompts(self, thread: Thread, parent: Node | None) -> Node | None:
        """Add the prompts that only the queue has logged, and give the node that the next one follows."""
        for line in self._queue.take_delivered() if thread.agent is None else ():
            last = thread.nodes[-1] if thread.nodes else None
            thread.nodes.append(Node("prompt", last, [line]))
            parent = thread.nodes[-1] if parent is last else parent
        return parent

    def _keep(self, thread: Thread, compaction: Node, facts: Compacted) -> None:
        """Kept records keep their old parents, so what follows the last of them follows the compaction."""
        if (listed := facts.preserved_messages) and listed.uuids:
            follows, tail = listed.anchor_uuid, listed.uuids[-1]
            holders = filter(None, map(self._holders.get, listed.uuids))
            compaction.kept = list(dict.fromkeys(node for holder, node in holders if holder is thread))
        elif segment := facts.preserved_segment:
            follows, tail = segment.anchor_uuid, segment.tail_uuid
            compaction.kept = self._between(thread, segment.head_uuid, tail)
        else:
            return
        if compaction.kept:
            compaction.kept_first = follows == compaction.lines[0].ref
            self.places[tail] = thread, compaction
        else:
            self._source.skip("lists of kept messages that are not in their file")

    def _between(self, thread: Thread, first: str, last: str) -> list[Node]:
        places = [self.places.get(uuid) for uuid in (first, last)]
        head, node = [place[1] if place and place[0] is thread else None for place in places]
        nodes = []
        while head and node:
            nodes.append(node)
            if node is head:
                return nodes[::-1]
            node = node.parent
        return []

    def _place(self, link: Link) -> tuple[Thread, Node | None]:
        """A record's thread, and the node that it follows. Where its parent is missing, that is the last."""
        agent = (link.agent_id or "") if link.is_sidechain else None
        place = self.places.get(link.parent_uuid or link.logical_parent_uuid or "")
        if place and (place[0].agent is None) == (agent is None):
            thread, node = place
        else:
            is_root = link.parent_uuid is None and link.subtype != "compact_boundary"
            known = self._latest.get((link.session_id, agent))
            # Sub-agents that share their session's file have no ids: each root begins another.
            if known is None or (agent == "" and (is_root or place)):
                known = Thread(link.session_id, agent if agent != "" else (link.uuid or "inline")[:8])
                self.threads.append(known)
            thread, node = known, known.nodes[-1] if known.nodes and not is_root else None
        # A resumed session's file may begin with the lines of the session before it.
        thread.session = link.session_id or thread.session
        self._latest[thread.session, agent] = thread
        return thread, node

    def _add_message(
        self, thread: Thread, parent: Node | None, role: str, message_record: MessageRecord, line: Line
    ) -> Node:
        message, last = message_record.message, thread.nodes[-1] if thread.nodes else None
        blocks = [] if isinstance(message.content, str) else message.content
        if role == "assistant":
            node = next((s for s in (parent, last) if s and message.id and s.message_id == message.id), None)
            if node is None:
                parent = self._add_queued_prompts(thread, parent)
                thread.nodes.append(node := Node("reply", parent, [], message_id=message.id))
            node.lines.append(line)
            for block in blocks:
                if block.type == "tool_use":
                    thread.callers[str(block.id)] = node
                    node.calls += 1
            return node
        answered = [thread.callers.get(str(b.tool_use_id)) for b in blocks if b.type == "tool_result"]
        if message_record.is_compact_summary and (parent is None or parent.kind != "compaction"):
            thread.nodes.append(node := Node("compaction", parent or last, [line]))
        elif parent and message_record.is_compact_summary:
            node = parent
        # A result that comes after the model has replied again stays where it came.
        elif answered and (caller := answered[0]) and (caller is last or caller is parent):
            node = caller
        elif parent and parent is last and parent.calls and (answered or message_record.is_meta):
            node = parent
        else:
            parent = (
                parent if answered or message_record.is_meta else self._add_queued_prompts(thread, parent)
            )
            thread.nodes.append(node := Node("prompt", last if answered else parent, [line]))
            return node
        node.followers.append(line)
        return node
