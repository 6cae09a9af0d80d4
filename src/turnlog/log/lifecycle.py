"""The lifecycle of work: every rule on how it begins, who may write for it, and how it ends.

Work is a turn, a model call, a tool run or a compaction attempt. It is two events with one id: a `running`
one, and later a final one. Work that is imported after the fact may have the final one alone.

    (new) ──> running ──> complete | error | cancelled
               │   ^
         pause v   │ resume            (turns only; the status stays `running`)
               paused

Work nests. Calls, tool runs and automatic compactions run inside a turn, and a summarizer's calls run inside
their compaction. A side call or a manual compaction needs no turn. At most one turn is open at a time.

The worker that began some work has a `Claim` on it, and each of its writes first checks that the claim still
`holds`. It stops holding when the work ends, whoever ends it, and when a turn is paused. A resume gives a new
claim, so a worker that wakes up late can never write into a turn that another worker now runs.

Outermost work also has a lease, which is a row beside the log that its worker keeps renewing. Work inside it
needs none, and a paused turn has none, so it can wait for days. Running work ends in one of four ways:

- Its worker leaves the `with` block. `status_for_exception` gives the status.
- Anyone cancels it, from any process. The worker finds out at its next write.
- Its lease runs out, and the next writer ends it as an `error` with the code INTERRUPTED.
- It is a paused turn, and a new turn or a rewind cancels it. A turn that is not paused refuses those as BUSY.

In each case all that runs inside it ends first, in the same commit; `endings` says how.

This module only decides. `commands/settling.py` writes the events, and `engine/leases.py` renews the leases.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from turnlog import values
from turnlog.errors import TurnlogError, message_of
from turnlog.log.events import (
    CallHeader,
    CompactionHeader,
    Failure,
    PauseHeader,
    ResumeHeader,
    Status,
    TurnHeader,
    WorkHeader,
)

W = TypeVar("W", bound=WorkHeader)

INTERRUPTED = Failure("INTERRUPTED", "the worker stopped before it finished")
_MAX_ERROR_TEXT = 20_000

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


class OpenWork(Protocol):
    """What these rules need to know of a conversation. A `State` has it."""

    @property
    def work(self) -> Mapping[int, WorkHeader]: ...

    @property
    def turn(self) -> TurnHeader | None: ...

    @property
    def last_pause_or_resume(self) -> PauseHeader | ResumeHeader | None: ...


# Who may write


class Claim(Struct, Generic[W], frozen=True):
    """A worker's right to write for some work."""

    work: W
    taken_by: WorkHeader | ResumeHeader  # the event that gave it: the work's own, or a resume


def is_running(state: OpenWork, work: WorkHeader) -> bool:
    """Ids are compared too, since a conversation can be erased and its positions used again."""
    running = state.work.get(work.seq)
    return running is not None and running.id == work.id


def holds(state: OpenWork, claim: Claim[Any]) -> bool:
    if isinstance(claim.work, TurnHeader):
        latest = state.last_pause_or_resume or state.turn
        return latest is not None and latest.id == claim.taken_by.id
    return is_running(state, claim.work)


# Pausing


def is_paused(state: OpenWork) -> bool:
    """Whether the open turn has no worker."""
    return type(state.last_pause_or_resume) is PauseHeader


def check_pause(state: OpenWork, turn: TurnHeader) -> None:
    """Work inside a turn lives on the turn's lease, so none may be running when the lease is given up."""
    if nested := inside(state, turn):
        raise TurnlogError(
            "INVALID_TRANSITION", f"{nested[0].kind} {nested[0].id} is running; pause outside its block"
        )


def check_resume(state: OpenWork, turn: TurnHeader) -> None:
    if not is_running(state, turn):
        raise TurnlogError("INVALID_TRANSITION", f"turn {turn.id} has ended; only a paused turn can resume")
    if not is_paused(state):
        raise TurnlogError("BUSY", f"turn {turn.id} is not paused: another worker is running it")


# Nesting and leases


def inside(state: OpenWork, outer: WorkHeader) -> list[WorkHeader]:
    """The running work inside other work, at any depth, oldest first."""
    return [work for work in state.work.values() if outer.seq in (work.turn, _compaction_of(work))]


def is_outermost(work: WorkHeader) -> bool:
    """Whether work runs inside no other, and so needs a lease of its own."""
    return not work.turn and not _compaction_of(work)


def leased(state: OpenWork) -> list[WorkHeader]:
    """The running work that is over once its lease has run out."""
    paused = state.turn if is_paused(state) else None
    return [work for work in state.work.values() if work is not paused and is_outermost(work)]


def _compaction_of(work: WorkHeader) -> int:
    return work.parent if isinstance(work, CallHeader) else 0


# Ending


class Ending(NamedTuple):
    work: WorkHeader
    status: Status
    error: Failure | None


def endings(state: OpenWork, outer: WorkHeader, status: Status, error: Failure | None) -> list[Ending]:
    """All that ends when `outer` does, newest first and `outer` last.

    Work inside it shares its status, except that unfinished work is never `complete`. A turn that has got as
    far as its `after_turn` compaction has been answered, so it is `complete` whatever stops the compaction.
    """
    nested = inside(state, outer)
    ended = [Ending(work, "cancelled" if status == "complete" else status, error) for work in nested[::-1]]
    if any(isinstance(work, CompactionHeader) and work.trigger == "after_turn" for work in nested):
        status, error = "complete", None
    return [*ended, Ending(outer, status, error)]


def status_for_exception(error: BaseException | None) -> tuple[Status, Failure | None]:
    """How work ends when its block is left with this exception."""
    if error is None:
        return "complete", None
    if _is_cancellation(error):
        return "cancelled", None
    code = error.code if isinstance(error, TurnlogError) else type(error).__name__
    text = ""
    with suppress(Exception):  # a broken `__str__` must not leave the work running
        text = message_of(error)
    return "error", Failure(code, values.whole(text[:_MAX_ERROR_TEXT]))


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return error.code == "CANCELLED" if isinstance(error, TurnlogError) else not isinstance(error, Exception)
