"""Profiles: what a server that imitates Chat Completions demands beyond OpenAI's own rules."""

import re
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from turnlog.errors import InvalidOptions, shown

ProfileName = Literal["openai", "mistral", "deepseek", "gemini", "cerebras", "groq", "strict"]


class Profile(Struct, frozen=True):
    """One server's rules. Each is applied to a request as a listed repair, and changes nothing stored."""

    name: str
    takes_repeated_roles: bool = False  # so nothing is put between a summary and the user's message
    alternating_roles: bool = False  # user and assistant take turns, and the user begins
    one_system_message: bool = False  # it comes first, and its role is `system`
    needs_system_role: bool = False  # it does not know the role `developer`
    id_length: int | None = None  # a call's id is exactly this many ASCII letters and digits
    # The only fields that a message may have beside its role, content, calls and call id. `None`: any.
    message_fields: tuple[str, ...] | None = None
    needs_reasoning_content: bool = False  # on every assistant message
    needs_thought_signature: bool = False  # on the first call of every step
    overflow_phrases: tuple[str, ...] = ()  # an error with one of these is a refusal for size, in any format

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            try:
                value = msgspec.convert(getattr(self, field.name), field.type)
            except msgspec.ValidationError as error:
                raise InvalidOptions(f"a profile's {field.name} is not valid: {error}") from None
            msgspec.structs.force_setattr(self, field.name, value)
        if self.id_length is not None and not 6 <= self.id_length <= 64:
            raise InvalidOptions(f"a profile's id_length is {self.id_length}, and must be from 6 to 64")
        if not all(phrase.strip() for phrase in self.overflow_phrases):
            raise InvalidOptions("one of a profile's overflow_phrases is blank, and would match every error")


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("openai", takes_repeated_roles=True),
        Profile("strict", alternating_roles=True, one_system_message=True, message_fields=()),
        Profile(
            "mistral",
            alternating_roles=True,
            one_system_message=True,
            id_length=9,
            message_fields=("prefix",),
        ),
        Profile("deepseek", needs_system_role=True, needs_reasoning_content=True),
        Profile("gemini", one_system_message=True, needs_thought_signature=True),
        Profile("cerebras", message_fields=("name", "reasoning")),
        Profile("groq", message_fields=("name", "reasoning", "function_call")),
    )
}

_DOMAINS = {
    "api.openai.com": "openai",
    "mistral.ai": "mistral",
    "deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
    "cerebras.ai": "cerebras",
    "groq.com": "groq",
}
# A gateway's prefix, as in "groq/llama-3.3-70b", names the server, so it comes before the model's family.
_MODELS = re.compile(
    r"^(?P<groq>groq)[/:]|^(?P<cerebras>cerebras)[/:]"
    r"|\b(?P<mistral>(?:mi[sx]|minis|magis|codes|devs|pix|vox)tral)"
    r"|\b(?P<deepseek>deepseek-(?!.*distill))"
    r"|\b(?P<gemini>gemini-)",
    re.IGNORECASE,
)


def profile_for(model: object, address: object = None) -> Profile | None:
    """The profile of the server at this address, or else the one that the model's name suggests."""
    host = urlsplit(str(address)).hostname if address else None
    for domain, name in _DOMAINS.items():
        if f".{host}".endswith(f".{domain}"):
            return PROFILES[name]
    found = _MODELS.search(model) if isinstance(model, str) else None
    return PROFILES[found.lastgroup] if found and found.lastgroup else None


def checked_profile(profile: object) -> Profile | None:
    """What a caller gave as `profile=`."""
    if profile is None or isinstance(profile, Profile):
        return profile
    if isinstance(profile, str) and profile in PROFILES:
        return PROFILES[profile]
    raise InvalidOptions(
        f"profile is {shown(profile)}, and must be a Profile or one of {', '.join(PROFILES)}"
    )
