"""Providers' errors, and which of them mean that the context is too long."""

from contextlib import suppress

from turnlog.log.events import Failure

# Phrases from the errors of OpenAI, Anthropic, Gemini and compatible servers. Each is long enough not to
# match a rate limit's error, which also mentions tokens.
_OVERFLOW = (
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "input tokens exceed the configured limit",
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "exceeds the available context size",
    "maximum prompt length",
)


def _says_overflow(text: str) -> bool:
    text = text.lower()
    return any(phrase in text for phrase in _OVERFLOW)


def is_overflow(error: BaseException) -> bool:
    """Whether a provider's SDK raised this because the request does not fit the model's window."""
    code = getattr(error, "code", None)
    with suppress(Exception):  # a broken `__str__` must not hide the error itself
        return code == "CONTEXT_OVERFLOW" or _says_overflow(f"{code} {error}")
    return False


def failure(error: object) -> Failure:
    """The `error` field of a response or a chunk."""
    if isinstance(error, dict):
        labels = [error.get(key) for key in ("status", "code", "type")]
        label = next((label for label in labels if isinstance(label, str) and label != "error"), None)
        error = ": ".join([str(text) for text in (label, error.get("message")) if text]) or error
    return Failure("CONTEXT_OVERFLOW" if _says_overflow(str(error)) else "PROVIDER_ERROR", str(error))
