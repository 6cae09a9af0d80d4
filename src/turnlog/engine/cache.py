"""The states of recently used conversations and their memos, within a bound.

When a conversation with running work is pushed out, its state stays without the context. That is all that
its streams and leases need, so a server with more contexts than fit here does not keep loading them.
"""

import threading
from collections import OrderedDict

from turnlog.log.rows import Head
from turnlog.projections.memo import Memo
from turnlog.projections.state import State

DEFAULT_BYTES = 48 * 1024 * 1024  # of stored bodies; decoded and rendered, they take about three times that
_ENTRY_BYTES = 4096
_MOST_OPEN = 20_000  # states without a context, which take a few kilobytes each


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._open: OrderedDict[str, tuple[Head, State]] = OrderedDict()
        self._entries: OrderedDict[str, tuple[Head, State]] = OrderedDict()
        self._memos: dict[str, Memo] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, id: str, *, needs_context: bool = True) -> tuple[Head, State] | None:
        """What was last seen, which another process may have overtaken."""
        return self._entries.get(id) or (None if needs_context else self._open.get(id))

    def memo(self, head: Head) -> Memo:
        """The memo for a conversation at this head. It is kept until the next manifest."""
        with self._lock:
            known = self._entries.get(head.id)
            if not known or (known[0].key, known[0].checkpoint) != (head.key, head.checkpoint):
                return Memo()
            return self._memos.get(head.id) or self._memos.setdefault(head.id, Memo())

    def put(self, head: Head, state: State) -> None:
        with self._lock:
            known = self._entries.get(head.id)
            newest = known or self._open.get(head.id)
            if newest and newest[0].key == head.key and newest[0].revision > head.revision:
                return
            if not state.has_context:
                if not known:
                    self._keep_open(head, state)
                return
            if known and known[0].key == head.key and known[0].checkpoint == head.checkpoint:
                self._size -= known[1].size + _ENTRY_BYTES
                self._entries.move_to_end(head.id)
            else:
                self._remove_context(head.id)
            self._entries[head.id] = (head, state)
            self._open.pop(head.id, None)
            self._size += state.size + _ENTRY_BYTES
            while self._size > self._max_bytes and len(self._entries) > 1:
                oldest, its_state = next(iter(self._entries.values()))
                self._keep_open(oldest, its_state.without_context())

    def put_committed(self, head: Head, state: State) -> None:
        """Cache the state after a commit that erased nothing, so the last request may be remembered."""
        earlier = self._memos.get(head.id)
        self.put(head, state)
        if earlier and head.id not in self._memos:
            self.memo(head).last_sent = earlier.last_sent

    def forget(self, id: str) -> None:
        with self._lock:
            self._remove(id)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._open.clear()
            self._memos.clear()
            self._size = 0

    def _keep_open(self, head: Head, state: State) -> None:
        if state.work:
            self._open[head.id] = (head, state)  # before the entry goes, since `get` takes no lock
            self._open.move_to_end(head.id)
            if len(self._open) > _MOST_OPEN:
                self._open.popitem(last=False)
            self._remove_context(head.id)
        else:
            self._remove(head.id)

    def _remove(self, id: str) -> None:
        self._open.pop(id, None)
        self._remove_context(id)

    def _remove_context(self, id: str) -> None:
        self._memos.pop(id, None)
        if known := self._entries.pop(id, None):
            self._size -= known[1].size + _ENTRY_BYTES
