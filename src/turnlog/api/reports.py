"""What a store tells across conversations."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import Literal

import turnlog
from turnlog.api import selecting
from turnlog.api.selecting import Labels, Owner, Time
from turnlog.engine.commit_loop import Engine
from turnlog.engine.runtime import Runtime
from turnlog.projections.selection import Selection


class Reports:
    _engine: Engine
    _runtime: Runtime

    def _select(
        self, owner: Owner, labels: Labels, since: Time, until: Time, ids: Iterable[str] = ()
    ) -> Selection:
        return selecting.selection(self._engine.clock, owner, labels, since, until, ids)

    async def calls(
        self,
        *,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        limit: int | None = None,
        after: turnlog.ListedCall | str | None = None,
        prices: Mapping[str, turnlog.Price] | None = None,
    ) -> list[turnlog.ListedCall]:
        """The model calls of the selected conversations that began in the period, newest first.

        `after` is the last of the page before, or its cursor. `prices` come before the bundled ones.

        >>> [call.conversation for call in await store.calls(owner="ada", limit=1)]
        ['c-1']
        """
        from turnlog.reports import pages

        selection = self._select(owner, labels, since, until)
        return await self._runtime.run(pages.calls, self._engine, selection, limit, after, prices)

    async def failures(
        self,
        *,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        kind: Literal["turn", "call", "tool", "compaction"] | None = None,
        limit: int | None = None,
        after: turnlog.ListedFailure | str | None = None,
    ) -> list[turnlog.ListedFailure]:
        """Work that failed or whose worker died, and compactions that fell back, newest first.

        >>> await store.failures(kind="tool", limit=20)
        []
        """
        from turnlog.reports import pages

        selection = self._select(owner, labels, since, until)
        return await self._runtime.run(pages.failures, self._engine, selection, kind, limit, after)

    async def usage(
        self,
        by: Sequence[str] = (),
        *,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        prices: Mapping[str, turnlog.Price] | None = None,
    ) -> list[turnlog.UsageRow]:
        """Calls, tokens and cost, in one row for each group. What a fork copied is not counted again.

        `by` takes "model", "day", "month", "owner", "purpose", "conversation" and "label:NAME".

        >>> [row.group for row in await store.usage(by=["owner", "label:tenant"])]
        [{'owner': 'ada', 'label:tenant': None}]
        """
        from turnlog.reports import usage

        selection = self._select(owner, labels, since, until)
        return await self._runtime.run(usage.usage, self._engine, selection, by, prices)

    async def stats(
        self,
        *conversations: str,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
    ) -> turnlog.Stats:
        """The sum of `chat.stats()` over the conversations that are named or selected, or else all.

        >>> (await store.stats(owner="bob")).events
        0
        """
        from turnlog.reports import stats

        selection = self._select(owner, labels, since, until, conversations)
        return await self._runtime.run(stats.total, self._engine, selection)

    def changes(
        self, cursor: str | None = None, *, timeout: float | None = None
    ) -> AsyncGenerator[turnlog.Change, None]:
        """Each conversation that has changed past a cursor, until `timeout` seconds go by with nothing new.

        None is skipped, and one may come twice. Redactions and erasures are changes too.

        >>> [change.conversation async for change in store.changes(timeout=0)]
        ['c-1']
        """
        from turnlog.reports import changes

        return changes.changes(self._runtime, cursor, timeout)
