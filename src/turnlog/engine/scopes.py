"""What the running code is inside of: a turn, a call, a tool run, a compaction or a recording.

A recorded client asks this, to know whose request it is sending. A block may end in another task than it
began in, so nothing is ever taken off. What has ended is passed over instead.
"""

import weakref
from contextvars import ContextVar
from typing import Protocol


class Scope(Protocol):
    _ended: bool


_entered: ContextVar[tuple[weakref.ref[Scope], ...]] = ContextVar("turnlog_scopes", default=())


def enter(scope: Scope) -> None:
    _entered.set(tuple(map(weakref.ref, (scope, *current()))))


def current() -> list[Scope]:
    """The innermost first."""
    return [scope for known in _entered.get() if (scope := known()) and not scope._ended]
