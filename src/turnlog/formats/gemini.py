"""Gemini's generateContent. Keys may be camelCase or snake_case, even within one part."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import blocks, gemini_parts
from turnlog.formats.base import Note, Rendering, RenderScope
from turnlog.formats.blocks import invalid, objects
from turnlog.formats.gemini_parts import either, key_in
from turnlog.formats.matching import call_order, calls_of
from turnlog.formats.provider import ProviderFormat
from turnlog.formats.registry import derive
from turnlog.formats.replies.gemini import GeminiAssembler, read_reply
from turnlog.formats.translation import system_as_user
from turnlog.log.events import Role
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

_ROLES: dict[str, Role] = {
    "user": "user",
    "model": "assistant",
    "system": "system",
    "function": "user",
    "tool": "user",
}
_SYSTEM = "systemInstruction"
# Gemini 3 refuses a call with no signature. This is base64 of the value that its docs give for a foreign one.
_FOREIGN_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_OPENING = "[The conversation continues.]"


class Gemini(ProviderFormat):
    name = "gemini"
    history_field = "contents"
    system_fields = (_SYSTEM, "system_instruction", "system")
    multi_message_replies = True
    splits_results = False
    needs_user_last = True
    max_id_length = None
    private_fields = ("thoughtSignature", "thought_signature", "videoMetadata", "video_metadata")

    def read(self, body: Json) -> tuple[Role, tuple[Part, ...], int]:
        if _SYSTEM in body:
            return "system", self.read(blocks.field(body, _SYSTEM, dict, "a request"))[1], Flag.IRREGULAR
        name, listed = body.get("role") or "user", body.get("parts")
        role = _ROLES.get(name) if type(name) is str else None
        if role is None:
            raise invalid("the role of a gemini content", name, "user or model (or pass its own `format`)")
        if listed is None and role == "assistant" and "content" not in body:
            listed = []  # the model stopped before it wrote anything
        listed = objects(listed, "`parts`")
        parts = [gemini_parts.read(part) for part in listed]
        kinds = {part.kind for part in parts}
        if ("tool_call" in kinds and role != "assistant") or ("tool_result" in kinds and role != "user"):
            raise invalid("the role of a gemini content", name, "model for a call, and user for a response")
        irregular = role == "system" or not parts or {} in listed
        if "tool_call" in kinds:
            irregular = irregular or any(map(_has_odd_arguments, listed))
        flags = Flag.IRREGULAR if irregular else 0
        return "tool" if kinds == {"tool_result"} else role, tuple(parts), flags

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        written = [gemini_parts.write(part) for part in parts]
        if role == "system":
            return [{_SYSTEM: {"parts": written}}]
        if first_call := next((part for part in written if "functionCall" in part), None):
            first_call["thoughtSignature"] = _FOREIGN_SIGNATURE
        return [{"role": "model" if role == "assistant" else "user", "parts": written}]

    def takes(self, file: Part) -> bool:
        media_type = gemini_parts.media_type_of(file) or ""
        known = media_type.startswith(("image/", "audio/", "video/", "text/", blocks.PDF))
        return known and (bool(file.data) or blocks.is_public(file))

    def result(self, call: Part, output: Any, error: bool) -> Json:
        return {"role": "user", "parts": [gemini_parts.response(call, output, error)]}

    def select(self, body: Json, indices: Sequence[int]) -> Json:
        if _SYSTEM in body:
            return {_SYSTEM: self.select(body[_SYSTEM], indices)}
        return {**body, "parts": [body["parts"][index] for index in indices]}

    def without_files(self, body: Json, index: int) -> Json:
        parts = list(body["parts"])
        key = key_in(parts[index], "functionResponse")
        parts[index] = {**parts[index], key: {k: v for k, v in parts[index][key].items() if k != "parts"}}
        return {**body, "parts": parts}

    def map_results(self, body: Json, change: Callable[[str], str]) -> Json:
        return {**body, "parts": [gemini_parts.map_response(part, change) for part in body["parts"]]}

    def with_ids(self, body: Json, ids: Sequence[str]) -> Json:
        new_ids = iter(ids)
        return {**body, "parts": [gemini_parts.with_id(part, new_ids) for part in body["parts"]]}

    def mend(self, body: Json, note: Note) -> Json | None:
        if _SYSTEM in body:
            return body
        kept = [part for part in body.get("parts") or () if part]
        if not kept or kept != body["parts"]:
            note("blank", "an empty part is left out" if kept else "it says nothing, and is left out")
        for index, part in enumerate(kept):
            if (read := gemini_parts.read(part)).kind == "tool_call" and _has_odd_arguments(part):
                note(
                    "cut_arguments",
                    f"the arguments of {read.call_key} are no object; {read.arguments} is sent",
                )
                key = key_in(part, "functionCall")
                kept[index] = {**part, key: {**part[key], "args": read.arguments}}
        return None if not kept else body if kept == body["parts"] else {**body, "parts": kept}

    def goes_in_system_field(self, message: Message) -> bool:
        return True

    def arrange(self, exchange: list[Message], scope: RenderScope) -> list[Message]:
        runs: list[list[Message]] = []
        for message in exchange:
            if message.role == "system":
                runs += [[user] for user in system_as_user(message, scope)]
            elif runs and _one_turn(runs[-1][-1], message):
                runs[-1].append(message)
            else:
                runs.append([message])
        arranged: list[Message] = []
        calls: list[Part] = []
        for run in runs:
            if run[0].header.results:
                arranged.append(_responses(run, calls, scope))
                continue
            calls = calls_of(run)
            before = arranged or scope.before
            if calls and (not before or before[-1].role == "assistant"):
                scope.note(run[0], "missing_user_turn", "a call must follow a user turn, so one is supplied")
                arranged.append(derive({"role": "user", "parts": [{"text": _OPENING}]}, self.name, run[:1]))
            if calls and len(run) > 1 and any(message.sources for message in run):
                parts = [part for message in run for part in body_of(message)["parts"]]
                run = [derive({"role": "model", "parts": parts}, self.name, run)]
            arranged += run
        return arranged

    def request(self, rendering: Rendering, fields: Json) -> Json:
        request = dict(fields)
        given = [request.pop(key, None) for key in self.system_fields]
        prompts = [_as_content(prompt) for prompt in given if prompt is not None]
        for body in map(body_of, rendering.system):
            prompts.append(body.get(_SYSTEM) or {"parts": body["parts"]})
        if prompts:
            key = "system_instruction" if "system_instruction" in fields else _SYSTEM
            joined = {"parts": [part for prompt in prompts for part in prompt["parts"]]}
            request[key] = prompts[0] if len(prompts) == 1 else joined
        return request

    def history(self, request: Json) -> list[Any]:
        system = either(request, _SYSTEM)
        return ([{_SYSTEM: _as_content(system)}] if system else []) + list(request["contents"])

    def is_partial(self, request: Json) -> bool:
        return bool(either(request, "cachedContent"))


def _as_content(prompt: object) -> Json:
    if type(prompt) is dict and type(prompt.get("parts")) is list:
        return prompt
    return {"parts": [{"text": blocks.prompt_text(prompt)}]}


def _one_turn(first: Message, second: Message) -> bool:
    return first.role == second.role == "assistant" or bool(first.header.results and second.header.results)


def _responses(run: list[Message], calls: list[Part], scope: RenderScope) -> Message:
    """One turn must hold a response for each call, and where they have no ids, in the order of the calls."""
    if len(run) == 1:
        return run[0]
    if not any(message.sources or message.header.work for message in run):
        scope.note(run[-1], "moved_result", "it is joined to the responses before it")
    order = iter([index for indices in call_order(calls, run) for index in indices])
    ranked = [
        (next(order) if part.kind == "tool_result" else len(calls), written)
        for message in run
        for part, written in zip(message.parts, body_of(message)["parts"], strict=True)
    ]
    ranked.sort(key=lambda pair: pair[0])
    return derive({"role": "user", "parts": [written for _, written in ranked]}, "gemini", run)


def _has_odd_arguments(part: Json) -> bool:
    call = either(part, "functionCall")
    return type(call) is dict and not isinstance(call.get("args"), dict | None)


FORMAT = Gemini(read_reply, GeminiAssembler)
