"""A tool round that is open when a manual compaction lands finishes on the context that it began with.

The call that brings the round's results then still carries the thinking that asked for them, which is signed
against that context. The call after it gets the compacted one.
"""

from msgspec.structs import replace

from turnlog.compaction.plan import is_open
from turnlog.log.messages import Flag
from turnlog.projections.reader import Log
from turnlog.projections.state import State


def for_next_call(log: Log, state: State) -> State:
    """The state that the open turn's next request is rendered from."""
    if not (state.call and state.turn and state.call.turn == state.turn.seq):
        return state
    call, before = state.call.seq, state
    while _compacted_since(before, call):
        earlier = log.state(before.manifest_position - 1)
        asked = [index for index, message in enumerate(earlier.messages) if message.header.work == call]
        if call not in earlier.work and not (asked and is_open(earlier.messages[asked[0] :])):
            return state
        before = earlier
    if before is state:
        return state
    reply = [message.header for message in state.messages if message.header.work == call]
    signed = any(header.flags & Flag.BOUND for header in reply)
    # A pause may have lasted days, and is worth going back over only for thinking.
    if not any(header.calls for header in reply) or (
        state.last_pause_or_resume and state.last_pause_or_resume.seq > call and not signed
    ):
        return state
    whole = log.advance(before, state.position)  # it takes in later messages, and passes over manifests
    return replace(whole, position=before.position, manifest_position=state.manifest_position)


def _compacted_since(state: State, position: int) -> bool:
    """Whether the last change to the context is a manual compaction after this position."""
    last = state.attempt
    return last is not None and position < last.seq == state.manifest_position and last.trigger == "manual"
