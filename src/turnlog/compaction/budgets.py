"""How many tokens a model's requests may hold, where the user has not said."""

import re
from collections.abc import Mapping

from turnlog import prices
from turnlog.compaction.contract import CompactionContext
from turnlog.compaction.summary_fields import REPLY_LIMITS

_ASSUMED_WINDOW = 128_000  # of a model that is not listed, until a refusal says otherwise
_SMALLEST_WINDOW = 1000
_COUNT = r"(\d[\d,]{2,10})"
# How OpenAI, Anthropic, Gemini, vLLM, llama.cpp and xAI state the limit when they refuse a request.
_STATED = re.compile(
    rf"(?:context length is|prompt length is|limit of|tokens allowed|context size) \(?{_COUNT}|> {_COUNT}"
)


def window_shown(ctx: CompactionContext) -> int | None:
    """The window that the provider's refusal shows: the one that it states, or else the refused size."""
    said = (ctx.refusal or "").lower()
    if not re.search("token|context|too long", said):  # too many images or bytes say nothing of the window
        return None
    stated = _STATED.search(said)
    window = int((stated[1] or stated[2]).replace(",", "")) if stated else min(ctx.usage.total, _window(ctx))
    return max(window, _SMALLEST_WINDOW)


def budget_for(ctx: CompactionContext) -> int:
    """The window, less room for the reply: a quarter of it, or more if the request asks for more."""
    window = window_shown(ctx) or _window(ctx)
    return window - min(max(window // 4, _reply_limit(ctx.request)), window * 3 // 4)


def _window(ctx: CompactionContext) -> int:
    return ctx.learnt_window or prices.context_window(ctx.model) or _ASSUMED_WINDOW


def _reply_limit(request: Mapping[str, object]) -> int:
    places = (request, request.get("generationConfig"), request.get("config"))
    limits = [place.get(name) for place in places if isinstance(place, Mapping) for name in REPLY_LIMITS]
    return max((limit for limit in limits if isinstance(limit, int)), default=0)
