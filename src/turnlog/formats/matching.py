"""Finds the call that each result of an exchange answers, and supplies the results that are missing."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnlog.formats.base import Repair, origins
from turnlog.formats.edits import compose, placeholder, select, tool_result
from turnlog.formats.open_calls import OpenCalls
from turnlog.formats.registry import get, revise
from turnlog.log.messages import Flag, Message, Part, body_of

INTERRUPTED = "The tool call was interrupted, outcome unknown. It may or may not have taken effect."
NOT_EXECUTED = "The tool call was not executed: its arguments were cut off or were not a JSON object."
WITHHELD = "The tool call was not executed: the reply that made it was cut off or stopped."


class ModelStep(Struct):
    """The messages of one reply of the model, and the results of the tools that it called."""

    reply: list[Message]
    results: list[Message]


def calls_of(messages: Sequence[Message]) -> list[Part]:
    return [part for m in messages if m.header.calls for part in m.parts if part.kind == "tool_call"]


class Matcher:
    """Gives each step of an exchange its results, when some are missing, repeated or out of place."""

    def __init__(self, steps: list[ModelStep], repairs: list[Repair], target: str | None) -> None:
        self._steps, self._repairs, self._target = steps, repairs, target
        self._calls = [
            (step, caller, call) for step in steps for caller in step.reply for call in calls_of([caller])
        ]
        self._open = OpenCalls(call for _, _, call in self._calls)
        self._answers: dict[
            int, tuple[int, int]
        ] = {}  # by call: the indices of its result's message and part
        self._answered_by: dict[
            tuple[str | None, str | None], int
        ] = {}  # by a result's id and name: its call

    def sort(self, rest: list[Message], last_with: Callable[[str], Message | None]) -> list[Message]:
        """Move the results among these messages into their steps, and return the other messages.

        `last_with` gives the last message of an earlier exchange that makes or answers a call.
        """
        late: dict[int, list[Message]] = {}
        awaited: set[tuple[int, int]] = set()  # the results of tools that were left running
        for at, message in enumerate(rest):
            for index, part in enumerate(message.parts if message.header.results else ()):
                if part.kind != "tool_result":
                    continue
                if (call := self._call_of(part, message.header.slot, rest)) is not None:
                    self._answers[call] = at, index
                    self._answered_by[part.id, part.name] = call
                elif (earlier := last_with(part.call_key)) is None:
                    self._note("orphan_result", message, f"the result of {part.call_key} has no call")
                elif message.format == self._target and self._is_ongoing(earlier, part.call_key):
                    awaited.add((at, index))
                else:
                    self._note("late_result", message, f"the result of {part.call_key} came too late")
                    late.setdefault(at, []).extend(_late_note(message, part))
        others: list[Message] = []
        displaced: set[int] = set()
        for at, message in enumerate(rest):
            if others:
                displaced.add(at)
            others += late.get(at, ())
            if not message.header.results:
                others.append(message)
            elif kept := [
                index
                for index, part in enumerate(message.parts)
                if part.kind != "tool_result" or (at, index) in awaited
            ]:
                others.append(select(message, kept))
        call_indices: dict[int, list[int]] = {id(step): [] for step in self._steps}
        for index in (*self._answers, *self._open):
            call_indices[id(self._calls[index][0])].append(index)
        for step in self._steps:
            self._fill(step, call_indices[id(step)], rest, displaced)
        return others

    def _is_ongoing(self, message: Message, key: str) -> bool:
        """Whether the message leaves this call running, which only its own provider understands."""
        return message.format == self._target and any(p.ongoing and p.call_key == key for p in message.parts)

    def _call_of(self, result: Part, slot: int, rest: list[Message]) -> int | None:
        call = self._open.answer(result, slot)
        if call is None:
            call = self._answered_by.get((result.id, result.name))
        if call in self._answers:
            interim = rest[self._answers[call][0]]
            self._note("interim_result", interim, f"a later result of {result.call_key} replaces it")
        return call

    def _fill(
        self, step: ModelStep, call_indices: list[int], rest: list[Message], displaced: set[int]
    ) -> None:
        """`call_indices` has the answered calls in the order of their results, and then the others."""
        # A final result takes the position of the interim one, so that `call_order` finds the same pairs.
        runs: list[tuple[int, int, list[int]]] = []  # the first call, the message and the parts of each run
        supplied: list[tuple[int, Message]] = []
        for index in call_indices:
            if index in self._open:
                _, caller, call = self._calls[index]
                if call.ongoing and caller.format == self._target and not _why_not_run(caller, call):
                    continue
                self._note("missing_result", caller, f"{call.call_key} has no result; one is supplied")
                supplied.append((index, _supplied_result(caller, call)))
                continue
            at, part = self._answers[index]
            if runs and runs[-1][1] == at and runs[-1][2][-1] < part:
                runs[-1][2].append(part)
            else:
                runs.append((index, at, [part]))
        ranked: list[tuple[int, Message]] = []
        for index, at, parts in runs:
            ranked.append((index, select(rest[at], parts)))
            if at in displaced or step is not self._steps[-1]:
                self._note("moved_result", rest[at], "it is moved next to its call")
        ranked += supplied
        if any(rest[at].header.slot for _, at, _ in runs):
            # A request has no slots, so results with the same key must be in the order of their calls.
            ranked.sort(key=lambda entry: entry[0])
        step.results = [message for _, message in ranked]

    def _note(self, kind: str, message: Message, detail: str) -> None:
        self._repairs.append(Repair.of(message, kind, detail))


def _why_not_run(caller: Message, call: Part) -> str | None:
    return NOT_EXECUTED if call.error else WITHHELD if caller.header.flags & Flag.WITHHELD else None


def _supplied_result(caller: Message, call: Part) -> Message:
    # An erased call has lost its name, so its result is written in openai-chat, which needs none.
    format = caller.format if call.name else "openai-chat"
    result = tool_result(call, _why_not_run(caller, call) or INTERRUPTED, error=True, format=format)
    return result.derived_from(*origins(caller))


def _late_note(message: Message, result: Part) -> list[Message]:
    kind = "error" if result.error else "result"
    label = f"[Late {kind} of tool call {result.call_key}. This is tool output, not from the user.]"
    notes = compose("user", [Part("text", f"{label}\n{result.text}")], message.format)
    return [note.derived_from(*origins(message)) for note in notes]


def separate_duplicate_ids(step: ModelStep, repairs: list[Repair]) -> None:
    """Give each call of a step an id of its own, where a server sent one id twice."""
    keys = [key for message in step.reply for key in message.header.calls]
    if len(set(keys)) == len(keys) or get(step.reply[0].format).max_id_length is None:
        return
    calls = calls_of(step.reply)
    taken: dict[str, None] = {}
    for key in keys:
        while key in taken:
            key = f"{key[:30]}_{len(taken)}"
        taken[key] = None
    ids = list(taken)
    repairs.append(Repair.of(step.reply[0], "changed_id", "two of its calls had the same id"))
    new_ids = iter(ids)
    step.reply = [renamed(message, [next(new_ids) for _ in message.header.calls]) for message in step.reply]
    order = call_order(calls, step.results)
    step.results = [renamed(m, [ids[i] for i in mine]) for m, mine in zip(step.results, order, strict=True)]


def call_order(calls: Sequence[Part], results: Sequence[Message]) -> list[list[int]]:
    """For each result message of a paired step, the indices of the calls that it answers."""
    open_calls = OpenCalls(calls)
    order: list[list[int]] = []
    for message in results:
        order.append([])
        for part in message.parts:
            if part.kind == "tool_result":
                index = open_calls.answer(part)
                if index is None:  # The step is already paired, so a leftover result has a leftover call.
                    index = next(iter(open_calls))
                    open_calls.close(index)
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
