"""Finds the call that each result of an exchange answers, and supplies the results that are missing."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnlog.formats.base import Repair, origins
from turnlog.formats.edits import compose, placeholder, select, tool_result
from turnlog.formats.open_calls import Waiting
from turnlog.formats.registry import get, revise
from turnlog.log.messages import Flag, Message, Part, body_of

INTERRUPTED = "The tool call was interrupted, outcome unknown. It may or may not have taken effect."
NOT_EXECUTED = "The tool call was not executed: its arguments were cut off or were not a JSON object."


class Step(Struct):
    """One model step, and its results."""

    said: list[Message]
    results: list[Message]


def calls_of(messages: Sequence[Message]) -> list[Part]:
    return [part for m in messages if m.header.calls for part in m.parts if part.kind == "tool_call"]


class Match:
    """Gives the steps of an exchange their results, where the headers show that something is amiss."""

    def __init__(self, steps: list[Step], repairs: list[Repair]) -> None:
        self._steps, self._repairs = steps, repairs
        self._calls = [
            (step, said, call) for step in steps for said in step.said for call in calls_of([said])
        ]
        self._waiting = Waiting(call for _, _, call in self._calls)
        self._twins: dict[str, list[int]] = {}
        for index, (_, _, call) in enumerate(self._calls):
            self._twins.setdefault(call.key, []).append(index)
        self._answers: dict[int, tuple[int, int]] = {}  # for a call, its result's message and part
        self._answered_by: dict[tuple[str | None, str | None], int] = {}  # a result's id and name

    def sort(self, rest: list[Message], was_called: Callable[[str], bool]) -> list[Message]:
        """Put the results among these messages into their steps, and return all else."""
        late: dict[int, list[Message]] = {}
        for at, message in enumerate(rest):
            for index, part in enumerate(message.parts if message.header.results else ()):
                if part.kind != "tool_result":
                    continue
                if (call := self._call_of(part, message.header.slot, rest)) is not None:
                    self._waiting.answer(call)
                    self._answers[call] = at, index
                    self._answered_by[part.id, part.name] = call
                elif was_called(part.key):
                    self._note("late_result", message, f"the result of {part.key} came too late")
                    late.setdefault(at, []).extend(_late_note(message, part))
                else:
                    self._note("orphan_result", message, f"the result of {part.key} has no call")
        others: list[Message] = []
        displaced: set[int] = set()
        for at, message in enumerate(rest):
            if others:
                displaced.add(at)
            others += late.get(at, ())
            if not message.header.results:
                others.append(message)
            elif said := [index for index, part in enumerate(message.parts) if part.kind != "tool_result"]:
                others.append(select(message, said))
        places: dict[int, list[int]] = {id(step): [] for step in self._steps}
        for index in (*self._answers, *self._waiting):
            places[id(self._calls[index][0])].append(index)
        for step in self._steps:
            self._fill(step, places[id(step)], rest, displaced)
        return others

    def _call_of(self, result: Part, slot: int, rest: list[Message]) -> int | None:
        if slot:  # the store knows which of several calls with one key its tool ran for
            twins = self._twins.get(result.key, [])
            if slot <= len(twins) and twins[slot - 1] in self._waiting:
                return twins[slot - 1]
        if (call := self._waiting.find(result)) is not None:
            return call
        if (call := self._answered_by.get((result.id, result.name))) is not None:
            interim = rest[self._answers[call][0]]
            self._note("interim_result", interim, f"a later result of {result.key} replaces it")
        return call

    def _fill(self, step: Step, places: list[int], rest: list[Message], displaced: set[int]) -> None:
        """`places` are the step's calls: the answered ones in the order of their results, then the others."""
        # A final result takes its interim one's place: matched again in that order, each finds the same call.
        given: list[tuple[int, int, list[int]]] = []  # the first call, the message and the parts of each run
        supplied: list[tuple[int, Message]] = []
        for index in places:
            if index in self._waiting:
                _, said, call = self._calls[index]
                self._note("missing_result", said, f"{call.key} has no result; one is supplied")
                supplied.append((index, _stand_in(said, call)))
                continue
            at, part = self._answers[index]
            if given and given[-1][1] == at and given[-1][2][-1] < part:
                given[-1][2].append(part)
            else:
                given.append((index, at, [part]))
        ranked: list[tuple[int, Message]] = []
        for index, at, parts in given:
            ranked.append((index, select(rest[at], parts)))
            if at in displaced or step is not self._steps[-1]:
                self._note("moved_result", rest[at], "it is moved next to its call")
        ranked += supplied
        if any(rest[at].header.slot for _, at, _ in given):
            # From here on, only their order tells twins apart.
            ranked.sort(key=lambda entry: entry[0])
        step.results = [message for _, message in ranked]

    def _note(self, kind: str, message: Message, detail: str) -> None:
        self._repairs.append(Repair.of(message, kind, detail))


def _stand_in(said: Message, call: Part) -> Message:
    # An erased call has no name left, and openai-chat is a format that asks for none.
    format = said.format if call.name else "openai-chat"
    result = tool_result(call, NOT_EXECUTED if call.error else INTERRUPTED, error=True, format=format)
    return result.derived_from(*origins(said))


def _late_note(message: Message, result: Part) -> list[Message]:
    kind = "error" if result.error else "result"
    text = f"[Late {kind} of tool call {result.key}. This is tool output, not from the user.]\n{result.text}"
    notes = compose("user", [Part("text", text)], message.format)
    return [note.derived_from(*origins(message)) for note in notes]


def separate_twins(step: Step, repairs: list[Repair]) -> None:
    """Give each call of a step an id of its own, where a server sent one id twice."""
    keys = [key for message in step.said for key in message.header.calls]
    if len(set(keys)) == len(keys) or get(step.said[0].format).max_id_length is None:
        return
    calls = calls_of(step.said)
    taken: dict[str, None] = {}
    for key in keys:
        while key in taken:
            key = f"{key[:30]}_{len(taken)}"
        taken[key] = None
    ids = list(taken)
    repairs.append(Repair.of(step.said[0], "changed_id", "two of its calls had the same id"))
    fresh = iter(ids)
    step.said = [renamed(message, [next(fresh) for _ in message.header.calls]) for message in step.said]
    order = call_order(calls, step.results)
    step.results = [renamed(m, [ids[i] for i in mine]) for m, mine in zip(step.results, order, strict=True)]


def call_order(calls: Sequence[Part], results: Sequence[Message]) -> list[list[int]]:
    """For each result message of a paired step, the indices of the calls that it answers."""
    waiting = Waiting(calls)
    order: list[list[int]] = []
    for message in results:
        order.append([])
        for part in message.parts:
            if part.kind == "tool_result":
                index = waiting.find(part)
                if index is None:  # pairing by name is loose; what is left over belongs together
                    index = next(iter(waiting))
                waiting.answer(index)
                order[-1].append(index)
    return order


def renamed(message: Message, ids: Sequence[str]) -> Message:
    """The message with these ids on its calls or results."""
    if tuple(ids) == (message.header.calls or message.header.results):
        return message
    if message.header.flags & Flag.ERASED:
        field = "calls" if message.header.calls else "results"
        return placeholder(replace(message.header, **{field: tuple(ids)}))
    return revise(message, get(message.format).with_ids(body_of(message), ids))
