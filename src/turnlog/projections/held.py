"""The messages that a host holds, as far as the log knows. A host is a program that keeps its own history."""

from collections.abc import Sequence

from msgspec import Struct

from turnlog.log.branches import backwards
from turnlog.log.events import MessageHeader, MirrorHeader, Record
from turnlog.log.messages import Message
from turnlog.log.spans import Source, pick
from turnlog.projections.history import originals
from turnlog.projections.state import State
from turnlog.projections.stored import messages_in


class Held(Struct, frozen=True):
    """A host's list as it was last given. The next one mostly extends it."""

    messages: Sequence[Message] = ()  # the stored messages that it stands for
    bodies: Sequence[object] = ()  # a private copy of the list, to compare the next one with
    parsed: Sequence[Message] = ()  # the same, read as messages
    position: int = 0  # of the log, at that time
    differs: bool = False  # the context held something else
    has_erased_text: bool = True  # the list may have had the text of a message that is redacted here


def held_messages(source: Source, state: State, last: Held) -> list[Message]:
    """The host's last list, followed by the messages that were stored since."""
    context = state.messages
    if last.position:
        start = len(context)
        while start and context[start - 1].position > last.position:
            start -= 1
        return [*last.messages, *context[start:]]
    if not state.manifest_position:
        return context
    later: list[Record] = []
    earlier: list[Message] = []
    for record in backwards(source, state.position, 64):
        if isinstance(header := record.header, MirrorHeader):
            context_spans = header.manifest.spans if header.manifest else ()
            earlier = messages_in(pick(source, context_spans if header.held is None else header.held))
            break
        later.append(record)
    return earlier + originals(source, reversed(later))


def known_until(state: State, held: Sequence[Message], last: Held) -> int:
    """The position up to which the host must have seen every message. Later ones may be news to it."""
    receipt = state.call.receipt if state.call else None
    mirrored = (m.position for m in reversed(held) if type(m.header) is MessageHeader and m.header.mirrored)
    return max(last.position, next(mirrored, 0), receipt.rendered_from if receipt else 0) or state.position
