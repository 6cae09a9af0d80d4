"""Changing what a conversation already holds."""

from __future__ import annotations

from collections.abc import Mapping
from types import EllipsisType

import turnlog
from turnlog import checks, values
from turnlog.api.topics.base import Topic
from turnlog.commands import (
    excluding,
    noting,
    pinning,
    popping,
    rewinding,
    updating,
)
from turnlog.errors import InvalidOptions, shown
from turnlog.log.messages import Message


class Editing(Topic):
    async def pop(self) -> Message | None:
        """Take the last message off the context and give it, in one event. The log still has it.

        >>> (await chat.pop()).text
        'On its way.'
        """
        return await self._change(popping.pop)

    async def rewind(self, to: int | str) -> int:
        """Go back to a position, or to just before the turn or message with this id.

        >>> position = await chat.rewind(turn.id)
        >>> await chat.history()
        []
        """
        return await self._change(lambda batch: rewinding.rewind(batch, to))

    async def exclude(self, message_id: str, *, part: int | None = None) -> int:
        """Keep a message, or one of its parts, out of the context for good. The transcript still has it.

        >>> position = await chat.exclude((await chat.history())[-1].id)
        >>> [message.text for message in (await chat.context()).messages]
        ['Where is my order?']
        """
        return await self._change(lambda batch: excluding.exclude(batch, message_id, part))

    async def pin(self, message_id: str, *, pinned: bool = True) -> int:
        """Keep a message and its tool exchange out of every later compaction.

        >>> position = await chat.pin((await chat.history())[0].id)
        """
        return await self._change(lambda batch: pinning.pin(batch, message_id, bool(pinned)))

    async def annotate(self, id: str, /, **annotations: object) -> int:
        """Put feedback or the app's data on a message or a turn. No model is sent it.

        Each is any JSON value. They merge with those that are there, and `None` removes one.

        >>> position = await chat.annotate(turn.id, rating=1, comment="Quick!")
        >>> (await chat.transcript()).turns[0].annotations
        {'rating': 1, 'comment': 'Quick!'}
        """
        changes = values.freeze(annotations, "the annotations")[1]
        return await self._change(lambda batch: noting.annotate(batch, id, changes))

    async def update(
        self,
        *,
        title: str | EllipsisType | None = ...,
        data: object = ...,
        labels: Mapping[str, str | None] | EllipsisType = ...,
        expected: int | None = None,
    ) -> int:
        """Set the title, the app's own data (any JSON value or pydantic model), or labels to select it by.

        Labels merge, and `None` removes one. They reach its children, and alone do not move it up the list.
        With `expected`, the update is refused unless that is the current position.

        >>> position = await chat.update(title="An order", data={"seen": True}, labels={"tenant": "acme"})
        """
        if not isinstance(title, str | EllipsisType | None):
            raise InvalidOptions(f"title is {shown(title)}, and must be text or None")
        given = {name: value for name, value in (("title", title), ("data", data)) if value is not ...}
        changes = values.freeze(given, "the update")[1]
        wanted = {} if labels is ... else checks.labels(labels)
        if expected is not None:
            checks.count("expected", expected, 0)
        chat = self._chat
        position = await chat.write(lambda batch: updating.update(batch, changes, wanted, expected))
        if wanted:
            from turnlog import children

            await self._read(lambda log: children.pass_on(chat.engine, log.head, wanted))
        return position

    async def redact(self, message_id: str, *more: str) -> list[turnlog.Erased]:
        """Erase for good what any id names, with all that was made from it, here and in forks.

        >>> erased = await chat.redact((await chat.history())[0].id)
        >>> await chat.search("order")
        []
        """
        from turnlog.erasure import redacting

        return await self._chat.runtime.run(redacting.redact, self._chat, (message_id, *more))
