"""A store, and what it does across conversations."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import EllipsisType
from typing import Self

import turnlog
from turnlog import checks, formats
from turnlog.api.conversation import AsyncConversation
from turnlog.audit.salvage import Selection
from turnlog.compaction.contract import Compaction, Compactor, configure
from turnlog.engine import listing
from turnlog.engine.cache import DEFAULT_BYTES
from turnlog.engine.commit_loop import Engine
from turnlog.engine.handle import Handle
from turnlog.engine.runtime import Runtime
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.format_table import FormatName
from turnlog.storage.contract import Backend


class AsyncStore:
    """A long-lived store of conversations, safe to share between threads and tasks.

    `AsyncStore` runs on asyncio or trio, and does no I/O on the event loop.

    `target` is a file path, a `postgresql://` URL, `":memory:"`, or an open `Backend`, which the store
    will close. `compaction` is the default of its conversations, and `lease` the seconds after which a
    silent worker's turn counts as interrupted. `clock` gives events their times, in seconds since 1970.
    `cache_bytes` bounds the stored bytes of the contexts that are kept in memory.

    >>> import turnlog
    >>> async with turnlog.AsyncStore(":memory:") as store:
    ...     await store.conversation("c-1", owner="ada").append({"role": "user", "content": "Hello"})
    1
    """

    def __init__(
        self,
        target: str | os.PathLike[str] | Backend,
        *,
        compaction: Compaction | Compactor | None = None,
        lease: float = 30.0,
        readonly: bool = False,
        clock: Callable[[], float] | None = None,
        cache_bytes: int = DEFAULT_BYTES,
    ) -> None:
        self._engine = Engine(
            target if isinstance(target, Backend) else _path(target),
            lease=checks.seconds("lease", lease, 0.01),
            readonly=bool(readonly),
            clock=None if clock is None else checks.clock(clock),
            cache_bytes=checks.count("cache_bytes", cache_bytes, 0, most=2**63),
        )
        self._compaction = configure(compaction)
        self._runtime = self._make_runtime()

    def _make_runtime(self) -> Runtime:
        from turnlog.engine.async_runtime import AsyncRuntime

        return AsyncRuntime(self._engine)

    async def __aenter__(self) -> Self:
        try:
            await self._runtime.run(lambda: self._engine.backend)
        except BaseException:
            await self.close()  # a cancellation comes once it is open, and no block is left to close it
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Save what is streaming and let go of every lease. Closing twice is harmless.

        >>> await store.close()
        """
        try:
            await self._runtime.run(self._runtime.close)
        except TurnlogError as error:
            if error.code != "STORE_CLOSED":
                raise

    def conversation(
        self, id: str, *, owner: str | EllipsisType = ..., format: FormatName = "openai-chat"
    ) -> AsyncConversation:
        """A handle, at no I/O. With an `owner` it refuses a conversation that is not theirs.

        >>> chat = store.conversation("c-2", owner="ada", format="anthropic")
        """
        id, scope = checks.name("the conversation's id", id), _scope("owner", owner)
        return AsyncConversation(Handle(self._runtime, id, scope, formats.get(format).name, self._compaction))

    async def conversations(
        self,
        *,
        owner: str | EllipsisType = ...,
        limit: int | None = None,
        after: turnlog.ConversationInfo | str | None = None,
    ) -> list[turnlog.ConversationInfo]:
        """Conversations, newest first. `after` is the last of the page before, its cursor or its id.

        >>> [info.id for info in await store.conversations(owner="ada", limit=20)]
        ['c-1']
        """
        if limit is not None:
            checks.count("limit", limit)
        if isinstance(after, listing.ConversationInfo):
            after = after.cursor
        elif after is not None and not (isinstance(after, str) and after.isprintable()):
            checks.name("after", after)
        return await self._runtime.run(listing.page, self._engine, _scope("owner", owner), limit, after)

    async def erase(
        self,
        *,
        conversation: str | EllipsisType = ...,
        owner: str | EllipsisType = ...,
        older_than: timedelta | datetime | EllipsisType = ...,
    ) -> list[str]:
        """Remove for good the conversations that match all that is given, and give their ids.

        >>> await store.erase(owner="ada")
        ['c-1']
        """
        from turnlog.erasure import erasing

        if conversation is ... and owner is ... and older_than is ...:
            raise InvalidOptions(
                "erase needs `conversation`, `owner` or `older_than`; it never erases everything"
            )
        if isinstance(older_than, timedelta) and older_than >= timedelta():
            with suppress(OverflowError):
                older_than = datetime.fromtimestamp(self._engine.clock(), UTC) - older_than
        if not isinstance(older_than, datetime | EllipsisType):
            raise InvalidOptions(
                f"older_than is {shown(older_than)}, and must be a datetime, or a positive timedelta "
                "of less than 2,000 years"
            )
        scope = _scope("conversation", conversation), _scope("owner", owner)
        before = None if older_than is ... else older_than
        return await self._runtime.run(erasing.erase, self._engine, *scope, before)

    async def search(
        self, text: str, *, owner: str | EllipsisType = ..., limit: int = 20, fresh: bool = True
    ) -> list[turnlog.Hit]:
        """Messages that hold all the words of `text`. With `fresh`, what is new is indexed first.

        >>> [hit.conversation for hit in await store.search("order", owner="ada")]
        ['c-1']
        """
        from turnlog.search import searching

        scope = _scope("owner", owner)
        return await self._runtime.run(searching.search, self._engine, text, scope, None, limit, fresh)

    async def verify(
        self, *conversations: str, owner: str | EllipsisType = ..., head: str | None = None
    ) -> turnlog.Report:
        """Check the logs that are named, or an owner's, or else all, and replay every receipt.

        `head` is a hash that was kept elsewhere: the one named log must still hold it.

        >>> (await store.verify("c-1")).ok
        True
        """
        from turnlog.audit import verifying

        return await self._runtime.run(verifying.verify, self._engine, _selection(conversations, owner), head)

    def export(
        self,
        *conversations: str,
        owner: str | EllipsisType = ...,
        everything: bool = False,
        damaged: Callable[[turnlog.Problem], object] | None = None,
    ) -> AsyncIterator[bytes]:
        """The logs that are named, or an owner's, or `everything`, as JSON Lines that `restore` reads back.

        Damage raises STORE_DAMAGED, unless `damaged` is there to be told of it: then the rest is exported.

        >>> lines = [line async for line in store.export(owner="ada")]
        """
        from turnlog.export import exporting

        checks.optional_function("damaged", damaged, "one problem")
        if everything is not (not conversations and owner is ...):
            raise InvalidOptions(
                "export needs ids or `owner`, or else `everything=True` by itself for the whole store"
            )
        return exporting.export(self._runtime, _selection(conversations, owner), damaged)

    async def restore(self, lines: Iterable[bytes], *, owner: str | EllipsisType = ...) -> turnlog.Restored:
        """Take in an export. Events that are here already are passed over, so it can be run again.

        With an `owner` it stops at a conversation that is not theirs.

        >>> lines = [line async for line in store.export("c-1")]
        >>> async with turnlog.AsyncStore(":memory:") as other:
        ...     restored = await other.restore(lines)
        """
        from turnlog.export import exporting

        return await self._runtime.run(exporting.restore, self._engine, lines, _scope("owner", owner))

    async def reindex(self) -> None:
        """Build the conversation list and the search index again from the logs.

        >>> await store.reindex()
        """
        from turnlog.audit import reindexing

        await self._runtime.run(reindexing.reindex, self._engine)


def _path(target: str | os.PathLike[str]) -> str:
    with suppress(TypeError, UnicodeEncodeError):
        path = os.fspath(target)
        if isinstance(path, str) and os.fsencode(path) and "\0" not in path:
            return path
    raise InvalidOptions(
        "the store's target must be a file path, a postgresql:// URL or ':memory:', or else a Backend"
    )


def _selection(conversations: Iterable[str], owner: str | EllipsisType) -> Selection:
    ids = tuple([checks.name("a conversation's id", id) for id in conversations])
    return Selection(ids, _scope("owner", owner))


def _scope(what: str, value: str | EllipsisType) -> str | None:
    """Leaving it out means all. `None` is refused, so that a missing user id never widens a query."""
    if value is None:
        raise InvalidOptions(f"{what} is None, and must be text; only leaving it out means any {what}")
    return None if value is ... else checks.name(what, value)
