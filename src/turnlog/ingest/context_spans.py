"""The context after each entry that an import has written, as spans, so that going back reads no message.

Successive contexts share their beginnings, so keeping one for every entry costs a few bytes each.
"""

from msgspec import Struct

from turnlog.log.events import MessageHeader, Span, Spans
from turnlog.log.spans import spans_of
from turnlog.projections.state import State


class ContextSpans(Struct, frozen=True):
    start: Spans  # the context as it was last stated whole, and what goes with it
    prefix_changed_at: int
    dropped: Spans
    earlier: "ContextSpans | None" = None  # it ends in the span before this one's
    span: Span = (0, 0)
    count: int = 0  # the `n` of the span's last message

    @staticmethod
    def of(state: State) -> "ContextSpans":
        return ContextSpans(
            spans_of(m.header for m in state.messages), state.prefix_changed_at, state.manifest.dropped
        )

    def extended(self, message: MessageHeader) -> "ContextSpans":
        last = MessageHeader(seq=self.span[1], n=self.count)
        adjoins = self.earlier and len(spans_of([last, message])) == 1
        earlier, first = (self.earlier, self.span[0]) if adjoins else (self, message.seq)
        return ContextSpans(
            self.start, self.prefix_changed_at, self.dropped, earlier, (first, message.seq), message.n
        )

    def spans(self) -> Spans:
        later: list[Span] = []
        context = self
        while context.earlier:
            later.append(context.span)
            context = context.earlier
        return (*self.start, *reversed(later))
