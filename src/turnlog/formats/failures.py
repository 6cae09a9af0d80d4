"""Providers' errors, and which of them are refusals of a request for its size.

Servers share no code for this and change their words often, so an error is read for what it says: that some
part of the input went past a limit, and that the limit is neither a rate nor one on the reply.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from turnlog.log.events import Failure

_STATUS_FIELDS = ("status_code", "code", "status")
_NOT_ABOUT_SIZE = (401, 402, 403, 404, 408, 429, 431, 529)
_MOST_READ = 2_000  # characters of an error, which may go on to quote the whole request
_MOST_CAUSES = 4
_OWN_FAULTS = (ArithmeticError, LookupError, RecursionError, TypeError)  # no server's answer is one of these

# Waiting or paying mends these. Groq even reports its rate limit with the status 413.
_RATE = (
    r"\brate ?limit|\bquota|throttl|\b[io]?[tr]p[mdh]\b|too many requests|please wait"
    r"|(?:\bper|/) ?(?:sec(?:ond)?|min(?:ute)?|hour|day|week|month)\b|\b(?:hourly|daily|weekly|monthly)\b"
    r"|(?:try again|retry) (?:in|after) \d|overloaded|concurren|\bcredits?\b|\bbalance\b|usage limit"
    r"|\b(?:in|last|every|within) (?:an? |the |one )?\d* ?(?:s|sec(?:ond)?s?|min(?:ute)?s?|hours?)\b"
    r"|slow down|try again later|\bresets? (?:at|in|on)\b|throughput|in flight|\bqueue|at capacity"
    r"|billing|spending|allowance|free tier|upgrade (?:your|to)|\bapi key"
    r"|deadline|timed out|限流|频率|余额|配额"
)
_WINDOW = r"(?:context (?:window|length|size|limit)|\bn ctx\b|max(?:imum)? (?:model|seq(?:uence)?) len)"
# An error that names these first is read up to any advice on plans or retries that follows.
_CERTAIN = rf"{_WINDOW}|(?:prompt|input) (?:is )?too long"
_MEDIA = r"(?:images?|media|documents|pages|videos?|audios?|attachments)"
_UNITS = rf"(?:tokens|characters|bytes|[km]i?b|messages|items|{_MEDIA})"
_INPUT = (
    rf"\b(?:{_WINDOW}|{_MEDIA}|context|prompts?|inputs?|messages?|conversation|history|tokens?|text|content"
    r"|payload|body|entity|sequence length|total size|request (?:size|length|is|was|too|exceed\w*))\b"
)
_EXCESS = (
    r"(?:too (?:long|large|big|lengthy)|exceed|surpass|overflow"
    r"|(?:longer|larger|greater|bigger|higher|more) than"
    r"|\d (?:tokens )?> ?\d|(?:over|above|beyond|past) (?:the |this |its )?(?:\w+ ){0,2}(?:limit|max)"
    r"|(?:not|n't) fit|limit reached|less than \d+ tokens|must be <= ?\d|\b(?:is|was) full"
    r"|must be (?:under|below) \d|not enough (?:room|space)"
    r"|max(?:imum)? (?:allowed )?is \d|\d,? (?:but )?got \d)"
)
# These need no other evidence.
_PLAIN = (
    r"max(?:imum)? (?:context|prompt|input) (?:length|window|size)|range of input length"
    rf"|{_WINDOW}[^.]{{0,40}}(?:exceed|reached|full|only|too small)"
    rf"|(?:exceed|than|out of)[^.]{{0,40}}{_WINDOW}"
    rf"|too (?:many|much) (?:\w+ ){{0,2}}(?:tokens|bytes|messages|{_MEDIA})|(?:at most|up to) \d+ {_MEDIA}"
    r"|(?:reduce|shorten) (?:the |your |length |size |of )*(?:prompt|input|messages|conversation)"
    r"|(?:上下文|输入|长度|图[像片]|prompt|token).{0,20}(?:超[长出过限]|过[长多大])"
    r"|(?:超出|超过).{0,12}(?:上下文|长度)"
    r"|トークン.{0,12}超え|превыш.{0,40}контекст|contexto.{0,20}(?:supera|exced)"
    r"|(?:request|payload) too large|oversized? (?:request|prompt|input|payload)|insufficient context"
    r"|max tokens must be at least 1, got -\d"  # vLLM gives the reply what the prompt leaves of the window
)
# A limit that is only stated, as in "supports at most 8192 tokens".
_CAPPED = (
    rf"(?:at most|up to|maximum of|only (?:accepts|supports|allows)) \d[\d,]* ?(?:\w+ )?{_UNITS}\b"
    rf"|\d {_UNITS}\b.{{0,30}}\bonly (?:\w+ )?\d"
)
# A limit on something that compaction does not shrink.
_SETTING = (
    r"\bmax ?(?:output |completion |new )?tokens|(?:output|completion|budget) tokens?|temperature|top [pk]\b"
    r"|\btools\b|\bschema|cache control|recursion|retries|\bturns\b"
    r"|\b(?:token budget|(?:access|auth\w*|bearer) token)\b"
)
# These would be refused however little else the request held.
_NOT_THE_WHOLE = (
    r"\bflagged\b|\bmoderation\b"
    r"|\b(?:id|name|key|description|metadata|stop)\b\W* (?:string |is )?(?:too|must|should|exceed)"
)
_COUNTS_INPUT = r"\b(?:inputs?|prompt|messages? tokens|tokens in|total tokens)\b"


def _says_overflow(text: str, status: int | None) -> bool:
    # Codes and class names are read as words: ContextWindowExceededError, context_length_exceeded.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text[:_MOST_READ]).lower()
    if status in _NOT_ABOUT_SIZE:
        return False
    if rate := re.search(_RATE, words):
        words = words[: rate.start()]
        if not re.search(_CERTAIN, words):
            return False
    if status == 413 or re.search(_PLAIN, words):
        return True
    words = re.sub(r"[\'\"]message[\'\"]:|\bbody:", "", words)  # these are the error's own fields
    if re.search(_NOT_THE_WHOLE, words) or (
        re.search(_SETTING, words) and not re.search(_COUNTS_INPUT, words)
    ):
        return False
    return bool(re.search(rf"{_CAPPED}|{_INPUT}.{{0,80}}{_EXCESS}|{_EXCESS}.{{0,60}}{_INPUT}", words))


def _status(candidates: Iterable[object]) -> int | None:
    return next((value for value in candidates if isinstance(value, int) and 400 <= value < 600), None)


def causes(error: BaseException) -> list[BaseException]:
    """An error, and those that it was raised from."""
    found = [error]
    while (cause := found[-1].__cause__) and len(found) < _MOST_CAUSES:
        found.append(cause)
    return found


def is_overflow(error: BaseException, phrases: Sequence[str] = ()) -> bool:
    """Whether this is a refusal of a request for its size, or was raised from one.

    An error with the code CONTEXT_OVERFLOW is one, and so is an error that has one of `phrases`.
    """
    with suppress(Exception):  # a broken `__str__` must not hide the error itself
        for cause in causes(error):
            code = getattr(cause, "code", None)
            text = f"{type(cause).__name__}: {code or ''} {cause}"
            if code == "CONTEXT_OVERFLOW" or any(phrase.lower() in text.lower() for phrase in phrases):
                return True
            holders = (cause, getattr(cause, "response", None))
            status = _status(getattr(holder, name, None) for holder in holders for name in _STATUS_FIELDS)
            if not isinstance(cause, _OWN_FAULTS) and _says_overflow(text, status):
                return True
    return False


def failure(error: object) -> Failure:
    """The `error` field of a response or a chunk."""
    status = None
    if isinstance(error, dict):
        status = _status(error.get(key) for key in _STATUS_FIELDS)
        labels = [error.get(key) for key in ("status", "code", "type")]
        label = next((label for label in labels if isinstance(label, str) and label != "error"), None)
        error = ": ".join([str(text) for text in (label, error.get("message")) if text]) or error
    return Failure("CONTEXT_OVERFLOW" if _says_overflow(str(error), status) else "PROVIDER_ERROR", str(error))
