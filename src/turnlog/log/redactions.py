"""A body may be missing only if a later `redact` event lists its position. Any other loss is damage."""

from collections.abc import Iterable

from turnlog.log.events import Header, RedactHeader


def erased_by(headers: Iterable[Header]) -> set[int]:
    """The positions whose bodies the redactions among these events have erased."""
    return {position for header in headers if type(header) is RedactHeader for position in header.erased}


class MissingBodies:
    """Matches missing bodies with redactions. Give it the events of one log, in order."""

    def __init__(self) -> None:
        self.unexplained: set[int] = set()  # the body is missing, and no redaction so far lists it
        self.not_erased: set[int] = set()  # a redaction lists it, and the body is still there
        self._redacted: set[int] = set()

    def add(self, header: Header, *, has_body: bool) -> None:
        if header.digest and not has_body:
            self.unexplained.add(header.seq)
        if type(header) is RedactHeader:
            listed = set(header.erased) - self._redacted
            self.not_erased |= listed - self.unexplained
            self.unexplained -= listed
            self._redacted |= listed
