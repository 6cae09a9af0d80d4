"""The one way to say which conversations are meant: by id, owner, labels and time."""

from collections.abc import Mapping

from msgspec import Struct

from turnlog.log.rows import Head
from turnlog.projections.details import decode_details

EARLIEST, LATEST = -(2**62), 2**62  # microseconds that are before and after every event


class Selection(Struct, frozen=True):
    """The conversations that match all that is given. With nothing given, it is the whole store.

    `since` and `until` bound the time of what is asked for: a conversation's last change, or the time of a
    message, a call or a failure.
    """

    ids: tuple[str, ...] = ()
    owner: str | None = None
    labels: Mapping[str, str | None] = {}  # `None`: it does not have this label
    since: int = EARLIEST
    until: int = LATEST  # the first moment that is left out

    @property
    def is_everything(self) -> bool:
        return self == Selection()

    @property
    def required_labels(self) -> dict[str, str]:
        return {name: value for name, value in self.labels.items() if value is not None}

    def covers(self, time: int) -> bool:
        return self.since <= time < self.until

    def admits(self, head: Head, details: bytes | None) -> bool:
        """Whether a conversation has the owner and the labels. `details` is the body of its last update."""
        labels = decode_details(details).labels if self.labels else {}
        return self.owner in (None, head.owner) and all(
            labels.get(name) == value for name, value in self.labels.items()
        )
