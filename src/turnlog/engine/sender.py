"""What a call, or a compactor that runs before it, needs of the client that will send its request."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from turnlog.commands.calls import CallOptions
from turnlog.commands.outgoing import Outgoing
from turnlog.log.events import Failure
from turnlog.values import Json

WITHHELD = "[credential]"
_SHORTEST_KEY = 8  # a shorter one, such as "none" for a local server, is a word that errors may use anyway


def hidden(text: str, credentials: Iterable[object]) -> str:
    for credential in credentials:
        if isinstance(credential, str) and len(credential) >= _SHORTEST_KEY:
            text = text.replace(credential, WITHHELD)
    return text


class Envelope(Struct, frozen=True):
    """A request as one client sends it."""

    path: str
    headers: Json
    sent: Outgoing
    recorded: Outgoing  # `sent`, less any credential


class Sender(ABC):
    @abstractmethod
    def seal(self, request: Outgoing, *, streamed: bool = False) -> Envelope:
        """Make the changes that the client would make to this request, so that the receipt can have them."""

    @abstractmethod
    async def post(self, envelope: Envelope) -> Json:
        """Send the request, and give the response. It suspends only if the store is asynchronous."""

    @abstractmethod
    def hide_credentials(self, text: str) -> str:
        """An error's text, without any credential that the server quoted in it."""

    def fit_to_store(self, failure: Failure | None) -> Failure | None:
        return failure and replace(failure, message=self.hide_credentials(failure.message))


class PendingCall(Struct, frozen=True):
    """A turn's latest `send` or `stream`: the one that a compaction comes before, if any does."""

    sender: Sender
    options: CallOptions
