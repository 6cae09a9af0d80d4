"""Plays a log into a scratch store in memory, where the real triggers and attempts do the compacting.

The scratch log gets no call events, since no request is made, and so it can be stored as it is. What a call
would have told the state (reported tokens, an overflow) comes from `State.after_unrecorded_call`, and is kept
in the scratch store's cache, which holds only this conversation. Where the source has no turn events, a
user's message implies a turn; an attempt is told of it, so that it holds that message back.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self, assert_never

from msgspec.structs import replace

from turnlog.commands import excluding
from turnlog.commands.appending import parse_all
from turnlog.commands.batch import Batch
from turnlog.commands.rewinding import rewind
from turnlog.commands.settling import settle
from turnlog.compaction.contract import Compaction
from turnlog.engine.commit_loop import Engine
from turnlog.engine.compacting import Attempt
from turnlog.engine.handle import Handle
from turnlog.engine.heartbeat import Heartbeat, Tracked
from turnlog.engine.work import Parent
from turnlog.log.branches import begins_turn
from turnlog.log.derivation import stands_for
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    DerivedHeader,
    ExcludeHeader,
    Failure,
    FieldsHeader,
    ForkHeader,
    MessageHeader,
    MirrorHeader,
    Origin,
    PauseHeader,
    PinHeader,
    QueuedHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    Trigger,
    TurnHeader,
    UpdateHeader,
)
from turnlog.log.messages import Flag
from turnlog.projections.fallback import less_excluded
from turnlog.projections.reader import Log
from turnlog.projections.records import outcome_of
from turnlog.projections.state import ReportedUsage, State
from turnlog.projections.stored import as_message, stored_messages
from turnlog.rebuild.lacking import LackedName, Losses
from turnlog.rebuild.steps import RecordedRequest
from turnlog.values import Json


class Played(NamedTuple):
    """A recorded request, with the context and size that it would have had."""

    step: RecordedRequest
    state: State
    tokens: int
    lacked: list[LackedName]


class _Place(NamedTuple):
    """Where the playback stood after an event of the source."""

    position: int = 0  # in the scratch log
    request: int = 0  # there, the user's message that began an implied turn
    asked: bool = False  # the turn has made a request
    answered: bool = False  # the last message is a reply that calls no tool


class _Unwatched(Heartbeat):
    """Nobody reads the scratch store's progress or waits for its leases, so it needs no thread."""

    def keep(self, work: Tracked) -> None:
        return


class Playback:
    def __init__(
        self,
        chat: Handle,
        source: Log,
        steps: dict[int, RecordedRequest],
        config: Compaction | None,
        origin: Origin | None,
    ) -> None:
        engine = Engine(":memory:", lease=chat.engine.lease, readonly=False, clock=chat.engine.clock)
        engine.heartbeat = _Unwatched(engine.lease)
        name = origin.conversation if origin else chat.id
        self._chat = Handle(type(chat.runtime)(engine), name, None, chat.format, config, chat.profile)
        self._source, self._steps, self._config, self._origin = source, steps, config, origin
        self._records = source.records()
        self._next: Record | None = None
        self._places = [_Place()]  # by position in the source
        self._place = _Place()
        self._fired = False  # the trigger that comes just before the next record
        self._overhead = (0, 0)
        self._fields: Json = {}  # of the next request
        self._refusal = ""  # of the last
        self._losses = Losses()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._chat.runtime.close()

    async def next_request(self) -> Played | None:
        """Play on to the next request, and give it as it would have been."""
        run = self._chat.runtime.run
        while trigger := await run(self._play_on):
            if self._config and (trigger in self._config.triggers or trigger.startswith("before")):
                attempt = Attempt(
                    Parent(self._chat, _open_turn, lambda: None), self._config, self._fields, self._refusal
                )
                if await run(attempt.consider, trigger, self._overhead, self._implied_turn(trigger)):
                    with suppress(*(Exception,) if trigger == "manual" else ()):  # recorded, and counted
                        await attempt.run()
            if trigger.startswith("before"):
                return await run(self._request)
        return None

    def finish(self) -> tuple[Log, State]:
        """End what the source has left open. Gives the scratch log, and its last state. This blocks."""

        def decide(batch: Batch) -> None:
            batch.origin, state = self._origin or batch.origin, batch.state
            if state.turn:
                settle(batch, state.turn, "cancelled", None)
            # With no call event, only a manifest can store that the prefix changed.
            if state.prefix_changed_at != state.manifest.prefix_changed_at:
                header = RewindHeader(to=batch.position)
                batch.add_manifest(header, batch.state.messages, prefix_changed_at=state.prefix_changed_at)
            if not batch.position and self._origin:
                batch.add(UpdateHeader())

        self._chat.write_unbatched(decide)
        log = self._chat.log()
        return log, log.state(log.head.position)

    # Moving through the source. These block.

    def _play_on(self) -> Trigger | None:
        """Copy events, up to the next trigger."""
        copies: list[Record] = []
        while True:
            record = self._next = self._next or next(self._records, None)
            header = record and record.header
            # These read the scratch log, or depend on how the copies so far have left the turn.
            alone = isinstance(
                header, RewindHeader | ExcludeHeader | MirrorHeader | TurnHeader | CompactionHeader
            )
            if not header or alone or header.seq in self._steps or begins_turn(header):
                self._commit(copies)
                if trigger := self._due(record):
                    self._fired = True
                    return trigger
            if record is None:
                return None
            copies.append(record)
            self._next, self._fired = None, False
            if alone:
                self._commit(copies)

    def _due(self, record: Record | None) -> Trigger | None:
        """What fires just before an event, or at the end of the log."""
        header, place = record and record.header, self._place
        due: Trigger | None = None
        if header and (step := self._steps.get(header.seq)):
            due = "before_call" if place.asked else "before_turn"
            self._fields = step.fields
            self._overhead = (
                (step.call.system_tokens, step.call.tool_tokens) if step.call else (step.overhead, 0)
            )
        elif isinstance(header, CompactionHeader):
            due = "manual" if header.trigger == "manual" and not header.start else None
        elif isinstance(header, TurnHeader) and header.start:
            due = "after_turn" if header.status == "complete" else None
        elif (not header or begins_turn(header)) and place.request and place.asked and place.answered:
            due = "after_turn"
        return None if self._fired else due

    def _implied_turn(self, trigger: Trigger) -> TurnHeader | None:
        request = self._place.request
        return TurnHeader(seq=request - 1, inputs=1) if request and trigger != "manual" else None

    def _request(self) -> Played:
        assert self._next is not None
        log, engine = self._chat.log(), self._chat.engine
        step, state = self._steps[self._next.header.seq], engine.state(log)
        tokens = step.resized(state.tokens) if step.reported else state.usage(self._overhead).total
        after = state.after_unrecorded_call(
            ReportedUsage(tokens, sum(self._overhead), state.tokens) if step.reported else None,
            overflow=step.overflow and state.tokens >= step.estimate,
            changed_prefix=bool(step.call and step.call.prefix_changed_at),
        )
        engine.cache.put(log.head, after)
        self._place = self._place._replace(asked=True)
        self._refusal = step.refusal
        self._losses.follow(log, state, step.id)
        return Played(
            step, replace(state, call=step.call), tokens, self._losses.lacked(step.used, state, step.opening)
        )

    def _commit(self, copies: list[Record]) -> None:
        def copy_all(batch: Batch) -> list[_Place]:
            batch.origin = self._origin or batch.origin
            places = [self._place]
            for record in copies:
                place = self._copy(batch, record, places[-1], partial(self._moved, places))
                places.append(place._replace(position=batch.position))
            return places

        if copies:
            places = self._chat.write_unbatched(copy_all)
            self._places += places[1:]
            self._place = places[-1]
            copies.clear()

    def _moved(self, fresh: list[_Place], position: int) -> _Place:
        """The place after a position of the source, which may be among those not yet committed."""
        known = len(self._places)
        return self._places[position] if position < known else fresh[position - known + 1]

    # One event

    def _copy(self, batch: Batch, record: Record, place: _Place, moved: Callable[[int], _Place]) -> _Place:
        header = record.header
        match header:
            case DerivedHeader() | QueuedHeader():
                pass
            case MessageHeader():
                [message] = parse_all([as_message(header, record.body)], header.format)
                kept = {"status": header.status, "time": header.time, "slot": header.slot}
                batch.add_message(
                    message, turn=header.turn and moved(header.turn).position, ref=header.id, **kept
                )
                if begins_turn(header):
                    return _Place(request=batch.position)
                return place._replace(answered=header.role == "assistant" and not header.calls)
            case TurnHeader():
                _turn(batch, header, record, tuple(moved(position).position for position in header.reuses))
                return _Place()
            case RewindHeader():
                rewind(batch, moved(header.to).position)
                return moved(header.to)
            case ExcludeHeader() | MirrorHeader():
                # A program's own trimming is a policy, which the rebuild's takes the place of.
                stand_ins = dict(header.manifest.excluded) if header.manifest else {}
                for named in header.targets if isinstance(header, MirrorHeader) else [header.target]:
                    if named in stand_ins and (target := self._original(named)):
                        rest = stored_messages(self._source, filter(None, [stand_ins[named]]))
                        left = rest[0] if rest and not rest[0].header.flags & Flag.ERASED else None
                        excluding.put_in_place_of(
                            batch, moved(target).position, left, is_replaced=isinstance(header, MirrorHeader)
                        )
            case PinHeader():
                if target := self._original(header.target):
                    batch.add(
                        PinHeader(target=moved(target).position, pinned=header.pinned, time=header.time)
                    )
            case CompactionHeader():
                # An imported log may open with the summary of a history that it does not hold.
                if header.manifest and not batch.state.count:
                    summaries = self._source.state(header.seq).messages
                    copies = [batch.add_derived(parse_all(m, m.format)[0], (), ref=m.id) for m in summaries]
                    batch.add_manifest(CompactionHeader(strategy=header.strategy, time=header.time), copies)
            case UpdateHeader():
                if header.seq == self._source.head.details:
                    batch.add(
                        UpdateHeader(ref=header.id, time=header.time, keeps_place=header.keeps_place),
                        record.body,
                    )
            case (
                FieldsHeader()
                | CallHeader()
                | AmendHeader()
                | ToolHeader()
                | PauseHeader()
                | ResumeHeader()
                | RedactHeader()
                | ForkHeader()
                | AnnotationHeader()
                | ChildHeader()
            ):
                pass
            case _:
                assert_never(header)
        return place

    def _original(self, position: int) -> int:
        """The message at a position, or the one that it is a shortened form of. A summary has none."""
        record = self._source.record
        original = stands_for(record(position).header, lambda at: record(at).header)
        return 0 if isinstance(original, DerivedHeader) else original.seq


def _turn(batch: Batch, header: TurnHeader, record: Record, reuses: tuple[int, ...]) -> None:
    state = batch.state
    if header.start:
        if state.turn:
            error = outcome_of(record).error  # its text may quote what is later redacted in the source
            settle(batch, state.turn, header.status, error and Failure(error.code), time=header.time)
        return
    copy = TurnHeader(status="running", time=header.time, inputs=header.inputs, reuses=reuses)
    if reuses:
        reused = less_excluded(batch.log, stored_messages(batch.log, reuses), state.manifest.excluded)
        batch.add_manifest(copy, state.messages + reused, prefix_changed_at=state.prefix_changed_at)
    else:
        batch.add(copy)


def _open_turn(batch: Batch) -> int:
    turn = batch.state.turn
    return turn.seq if turn else 0
