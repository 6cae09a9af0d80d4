"""Linking imported sub-agents from their parent's transcript, whichever was imported first. It blocks."""

from functools import partial
from itertools import islice

from turnlog import children
from turnlog.commands import noting
from turnlog.engine import families, reading
from turnlog.engine.handle import Handle
from turnlog.log.events import ChildHeader, MessageHeader
from turnlog.log.rows import Head
from turnlog.projections.details import details
from turnlog.projections.reader import Log
from turnlog.projections.records import moment
from turnlog.projections.redaction.traces import document_in, parts_of, strings
from turnlog.projections.views import TranscriptPart, TranscriptTurn

_OPENING = 16  # events at the start of a sub-agent's log, one of which is its task


def link_family(chat: Handle) -> None:
    backend, head = chat.engine.backend, chat.log().head
    if parent := families.parents(backend, [head]).get(head.id):
        _link(chat, parent, [head])
    if found := families.children(backend, head):
        _link(chat, head, found)


def _link(chat: Handle, parent: Head, heads: list[Head]) -> None:
    engine = chat.engine
    handle = Handle(chat.runtime, parent.id, parent.owner, chat.format, None)
    turns = reading.transcript(handle, None, None, None).turns
    turns += [other for turn in turns for other in turn.alternatives]
    tools = [part for turn in turns for part in turn.parts if part.arguments is not None]
    linked = {part.conversation for part in tools} | {id for turn in turns for id in turn.conversations}
    for head in [head for head in heads if head.id not in linked] if turns else ():
        if tool := _tool_of(Log(engine.backend, head), tools):
            same = [part for part in tools if (part.position, part.call_id) == (tool.position, tool.call_id)]
            link = partial(ChildHeader, target=tool.position, call_id=tool.call_id, nth=same.index(tool))
            tool.conversation = head.id
        else:
            link = partial(ChildHeader, target=_turn_of(head, turns).position)
        if labels := details(handle.log()).labels:
            children.relabel(engine, [head], labels)
        handle.write_unbatched(lambda batch: noting.link(batch, link(conversation=head.id)))  # noqa: B023


def _tool_of(child: Log, tools: list[TranscriptPart]) -> TranscriptPart | None:
    """The first free tool call that has the sub-agent's task as an argument, or its id in the result."""
    opening = islice(child.without_files().records(), _OPENING)
    asked = [r for r in opening if isinstance(r.header, MessageHeader) and r.header.role == "user" and r.body]
    tasks = {part.text for record in asked for part in parts_of(record) if part.text}
    free = [tool for tool in tools if tool.conversation is None]
    named = (tool for tool in free if child.head.id in strings(document_in(tool.text)))
    given = (tool for tool in free if not tasks.isdisjoint(strings(document_in(tool.arguments or ""))))
    return next(named, None) or next(given, None)


def _turn_of(child: Head, turns: list[TranscriptTurn]) -> TranscriptTurn:
    """The turn during which a sub-agent began."""
    earlier = [turn for turn in turns if turn.started <= moment(child.created)]
    return max(earlier, key=lambda turn: turn.started, default=turns[0])
