"""What a call got of each message of the history, and which event decided that."""

from collections import Counter

from msgspec import Struct

from turnlog.log.events import (
    CallHeader,
    Receipt,
)
from turnlog.log.outline import Outline
from turnlog.log.spans import Source
from turnlog.projections import history as branches
from turnlog.projections import receipts
from turnlog.projections.fates import Fate, Fates
from turnlog.projections.outline import EventRef, preview


class Explained(Struct, frozen=True):
    """One message of the history, as a call got it."""

    id: str
    position: int
    role: str
    text: str  # how the original begins
    fate: Fate
    event: EventRef | None = None  # what decided it; the call itself, where only its request cut it
    stand_in: str | None = None  # the id of the shortened form or the summary that the call got
    rewritten: bool = False  # it was translated, repaired or edited for this request


class Explanation(Struct, frozen=True):
    call_id: str
    rendered_from: int
    messages: list[Explained]

    @property
    def counts(self) -> dict[Fate, int]:
        return dict(Counter(message.fate for message in self.messages))


def explain(source: Source, call: CallHeader, receipt: Receipt) -> Explanation:
    at = receipt.rendered_from
    fields, history = receipts.resolve(source, receipt)
    listed = {record.header.seq for record in (*fields, *history)}
    outline = Outline.read(source, max([at, *listed]))
    fates = Fates(source, outline)
    context = fates.at(at)
    request = fates.in_request(context.positions, receipt, listed)
    explained = []
    for message in branches.history(source, at):
        fate, event = context.fate(message.position), context.cause(message.position)
        held = context.holder(message.position)
        if changed := context.fate_in(request, message.position):
            fate, event, held = changed, call, 0 if changed == "dropped" else held
        explained.append(
            Explained(
                id=message.header.id,
                position=message.position,
                role=message.role,
                text=preview(message),
                fate=fate,
                event=EventRef.of(event) if event else None,
                stand_in=outline[held].id if held not in (0, message.position) else None,
                rewritten=bool(held) and held not in listed,
            )
        )
    return Explanation(call.id, at, explained)
