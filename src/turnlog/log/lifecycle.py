"""The lifecycle of work."""

from turnlog.errors import TurnlogError
from turnlog.log.events import Status

# What may follow what, for each kind of work; `None` is "not yet in the log". A kind that is absent here is
# a plain fact, appended once as `complete`. No final status has an entry, which is what makes it final.
_FINAL: frozenset[Status] = frozenset({"complete", "error", "cancelled"})
_WORK: dict[Status | None, frozenset[Status]] = {None: _FINAL | {"running"}, "running": _FINAL}
_FACT: dict[Status | None, frozenset[Status]] = {None: frozenset({"complete"})}
TRANSITIONS: dict[str, dict[Status | None, frozenset[Status]]] = {
    "turn": _WORK,
    "call": _WORK,
    "tool": _WORK,
    "compaction": _WORK,
    "message": {None: _FINAL},  # a streamed reply is `running` as its call
}


def check_transition(kind: str, before: Status | None, after: Status) -> None:
    """Refuse a status that may not follow the one before it."""
    if after not in TRANSITIONS.get(kind, _FACT).get(before, ()):
        raise TurnlogError(
            "INVALID_TRANSITION",
            f"a {kind} that is {before or 'new'} cannot become {after}; a final status is final",
        )
