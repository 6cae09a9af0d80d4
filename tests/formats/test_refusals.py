"""Which errors are refusals for size. The wordings follow servers' own."""

import pytest

from turnlog import LayeredCompactor, Profile, TurnlogError, formats


class Refused(Exception):
    def __init__(self, text, status=400):
        super().__init__(f"Error code: {status} - " + str({"error": {"message": text, "code": None}}))
        self.status_code = status


TOO_LARGE = [
    "The input (400013 tokens) is longer than the model's context length (262144 tokens).",
    "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
    "too many tokens: size limit exceeded by 19296 tokens. Try using shorter or fewer inputs.",
    "At most 5 image(s) may be provided in one request.",
    "Too much media: 0 document pages + 107 images > 100",
    "Image count 6 exceeds limit 4 per request.",
    "request contains 54 images, exceeding the maximum of 50 allowed per request",
    "[错误码 400 · 请求超出模型上下文限制]",
    "prompt token count of 140000 exceeds the limit of 128000",
    "invalid params, context window exceeds limit",
    "Your request exceeded model token limit: 262144",
    "Please reduce the length of the messages or completion.",
    "Range of input length should be [1, 200]",
    "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens",
    "Request payload size exceeds the limit: 20971520 bytes.",
    "messages.4.content.0.image.source.base64: image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
    "Invalid 'messages[3].content': string too long. Expected a string with maximum length 10485760",
    "Trying to keep the first 9000 tokens when context the overflows.",
    "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
    "Total message size 5943865 exceeds limit 2097152",
    "tokens in request more than max tokens allowed",
    "请求中的图像过多: 提供了 11 个图像",
    "Context size has been exceeded.",
    "max_tokens must be at least 1, got -1873.",
    "A maximum of 100 PDF pages may be provided.",
    "This model supports at most 8192 tokens; you sent 9211.",
    "The request has 25 images, but only 20 are allowed.",
    "Total size of request is 34MB, maximum allowed is 32MB",
    "messages.0.content: String should have at most 100000 characters",
    "Context length exceeded (9000/8192). Upgrade your plan or buy credits for longer contexts.",
    "request_too_large",
]
OTHER = [
    (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000."),
    (413, "Request too large for model `llama` on tokens per minute (TPM): Limit 6000, Requested 9000"),
    (400, "ThrottlingException: Too many tokens, please wait before trying again."),
    (500, "This request exceeds the limit of 30000 tokens per minute"),
    (400, "Quota exceeded for metric: generate_content_input_token_count"),
    (402, "This request requires more credits, or fewer max_tokens."),
    (400, "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens"),
    (400, "max_tokens is too large: 9000. This model supports at most 4096 completion tokens"),
    (400, "Invalid 'messages[2].tool_calls[0].id': string too long. Expected maximum length 40"),
    (400, "Invalid 'tools': array too long. Expected an array with maximum length 128"),
    (400, "A maximum of 4 blocks with cache_control may be provided. Found 5."),
    (400, "messages: text content blocks must be non-empty"),
    (400, "conversation roles must alternate user and assistant roles"),
    (400, "Token budget exceeded for this API key"),
    (400, "You have exceeded your token allowance for this billing period"),
    (503, "Too many tokens in flight, slow down"),
    (400, "Input tokens exceeded the limit of 40000 in a 60 second window"),
    (400, "You have sent too many messages. Try again later."),
    (400, "Invalid 'input[2].call_id': string too long. Expected a string with maximum length 64"),
    (400, "Your input was flagged: content exceeds safety threshold"),
    (401, "The token has expired"),
    (504, "context deadline exceeded"),
]


@pytest.mark.parametrize("text", TOO_LARGE)
def test_a_refusal_for_size_is_recognised(text):
    assert formats.is_overflow(Refused(text))


@pytest.mark.parametrize(("status", "text"), OTHER)
def test_a_rate_limit_or_another_fault_is_not(status, text):
    assert not formats.is_overflow(Refused(text, status))


def test_a_413_needs_no_words_even_inside_another_error():
    wrapped = RuntimeError("the model failed")
    wrapped.__cause__ = Refused("", 413)
    assert formats.is_overflow(wrapped)


@pytest.mark.parametrize(
    ("error", "profile"),
    [
        (Refused("prompt is too long"), None),
        (Refused("No room in slot 3"), Profile("local", overflow_phrases=("no room",))),
        (TurnlogError("CONTEXT_OVERFLOW", "the app says so"), None),
    ],
)
def test_the_call_and_its_turn_have_the_code_and_the_next_call_compacts(chat, error, profile):
    chat.append([{"role": role, "content": "Words. " * 50} for role in ("user", "assistant") * 5])
    chat.set_compaction(LayeredCompactor(100_000, summarize=lambda request: "So far."))
    with pytest.raises(type(error)), chat.turn("Go.") as turn, turn.call(profile=profile):
        raise error
    assert chat.calls()[-1].error.code == chat.transcript().turns[-1].error.code == "CONTEXT_OVERFLOW"
    with chat.turn("Again.") as turn, turn.call() as call:
        assert "So far." in call.request["messages"][0]["content"]


def test_an_apps_own_error_in_a_turn_is_no_overflow(chat):
    with pytest.raises(ValueError), chat.turn("Go."):
        raise ValueError("the input is too long")
    assert chat.transcript().turns[-1].error.code == "ValueError"
