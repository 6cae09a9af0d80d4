"""What one conversation keeps between requests to save work. An empty memo gives the same results.

The engine's cache holds a memo beside each state, and drops it at every new manifest, so that it keeps no
text that was redacted. Only the last request outlives a manifest of this process that erased nothing.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from turnlog import formats
from turnlog.formats.base import CallScope, Rendering
from turnlog.formats.profiles import Profile
from turnlog.log.events import Header, Record, Spans
from turnlog.log.messages import Message
from turnlog.log.spans import Source
from turnlog.projections.held import Held
from turnlog.projections.last_step import LastStep, OpenCall
from turnlog.projections.receipts import Listing
from turnlog.projections.state import State
from turnlog.values import Json


class SentRequest(Struct, frozen=True):
    """A request as it was recorded. The next one mostly extends it."""

    listing: Listing = Listing()
    items: Sequence[Message] = ()  # the message behind each entry of the listing
    fields: Json | None = None  # the rest of the request, unless it was changed afterwards
    call: int = 0  # the position of the call, or of the amendment


class SpelledHistory(NamedTuple):
    """The history of a request that a program built itself. The next one mostly extends it."""

    wires: list[bytes]
    items: list[Message]  # one for each
    reach: int  # how far into the stored messages they go
    position: int  # of the last of those


class _Rendered(NamedTuple):
    renderer: formats.Renderer
    messages: list[Message]  # the shared list that it has read from
    length: int
    prefix_changed_at: int
    compacted: bool


class Memo:
    def __init__(self) -> None:
        self.last_sent = SentRequest()  # set only once its call is committed
        self.last_amended = SentRequest()  # likewise
        self.held = Held()  # likewise
        self.last_spelled = SpelledHistory([], [], 0, 0)
        self._lock = threading.Lock()
        self._rendered: dict[tuple[str, Profile | None], _Rendered] = {}  # by format and profile
        self._parts: list[Record] = []  # the shared list that `_by_body` indexes
        self._indexed = 0
        self._last_step: LastStep | None = None
        self._by_body: dict[tuple[bytes, Spans | None], int] = {}  # the place in that list

    @property
    def has_rendered(self) -> bool:
        return bool(self._rendered)

    def render(
        self, state: State, format: str, call: CallScope, prefix_changed_at: int = 0, *, sending: bool = False
    ) -> Rendering:
        """Render a context, going on from the last rendering if this context extends that one."""
        changed_at = prefix_changed_at or state.prefix_changed_at
        key, compacted = (format, call.profile), state.attempt is not None
        with self._lock:
            last = self._rendered.pop(key, None)  # a renderer that fails half-way is not used again
            if (
                last
                and last.messages is state.shared_messages
                and last.length <= state.length
                and (last.prefix_changed_at, last.compacted) == (changed_at, compacted)
            ):
                renderer = last.renderer
            else:
                renderer = formats.Renderer(format, changed_at, call.profile, compacted)
            rendering = renderer.render(state.messages, sending=sending, fields=call.fields, extra=call.extra)
            self._rendered[key] = _Rendered(
                renderer, state.shared_messages, state.length, changed_at, compacted
            )
        return rendering

    def unanswered(self, source: Source, state: State, call_id: str) -> list[OpenCall]:
        """The calls of the model's last step that have this id and no result."""
        with self._lock:
            step, self._last_step = self._last_step, None  # one that fails half-way is not used again
        if not (step and step.catch_up(state)):
            step = LastStep(source, state)
        calls = step.unanswered(call_id)
        self._last_step = step
        return calls

    def stored(self, state: State, body: bytes, sources: Spans | None) -> Header | None:
        """The event that already holds this part of a request, made from these sources (`None`: from any)."""
        with self._lock:
            if self._parts is not state.shared_request_parts:
                self._indexed, self._by_body, self._parts = 0, {}, state.shared_request_parts
            for part in self._parts[self._indexed : state.request_part_count]:
                self._by_body.setdefault((part.body, part.header.sources), self._indexed)
                self._by_body.setdefault((part.body, None), self._indexed)
                self._indexed += 1
            # Past the state's own parts, the list may hold those of a commit that was never made.
            place = self._by_body.get((body, sources), state.request_part_count)
            return self._parts[place].header if place < state.request_part_count else None
