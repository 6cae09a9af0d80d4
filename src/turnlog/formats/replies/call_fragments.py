"""The tool calls of a Chat Completions stream.

OpenAI gives each call an index, and its id and name once. Other servers give all calls one index, move a
call to another index, change its id half-way, or send it twice. So a fragment is placed by all that it says.
"""

from turnlog.formats.blocks import count, inner, is_cut, optional
from turnlog.formats.replies.fragments import add, joined
from turnlog.values import Json


class StreamedCall:
    def __init__(self, number: int) -> None:
        self.number = number
        self.fields: Json = {}
        self.name = ""
        self._texts: list[str] = []  # of its arguments

    @property
    def is_whole(self) -> bool:
        closed = bool(self._texts) and self._texts[-1].rstrip()[-1:] in ("}", "")
        return closed and not is_cut("".join(self._texts))

    def add(self, fragment: Json, name: str | None, text: str) -> None:
        for key, value in fragment.items():
            if key != "index" and value is not None:
                add(self.fields, key, value)
        if name and name != self.name:  # a name may come in pieces, or again with each fragment
            self.name += name
            self.fields[_kind(fragment)]["name"] = self.name
        if text:
            self._texts.append(text)


class StreamedCalls:
    def __init__(self) -> None:
        self._calls: list[StreamedCall] = []
        self._by_index: dict[int, StreamedCall] = {}
        self._by_id: dict[str | None, StreamedCall] = {}

    def add(self, fragment: Json) -> tuple[StreamedCall, str]:
        """The call that the fragment belongs to, and the text that it adds to the arguments."""
        index, id = count(fragment, "index"), optional(fragment, "id")
        added = inner(fragment, _kind(fragment))
        name, text = optional(added, "name"), optional(added, "arguments") or optional(added, "input") or ""
        call = self._continued(index, id, name, text)
        if call is None:
            self._calls.append(call := StreamedCall(len(self._calls)))
        self._by_index[index] = call
        if id:
            self._by_id[id] = call
        call.add(fragment, name, text)
        return call, text

    def _continued(self, index: int, id: str | None, name: str | None, text: str) -> StreamedCall | None:
        at_index, with_id = self._by_index.get(index), self._by_id.get(id)
        call = at_index if at_index and (not with_id or at_index.fields.get("id") == id) else with_id
        if call is None:  # Nameless text under a new index belongs to the call that is still open.
            last = self._calls[-1] if self._calls and text and not (name or id) else None
            return last if last and not last.is_whole else None
        if not name or not call.name:
            return call
        is_elsewhere = call is not at_index or bool(id and call.fields.get("id") not in (None, "", id))
        if name != call.name:
            return None if is_elsewhere or call.is_whole else call
        if "custom" in call.fields:  # free text does not show where it ends
            return None if is_elsewhere else call
        return None if (is_elsewhere or text.startswith("{")) and call.is_whole else call

    def whole(self) -> list[Json]:
        return [{"id": "", "type": "function"} | joined(call.fields) for call in self._calls]


def _kind(fragment: Json) -> str:
    return "custom" if fragment.get("custom") else "function"
