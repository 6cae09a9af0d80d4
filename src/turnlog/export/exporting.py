"""Logs as JSON Lines. `restoring` reads them back."""

from collections.abc import AsyncIterator, Callable, Iterator

from msgspec import Raw

from turnlog import values
from turnlog.audit.salvage import UNEXPLAINED, UNLISTED, Problem, Stored, inspect_rows, stored_logs
from turnlog.engine.commit_loop import Engine
from turnlog.engine.runtime import Runtime
from turnlog.errors import TurnlogError
from turnlog.export.lines import DamageLine, EndLine, EventLine, HeadLine, Line, StartLine
from turnlog.export.restoring import Restored, restore
from turnlog.log.events import FORMAT_VERSION
from turnlog.log.redactions import MissingBodies
from turnlog.log.rows import Row
from turnlog.projections.selection import Selection
from turnlog.storage.contract import Backend

__all__ = ["OnDamage", "Restored", "export", "restore"]

OnDamage = Callable[[Problem], object]

_BLOCK_BYTES = 256 * 1024


async def export(runtime: Runtime, selection: Selection, damaged: OnDamage | None) -> AsyncIterator[bytes]:
    blocks = _blocks(runtime.engine, selection)
    while block := await runtime.run(lambda: next(blocks, None)):
        if isinstance(block, bytes):
            yield block
        elif damaged:
            damaged(block)
        else:
            raise block.error("pass `damaged=` to export what is sound, as `turnlog export` does")


def _blocks(engine: Engine, selection: Selection) -> Iterator[bytes | Problem]:
    block = bytearray()
    for line in _lines(engine.backend, selection):
        if type(line) is DamageLine:
            yield Problem(line.conversation, line.position, line.problem)
        block += values.encode(line)
        block += b"\n"
        if len(block) >= _BLOCK_BYTES or type(line) is EndLine:
            yield bytes(block)
            block.clear()


def _lines(backend: Backend, selection: Selection) -> Iterator[Line]:
    yield StartLine(FORMAT_VERSION)
    count = 0
    for stored in stored_logs(backend, selection):
        if isinstance(stored, Problem):
            yield DamageLine("", 0, stored.message)
            continue
        count += 1
        for line in _log(backend, stored):
            if type(line) is DamageLine and stored.is_erased(backend):
                raise TurnlogError(
                    "NOT_FOUND", f"conversation {stored.head.id!r} was erased during the export; export again"
                )
            yield line
    yield EndLine(count)


def _log(backend: Backend, stored: Stored) -> Iterator[Line]:
    head, id = stored.head, stored.head.id
    if not stored.listed:
        yield DamageLine(id, 1, UNLISTED)
    missing = MissingBodies()
    row: Row | None = None
    last, done = stored.last, 0
    while done < last:
        for event in inspect_rows(backend, head, last, row):
            header, row = event.header, event.row
            if header and row.seq == 1 and header.origin and header.origin.conversation != id:
                id = header.origin.conversation
                yield DamageLine(id, 1, UNLISTED)
            if event.fault:
                yield DamageLine(id, event.position, event.fault)
            if header is None:
                continue
            if row.seq == head.position and row.hash != head.hash:
                yield DamageLine(id, row.seq, "the conversation list has another hash for this event")
            missing.add(header, has_body=bool(row.body or event.fault))  # a damaged body has its own line
            if row.body and not event.fault:
                yield EventLine(id, Raw(row.header), row.hash.hex(), row.salt, Raw(row.body))
                continue
            yield EventLine(id, Raw(row.header), row.hash.hex())
        # A redaction that ran meanwhile lies past the end, and the export would not verify without it.
        done, last = last, (stored.again(backend) or stored).last if missing.unexplained else last
    for position, fault in [
        *((p, UNEXPLAINED) for p in sorted(missing.unexplained)),
        *filter(None, [stored.cut()]),
    ]:
        yield DamageLine(id, position, fault)
    yield HeadLine(id, done, row.hash.hex() if row else "")
