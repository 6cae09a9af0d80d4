"""Checking a log against its hashes, and everything derived against the log. It blocks."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog.audit.salvage import UNEXPLAINED, UNLISTED, Problem, Stored, inspect_rows, stored_logs
from turnlog.engine.commit_loop import Engine
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.events import AmendHeader, CallHeader, Header, Receipt
from turnlog.log.redactions import MissingBodies, erased_by
from turnlog.log.rows import Head, Row, advanced, lookup_of
from turnlog.projections import receipts
from turnlog.projections.integrity import Ledger
from turnlog.projections.reader import Log
from turnlog.projections.selection import Selection
from turnlog.storage.contract import Backend

_REINDEX = "; `turnlog reindex` rebuilds it"


class Report(Struct):
    """What `verify` found. `heads` has each conversation's head hash, to be kept somewhere else."""

    problems: list[Problem]  # of each conversation, the first damaged position comes first
    heads: dict[str, str]
    events: int = 0
    calls: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems


def checked_rows(log: Log, last: int) -> Iterator[tuple[Header, Row]]:
    """The rows up to `last`, for a copy: it stops at damage, which a new chain would otherwise hide."""
    for event in inspect_rows(log.backend, log.head, last):
        if event.header is None or event.fault:
            raise Problem(log.head.id, event.position, event.fault).error()
        yield event.header, event.row


def verify(engine: Engine, selection: Selection, known_head: str | None) -> Report:
    backend, report, conversations = engine.backend, Report([], {}), selection.ids
    kept = None if known_head is None else _hash(known_head, conversations)
    if kept and not backend.head(conversations[0]):
        return Report([Problem(conversations[0], 1, "the conversation is gone, and its head was kept")], {})
    for stored in stored_logs(backend, selection):
        if isinstance(stored, Problem):
            report.problems.append(stored)
        else:
            _verify_log(backend, stored, kept, report)
    return report


def _hash(text: object, conversations: tuple[str, ...]) -> bytes:
    if not isinstance(text, str) or not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise InvalidOptions(f"head is {shown(text)}, and must be the 64 hex digits that `verify` gave")
    if len(conversations) != 1:
        raise InvalidOptions("a head belongs to one conversation; name that one and no other")
    return bytes.fromhex(text)


def _verify_log(backend: Backend, stored: Stored, kept: bytes | None, report: Report) -> None:
    head = stored.head
    log, ledger = Log(backend, replace(head, position=stored.last)), Ledger(head.id)
    faults = [cut] if (cut := stored.cut()) else []
    derived, calls = Head(head.id, head.key, head.revision), 0
    missing = MissingBodies()
    whole = True  # after an unreadable header, references are not checked: each would report it again
    for event in inspect_rows(backend, head, stored.last):
        header, row, fault = event.header, event.row, event.fault
        if header is None:
            whole = False
            missing.unexplained.clear()  # the unreadable event may have been their redaction
        else:
            derived = advanced(derived, [header], row.hash)
            kept = None if kept == row.hash else kept
            missing.add(header, has_body=bool(row.body or fault))  # a damaged body is reported as that
            if row.lookup != lookup_of(header):
                fault = fault or "the event's index entry does not agree with its header" + _REINDEX
        if header is not None and whole:
            fault = ledger.add(header) or fault
            if isinstance(header, CallHeader | AmendHeader) and (receipt := header.receipt):
                calls += type(header) is CallHeader
                if (receipt.quoted or not ledger.matches_digest(header, receipt)) and not faults:
                    fault = fault or _replay(log, receipt)
        if fault:
            faults.append((event.position, fault))
    if whole and not faults:
        faults += [(p, "it was redacted, and its body is still there") for p in missing.not_erased]
    if missing.unexplained and not cut:
        faults += [(p, UNEXPLAINED) for p in missing.unexplained - _redacted_since(backend, stored)]
    if not stored.listed:
        faults.append((1, UNLISTED))
    elif not faults and derived != head:
        faults.append((stored.last, "the conversation list does not agree with the log" + _REINDEX))
    if kept:
        faults.append((stored.last, "the head that was kept is not on the chain: it was cut or rewritten"))
    if faults and stored.is_erased(backend):
        return
    report.problems += [Problem(head.id, position, fault) for position, fault in sorted(faults)]
    report.heads[head.id] = derived.hash.hex()
    report.events += stored.last
    report.calls += calls


def _replay(log: Log, receipt: Receipt) -> str:
    try:
        receipts.join(receipt, *receipts.resolve(log, receipt))
    except TurnlogError as error:
        if error.code in ("BUSY", "STORAGE_FAILED", "STORE_CLOSED"):  # its rows were readable a moment ago
            raise
        return "" if error.code == "REDACTED" else error.message.removesuffix("; run `turnlog verify`")
    except (LookupError, ValueError, TypeError, msgspec.DecodeError):
        return "its receipt lists events that do not make a request"
    return ""


def _redacted_since(backend: Backend, stored: Stored) -> set[int]:
    """What redactions have erased while the log was being read."""
    last = (stored.again(backend) or stored).last
    after = backend.rows(stored.head, stored.last, stored.last) if last > stored.last else []
    events = inspect_rows(backend, stored.head, last, after[0]) if after else ()
    return erased_by(event.header for event in events if event.header)
