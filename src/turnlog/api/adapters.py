"""How an adapter is written once, as coroutines, for both kinds of store."""

from turnlog.api.conversation import AsyncConversation
from turnlog.api.sync.conversation import Conversation
from turnlog.engine.runtime import drive

__all__ = ["as_async", "drive"]


def as_async(chat: Conversation) -> AsyncConversation:
    """A synchronous conversation with the asynchronous methods, for a coroutine that `drive` runs.

    They block and never suspend, so they need no event loop, and must not be awaited on one.

    >>> turnlog.drive(turnlog.as_async(chat).position())
    7
    """
    return chat._inner
