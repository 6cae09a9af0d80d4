"""What each stop reason says of a reply. Providers use different words, so one table serves them all."""

from typing import Literal

Ending = Literal["finished", "tools", "limit", "stopped", "blocked"]

_WORDS: dict[Ending, str] = {
    # Its calls may run. OpenAI, Gemini and many compatible servers end with these even after a call.
    "finished": "stop end_turn completed complete eos eos_token",
    # The model waits for the results of its calls.
    "tools": "tool_calls tool_call tool_use function_call",
    # It was cut at its end, so its last call may only look whole.
    "limit": "length model_length max_output_tokens max_messages reasoning_deadline_exceeded continuation",
    # It is sound as far as it goes, and none of its calls may run. Anthropic's tool runner has this rule.
    "stopped": "max_tokens stop_sequence pause_turn compaction steered queued in_progress",
    # It was refused, filtered, malformed or broken off.
    "blocked": """refusal content_filter schema_enforcement_failed model_context_window_exceeded
        server_timeout incomplete failed cancelled error safety recitation language other blocklist
        prohibited_content spii image_safety image_prohibited_content image_other no_image image_recitation
        malformed_function_call unexpected_tool_call too_many_tool_calls missing_thought_signature
        malformed_response escalation pup_limited_disabled model_armor finish_reason_unspecified""",
}
ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}


def ending_of(stop_reason: str | None) -> Ending:
    """A bare message has no stop reason, and is taken as finished. An unknown reason is not trusted."""
    return ENDINGS.get(stop_reason.lower(), "blocked") if stop_reason else "finished"
