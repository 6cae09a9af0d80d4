"""Each call's request and reply as a line of JSON, for fine-tuning or evaluation."""

from collections.abc import AsyncIterator, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from turnlog import formats, values
from turnlog.engine.commit_loop import Engine
from turnlog.engine.reading import replay
from turnlog.engine.runtime import Runtime
from turnlog.engine.selecting import selected
from turnlog.errors import TurnlogError
from turnlog.formats.examples import translated
from turnlog.formats.translation import convert
from turnlog.log.branches import begins_turn, previous
from turnlog.log.events import CallHeader, ForkHeader, Header, MessageHeader, RewindHeader
from turnlog.log.messages import Message
from turnlog.log.spans import BLOCK, pick, singly
from turnlog.projections.notes import Notes
from turnlog.projections.reader import Log
from turnlog.projections.records import moment, outcome_of
from turnlog.projections.selection import EARLIEST, LATEST, Selection
from turnlog.projections.stored import messages_in
from turnlog.values import Json


class _Call(Struct):
    start: CallHeader
    turn: int  # where its turn of the transcript begins
    end: CallHeader | None = None
    reply: list[int] = []  # the positions of its messages


async def export(
    runtime: Runtime, selection: Selection, format: str, wanted: Mapping[str, object]
) -> AsyncIterator[bytes]:
    lines = _lines(runtime.engine, selection, format, wanted)
    while line := await runtime.run(lambda: next(lines, None)):
        yield line


def _lines(
    engine: Engine, selection: Selection, format: str, wanted: Mapping[str, object]
) -> Iterator[bytes]:
    for head in selected(engine.backend, replace(selection, since=EARLIEST, until=LATEST)):
        try:
            for example in _examples(Log(engine.backend, head), selection, format, wanted):
                yield values.encode(example) + b"\n"
        except TurnlogError:
            if engine.log(head.id, None).head.key == head.key:  # or else it was erased meanwhile
                raise


def _examples(log: Log, selection: Selection, format: str, wanted: Mapping[str, object]) -> Iterator[Json]:
    notes, replaced = Notes(log, log.head.position), dict(log.manifest(log.head.position)[1].replaced)
    for call in _calls(log):
        start, end = call.start, call.end
        if not (end and end.status == "complete" and selection.covers(start.time)):
            continue
        targets = filter(None, (call.turn, *call.reply))
        annotations = {name: value for at in targets for name, value in notes.annotations(at).items()}
        if not all(_same(annotations.get(name), value) for name, value in wanted.items()):
            continue
        if replaced.keys() & call.reply or not (reply := _reply(log, call.reply, end)):
            continue
        try:
            request = replay(log, start.id)
        except TurnlogError as error:
            if error.code == "REDACTED":
                continue
            raise
        assert isinstance(request, dict)
        if formats.get(start.format).is_partial(request):
            continue
        yield {
            "conversation": log.head.id,
            "id": start.id,
            "time": moment(start.time).isoformat(),
            "model": end.model or request.get("model"),
            "purpose": start.job or start.purpose,
            "request": translated(request, start.format, format),
            "reply": [message.body for said in reply for message in convert(said, format)],
            "annotations": annotations,
        }


def _same(found: object, wanted: object) -> bool:
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


def _reply(log: Log, positions: list[int], end: CallHeader) -> list[Message]:
    """None of it, if any has been erased."""
    records = pick(log, singly(positions or [end.seq]))
    log.check_bodies(records)
    if any(record.erased for record in records):
        return []
    if positions:
        return messages_in(records)
    bodies = values.decode(bytes(outcome_of(records[0]).reply) or b"[]")  # of a side call
    return [formats.get(end.format).parse(body, checked=False) for body in bodies]


def _calls(log: Log) -> list[_Call]:
    """The log's own calls, on every branch, but for a summariser's."""
    calls: dict[int, _Call] = {}
    turns = [0]  # by position
    waiting: _Call | None = None  # a host recorded only its request, and appends its reply next
    for header in _headers(log):
        turns.append(header.seq if begins_turn(header) else turns[previous(header)])
        if type(header) is ForkHeader:
            calls, waiting = {}, None
        elif type(header) is CallHeader and not header.start and header.purpose != "summary":
            is_reply = header.purpose == "reply"
            calls[header.seq] = _Call(header, (header.turn or turns[-1]) if is_reply else 0)
            waiting = None if is_reply else waiting
        elif type(header) is CallHeader and (call := calls.get(header.start)):
            call.end = header
            waiting = call if header.purpose == "reply" and not call.reply else waiting
        elif type(header) is MessageHeader:
            if maker := calls.get(header.work) or (waiting if header.role == "assistant" else None):
                maker.reply.append(header.seq)
            else:
                waiting = None
        elif type(header) is RewindHeader:
            waiting = None
    return list(calls.values())


def _headers(log: Log) -> Iterator[Header]:
    for first in range(1, log.head.position + 1, BLOCK):
        yield from log.headers((first, min(first + BLOCK - 1, log.head.position)))
