"""What the Messages API refuses, within a message and between messages, and how each is repaired."""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any

from turnlog.formats import server_tools
from turnlog.formats.base import Note, RenderScope, origins
from turnlog.formats.blocks import NO_OUTPUT, call_part, is_legal_id
from turnlog.formats.cache_marks import ignored
from turnlog.formats.edits import select
from turnlog.formats.registry import derive
from turnlog.formats.translation import system_as_user
from turnlog.log.events import DerivedHeader
from turnlog.log.messages import Flag, Message, Part, body_of
from turnlog.values import Json

THINKING = ("thinking", "redacted_thinking")
# A whole response, appended as if it were a message, has these beside its role and content.
RESPONSE_FIELDS = frozenset(
    {"id", "type", "model", "stop_reason", "stop_sequence", "stop_details", "usage", "container"}
    | {"context_management", "diagnostics", "input_transformations", "incomplete_content"}
)


def as_blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if type(content) is str else content


def sets_effort_only(body: Json) -> bool:
    """Such a system message has no content, and may stand anywhere."""
    return body["role"] == "system" and not body.get("content") and bool(body.get("output_config"))


def is_irregular(content: list[Json], parts: Sequence[Part]) -> bool:
    """Whether `mend` or `arrange` may have work to do. A needless True is harmless; a wrong False is not."""
    past_results = has_server_tool = False
    for block, part in zip(content, parts, strict=True):
        if part.kind == "tool_result":
            plain = type(block.get("content")) is str and part.text.strip()
            if past_results or not (plain or _repaired_result(block) is block):
                return True
            continue
        past_results = True
        has_server_tool = has_server_tool or part.kind == "other" or "caller" in block
        if (
            (part.kind == "text" and not part.text.strip())
            or (part.kind == "thinking" and _is_unsigned(block))
            or (
                part.kind == "tool_call"
                and not (type(block.get("input")) is dict and is_legal_id(part.call_key, 64))
            )
        ):
            return True
    return not content or (has_server_tool and server_tools.needs_other_messages(content))


def _is_unsigned(block: Json) -> bool:
    return block["type"] in THINKING and not (block.get("signature") or block.get("data"))


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _repaired_result(block: Json) -> Json:
    if "content" not in block and not block.get("is_error"):
        return block
    inner = as_blocks(block.get("content") or [])
    kept = [item for item in inner if not _is_blank(item)]
    return block if kept and len(kept) == len(inner) else {**block, "content": kept or NO_OUTPUT}


def mend(body: Json, note: Note) -> Json | None:
    if sets_effort_only(body):
        return body
    content = as_blocks(body["content"])
    # The API itself puts a block of white space among others, as between cited passages, and takes it back.
    keeps_spaces = body["role"] == "assistant" and any(
        not _is_blank(b) and b["type"] not in THINKING for b in content
    )
    kept: list[Json] = []
    for block in content:
        if _is_blank(block) and not (keeps_spaces and block["text"]):
            note("blank", "a blank text block is left out")
        elif _is_unsigned(block):
            note("unsigned_thinking", "thinking without a signature is left out")
        elif block["type"] == "tool_use" and type(block.get("input")) is not dict:
            call = call_part(block["id"], block["name"], block.get("input"))
            note("cut_arguments", f"the input of {call.call_key} is not an object; {call.arguments} is sent")
            kept.append({**block, "input": call.arguments})
        elif block["type"] == "tool_result" and (result := _repaired_result(block)) is not block:
            note("blank", f"the result of {block['tool_use_id']} has blank text, which is refused")
            kept.append(result)
        else:
            kept.append(block)
    if not content:
        note("blank", "it says nothing, and is left out")
    ordered = sorted(kept, key=lambda block: block["type"] != "tool_result")
    if ordered != kept:
        note("moved_result", "its results are moved before its other blocks")
    repaired = body if ordered == content else {**body, "content": ordered}
    if body["role"] == "assistant" and not RESPONSE_FIELDS.isdisjoint(body):
        note("response_fields", "it is a whole response; only its role and content are sent")
        repaired = {"role": "assistant", "content": repaired["content"]}
    return repaired if kept else None


def arrange(exchange: list[Message], scope: RenderScope) -> list[Message]:
    arranged: list[Message] = []
    for index, message in enumerate(exchange):
        rest = exchange[index + 1 :] if message.header.flags else []
        if message.role == "system" and not sets_effort_only(body_of(message)):
            inline = _may_precede_system(arranged, scope.before) and _may_be_inline(
                [message, *rest], scope.after
            )
            arranged += [message] if inline else system_as_user(message, scope)
        elif message.role == "assistant" and message.header.flags:
            arranged += _without_unfinished(message, arranged, rest, scope)
        else:
            arranged.append(message)
    return _joined_results(arranged)


def _may_precede_system(arranged: list[Message], before: Sequence[Message]) -> bool:
    """A system message may follow the user's turn, or a reply that ends in the result of a server's tool."""
    for message in chain(reversed(arranged), reversed(before)):
        if message.role == "assistant":
            last = message.parts[-1]
            return last.kind == "other" and str(last.name).endswith("_tool_result")
        if message.role != "system":
            return True
    return False


def _may_be_inline(run: list[Message], after: Message | None) -> bool:
    """Only some models take a system message in the history, and only just before their own turn."""
    if any(message.role != "system" or origins(message)[0].format != "anthropic" for message in run):
        return False
    if after is None:
        return True
    kinds = ("text", "tool_call", "other") if after.format == "anthropic" else ("text", "tool_call")
    return after.role == "assistant" and any(part.kind in kinds and part.text.strip() for part in after.parts)


def _without_unfinished(
    message: Message, earlier: list[Message], rest: list[Message], scope: RenderScope
) -> list[Message]:
    """The message without half of a server tool's exchange, and without thinking that nothing follows."""
    if message.header.flags & Flag.IRREGULAR:
        if (whole := server_tools.whole(message, earlier, rest, scope)) is None:
            return []
        message = whole
    kept = list(range(len(message.parts)))
    step = takewhile(lambda later: later.role == "assistant", rest)
    if all(part.kind == "thinking" for later in step for part in later.parts):
        while kept and message.parts[kept[-1]].kind == "thinking":
            scope.note(message, "lone_reasoning", "nothing follows its thinking, so the thinking is left out")
            kept.pop()
    return [select(message, kept)] if kept else []


def _joined_results(exchange: list[Message]) -> list[Message]:
    """Join the results that turnlog stored one by one. Separate ones discourage parallel calls."""
    runs: list[list[Message]] = []
    for message in exchange:
        if message.header.results and runs and runs[-1][-1].header.results:
            runs[-1].append(message)
        else:
            runs.append([message])
    joined: list[Message] = []
    for run in runs:
        if len(run) > 1 and any(m.sources or m.header.work or type(m.header) is DerivedHeader for m in run):
            content = [block for message in run for block in body_of(message)["content"]]
            content.sort(key=lambda block: block["type"] != "tool_result")
            run = [derive({"role": "user", "content": content}, "anthropic", run)]
        joined += run
    return joined


def keeps_prefix(earlier: Json, later: Json) -> bool:
    """A signature covers the system prompt, the tools and the earlier messages, but not their cache marks."""
    before, after = earlier.get("messages") or [], later.get("messages") or []
    pairs = [(earlier.get(key) or [], later.get(key) or []) for key in ("system", "tools")]
    if len(before) > len(after) or any(a != b and ignored(a) != ignored(b) for a, b in pairs):
        return False
    return all(a == b or ignored([a]) == ignored([b]) for a, b in zip(before, after, strict=False))
