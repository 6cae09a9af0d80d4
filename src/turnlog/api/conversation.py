"""A conversation. Most of its methods are in `topics/`."""

from __future__ import annotations

from types import EllipsisType

from turnlog import checks
from turnlog.api.selecting import scope
from turnlog.api.topics.auditing import Auditing
from turnlog.api.topics.compacting import Compacting
from turnlog.api.topics.editing import Editing
from turnlog.api.topics.mirroring import Mirroring
from turnlog.api.topics.reading import Reading
from turnlog.api.topics.writing import Writing
from turnlog.engine.handle import Handle


class AsyncConversation(Writing, Mirroring, Editing, Compacting, Reading, Auditing):
    """A cheap handle on one conversation, which comes into being with its first write.

    The examples of its methods begin from this `store`, `chat`, `turn` and `call`:

    >>> import turnlog
    >>> store = turnlog.AsyncStore(":memory:")
    >>> chat = store.conversation("c-1", owner="ada")
    >>> async with chat.turn("Where is my order?") as turn, turn.call(model="any") as call:
    ...     await call.complete("On its way.")
    """

    async def fork(
        self, new_id: str, at: int | None = None, *, owner: str | EllipsisType = ...
    ) -> AsyncConversation:
        """Copy the conversation, up to position `at`, into a new one of the same owner.

        Another `owner` gets only the title and the live branch's messages, less what was redacted, excluded
        or replaced. That copy is theirs alone: no later redaction or erasure here reaches it.

        >>> copy = await chat.fork("c-2")
        >>> await copy.history() == await chat.history()
        True
        """
        from turnlog import forks

        chat, new_id = self._chat, checks.name("the new id", new_id)
        theirs = scope("owner", owner)
        await chat.runtime.run(forks.fork, chat, new_id, at, theirs)
        return AsyncConversation(
            Handle(chat.runtime, new_id, theirs or chat.owner, chat.format, chat.compaction, chat.profile)
        )

    def __repr__(self) -> str:
        return f"<conversation {self.id!r}>"
