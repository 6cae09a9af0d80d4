"""Writes docs/reference/api.md from the docstrings and types of the names that `turnlog` exports.

Run it after changing a public signature or docstring. A test fails while the page is out of date.
"""

import ast
import inspect
import re
import textwrap
from functools import cache
from pathlib import Path
from typing import get_args

import turnlog

PAGE = Path(__file__).parents[1] / "docs/reference/api.md"
WIDTH = 100
# The classes that do the work, with the name that the manual gives an instance of each.
HANDLES = {
    "Store": "store",
    "Conversation": "chat",
    "Turn": "turn",
    "Call": "call",
    "Stream": "stream",
    "Tool": "tool",
}
# The section for each of turnlog's packages. Types from any other package are results.
TOPICS = {"compaction": "Compaction", "summarizers": "Compaction", "ingest": "Importing"}
# Classes whose methods only turnlog calls, and single methods of that kind.
INTERNAL = {
    "Backend",
    "Cancelled.__init__",
    "CompactionContext.__init__",
    "Context.__init__",
    "ConversationInfo.of",
    "Event.of",
    "EventRef.of",
    "Glimpse.of",
    "Repair.of",
}
SECTIONS = ["Functions", "Messages and results", "Compaction", "Importing"]

OPENING = """\
# API

<!-- scripts/api_reference.py writes this page. Edit the docstrings, and run it again. -->

All of these come from `turnlog`, as do the [error classes](errors.md). `help()` and your editor also show a
short example for each method.

`AsyncStore`, `AsyncConversation`, `AsyncTurn`, `AsyncCall`, `AsyncStream` and `AsyncTool` have the same
methods with `await`, `async with` and `async for`, on asyncio and trio, and do no I/O on the event loop.
`conversation` and `set_compaction` are plain calls in both. A write that has begun is never cut short: a
cancellation is raised once it has ended.

An argument whose default is `...` may be left out. Where it narrows a request, as `owner` does, `None` is
refused, so that a missing user id or age never widens it. See [selecting
conversations](whole-store.md#selecting-conversations).
"""


def generate():
    sections = {title: [] for title in SECTIONS}
    for name in turnlog.__all__:
        value = getattr(turnlog, name)
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        if name not in HANDLES and name.removeprefix("Async") not in HANDLES and not is_error:
            sections[_section(value)] += _entry(name, value)
    titles = [*HANDLES, *SECTIONS]
    blocks = [OPENING.strip(), " · ".join(f"[{t}](#{t.lower().replace(' ', '-')})" for t in titles)]
    for name, instance in HANDLES.items():
        blocks += _handle(getattr(turnlog, name), instance)
    for title, entries in sections.items():
        blocks += [f"## {title}", *entries]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(value):
    module = value.__name__ if inspect.ismodule(value) else value.__module__
    usual = "Functions" if inspect.isfunction(value) or inspect.ismodule(value) else "Messages and results"
    return TOPICS.get(module.removeprefix("turnlog.").partition(".")[0], usual)


def _handle(kind, instance):
    node = _definition(kind)
    blocks = [f"## `{kind.__name__}`", _prose(node)]
    if kind is turnlog.Store:  # a store makes all the others
        blocks.append(_code(_signature(_functions(node)["__init__"], "Store")))
    for name, method in _functions(node).items():
        if not name.startswith("_"):
            called = f"{instance}.{name}"
            blocks += [f"### `{called}`", _code(_signature(method, called)), _prose(method)]
    return blocks


def _entry(name, value):
    heading = f"### `{name}`"
    if get_args(value):
        return [heading, f"One of {', '.join(f'`{_option(each)}`' for each in get_args(value))}."]
    if inspect.ismodule(value):
        node = _parsed(inspect.getsourcefile(value))[0]
        return [heading, _prose(node), *_members(_functions(node), name)]
    node = _definition(value)
    if inspect.isfunction(value):
        return [heading, _code(_signature(node, name)), _prose(node)]
    bases = [base for base in reversed(value.__mro__) if base.__module__.startswith("turnlog.")]
    fields = [line for base in bases for line in _fields(base)]
    methods = {key: each for base in bases for key, each in _functions(_definition(base)).items()}
    methods = {key: each for key, each in methods.items() if not {name, f"{name}.{key}"} & INTERNAL}
    made_by = [_signature(methods["__init__"], name)] if "__init__" in methods else []
    return [heading, _prose(node), _code("\n".join(made_by + fields)), *_members(methods, name)]


def _members(functions, owner):
    items = [
        f"- `{_signature(node, f'{owner}.{name}', width=None)}` {' '.join(_prose(node).split())}".rstrip()
        for name, node in functions.items()
        if not name.startswith("_")
    ]
    return ["\n".join(items)]


def _option(option):
    if isinstance(option, str):
        return f'"{option}"'
    return re.sub(r"(\w+\.)+", "", option.__name__ if inspect.isclass(option) else str(option))


@cache
def _parsed(path):
    source = Path(path).read_text("utf-8")
    return ast.parse(source), source.splitlines()


def _definition(value):
    module = _parsed(inspect.getsourcefile(value))[0]
    return [node for node in module.body if getattr(node, "name", None) == value.__name__][-1]


def _functions(node):
    return {each.name: each for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}


def _fields(kind):
    """A class's public fields as the source has them, with the comments above and beside them."""
    lines = _parsed(inspect.getsourcefile(kind))[1]
    for node in _definition(kind).body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            first = node.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            yield textwrap.dedent("\n".join(lines[first : node.end_lineno]))


def _signature(node, name, width=WIDTH):
    returns = _type(node.returns)
    if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        return f"{name}: {returns}"
    given = node.args
    positional = [each for each in given.posonlyargs + given.args if each.arg not in ("self", "cls")]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parameters = list(map(_parameter, positional, defaults))
    if given.vararg or given.kwonlyargs:
        parameters.append("*" + (_parameter(given.vararg) if given.vararg else ""))
    parameters += map(_parameter, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parameters.append("**" + _parameter(given.kwarg))
    start = f"await {name}(" if isinstance(node, ast.AsyncFunctionDef) else f"{name}("
    end = ")" if returns == "None" else f") -> {returns}"
    line = start + ", ".join(parameters) + end
    if width is None or len(line) <= width:
        return line
    return "\n".join([start, *(f"    {each}," for each in parameters), end])


def _parameter(node, default=None):
    kind = _type(node.annotation).replace(" | EllipsisType", "")
    return f"{node.arg}: {kind}" + (f" = {ast.unparse(default)}" if default else "")


def _type(node):
    spelt = (
        node.value if isinstance(node, ast.Constant) and node.value else ast.unparse(node)
    )  # it may be quoted
    return spelt.replace("turnlog.", "")


def _prose(node):
    """A docstring, without its examples and the lines that lead into them."""
    paragraphs = (ast.get_docstring(node) or "").split("\n\n")
    pairs = zip(paragraphs, [*paragraphs[1:], ""], strict=True)
    kept = [each for each, after in pairs if not (each.endswith(":") and after.startswith(">>>"))]
    return "\n\n".join(each for each in kept if not each.startswith(">>>"))


def _code(text):
    return text and f"```pyi\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(generate(), "utf-8")
