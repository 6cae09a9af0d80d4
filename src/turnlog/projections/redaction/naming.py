"""The events that an id stands for. It may be any id that the API shows."""

import re
from collections.abc import Iterable, Sequence

from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.open_calls import can_answer, key_and_slot, slots
from turnlog.log.branches import begins_turn, previous
from turnlog.log.derivation import is_original, stands_for
from turnlog.log.events import (
    AmendHeader,
    CallHeader,
    CompactionHeader,
    DerivedHeader,
    Details,
    FieldsHeader,
    Header,
    MessageHeader,
    Record,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
    position_of,
)
from turnlog.log.messages import Part
from turnlog.log.spans import Source, SpanIndex
from turnlog.projections.redaction.traces import Traces, details_of, parts_of, value_of

_PART = re.compile(r"(.+)\.(\d{1,9})")  # a message's or a call's id, and an index
# Front ends name a text or a tool call after its message or its call, and a whole answer after its turn.
_TEXT = re.compile(r"(.+)\.(?:text|thinking)\d{1,9}")
_TOOL = re.compile(r"(.+)\.tool([1-9]\d{0,8})(?:\.(message|result))?")
_REPLY = re.compile(r"(.+)\.reply")


def named(source: Source, events: Iterable[Record], given: Iterable[str]) -> tuple[set[str], Traces]:
    """The ids of the events that hold these things' text, and what they say that is not a message.

    `events` is the whole log, in order.
    """
    names = _Names(source, events)
    found = {header.seq: header for id in given for header in names.events_of(id)}
    traces = Traces()
    for header in list(found.values()):
        if isinstance(header, UpdateHeader) and (record := names.record(header)).body:
            traces.add_update(details_of(record), names.details_before(header), header.time)
        elif isinstance(header, CallHeader) and (outcome := names.outcome(header)):
            # An exception that leaves a call's block is stored again as it leaves the turn's.
            for end in names.ends(header.turn) if "error" in outcome else ():
                if "error" in names.outcome(end):
                    found[end.seq] = end
    # An imported or queued message may be stored more than once, and a `ref` ties the copies together.
    ids = {id for header in found.values() for id in (header.id, getattr(header, "ref", None)) if id}
    return ids, traces


def _is_request(header: Header) -> bool:
    return isinstance(header, MessageHeader) and header.role in ("user", "system") and not header.results


class _Names:
    def __init__(self, source: Source, events: Iterable[Record]) -> None:
        self._source = source
        self._headers: list[Header] = []
        self._messages: list[MessageHeader] = []
        self._inside: dict[int, list[Header]] = {}  # of work: its end, its messages and the work within it
        self._rows: dict[int, list[Header]] = {}  # of a call or a compaction: the derived rows that it stored
        turns, rows = [0], []  # by position: the turn that the transcript is in
        for record in events:
            self._headers.append(header := record.header)
            turns.append(header.seq if begins_turn(header) else turns[previous(header)])
            if isinstance(header, DerivedHeader | FieldsHeader):
                rows.append(header)
                continue
            if rows:
                work = header.call if isinstance(header, AmendHeader) else getattr(header, "start", 0)
                self._rows.setdefault(work or header.seq, []).extend(rows)
                rows = []
            owners = {header.turn, *(getattr(header, name, 0) for name in ("start", "work", "parent"))}
            if isinstance(header, MessageHeader):
                self._messages.append(header)
                owners.add(header.turn or (turns[-1] if header.kind == "message" else 0))
            for owner in owners - {0}:
                self._inside.setdefault(owner, []).append(header)

    def events_of(self, id: str) -> list[Header]:
        if header := self._event(id):
            return self._whole(header)
        if isinstance(id, str):
            if (part := _PART.fullmatch(id)) and (header := self._event(part[1])):
                return self._whole(header) + self._shown_with(header, int(part[2]))
            if (text := _TEXT.fullmatch(id)) and (header := self._event(text[1])):
                return self._whole(header)
            if (reply := _REPLY.fullmatch(id)) and (header := self._event(reply[1])):
                return [found for found in self._work(header) if not _is_request(found)]
            tool = _TOOL.fullmatch(id)
            header = self._event(tool[1]) if tool else None
            if tool and header and (found := self._numbered_call(header, int(tool[2]), tool[3])):
                return found
            if found := self._tool_call(id, 0) or self._tool_call(*key_and_slot(id)):
                return found
        raise TurnlogError(
            "NOT_FOUND",
            f"the conversation has nothing with the id {shown(id)}; "
            "take an id from its transcript, calls or events",
        )

    def record(self, header: Header) -> Record:
        return self._source.read((header.seq, header.seq))[0]

    def outcome(self, header: Header) -> dict[str, object]:
        value = value_of(self.record(header)) if header.digest else None
        return value if isinstance(value, dict) else {}

    def ends(self, work: int) -> list[Header]:
        return [header for header in self._inside.get(work, ()) if getattr(header, "start", 0) == work]

    def details_before(self, update: Header) -> Details:
        earlier = (self.record(h) for h in reversed(self._headers[: update.seq - 1]) if h.kind == "update")
        return next((details_of(record) for record in earlier if record.body), Details())

    def _event(self, id: str) -> Header | None:
        position = position_of(id)
        header = self._headers[position - 1] if 0 < position <= len(self._headers) else None
        return header if header and header.id == id else None

    def _whole(self, header: Header) -> list[Header]:
        """An event, with the others that hold its text."""
        if (original := stands_for(header, lambda at: self._headers[at - 1])) is not header:
            # The original of a shortened message would otherwise return to the context in full.
            return [header, original]
        if isinstance(header, DerivedHeader):  # a summary is also in its compaction, and in a model's reply
            maker = next(self._headers[at - 1] for at, rows in self._rows.items() if header in rows)
            return self._whole(maker) if isinstance(maker, CompactionHeader) else [header]
        if isinstance(header, CallHeader) and header.parent:
            return self._whole(self._headers[header.parent - 1])
        return self._work(header) if isinstance(header, WorkHeader) else [header]

    def _work(self, work: Header) -> list[Header]:
        found = [work]
        if isinstance(work, TurnHeader):
            found += [self._headers[position - 1] for position in work.reuses]
        for header in self._inside.get(work.seq, ()):
            found += self._work(header) if isinstance(header, WorkHeader) and not header.start else [header]
        rows = self._rows.get(work.seq, [])
        if isinstance(work, CompactionHeader):
            return found + [row for row in rows if not getattr(row, "original", 0)]
        return found + [row for row in rows if getattr(row, "edited", False) and self._is_own(row, work)]

    def _is_own(self, row: Header, call: Header) -> bool:
        """Whether no request of another turn lists a row that the caller wrote into this one."""
        index = SpanIndex(lambda position: type(self._headers[position - 1]), [row])
        for header in self._headers[call.seq :]:
            receipt = getattr(header, "receipt", None)
            if receipt and not (call.turn and header.turn == call.turn):
                listed = row.seq in receipt.fields or index.covers_any(receipt.spans)
                base = receipt.base and getattr(self._headers[receipt.base - 1], "call", receipt.base)
                if getattr(header, "call", 0) != call.seq and (listed or base == call.seq):
                    return False
        return True

    def _shown_with(self, header: Header, index: int) -> list[Header]:
        """The transcript shows a tool call and its result as one part."""
        if not (isinstance(header, MessageHeader) and header.calls):
            return []
        record = self.record(header)
        parts = parts_of(record)
        if record.erased:  # the index may be an old one, and so may mean any call up to it
            calls = [part for part in parts if part.kind == "tool_call"][: index + 1]
            if any(self.record(found).body for call in calls for found in self._results(header, call, 0)):
                raise TurnlogError(
                    "REDACTED",
                    f"message {header.id} is erased, so its parts are numbered anew; "
                    "give the part's `result_id` to erase a tool's result",
                )
        if index >= len(parts) or parts[index].kind != "tool_call":
            return []
        earlier = sum(part.kind == "tool_call" for part in parts[:index])
        return self._results(header, parts[index], slots(header.calls)[earlier])

    def _numbered_call(self, source: Header, number: int, half: str | None) -> list[Header]:
        """The `message` that holds a reply's or a message's call, counted from 1, its `result`, or both."""
        holders = self._inside.get(source.seq, []) if isinstance(source, CallHeader) else [source]
        calls = [
            (header, call, slot)
            for header in holders
            if isinstance(header, MessageHeader) and header.calls
            for call, slot in zip(self._calls_of(header), slots(header.calls), strict=False)
        ]
        if number > len(calls):  # it is still streaming, or broke off
            return self._whole(source) if isinstance(source, CallHeader) and half != "result" else []
        message, call, slot = calls[number - 1]
        results = [] if half == "message" else self._results(message, call, slot)
        return results if half == "result" else [message, *results]

    def _calls_of(self, message: Header) -> list[Part]:
        return [part for part in parts_of(self.record(message)) if part.kind == "tool_call"]

    def _tool_call(self, key: str, slot: int) -> list[Header]:
        """The message that holds a tool call's arguments, and the runs and results that answer it."""
        callers = [header for header in self._messages if key in header.calls]
        if len({header.ref or header.id for header in callers}) > 1:
            raise InvalidOptions(
                f"{len(callers)} messages call a tool under the id {shown(key)}; "
                "give the `id` of one's part in the transcript"
            )
        found: list[Header] = [*callers]
        for caller in callers:
            calls = [call for call in self._calls_of(caller) if call.call_key == key]
            found += self._results(caller, calls[0] if calls else Part("tool_call", id=key), slot)
        return found or [header for header in self._messages if key in header.results]

    def _results(self, caller: MessageHeader, call: Part, slot: int) -> list[Header]:
        """What answers a call, on any branch. An id that is used again belongs to the nearest call."""
        found: list[Header] = []
        waiting = {caller.seq}  # the positions after which the call is the last one with its id
        for header in self._headers[caller.seq :]:
            is_message = is_original(header)
            if previous(header) not in waiting or (is_message and self._asks_again(header, caller, call)):
                continue
            waiting.add(header.seq)
            if getattr(header, "slot", 0) in (0, slot) or not slot:
                is_run = isinstance(header, ToolHeader) and header.call_id == call.call_key
                if is_run or (is_message and self._answers(header, call)):
                    found.append(header)
        return found

    @staticmethod
    def _asks_again(header: Header, caller: MessageHeader, call: Part) -> bool:
        same_reply = caller.work and getattr(header, "work", 0) == caller.work
        return call.call_key in getattr(header, "calls", ()) and not same_reply

    def _answers(self, header: Header, call: Part) -> bool:
        """Where only one of a call and its result has an id, they are paired by the tool's name."""
        results: Sequence[str] = getattr(header, "results", ())
        if call.call_key in results:
            return True
        if not results or not (call.id is None or call.name in results):
            return False
        parts = [part for part in parts_of(self.record(header)) if part.kind == "tool_result"]
        return any(can_answer(part, call) for part in parts)
