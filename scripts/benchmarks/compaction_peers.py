"""LangChain's middleware and the Pydantic AI harness's strategies, as configurations that a rebuild can play.

Each gets the context in its own message classes, runs its own code with its defaults, and has its answer
mapped back. All start at the same size by the same count, and all summaries are the same filler.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
from langchain.agents.middleware.types import ModelRequest as LangChainRequest
from langchain_core import messages as lc
from langchain_core.language_models.chat_models import SimpleChatModel
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_harness import compaction as harness

from turnlog import Compacted, Compaction, Message, Part, Stamp, Usage, formats
from turnlog.tokens import estimate_text

_CLEARED = "cleared"


class Filler:
    """The stand-in summariser. Its summaries hold no name, so a policy is judged on what else it keeps."""

    def __init__(self, words: int) -> None:
        self.words, self.calls, self.usage = words, 0, Usage()

    def __call__(self, prompt: str) -> str:
        text = " ".join(["words"] * self.words)
        self.calls += 1
        self.usage += Usage(estimate_text(prompt), estimate_text(text))
        return text


def peers(limit: int, words: int) -> dict[str, Compaction]:
    """Each peer by name, starting when a request reaches `limit` tokens."""

    def is_due(state: Any, ctx: Any) -> bool:
        return bool(ctx.usage.total >= limit)

    def is_editing(state: Any, ctx: Any) -> bool:
        # This middleware edits each request and never the history, so once it has begun it always runs.
        return is_due(state, ctx) or any(m.stamp and m.stamp.kind == _CLEARED for m in state.messages)

    def peer(run: Callable[..., list[Message]], policy: Callable[..., bool] = is_due) -> Compaction:
        def compact(state: Any, ctx: Any) -> Compacted:
            filler = Filler(words)
            messages = run(state.messages, ctx, filler)
            return Compacted(messages, model_calls=filler.calls, usage=filler.usage)

        return Compaction(compact, should_compact=policy)

    def strategy(make: Callable[[int], Any]) -> Compaction:
        return peer(lambda given, ctx, filler: _harness(make, limit, given, ctx, filler))

    def tiered(target: int) -> Any:
        tiers = [harness.ClearToolResults(), harness.SummarizingCompaction()]
        return harness.TieredCompaction(tiers, target_tokens=target)

    return {
        "LangChain `SummarizationMiddleware`": peer(_summarization),
        "LangChain `ContextEditingMiddleware`": peer(_context_editing, is_editing),
        "Harness `SummarizingCompaction`": strategy(lambda _: harness.SummarizingCompaction()),
        "Harness `SlidingWindowCompaction`": strategy(lambda _: harness.SlidingWindowCompaction()),
        "Harness `ClearToolResults`": strategy(lambda _: harness.ClearToolResults()),
        "Harness `TieredCompaction`": strategy(tiered),
    }


def _numbered(given: Sequence[Message]) -> Iterator[tuple[int, Part, str]]:
    """Each part with its message's index and, for a call or a result, an id that no other call has."""
    ids: dict[str, str] = {}
    for index, message in enumerate(given):
        for part in message.parts:
            if part.kind == "tool_call":
                ids[part.call_key] = f"{index}-{part.call_key}"
            yield index, part, ids.get(part.call_key, "")


def _mapped_back(given: Sequence[Message], kept: dict[int | str, dict[str, str]], id: str) -> list[Message]:
    """`kept` has, in order, each new text and each old message's index with its changed results."""
    messages = []
    for key, changed in kept.items():
        if isinstance(key, str):
            messages.append(Message.user(key, stamp=Stamp(id, "summary")))
        elif changed:
            edited = formats.map_results(given[key], lambda text, new=changed: new.get(text, text))  # type: ignore[misc]
            messages.append(edited.derived_from(given[key], stamp=Stamp(id, _CLEARED)))
        else:
            messages.append(given[key])
    return messages


def _to_langchain(given: Sequence[Message]) -> list[Any]:
    messages: list[Any] = []
    for place, (index, part, call) in enumerate(_numbered(given)):
        id = f"{index}/{place}"
        if part.kind == "tool_result":
            messages.append(lc.ToolMessage(part.text, tool_call_id=call, id=id))
        elif given[index].role != "assistant":
            messages.append(lc.HumanMessage(part.text, id=id))
        else:
            if not (messages and messages[-1].id.startswith(f"{index}/")):
                messages.append(lc.AIMessage("", id=id))
            if part.kind == "tool_call":
                messages[-1].tool_calls.append({"name": part.name, "args": part.arguments, "id": call})
            elif part.kind == "text":
                messages[-1].content += part.text
    return messages


def _from_langchain(given: Sequence[Message], answer: list[Any], id: str) -> list[Message]:
    before = {message.id: message.content for message in _to_langchain(given)}
    kept: dict[int | str, dict[str, str]] = {}
    for message in answer:
        if message.id in before:
            changed = kept.setdefault(int(message.id.partition("/")[0]), {})
            if message.content != before[message.id]:
                changed[before[message.id]] = message.content
        elif not isinstance(message, lc.RemoveMessage):
            kept[message.text] = {}
    return _mapped_back(given, kept, id)


def _summarization(given: list[Message], ctx: Any, filler: Filler) -> list[Message]:
    class Model(SimpleChatModel):
        _llm_type = property(lambda self: "filler")

        def _call(self, messages: Any, *arguments: Any, **options: Any) -> str:
            return filler("".join(message.text for message in messages))

    middleware = SummarizationMiddleware(Model(), trigger=("tokens", 1))
    update = middleware.before_model({"messages": _to_langchain(given)}, None)  # type: ignore[arg-type]
    return _from_langchain(given, update["messages"], ctx.id) if update else given


def _context_editing(given: list[Message], ctx: Any, filler: Filler) -> list[Message]:
    middleware = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=0)])
    request = LangChainRequest(model=None, messages=_to_langchain(given))  # type: ignore[arg-type]
    sent: Any = middleware.wrap_model_call(request, lambda edited: edited.messages)  # type: ignore[arg-type, return-value]
    return _from_langchain(given, sent, ctx.id)


def _harness(
    make: Callable[[int], Any], limit: int, given: list[Message], ctx: Any, filler: Filler
) -> list[Message]:
    # The harness may copy and join messages, so each one's index travels as its time.
    history: list[Any] = []
    tools: dict[str, str] = {}
    results: dict[str, str] = {}
    joined: dict[datetime, dict[int, None]] = {}  # the indexes of the messages in each of its own
    for index, part, call in _numbered(given):
        time = datetime.fromtimestamp(index, UTC)
        kind = ai.ModelResponse if given[index].role == "assistant" else ai.ModelRequest
        # Requests and responses take turns, as in a run of an agent. The harness counts the messages that
        # it keeps after it has joined any that do not, and would then cut in the wrong place.
        if not history or type(history[-1]) is not kind:
            history.append(kind([], timestamp=time))
        joined.setdefault(history[-1].timestamp, {})[index] = None
        parts = history[-1].parts
        if part.kind == "tool_call":
            tools[call] = part.name or ""
            parts.append(ai.ToolCallPart(tools[call], part.text, call))
        elif part.kind == "tool_result":
            results[call] = part.text
            parts.append(ai.ToolReturnPart(tools[call], part.text, call, timestamp=time))
        elif given[index].role != "assistant":
            parts.append(ai.UserPromptPart(part.text, timestamp=time))
        elif part.kind == "text":
            parts.append(ai.TextPart(part.text))

    def reply(messages: Any, info: Any) -> ai.ModelResponse:
        prompt = "".join(_text(part) for message in messages for part in message.parts)
        return ai.ModelResponse([ai.TextPart(filler(prompt))])

    # The limit, in the harness's own count of these messages.
    fixed = ctx.estimate([])
    target = (limit - fixed) * harness.estimate_token_count(history) // max(1, ctx.usage.total - fixed)
    answer = asyncio.run(harness.compact_now(make(max(1, target)), history, model=FunctionModel(reply)))
    kept: dict[int | str, dict[str, str]] = {}
    for message in answer:
        for piece in [message] if isinstance(message, ai.ModelResponse) else message.parts:
            written = getattr(piece, "timestamp", None)
            if not written or written.timestamp() >= len(given):
                kept[_text(piece)] = {}
                continue
            is_response = isinstance(piece, ai.ModelResponse)
            for index in joined[written] if is_response else [int(written.timestamp())]:
                changed = kept.setdefault(index, {})
            if isinstance(piece, ai.ToolReturnPart) and piece.content != results[piece.tool_call_id]:
                changed[results[piece.tool_call_id]] = str(piece.content)
    return _mapped_back(given, kept, ctx.id)


def _text(part: Any) -> str:
    return str(part.content if hasattr(part, "content") else part)
