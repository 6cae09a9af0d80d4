"""Reading a conversation."""

from __future__ import annotations

from collections.abc import AsyncGenerator

import turnlog
from turnlog import checks
from turnlog.api.topics.base import Topic
from turnlog.engine import listing, reading
from turnlog.log.messages import Message
from turnlog.log.rows import idempotency_lookup
from turnlog.projections import history
from turnlog.projections.context import Context
from turnlog.projections.records import Event
from turnlog.projections.selection import Selection
from turnlog.projections.views import Transcript


class Reading(Topic):
    async def position(self) -> int:
        """The last event's number; 0 when there is none.

        >>> await chat.position()
        7
        """
        return await self._read(lambda log: log.head.position)

    async def key_position(self, key: str) -> int:
        """Where a key was used, on any branch and even if that was redacted; 0 if it was not.

        >>> await chat.key_position("request-7")
        0
        """
        lookup = idempotency_lookup(checks.name("key", key))
        return await self._read(
            lambda log: log.head.key and log.backend.look_up(log.head, lookup, log.head.position)
        )

    async def info(self) -> turnlog.ConversationInfo:
        """Title, data, times and head hash. Raises NOT_FOUND before the first write.

        >>> (await chat.info()).id
        'c-1'
        """
        return await self._read(listing.info)

    async def children(self) -> list[turnlog.ConversationInfo]:
        """The conversations of its sub-agents, oldest first. The store's lists leave them out.

        >>> await chat.children()
        []
        """
        return await self._read(lambda log: listing.children(self._chat.engine, log))

    async def context(self, at: int | None = None) -> Context:
        """What the model gets, now or at an earlier position.

        >>> (await chat.context()).render("openai-chat")["messages"][0]
        {'role': 'user', 'content': 'Where is my order?'}
        """
        return await self._chat.runtime.run(self._chat.context, at)

    async def history(self, at: int | None = None) -> list[Message]:
        """The live branch's original messages, as if it had never been compacted.

        >>> [message.text for message in await chat.history()]
        ['Where is my order?', 'On its way.']
        """
        return await self._read(lambda log: history.history(log, log.check(at)))

    async def transcript(
        self, at: int | None = None, *, limit: int | None = None, before: int | str | None = None
    ) -> Transcript:
        """What the person sees: the last `limit` turns before the turn, or the position, `before`.

        >>> [part.text for part in (await chat.transcript(limit=20)).turns[-1].parts]
        ['Where is my order?', 'On its way.']
        """
        if limit is not None:
            checks.count("limit", limit)
        if before is not None and not isinstance(before, str):
            checks.count("before", before, 0)
        return await self._chat.runtime.run(reading.transcript, self._chat, at, limit, before)

    async def file(self, part_id: str) -> turnlog.File:
        """The bytes of a transcript's `file` part. It loads that one file.

        >>> image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}}
        >>> _ = await chat.append({"role": "user", "content": [image]})
        >>> (await chat.file((await chat.transcript()).turns[-1].parts[0].id)).data
        b'GIF89a'
        """
        checks.name("the part's id", part_id)
        return await self._read(lambda log: log.file(part_id))

    async def events(self, after: int = 0) -> list[Event]:
        """The log past a position, abandoned branches included.

        >>> [(event.kind, event.status) for event in await chat.events(after=5)]
        [('call', 'complete'), ('turn', 'complete')]
        """
        checks.count("after", after, 0)
        return await self._read(lambda log: [Event.of(record) for record in log.records(after)])

    def follow(
        self, cursor: str | int = 0, *, timeout: float | None = None
    ) -> AsyncGenerator[turnlog.Update, None]:
        """All that happens past a cursor, as it happens, until `timeout` seconds go by with nothing new.

        >>> cursor = (await chat.transcript()).cursor
        >>> async for update in chat.follow(cursor, timeout=0.01):
        ...     print(update.kind, update.text)
        """
        from turnlog.engine import following

        return following.follow(self._chat, cursor, timeout)

    async def search(self, text: str, *, limit: int = 20, fresh: bool = True) -> list[turnlog.Hit]:
        """Messages of this conversation that hold all the words of `text`, compacted ones included.

        >>> len(await chat.search("order"))
        1
        """
        from turnlog.search import searching

        chat = self._chat
        scope = Selection((self.id,), self.owner)
        return await chat.runtime.run(searching.search, chat.engine, text, scope, limit, fresh)
