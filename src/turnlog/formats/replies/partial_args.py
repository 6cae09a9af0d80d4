"""A call whose arguments Vertex AI streams value by value, each under its JSON path."""

import re
from typing import Any

from turnlog import values
from turnlog.formats.blocks import invalid, objects, optional
from turnlog.formats.gemini_parts import either, key_in
from turnlog.values import Json

_SEGMENT = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\[(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")\]""")
_PATH = re.compile(rf"\$(?:{_SEGMENT.pattern})+")
_STREAMING = ("partialArgs", "partial_args", "willContinue", "will_continue")


def is_partial(part: Json) -> bool:
    call = either(part, "functionCall")
    return type(call) is dict and any(call.get(key) for key in _STREAMING)


class PartialCall:
    def __init__(self) -> None:
        self.is_open = True
        self._part: Json = {}
        self._call: Json = {}
        self._arguments: Json = {}
        self._texts: dict[str, tuple[Any, str | int, list[str]]] = {}  # by path: where, and the fragments

    def add(self, part: Json) -> None:
        call = part[key := key_in(part, "functionCall")]
        self._part |= {name: value for name, value in part.items() if value and name != key}
        self._call |= {name: value for name, value in call.items() if value and name not in _STREAMING}
        for piece in objects(either(call, "partialArgs") or [], "`partialArgs`"):
            self._set(piece)
        self.is_open = bool(either(call, "willContinue"))

    def part(self) -> Json:
        """The whole call. If its end never came, its arguments are cut-off text, so that it does not run."""
        for holder, key, fragments in self._texts.values():
            holder[key] = "".join(fragments)
        call = {"args": self._arguments} | self._call
        if self.is_open:
            call["args"] = values.encode(self._arguments).decode()[:-1] + "…"
        return {"functionCall": call} | self._part

    def _set(self, piece: Json) -> None:
        path = optional(piece, key_in(piece, "jsonPath")) or ""
        text, number, flag = [either(piece, f"{kind}Value") for kind in ("string", "number", "bool")]
        if path in self._texts:
            self._texts[path][2].append(str(text or ""))
            return
        holder, key = self._place(path)
        whole = int(number) if type(number) is float and number.is_integer() else number  # sent as a double
        holder[key] = next((value for value in (text, whole, flag) if value is not None), None)
        if type(text) is str:
            self._texts[path] = holder, key, [text]

    def _place(self, path: str) -> tuple[Any, str | int]:
        """The object or list that holds the value at this path, and its key there."""
        refusal = invalid("`jsonPath`", path or None, "the path of a value within the arguments so far")
        if not _PATH.fullmatch(path):
            raise refusal
        holder: Any = {"$": self._arguments}
        key: str | int = "$"
        for name, index, single, double in _SEGMENT.findall(path):
            if holder[key] is None:
                holder[key] = [] if index else {}
            holder, key = (
                holder[key],
                int(index) if index else name or re.sub(r"\\(.)", r"\1", single + double),
            )
            if type(holder) is dict and not index:
                holder.setdefault(key, None)
            elif type(holder) is not list or not index or int(index) > len(holder):
                raise refusal
            elif key == len(holder):
                holder.append(None)
        return holder, key
