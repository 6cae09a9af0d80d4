"""Compaction policies as they are written on the command line."""

import os
import re
import sys
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from turnlog import AutoCompactor, LayeredCompactor, PromptCompactor, Summary, SummaryRequest, Usage, tokens
from turnlog.compaction.contract import Compaction, Summarize, configure
from turnlog.errors import InvalidOptions, message_of, shown

# Each built-in compactor, and its numeric options. The first needs no name, and all but `auto` need it.
_BUILT_IN = {
    "auto": ("budget",),
    "layered": ("max_tokens", "threshold", "preserve_recent", "max_tool_result_chars", "summary_words"),
    "prompt": ("threshold_tokens", "appendix_tokens", "summary_words"),
}
_PROMPT = "Summarise the conversation, so that an assistant can go on with only your summary."
_ASKED = re.compile(r"at most (\d+) words\.\Z")


class Policy(NamedTuple):
    name: str
    config: Compaction | None
    uses_filler: bool = False  # its summaries are filler of the stated size


def parse(spec: str, summary_words: int, summarize: Summarize | None) -> Policy:
    """`none`, `auto`, `layered:100000,threshold=0.9`, `prompt:80000`, or the user's own `module:name`."""
    kind, _, rest = spec.partition(":")
    if spec == "none":
        return Policy(spec, None)
    if kind not in _BUILT_IN:
        return Policy(
            spec,
            configure(load(spec, "a policy is none, auto, layered:TOKENS, prompt:TOKENS or MODULE:NAME")),
        )
    if kind == "auto":
        budget = None if spec == kind else _options(spec, rest, _BUILT_IN[kind])["budget"]
        if summarize or summary_words:
            return Policy(
                spec,
                configure(AutoCompactor(budget, summarize or partial(_filler, most=summary_words))),
                not summarize,
            )
        return Policy(spec, configure(AutoCompactor(budget)))
    options = {"summary_words": summary_words, **_options(spec, rest, _BUILT_IN[kind])}
    writer = summarize or _filler
    if kind == "prompt":
        return Policy(spec, configure(PromptCompactor(writer, _PROMPT, **options)), not summarize)
    if options["summary_words"] == 0:
        del options["summary_words"]
        return Policy(spec, configure(LayeredCompactor(**options)))
    return Policy(spec, configure(LayeredCompactor(summarize=writer, **options)), not summarize)


def load(name: str, rule: str) -> Any:
    """The object called `module:name`. The module may lie in the current folder."""
    if ":" not in name:
        raise InvalidOptions(f"{shown(name)} is not known; {rule}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidOptions(f"{shown(name)} cannot be loaded ({message_of(error)}); {rule}") from error


def _options(spec: str, text: str, names: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for index, given in enumerate(text.split(",")):
        name, _, value = given.strip().rpartition("=")
        name = name or ("" if index else names[0])
        number = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)(k?)", value.replace("_", ""))
        if name not in names or name in options or not number:
            break
        scaled = float(number[1] + ("e3" if number[2] else ""))
        options[name] = int(scaled) if scaled.is_integer() else scaled
    else:
        if names[0] in options:
            return options
    others = f", then any of {', '.join(names[1:])} as ,NAME=NUMBER" if names[1:] else ""
    raise InvalidOptions(
        f"the policy is {shown(spec)}, and must give {names[0]}, as in {spec.partition(':')[0]}:100k{others}"
    )


def _filler(request: SummaryRequest, most: int = sys.maxsize) -> Summary:
    """Stands in for a model: it writes as many words as it is allowed, of six characters with the space."""
    prompt = request.prompt
    asked = _ASKED.search(prompt[-40:])
    assert asked, "a built-in compactor ends its request with the size that it wants"
    text = " ".join(["words"] * min(most, int(asked[1])))
    return Summary(text, Usage(tokens.estimate_text(request.system + prompt), tokens.estimate_text(text)))
