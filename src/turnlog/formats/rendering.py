"""Turns a history into one that a format's provider accepts, exchange by exchange."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256

from msgspec.structs import replace

from turnlog.formats.base import Rendering, RenderScope, Repair, identity, origins
from turnlog.formats.blocks import is_legal_id
from turnlog.formats.cache_marks import MarkLimiter
from turnlog.formats.edits import select
from turnlog.formats.matching import ModelStep, call_order, calls_of, renamed
from turnlog.formats.pairing import Pairer, exchange_end
from turnlog.formats.profiles import Profile
from turnlog.formats.registry import derive, get, revise
from turnlog.formats.server_rules import ServerRules, with_one_system_message
from turnlog.formats.translation import portable
from turnlog.log.events import DEFAULT_FORMAT, DerivedHeader, Role
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

CONTINUE = "[Your reply was cut off. Continue from where it stopped.]"


class Renderer:
    """Renders one growing history. Each list that it is given must extend the one before.

    Every exchange but the last is rendered once and kept, unless its format marks it as provisional. If the
    headers show that an exchange is in the target's format and needs no repair, its bodies are not decoded.
    """

    def __init__(
        self, format: str, prefix_changed_at: int = 0, profile: Profile | None = None, compacted: bool = False
    ) -> None:
        self._format = get(format)
        self._profile = profile
        self._server_rules = ServerRules(profile, compacted) if self._format.name == DEFAULT_FORMAT else None
        self._marks = MarkLimiter() if self._format.takes_cache_marks else None
        self._stale_before = prefix_changed_at
        self._pairer = Pairer(target=format)
        self._settled = 0
        self._items: list[Message] = []
        self._system: list[Message] = []
        self._repairs: list[Repair] = []
        self._first_use: dict[str, int] = {}  # by call id: the index of the first message that has it
        self._unsettled: dict[tuple[object, ...], Message] = {}  # the last exchange's items, kept for reuse
        self._provisional: tuple[int, int, int] | None = None  # counts of final messages, items and repairs
        self._has_compaction = False  # of the provider's own

    def render(
        self,
        messages: Sequence[Message],
        *,
        sending: bool = False,
        fields: Json | None = None,
        extra: Sequence[Message] = (),
    ) -> Rendering:
        """`sending`: the model is about to be asked, so the history may not end in a reply that was cut.

        `fields` are the rest of the request, and `extra` are messages that end this request alone.
        """
        rendering, fields = self._render(messages, sending), fields or {}
        settled = self._provisional[1] if self._provisional else len(self._items)
        marks = self._marks
        if self._has_compaction:  # the items' places may have changed, so none counts as settled
            rendering, settled = self._from_last_compaction(rendering), 0
            marks = MarkLimiter() if marks else None
        if extra:
            rendering.items.extend(self._extra(extra, rendering))
        if self._server_rules:
            rendering, settled = self._server_rules.apply(rendering, settled)
        if marks:
            marks.apply(rendering, settled, fields)
        if extra:
            _mark_as_callers(rendering.items, settled, extra)
        if self._server_rules:
            rendering = with_one_system_message(rendering, fields.get("system"), self._profile)
        return rendering

    def _extra(self, extra: Sequence[Message], rendering: Rendering) -> list[Message]:
        """Messages that follow the history, as items. Nothing of them is kept for the next request."""
        renderer = Renderer(self._format.name)
        renderer._items, renderer._first_use = rendering.items[-1:], dict.fromkeys(self._first_use, -1)
        rendered = renderer._render(extra, sending=True)
        return [*rendered.system, *rendered.items[bool(rendering.items) :]]

    def _from_last_compaction(self, rendering: Rendering) -> Rendering:
        items = rendering.items
        for start in reversed(range(len(items))):
            if items[start].header.flags & Flag.COMPACTION and self._format.replaces_earlier(items[start]):
                detail = "the provider's signed summary is sent in its place"
                gone = [Repair.of(item, "summarized", detail) for item in items[:start]]
                return replace(rendering, items=items[start:], repairs=rendering.repairs + gone)
        return rendering

    def _render(self, messages: Sequence[Message], sending: bool) -> Rendering:
        if self._provisional:
            (self._settled, item_count, repair_count), self._provisional = self._provisional, None
            del self._items[item_count:], self._repairs[repair_count:]
        while True:
            regular = self._pass_regular(messages)
            start, items, system, repairs = self._settled, self._items, self._system, self._repairs
            if regular and not (sending and messages and self._is_cut(messages[-1])):
                return Rendering([*items, *messages[start:]], system[:], repairs[:])
            end = exchange_end(messages, start)
            scope = RenderScope(items, messages, end, self._stale_before, [])
            new, system_messages = self._exchange(messages, start, end, scope, sending)
            keys = [identity(start + at, item) for at, item in enumerate(new)]
            new = [self._unsettled.get(key, item) for key, item in zip(keys, new, strict=True)]
            if scope.after is None:
                self._unsettled = dict(zip(keys, new, strict=True))
                return Rendering(items + new, system + system_messages, repairs + scope.repairs)
            if scope.provisional and not self._provisional:
                self._provisional = start, len(items), len(repairs)
            items += new
            system += system_messages
            repairs += scope.repairs
            self._settled = end

    def _pass_regular(self, messages: Sequence[Message]) -> bool:
        """Keep the exchanges that need no change, and return whether the last one needs none either.

        This shortcut accepts only calls with distinct keys that are directly followed by results with those
        very keys. It stops at anything else, which `_exchange` then pairs by the rule in `open_calls`.
        """
        format, first_use, prefix_changed_at = self._format, self._first_use, self._stale_before
        name, spreads, splits = format.name, format.multi_message_replies, format.splits_results
        start = settled = self._settled
        # A format may have its own rule for a reply that opens the history or follows another reply.
        before: Role = self._items[-1].header.role if self._items else "assistant"
        if spreads and start < len(messages) and messages[start].header.role == before == "assistant":
            return False
        open_keys: dict[str, None] = {}  # in the order of the calls
        in_reply = after_reasoning = regular = False
        for index in range(start, len(messages)):
            header = messages[index].header
            if header.role == "assistant":
                if not in_reply or not spreads:
                    if open_keys:
                        break
                    settled, in_reply = index, True
                elif messages[index - 1].header.status != "complete":
                    break
                after_reasoning = False
                if calls := header.calls:
                    expected, reused = len(open_keys) + len(calls), False
                    for key in calls:
                        open_keys[key] = None
                        reused = first_use.setdefault(key, index) != index or reused
                    if len(open_keys) < expected or (reused and format.needs_unique_ids):
                        break
            elif after_reasoning:
                break
            elif results := header.results:
                in_reply = False
                if len(results) == len(open_keys) and results == tuple(open_keys):
                    open_keys = {}
                elif splits and header.role == "tool" and len(results) == 1 and results[0] in open_keys:
                    del open_keys[results[0]]
                else:
                    break
            elif open_keys:
                break
            else:
                settled, in_reply = index, False
            if header.format != name:
                break
            if flags := header.flags:
                if (
                    flags & (Flag.IRREGULAR | Flag.COMPACTION)
                    or header.seq < prefix_changed_at
                    or type(header) is DerivedHeader
                ):
                    break
                after_reasoning = bool(flags & Flag.LEADING)
        else:
            regular = not open_keys and not after_reasoning
        self._items += messages[start:settled]
        self._settled = settled
        return regular

    def _exchange(
        self, messages: Sequence[Message], start: int, end: int, scope: RenderScope, sending: bool
    ) -> tuple[list[Message], list[Message]]:
        """An exchange as items of the history, and as messages for the system field."""
        steps, others = self._pairer.exchange(messages, start, end, scope.repairs)
        items: list[Message] = []
        ids: set[str] = set()
        for step in steps:
            items += self._step(step, start, ids, scope)
            is_followed = step is not steps[-1] or (sending and scope.after is None)
            if (
                is_followed
                and self._is_cut(cut := step.reply[-1])
                and items
                and items[-1].role == "assistant"
            ):
                scope.note(
                    cut, "cut_reply", "a request may not end with the model's words; it is told to go on"
                )
                items += self._write("user", [Part("text", CONTINUE)], [cut])
        for message in others:
            items += self._message(message, scope)
        system_messages: list[Message] = []
        while (
            not scope.before
            and items
            and items[0].role == "system"
            and self._format.goes_in_system_field(items[0])
        ):
            system_messages.append(items.pop(0))
        return self._format.arrange(items, scope) if items else [], system_messages

    def _is_cut(self, message: Message) -> bool:
        header = message.header
        alternates = self._server_rules and self._profile and self._profile.alternating_roles
        return (
            bool(self._format.needs_user_last or alternates)
            and header.status != "complete"
            and header.role == "assistant"
        )

    def _is_native(self, message: Message) -> bool:
        return message.header.format == self._format.name and not message.header.flags & Flag.ERASED

    def _write(self, role: Role, parts: Sequence[Part], sources: Sequence[Message]) -> list[Message]:
        bodies = self._format.write(role, parts) if parts else []
        return [derive(body, self._format.name, sources) for body in bodies]

    def _message(self, message: Message, scope: RenderScope) -> list[Message]:
        """One message in the target's format."""
        note = partial(scope.note, message)
        if not self._is_native(message):
            return self._write(message.role, portable(message, self._format, note), [message])
        self._has_compaction |= bool(message.header.flags & Flag.COMPACTION)
        if message.header.flags & Flag.BOUND and any(map(self._is_stale, origins(message))):
            note("stale_thinking", "what came before its thinking has changed, so the thinking is left out")
            kept = [index for index, part in enumerate(message.parts) if part.kind != "thinking"]
            if not kept:
                return []
            message = select(message, kept)
        if message.header.flags & Flag.IRREGULAR:
            body = body_of(message)
            if (repaired := self._format.mend(body, note)) is not body:
                return [revise(message, repaired)] if repaired else []
        return [message]

    def _is_stale(self, message: Message) -> bool:
        return message.header.seq < self._stale_before or type(message.header) is DerivedHeader

    def _step(self, step: ModelStep, start: int, ids: set[str], scope: RenderScope) -> list[Message]:
        """A step and its results, with ids that the target takes on both."""
        calls: list[Part] = []
        for message in step.reply:
            calls += [self._with_legal_id(call, message, start, ids, scope) for call in calls_of([message])]
        order = call_order(calls_of(step.reply), step.results) if calls else []
        for message, answers in zip(step.results, order, strict=True):
            results = [part for part in message.parts if part.kind == "tool_result"]
            for index, result in zip(answers, results, strict=True):
                if not calls[index].name:  # it was erased, but Gemini's result must have its call's name
                    own = result.name and self._format.max_id_length is None
                    id = result.id if own else calls[index].id
                    calls[index] = replace(calls[index], id=id, name=result.name or "redacted")
        items = self._reply(step.reply, calls, scope)
        later: list[Message] = []
        for message, answers in zip(step.results, order, strict=True):
            for item in self._results(message, [calls[index] for index in answers], scope):
                (items if item.header.results else later).append(item)
        return items + later

    def _reply(self, reply: list[Message], calls: list[Part], scope: RenderScope) -> list[Message]:
        remaining = iter(calls)
        items: list[Message] = []
        parts: list[Part] = []
        sources: list[Message] = []
        for message in reply:
            if self._is_native(message):
                items += self._write("assistant", parts, sources)
                parts, sources = [], []
                ids = [next(remaining).call_key for _ in message.header.calls]
                items += self._with_ids(message, ids, scope)
            else:
                sources.append(message)
                for part in portable(message, self._format, partial(scope.note, message)):
                    call = next(remaining) if part.kind == "tool_call" else None
                    parts.append(replace(part, id=call.id, name=call.name) if call else part)
        return items + self._write("assistant", parts, sources)

    def _with_ids(self, message: Message, ids: list[str], scope: RenderScope) -> list[Message]:
        items = self._message(message, scope)
        return [renamed(item, ids) for item in items] if self._format.max_id_length else items

    def _results(self, message: Message, calls: list[Part], scope: RenderScope) -> list[Message]:
        # Some servers do take files there, so a result that the app wrote itself is sent as it is.
        is_ours = origins(message)[0].header.work or type(message.header) is DerivedHeader
        must_move = is_ours and self._format.text_only_results and any(part.files for part in message.parts)
        if self._is_native(message) and not must_move:
            return self._with_ids(message, [call.call_key for call in calls], scope)
        parts = portable(message, self._format, partial(scope.note, message))
        for index, call in enumerate(calls):  # results come first
            parts[index] = replace(
                parts[index], id=call.id, name=call.name, type=call.type, echoed=call.echoed
            )
        return self._write("user", parts, [message])

    def _with_legal_id(
        self, call: Part, message: Message, start: int, ids: set[str], scope: RenderScope
    ) -> Part:
        """The call with an id that the target takes. It depends only on earlier calls, so it is stable."""
        native, limit = self._is_native(message), self._format.max_id_length
        call = call if native else replace(call, type=None, echoed=None)
        if limit is None:
            return call
        if not native and call.name and not is_legal_id(call.name, 64):
            name = "".join([letter if is_legal_id(letter, 1) else "_" for letter in call.name[:64]])
            scope.note(message, "changed_name", f"{self._format.name} takes the tool {call.name} as {name}")
            call = replace(call, name=name)
        if not native or self._format.needs_unique_ids:
            key = call.id or ""
            while not is_legal_id(key, limit) or key in ids or self._first_use.get(key, start) < start:
                key = "call_" + sha256(f"{key}\n{start}\n{len(ids)}".encode()).hexdigest()[:24]
            if call.id and key != call.id:
                scope.note(message, "changed_id", f"{self._format.name} takes {call.id} as {key}")
            call = replace(call, id=key)
        ids.add(call.call_key)
        self._first_use.setdefault(call.call_key, start)
        return call


def _mark_as_callers(items: list[Message], start: int, extra: Sequence[Message]) -> None:
    """Mark the items that were made from `extra`, so that a receipt lists them as the caller's own."""
    given = {id(origin) for message in extra for origin in origins(message)}
    for index, item in enumerate(items[start:], start):
        if any(id(origin) in given for origin in origins(item)):
            items[index] = Message(DerivedHeader(role=item.role, format=item.format, edited=True), item.wire)
