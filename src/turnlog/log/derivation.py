"""What a derived message stands for.

A shortened or repaired form stands for its original: excluding or redacting either one reaches both. A
summary, or a result that a repair made up, stands for itself.
"""

from collections.abc import Callable, Iterable

from turnlog.log.events import DerivedHeader, Header, MessageHeader, Spans
from turnlog.log.messages import Message
from turnlog.log.spans import spans_of


def is_form_of(derived: MessageHeader, source: MessageHeader) -> bool:
    """Whether a message that was made from this source alone is a shortened or repaired form of it."""
    return bool(derived.results and source.results) or (not derived.stamp and derived.role == source.role)


def sole_source(header: Header) -> int:
    """The position of the one message that this was made from; 0 for a summary and for an original."""
    # What a caller wrote into a request names the whole context as its source, however short that is.
    if not isinstance(header, DerivedHeader) or header.edited:
        return 0
    alone = not header.stamp and len(header.sources) == 1 and len(set(header.sources[0])) == 1
    return header.original or (header.sources[0][0] if alone else 0)


def stands_for(header: Header, header_at: Callable[[int], Header]) -> Header:
    """The original of a stored message, or the message itself. Not every form's header names its original."""
    while isinstance(header, DerivedHeader) and (position := sole_source(header)):
        source = header_at(position)
        if not (header.original or (isinstance(source, MessageHeader) and is_form_of(header, source))):
            break
        header = source
    return header


def original_of(message: Message) -> int:
    """The position that a message of a context, or a compactor's new one, stands for; 0 for a new summary.

    It reads nothing: a compaction stores this answer in the header of each form that it makes.
    """
    header = message.header
    if header.seq:
        return header.original or header.seq if isinstance(header, DerivedHeader) else header.seq
    if len(message.sources) == 1 and is_form_of(header, message.sources[0].header):
        return original_of(message.sources[0])
    return 0


def is_original(header: Header) -> bool:
    """Whether this is a message that someone wrote, delivered or still queued."""
    return isinstance(header, MessageHeader) and not isinstance(header, DerivedHeader)


def is_stamped_summary(header: Header) -> bool:
    """Whether a compactor wrote this message anew, and marked it as its own."""
    return isinstance(header, DerivedHeader) and header.stamp is not None and not header.original


def sources_of(messages: Iterable[Message]) -> Spans:
    """The stored messages among these, and those that the others were made from."""
    found: dict[int, Header] = {}
    pending = list(messages)
    while pending:
        message = pending.pop()
        if message.header.seq:
            found[message.header.seq] = message.header
        else:
            pending += message.sources
    return spans_of([found[position] for position in sorted(found)])
