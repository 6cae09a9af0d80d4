"""What the page is given. Each text is there once, and lists of messages are packed."""

from typing import assert_never

from turnlog import CallInfo, Conversation, TurnlogError
from turnlog.log import bodies
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    Header,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    Receipt,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.log.spans import pick, singly
from turnlog.projections import receipts
from turnlog.projections.records import moment, outcome_of
from turnlog.rebuild.steps import recorded_steps
from turnlog.tokens import estimate_text
from turnlog.values import Json
from turnlog.viewer.contexts import Contexts
from turnlog.viewer.failures import Failures
from turnlog.viewer.messages import Messages
from turnlog.viewer.packing import Texts, some
from turnlog.viewer.window import Place, Window, log_of


def collect(chat: Conversation, place: Place | None = None) -> Json:
    """One page of a conversation, or with no `place` all of it."""
    info, version = chat.info(), version_of(chat)
    about = some(id=info.id, title=info.title, owner=info.owner, labels=info.labels, parent=info.parent)
    page = _Page(chat, Window(chat, place))
    return {**page.data(), "info": about, "version": version}


def version_of(chat: Conversation) -> str:
    """It changes with each event, each piece of streamed text, and the death of a worker."""
    return chat.transcript(limit=1).cursor


def whole_request(chat: Conversation, position: int) -> Json:
    """Every message of a call or a step, for a page that holds only the later ones."""
    log, texts = log_of(chat).without_files(), Texts()
    if isinstance(log.record(max(1, log.check(position))).header, CallHeader):
        records = receipts.resolve(log, log.receipt(position))[1]
    else:
        records = pick(log, singly(message.position for message in chat.context(position - 1).messages))
    messages = Messages(texts)
    sent = [messages.stored(r.header, r) for r in records if isinstance(r.header, MessageHeader)]
    return {"messages": sent, "texts": list(texts.numbers)}


class _Page:
    def __init__(self, chat: Conversation, window: Window) -> None:
        self._chat, self._window = chat, window
        self._text = Texts()
        self._contexts = Contexts(window)
        self._messages, self._failures = Messages(self._text), Failures(window)
        self._stored: list[Json] = []
        self._receipts: dict[int, Receipt] = {}  # by call; an amendment replaces the call's own
        self._fields: dict[int, Json] = {}
        self._attempts: dict[int, Json] = {}
        self._steps: list[Json] = []  # the requests that replies with no call imply
        self._replying: Json | None = None  # the step that another assistant's message would go on with
        self._has_calls = any(type(h) is CallHeader and h.purpose == "reply" for h in window.outline.headers)

    def data(self) -> Json:
        window, contexts = self._window, self._contexts
        for record in window.records:
            self._add(record)
        own = (r for r in window.records if window.owns(r.header) and not isinstance(r.header, AmendHeader))
        calls = [*map(self._recorded, receipts.calls_in(own)), *self._steps]
        calls.sort(key=lambda call: call["position"])
        for call in calls:
            receipt = self._receipts.get(call["position"])
            call |= some(**contexts.of_call(call["position"], call.pop("at", 0), call["purpose"], receipt))
        return {
            "messages": sorted(self._stored, key=lambda message: contexts.numbers[message["position"]]),
            "calls": calls,
            "bill": self._measures(calls),
            "turns": [self._messages.turn(turn) for turn in window.turns],
            "fields": list(self._fields.values()),
            "compactions": list(self._attempts.values()),
            "failures": self._failures.finish(),
            "context": contexts.pack("now", window.outline.context(window.end)),
            "lists": contexts.lists.packed,
            "texts": list(self._text.numbers),
            "messageCount": sum(type(h) is MessageHeader and window.owns(h) for h in window.outline.headers),
            "events": window.log.head.position,
            "head": window.log.head.hash.hex(),
            "page": None
            if window.is_whole
            else some(first=window.first, last=window.last, earlier=window.earlier, later=window.has_later),
        }

    def _add(self, record: Record) -> None:
        header: Header = record.header
        is_own = self._window.owns(header)
        match header:
            case MessageHeader():
                original = self._window.outline.original(header.seq)
                message = self._messages.stored(header, record)
                self._stored.append(message | some(standsFor=original != header.seq and original))
                if is_own and type(header) is MessageHeader:
                    self._failures.add_message(header, self._messages.parts[header.seq])
                    self._note_step(header)
            case CallHeader():
                if header.receipt:
                    self._receipts[header.seq] = header.receipt
            case AmendHeader():
                self._receipts[header.call] = header.receipt
            case CompactionHeader():
                if is_own:
                    self._compaction(header, record)
            case RewindHeader():
                self._replying = None
            case (
                FieldsHeader()
                | TurnHeader()
                | ToolHeader()
                | PauseHeader()
                | ResumeHeader()
                | ExcludeHeader()
                | MirrorHeader()
                | PinHeader()
                | RedactHeader()
                | UpdateHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass  # the transcript, the requests and the contexts show what these did
            case _:
                assert_never(header)
        if is_own and isinstance(header, WorkHeader):
            self._failures.add_work(header, record)

    def _note_step(self, header: MessageHeader) -> None:
        """Beside recorded calls, a reply that was only appended is seed history, and implies no request."""
        step = self._replying
        if header.role != "assistant" or header.work:
            step = None
        elif step and not (step.get("tokens") and header.usage):
            step |= some(usage=header.usage, tokens=header.usage and header.usage.input_tokens)
        elif header.usage or header.ref or not self._has_calls:
            step = some(id=header.id, position=header.seq, at=header.seq - 1, purpose="implied")
            step |= some(usage=header.usage, tokens=header.usage and header.usage.input_tokens)
            self._steps.append(step)
        self._replying = step

    def _recorded(self, call: CallInfo) -> Json:
        receipt = self._receipts[call.position]
        fields = receipts.named_fields(receipt, receipt.fields)
        estimate = call.estimated_tokens
        if receipt.quoted:
            prompt = self._prompt(call)
            self._fields[fields[0]] = self._named(fields[0], prompt)
            estimate = estimate_text(prompt.decode())
        for position in set(fields).difference(self._fields):
            self._fields[position] = self._named(
                position, self._window.log.without_files().record(position).body
            )
        return some(
            id=call.id,
            position=call.position,
            at=call.rendered_from,
            purpose=call.purpose,
            tokens=(call.usage and call.usage.input_tokens) or estimate,
            usage=call.usage,
            status=call.status,
            stop=call.stop_reason,
            error=call.error,
            partial=receipt.partial,
            framework=call.framework,
            quoted=receipt.quoted,
            fields=fields,
            history=receipt.history,
        )

    def _prompt(self, call: CallInfo) -> bytes:
        try:
            return self._chat.replay(call.id, raw=True)
        except TurnlogError as error:
            if error.code != "REDACTED":
                raise
            return b""

    def _named(self, position: int, body: bytes) -> Json:
        """Fields of a request, each as JSON text."""
        named = bodies.split_fields(body) if body else {}
        fields = [{"name": name, "raw": self._text(bytes(raw).decode())} for name, raw in named.items()]
        return some(position=position, fields=fields, erased=not body)

    def _compaction(self, header: CompactionHeader, record: Record) -> None:
        start, outcome = header.start or header.seq, outcome_of(record)
        if start not in self._attempts:
            self._attempts[start] = some(
                id=header.id, position=start, time=moment(header.time), trigger=header.trigger
            )
        self._attempts[start] |= some(
            end=header.seq,
            status=header.status,
            strategy=header.strategy,
            before=header.tokens_before,
            after=header.tokens_after,
            over=not header.fits,
            calls=header.model_calls,
            effect=header.status == "complete" and self._contexts.of_compaction(header.seq),
            error=outcome.error,
            summary=self._text(outcome.summary),
        )

    def _measures(self, calls: list[Json]) -> Json | None:
        """The bill, and on each call the names that it lacked. They take the whole log to work out."""
        if not (self._attempts and self._window.is_whole):
            return None
        steps, recorded = recorded_steps(self._window.log)
        for call in calls:
            call |= some(lacked=call["position"] in steps and steps[call["position"]].lacked)
        return some(dollars=recorded.dollars, tokens=round(recorded.weighted_tokens), calls=recorded.requests)
