"""Write the synchronous classes in `turnlog/api/sync/` from the asynchronous ones.

To add to the public API, write the async method and run `python scripts/blocking.py`. Each public method,
property and annotated attribute gets a twin with the same signature and docstring, which only delegates.
Docstrings lose their `await` and `async`, and any paragraph that has `AsyncStore` between backticks.
"""

import ast
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from textwrap import indent

import turnlog

FOLDER = Path(__file__).parents[1] / "src/turnlog/api/sync"
CLASSES = ("Store", "Conversation", "Turn", "Call", "Stream", "Tool")
SPECIAL = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__repr__": "__repr__",
}
Function = ast.FunctionDef | ast.AsyncFunctionDef

# Ruff removes the imports that a module does not use.
HEADER = '''"""`{name}` is generated: edit `Async{name}`, and run scripts/blocking.py."""

from __future__ import annotations
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from turnlog.api.blocking import BlockingStore, enter, iterate
from turnlog.engine.runtime import drive
'''
WRAP = '''
def __init__(self, inner: Async{name}) -> None:
    """Only a store and its handles make these."""
    self._inner = inner
'''


def without_async(text: str) -> str:
    text = re.sub(r"\bawait |\basync (?=with|for|def)", "", text)
    text = re.sub(r"\ba(next|iter|close|closing)\(", r"\1(", text)
    text = re.sub(r"\bAsyncGenerator\[(.*), None\]", r"Generator[\1, None, None]", text)
    return re.sub(rf"Async(?=({'|'.join(CLASSES)}|Iterator|ContextManager)\b)", "", text)


def docstring(text: str | None) -> str:
    if text is None:
        return ""
    kept = without_async("\n\n".join(part for part in text.split("\n\n") if "`AsyncStore`" not in part))
    prefix, end = "r" if "\\" in kept else "", "\n" if "\n" in kept else ""
    return f'{prefix}"""{kept}{end}"""\n'


def arguments(function: Function) -> str:
    """The function's own parameters, as the arguments of a call."""
    args = function.args
    passed = [arg.arg for arg in (*args.posonlyargs, *args.args)][1:]
    passed += [f"*{args.vararg.arg}"] if args.vararg else []
    passed += [f"{arg.arg}={arg.arg}" for arg in args.kwonlyargs]
    passed += [f"**{args.kwarg.arg}"] if args.kwarg else []
    return ", ".join(passed)


def delegation(function: Function, decorators: list[str], returns: str) -> str:
    """The body of a method's twin. The return type says how the result is made synchronous."""
    value = f"self._inner.{function.name}"
    if "overload" in decorators:
        return "..."
    if function.name == "__init__":
        return f"self._inner = BlockingStore({arguments(function)}).opened()"
    if f"{function.name}.setter" in decorators:
        return f"{value} = {arguments(function)}"
    if "property" not in decorators:
        value += f"({arguments(function)})"
    if isinstance(function, ast.AsyncFunctionDef) and not any(map(_yields, function.body)):
        value = f"drive({value})"
    if returns in ("None", "Self"):
        return value if returns == "None" else f"{value}\nreturn self"
    if returns.startswith(("AsyncIterator[", "AsyncGenerator[")):
        return f"return iterate({value})"
    if returns.startswith("AbstractAsyncContextManager["):
        return f"return enter({value})"
    if returns.removeprefix("turnlog.").removeprefix("Async") in CLASSES:
        return f"return {without_async(returns)}({value})"
    if item := re.fullmatch(r"list\[Async(\w+)\]", returns):
        return f"return [{item[1]}(inner) for inner in {value}]"
    return f"return {value}"


def _yields(node: ast.AST) -> bool:
    nested = [child for child in ast.iter_child_nodes(node) if not isinstance(node, Function)]
    return isinstance(node, ast.Yield) or any(map(_yields, nested))


def method(function: Function) -> str:
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    returns = ast.unparse(function.returns or ast.Constant(None)).strip("'")
    if {"asynccontextmanager", "contextmanager"} & {*decorators}:
        returns = re.sub(r"^(Async)?Iterator", r"Abstract\1ContextManager", returns)
    marks = "".join(f"@{name}\n" for name in decorators if not name.endswith("contextmanager"))
    name = SPECIAL.get(function.name, function.name)
    signature = without_async(f"def {name}({ast.unparse(function.args)}) -> {returns}:\n")
    body = docstring(ast.get_docstring(function)) + delegation(function, decorators, returns)
    return marks + signature + indent(body, "    ")


def attribute(name: str, annotation: ast.expr, following: ast.stmt) -> str:
    """A read-only property, documented by the string that follows the attribute."""
    text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else None
    body = f"{docstring(text and inspect.cleandoc(text))}return self._inner.{name}"
    return f"@property\ndef {name}(self) -> {ast.unparse(annotation)}:\n{indent(body, '    ')}"


def members(definition: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """The name and the twin of each public member."""
    for node, following in pairwise([*definition.body, ast.Pass()]):
        match node:
            case ast.FunctionDef(name="__init__") if definition.name == "AsyncStore":
                yield node.name, method(node)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                if name in SPECIAL or not name.startswith("_"):
                    yield name, method(node)
            case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
                yield name, attribute(name, node.annotation, following)


def imports(tree: ast.Module, module: str) -> Iterator[str]:
    """Statements that give the twin all the names that the original's module has."""
    for node in tree.body:
        match node:
            case ast.Import() | ast.ImportFrom() if getattr(node, "module", "") != "__future__":
                yield ast.unparse(node)
            case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                yield f"from {module} import {name}"


def source(name: str) -> str:
    original = getattr(turnlog, f"Async{name}")
    imported = [f"from turnlog.api.sync.{other.lower()} import {other}" for other in CLASSES if other != name]
    body = [docstring(inspect.getdoc(original)), "" if name == "Store" else WRAP.format(name=name)]
    overridden: set[str] = set()
    for base in original.__mro__:
        if base.__module__.startswith("turnlog."):
            tree = ast.parse(inspect.getsource(sys.modules[base.__module__]))
            [definition] = [n for n in tree.body if isinstance(n, ast.ClassDef) and n.name == base.__name__]
            twins = [(member, twin) for member, twin in members(definition) if member not in overridden]
            overridden |= {member for member, _ in twins}
            body += [twin for _, twin in twins]
            imported += imports(tree, base.__module__)
    definition_text = f"class {name}:\n" + indent("\n\n".join(body), "    ")
    return "\n".join([HEADER.format(name=name), *dict.fromkeys(imported), definition_text, ""])


def modules() -> dict[Path, str]:
    """What each module should hold."""
    made = {}
    for name in CLASSES:
        path, text = FOLDER / f"{name.lower()}.py", source(name)
        for step in (["check", "--fix-only", "--unsafe-fixes", "--select=F401,I"], ["format"]):
            command = [sys.executable, "-m", "ruff", *step, "--quiet", "--stdin-filename", str(path)]
            text = subprocess.check_output(command, input=text, encoding="utf-8")
        made[path] = text
    return made


if __name__ == "__main__":
    for path, text in modules().items():
        path.write_text(text, encoding="utf-8")
