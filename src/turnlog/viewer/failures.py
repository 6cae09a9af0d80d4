"""All that went wrong on a page: work that failed or died, and what messages themselves report."""

from collections.abc import Sequence

from turnlog import Failure, Part
from turnlog.log import lifecycle
from turnlog.log.events import (
    BaseHeader,
    CompactionHeader,
    MessageHeader,
    Record,
    ToolHeader,
    WorkHeader,
)
from turnlog.projections.records import moment, outcome_of
from turnlog.projections.state import State
from turnlog.projections.stats import fell_back
from turnlog.reports.pages import FELL_BACK
from turnlog.values import Json
from turnlog.viewer.packing import some, unusual
from turnlog.viewer.window import Window

_LONGEST_CAUSE = 600  # characters of a result; the transcript has the rest


class Failures:
    """Give it the page's events in their order."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._found: dict[tuple[int, int], Json] = {}  # by work, or else by message and part
        self._asked: dict[str, Json] = {}  # for a call key: its tool's name, and the message that asked

    def add_message(self, header: MessageHeader, parts: Sequence[Part]) -> None:
        has_results = False
        for index, part in enumerate(parts):
            if part.kind == "tool_call":
                self._asked[part.call_key] = some(name=part.name, asked=header.seq, key=part.call_key)
            elif part.kind == "tool_result":
                has_results = True
                if part.error or header.status != "complete":
                    status = unusual(header.status) or "error"
                    about = self._asked.get(part.call_key, some(name=part.name))
                    place = (header.work, 0) if header.work else (header.seq, index)
                    self._note(place, header, "tool", status, _cause(part.text), **about, row=header.seq)
        if header.status in ("error", "cancelled") and not header.work and not has_results:
            # An imported request tells how its turn ended, and an imported reply how its call did.
            is_reply = header.role == "assistant"
            said = "\n".join(part.text for part in parts) if is_reply and header.status == "error" else ""
            self._note((header.seq, 0), header, "reply" if is_reply else "turn", header.status, _cause(said))

    def add_work(self, header: WorkHeader, record: Record) -> None:
        error = outcome_of(record).error if header.status != "running" else None
        if not error and isinstance(header, CompactionHeader) and fell_back(header, ()):
            dropped = self._window.log.manifest(header.seq - 1)[1].dropped
            error = FELL_BACK if fell_back(header, dropped) else None
        if error or header.status in ("error", "cancelled"):
            self._work(header, unusual(header.status) or "recovered", error)

    def finish(self) -> list[Json]:
        """Adds the work whose worker has died, and that no later write has settled."""
        window = self._window
        state = window.log.state(window.log.head.position) if self._has_expired_work() else State()
        for outer in lifecycle.leased(state):
            if window.in_flight.expired(outer.seq):
                for work, status, error in lifecycle.endings(state, outer, "error", lifecycle.INTERRUPTED):
                    if status == "error" and window.owns(work):
                        self._work(work, status, error)
        return [self._found[place] for place in sorted(self._found)]

    def _has_expired_work(self) -> bool:
        """This spares reading the state, which costs the whole context, while a turn runs."""
        window = self._window
        return any(
            lifecycle.is_outermost(w) and window.in_flight.expired(w.seq) for w in window.open.values()
        )

    def _work(self, header: WorkHeader, status: str, error: Failure | None) -> None:
        about = self._asked.get(header.call_id, {}) if isinstance(header, ToolHeader) else {}
        self._note((header.start or header.seq, 0), header, header.kind, status, error, **about)

    def _note(
        self,
        place: tuple[int, int],
        header: BaseHeader,
        kind: str,
        status: str,
        error: Failure | None,
        **more: object,
    ) -> None:
        found = some(kind=kind, id=header.id, position=place[0], time=moment(header.time), status=status)
        self._found[place] = self._found.get(place, {}) | found | some(error=error, **more)


def _cause(text: str) -> Failure | None:
    return Failure("", text[:_LONGEST_CAUSE] + "…" * (len(text) > _LONGEST_CAUSE)) if text else None
