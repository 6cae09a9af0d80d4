"""The states of recently used conversations and their memos, within a bound."""

import threading
from collections import OrderedDict

from turnlog.log.rows import Head
from turnlog.projections.memo import Memo
from turnlog.projections.state import State

MAX_BYTES = 48 * 1024 * 1024  # of stored bodies; decoded and rendered, they take about three times that
_ENTRY_BYTES = 4096


class Cache:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[Head, State]] = OrderedDict()
        self._memos: dict[str, Memo] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, id: str) -> tuple[Head, State] | None:
        """What was last seen, which another process may have overtaken."""
        return self._entries.get(id)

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
            if known and known[0].key == head.key and known[0].revision > head.revision:
                return
            if known and known[0].key == head.key and known[0].checkpoint == head.checkpoint:
                self._size -= known[1].size + _ENTRY_BYTES
                self._entries.move_to_end(head.id)
            else:
                self._remove(head.id)
            self._entries[head.id] = (head, state)
            self._size += state.size + _ENTRY_BYTES
            while self._size > MAX_BYTES and len(self._entries) > 1:
                self._remove(next(iter(self._entries)))

    def forget(self, id: str) -> None:
        with self._lock:
            self._remove(id)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._memos.clear()
            self._size = 0

    def _remove(self, id: str) -> None:
        self._memos.pop(id, None)
        if known := self._entries.pop(id, None):
            self._size -= known[1].size + _ENTRY_BYTES
