"""Applies a profile to a history that is already valid for OpenAI's Chat Completions."""

from collections.abc import Sequence
from hashlib import sha512
from string import ascii_letters, digits
from typing import NamedTuple

from turnlog.formats import blocks, cache_marks
from turnlog.formats.anthropic_rules import as_blocks
from turnlog.formats.base import Note, Rendering, RenderScope, Repair, identity, origins
from turnlog.formats.profiles import PROFILES, Profile
from turnlog.formats.registry import derive, revise
from turnlog.formats.translation import system_as_user
from turnlog.log.events import DEFAULT_FORMAT, DerivedHeader, Role
from turnlog.log.messages import Message, body_of
from turnlog.values import Json

_BETWEEN: dict[Role, Json] = {  # what stands before a message of this role, if its side has just spoken
    "user": {"role": "assistant", "content": "Understood."},
    "assistant": {"role": "user", "content": "Continue."},
}
_MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id")
_CALL_FIELDS = ("id", "type", "function", "custom")
_STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_ID_LETTERS = ascii_letters + digits


class _Place(NamedTuple):
    """How far a history has come."""

    last: Message | None = None  # the last item that is not a leading system message
    # Who spoke last. Chat templates count neither tool calls nor their results as speaking.
    speaker: Role = "assistant"


class ServerRules:
    """The rules of one server, for one growing history. Each settled item is looked at once.

    By default, roles are made to alternate only where turnlog itself has put two messages together.
    """

    def __init__(self, profile: Profile | None, compacted: bool) -> None:
        self._profile = profile or Profile("unknown")
        self._has_profile = profile is not None and profile != PROFILES["openai"]
        self._compacted = compacted
        self._taken = 0
        self._place = _Place()
        self._items: list[Message] = []
        self._repairs: list[Repair] = []
        self._unsettled: list[Message] = []  # what followed `_items` last time, kept for reuse

    def apply(self, rendering: Rendering, settled: int) -> tuple[Rendering, int]:
        """The rendering for this server, and how many of its items are settled."""
        if not (self._has_profile or self._compacted or rendering.repairs or self._taken):
            return rendering, settled
        given, start = rendering.items, len(self._items)
        self._place = self._add(given[self._taken : settled], self._place, self._items, self._repairs)
        self._taken = max(self._taken, settled)
        items, repairs = self._items[:], rendering.repairs + self._repairs
        self._add(given[self._taken :], self._place, items, repairs)
        for index, (old, new) in enumerate(zip(self._unsettled, items[start:], strict=False), start):
            if identity(index, old) == identity(index, new):
                items[index] = old
        self._items[start:], self._unsettled = items[start : len(self._items)], items[len(self._items) :]
        return Rendering(items, rendering.system, repairs), len(self._items)

    def _add(
        self, given: Sequence[Message], place: _Place, items: list[Message], repairs: list[Repair]
    ) -> _Place:
        last, speaker = place
        for message in given:
            role = message.header.role
            if role == "system" and last and self._profile.one_system_message:
                as_user = system_as_user(message, RenderScope((), (), 0, 0, repairs))
                last, speaker = self._add(as_user, _Place(last, speaker), items, repairs)
                continue
            if role == speaker and (self._profile.alternating_roles or self._is_seam(last, message)):
                between = derive(_BETWEEN[role], DEFAULT_FORMAT, [message])
                detail = f"roles must alternate, so a short {between.role} message comes before it"
                repairs.append(Repair.of(message, "alternation", detail))
                items.append(self._reworded(between, []))
                speaker = between.role
            items.append(self._reworded(message, repairs) if self._has_profile else message)
            if role != "system" or last:
                last = message
            if role == "user" or (role == "assistant" and not message.header.calls):
                speaker = role
        return _Place(last, speaker)

    def _is_seam(self, before: Message | None, message: Message) -> bool:
        """Whether turnlog wrote one of these neighbours, or a compaction took out what was between them."""
        if self._profile.takes_repeated_roles:
            return False
        if _is_added(message) or (before is not None and _is_added(before)):
            return True
        number = origins(message)[0].header.n
        previous = origins(before)[-1].header.n if before else len(self._items)
        return self._compacted and number > previous + 1

    def _reworded(self, message: Message, repairs: list[Repair]) -> Message:
        def note(kind: str, detail: str) -> None:
            repairs.append(Repair.of(message, kind, f"{self._profile.name} {detail}"))

        body = changed = body_of(message)
        for rule in (_with_known_fields, _with_system_role, _with_ids, _with_reasoning, _with_signature):
            changed = rule(changed, self._profile, note)
        return message if changed is body else revise(message, changed)


def _is_added(item: Message) -> bool:
    """Whether a compactor wrote this, or a repair made a user message of something else."""
    origin = origins(item)[0].header
    if isinstance(origin, DerivedHeader) and not origin.original:
        return item.role != "tool"
    return item.role == "user" and origin.role != "user"


def _with_known_fields(body: Json, profile: Profile, note: Note) -> Json:
    if profile.message_fields is None or body["role"] == "function":
        return body
    known = (*_MESSAGE_FIELDS, *profile.message_fields, *["function_call"] * bool(body.get("function_call")))
    kept = cache_marks.without({key: value for key, value in body.items() if key in known})
    if body.get("refusal") and not body.get("content"):
        kept["content"] = body["refusal"]
    if calls := body.get("tool_calls"):
        kept["tool_calls"] = [{key: call[key] for key in call if key in _CALL_FIELDS} for call in calls]
    if kept == body:
        return body
    names = ", ".join(f"`{key}`" for key in body if kept.get(key, ...) != body[key])
    note("unknown_field", f"refuses fields that it does not know, so they are left out: see {names}")
    return dict(kept)


def _with_system_role(body: Json, profile: Profile, note: Note) -> Json:
    if body["role"] != "developer" or not (profile.needs_system_role or profile.one_system_message):
        return body
    note("changed_role", "takes a developer message as a system message")
    return {**body, "role": "system"}


def _with_ids(body: Json, profile: Profile, note: Note) -> Json:
    def legal(id: str) -> str:
        if len(id) == profile.id_length and id.isascii() and id.isalnum():
            return id
        digest = sha512(id.encode()).digest()[: profile.id_length]
        return "".join([_ID_LETTERS[byte % len(_ID_LETTERS)] for byte in digest])

    if profile.id_length is None:
        return body
    changed = dict(body)
    if body["role"] == "tool":
        changed["tool_call_id"] = legal(body["tool_call_id"])
    elif body["role"] == "assistant" and (calls := body.get("tool_calls")):
        changed["tool_calls"] = [{**call, "id": legal(call["id"])} for call in calls]
        for call in calls:
            if legal(call["id"]) != call["id"]:
                note("changed_id", f"takes {call['id']} as {legal(call['id'])}")
    return body if changed == body else changed


def _with_reasoning(body: Json, profile: Profile, note: Note) -> Json:
    is_missing = body["role"] == "assistant" and not isinstance(body.get("reasoning_content"), str)
    if not (profile.needs_reasoning_content and is_missing):
        return body
    note("missing_reasoning", "wants `reasoning_content` on every reply")
    return {**body, "reasoning_content": blocks.optional(body, "reasoning") or ""}


def _with_signature(body: Json, profile: Profile, note: Note) -> Json:
    match body:
        case {"tool_calls": [{"extra_content": {"google": {"thought_signature": str(signature)}}}, *_]} if (
            signature
        ):
            return body
        case {"role": "assistant", "tool_calls": [first, *rest]} if profile.needs_thought_signature:
            note("missing_signature", "wants a signature on a step's first call; the stand-in is sent")
            return {**body, "tool_calls": [{**first, "extra_content": _STAND_IN}, *rest]}
    return body


def with_one_system_message(rendering: Rendering, prompt: object, profile: Profile | None) -> Rendering:
    """The rendering with `prompt`, which is a call's `system=`, and its leading system messages as one."""
    items, is_demanded = rendering.items, profile is not None and profile.one_system_message
    if not is_demanded and (prompt is None or (profile and profile.takes_repeated_roles)):
        return rendering
    end = next((index for index, item in enumerate(items) if item.role != "system"), len(items))
    bodies = [body_of(item) for item in items[:end]]
    is_plain = all(body["role"] == "system" and len(body) == 2 for body in bodies)
    if end + (prompt is not None) < 2 or not (is_demanded or is_plain):
        return rendering
    contents = [blocks.prompt_text(prompt)] if prompt is not None else []
    contents += [body["content"] for body in bodies]
    content: object
    if all(isinstance(text, str) for text in contents):
        content = "\n\n".join(filter(None, contents))
    else:
        content = [block for piece in contents if piece for block in as_blocks(piece)]
    joined = derive({"role": "system", "content": content}, DEFAULT_FORMAT, items[:end])
    repair = Repair.of(items[0], "joined_system", "many servers take one system message, so they are joined")
    return Rendering([joined, *items[end:]], [], [*rendering.repairs, repair], holds_prompt=True)
