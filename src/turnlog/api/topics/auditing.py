"""Finding out what the model saw, and why."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

import turnlog
from turnlog import checks
from turnlog.api.topics.base import Topic
from turnlog.compaction.contract import Compaction, Compactor, configure
from turnlog.engine import reading
from turnlog.projections import receipts
from turnlog.values import Json


class Auditing(Topic):
    async def calls(self) -> list[turnlog.CallInfo]:
        """Every model request, oldest first.

        >>> [info.status for info in await chat.calls()]
        ['complete']
        """
        return await self._read(lambda log: receipts.calls_in(log.without_files().records()))

    @overload
    async def replay(self, call_id: str, *, raw: Literal[False] = False) -> Json: ...

    @overload
    async def replay(self, call_id: str, *, raw: Literal[True]) -> bytes: ...

    @overload
    async def replay(self, call_id: str, *, raw: bool) -> Json | bytes: ...

    async def replay(self, call_id: str, *, raw: bool = False) -> Json | bytes:
        """Exactly what a call sent, from stored bytes. With `raw`, it is those bytes.

        >>> await chat.replay(call.id) == call.request
        True
        >>> await chat.replay(call.id, raw=True) == call.body
        True
        """
        return await self._read(lambda log: reading.replay(log, call_id, raw))

    async def explain(self, call_id: str) -> turnlog.Explanation:
        """For each message of the history, what a call got of it, and which event decided that.

        >>> [message.fate for message in (await chat.explain(call.id)).messages]
        ['kept']
        """
        from turnlog.audit import auditing

        return await self._read(lambda log: auditing.explain(log, call_id))

    async def diff(self, first: str | int, second: str | int) -> turnlog.Diff:
        """Where two calls or positions stop sharing a prefix, and which event caused that.

        >>> difference = await chat.diff(call.id, await chat.position())
        """
        from turnlog.audit import auditing

        return await self._read(lambda log: auditing.diff(log, first, second))

    async def stats(self) -> turnlog.Stats:
        """Counts of the conversation's turns, messages, calls, compactions and tokens, with its children's.

        >>> (await chat.stats()).messages
        2
        """
        from turnlog.reports import stats

        return await self._read(lambda log: stats.with_children(self._chat.engine, log.head))

    async def rebuild(
        self,
        config: Compaction | Compactor | None,
        *,
        into: str | None = None,
        each: Callable[[turnlog.RebuiltCall], object] | None = None,
    ) -> turnlog.Rebuild:
        """Play the history again under another configuration, and change nothing here.

        `each` is given every call as it is rebuilt, in place of keeping them all. `into` stores the result
        as a new conversation.

        >>> rebuilt = await chat.rebuild(turnlog.LayeredCompactor(max_tokens=8_000))
        >>> len(rebuilt.calls)
        1
        """
        from turnlog.rebuild import rebuilding

        checks.optional_function("each", each, "one rebuilt call")
        into = checks.optional_name("into", into)
        return await rebuilding.rebuild(self._chat, configure(config), into, each)
