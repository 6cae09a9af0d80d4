"""A store, and what it does across conversations."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from types import EllipsisType
from typing import Self

from msgspec.structs import replace

import turnlog
from turnlog import checks, formats, values
from turnlog.api import selecting
from turnlog.api.conversation import AsyncConversation
from turnlog.api.reports import Reports
from turnlog.api.selecting import Labels, Owner, Time, scope
from turnlog.compaction.contract import Compaction, Compactor, configure
from turnlog.encryption import keys
from turnlog.encryption.unlocking import unlock
from turnlog.engine import listing
from turnlog.engine.cache import DEFAULT_BYTES
from turnlog.engine.commit_loop import Engine
from turnlog.engine.handle import Handle
from turnlog.engine.runtime import Runtime
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.formats.profiles import Profile, ProfileName, checked_profile
from turnlog.log.format_table import FormatName
from turnlog.projections.selection import Selection
from turnlog.storage.contract import Backend


class AsyncStore(Reports):
    """A long-lived store of conversations, safe to share between threads and tasks.

    `AsyncStore` runs on asyncio or trio, and does no I/O on the event loop.

    `target` is a file path, a `postgresql://` URL, `":memory:"`, or an open `Backend`, which the store
    will close. `compaction` is the default of its conversations, and `lease` the seconds after which a
    silent worker's turn counts as interrupted. `clock` gives events their times, in seconds since 1970.
    `cache_bytes` bounds the stored bytes of the contexts that are kept in memory.

    `encryption_key` is 32 random bytes, or their hex or base64. It encrypts the store, with all that it
    already holds. Given a list, the store opens with any of them and moves to the first.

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
        encryption_key: bytes | str | Sequence[bytes | str] | EllipsisType = ...,
    ) -> None:
        self._engine = Engine(
            target if isinstance(target, Backend) else _path(target),
            lease=checks.seconds("lease", lease, 0.01),
            readonly=bool(readonly),
            clock=None if clock is None else checks.clock(clock),
            cache_bytes=checks.count("cache_bytes", cache_bytes, 0, most=2**63),
            unlock=partial(unlock, keys=keys.checked(encryption_key), readonly=bool(readonly)),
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
        self,
        id: str,
        *,
        owner: str | EllipsisType = ...,
        format: FormatName = "openai-chat",
        profile: Profile | ProfileName | None = None,
    ) -> AsyncConversation:
        """A handle, at no I/O. With an `owner` it refuses a conversation that is not theirs.

        `profile` gives the rules of a server that imitates Chat Completions.

        >>> chat = store.conversation("c-2", owner="ada", format="anthropic")
        """
        id, theirs = checks.name("the conversation's id", id), scope("owner", owner)
        return AsyncConversation(
            Handle(
                self._runtime,
                id,
                theirs,
                formats.get(format).name,
                self._compaction,
                checked_profile(profile),
            )
        )

    async def conversations(
        self,
        *,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        limit: int | None = None,
        after: turnlog.ConversationInfo | str | None = None,
    ) -> list[turnlog.ConversationInfo]:
        """Conversations, newest first. `after` is the last of the page before, its cursor or its id.

        They match all of `owner`, `labels`, `since` and `until` that are given. In `labels`, `None` means
        that a conversation does not have the label. A timedelta is so long ago.

        >>> [info.id for info in await store.conversations(owner="ada", limit=20)]
        ['c-1']
        """
        if limit is not None:
            checks.count("limit", limit)
        if isinstance(after, listing.ConversationInfo):
            after = after.cursor
        elif after is not None and not (isinstance(after, str) and after.isprintable()):
            checks.name("after", after)
        return await self._runtime.run(
            listing.page, self._engine, self._select(owner, labels, since, until), limit, after
        )

    async def erase(
        self,
        *,
        conversation: str | EllipsisType = ...,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        older_than: timedelta | datetime | EllipsisType = ...,
    ) -> list[str]:
        """Remove for good the conversations that match all that is given, and give their ids.

        `older_than` is another word for `until`.

        >>> await store.erase(owner="ada")
        ['c-1']
        """
        from turnlog.erasure import erasing

        named = () if conversation is ... else (scope("conversation", conversation) or "",)
        selection = self._select(owner, labels, since, until, named)
        if older_than is not ...:
            before = selecting.moment("older_than", older_than, self._engine.clock)
            selection = replace(selection, until=min(selection.until, before))
        if replace(selection, labels=selection.required_labels).is_everything:
            raise InvalidOptions(
                "erase needs `conversation`, `owner`, `older_than` or a label with a value; "
                "it never erases everything"
            )
        return await self._runtime.run(erasing.erase, self._engine, selection)

    async def vacuum(self) -> int:
        """Give the room that erasures have left back to the disk, and give its bytes.

        It rewrites a SQLite file, and writers wait until it ends. PostgreSQL vacuums by itself.

        >>> freed = await store.vacuum()
        """
        from turnlog.erasure import erasing

        return await self._runtime.run(erasing.vacuum, self._engine)

    async def search(
        self,
        text: str,
        *,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        limit: int = 20,
        fresh: bool = True,
    ) -> list[turnlog.Hit]:
        """Messages that hold all the words of `text`. With `fresh`, what is new is indexed first.

        `since` and `until` bound the time of the message.

        >>> [hit.conversation for hit in await store.search("order", owner="ada")]
        ['c-1']
        """
        from turnlog.search import searching

        selection = self._select(owner, labels, since, until)
        return await self._runtime.run(searching.search, self._engine, text, selection, limit, fresh)

    async def verify(
        self,
        *conversations: str,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        head: str | None = None,
    ) -> turnlog.Report:
        """Check the logs that are named or selected, or else all, and replay every receipt.

        `head` is a hash that was kept elsewhere: the one named log must still hold it.

        >>> (await store.verify("c-1")).ok
        True
        """
        from turnlog.audit import verifying

        selection = self._select(owner, labels, since, until, conversations)
        if head is not None and selection != Selection(selection.ids, selection.owner):
            raise InvalidOptions("a head belongs to one conversation; give no labels, since or until with it")
        return await self._runtime.run(verifying.verify, self._engine, selection, head)

    def export(
        self,
        *conversations: str,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        everything: bool = False,
        damaged: Callable[[turnlog.Problem], object] | None = None,
    ) -> AsyncIterator[bytes]:
        """The logs that are named or selected, or `everything`, as JSON Lines that `restore` reads back.

        Damage raises STORE_DAMAGED, unless `damaged` is there to be told of it: then the rest is exported.

        >>> lines = [line async for line in store.export(owner="ada")]
        """
        from turnlog.export import exporting

        checks.optional_function("damaged", damaged, "one problem")
        selection = self._select(owner, labels, since, until, conversations)
        return exporting.export(self._runtime, _explicit(selection, everything), damaged)

    def export_calls(
        self,
        *conversations: str,
        format: FormatName = "openai-chat",
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        annotations: Mapping[str, object] | EllipsisType = ...,
        everything: bool = False,
    ) -> AsyncIterator[bytes]:
        """A line of JSON for each complete call, with its request and reply in one provider's `format`.

        It takes `export`'s selection, and the period is the call's. `annotations` are values that its reply
        or turn must have, and `None` is the lack of one. A call that held redacted text is left out.

        >>> _ = await chat.annotate(turn.id, rating=1)
        >>> len([line async for line in store.export_calls(owner="ada", annotations={"rating": 1})])
        1
        """
        from turnlog.export import examples
        from turnlog.formats.examples import PROVIDERS

        if format not in PROVIDERS:
            raise TurnlogError("UNKNOWN_FORMAT", f"{shown(format)} is not one of {', '.join(PROVIDERS)}")
        if annotations is not ... and not (isinstance(annotations, Mapping) and annotations):
            raise InvalidOptions(f"annotations is {shown(annotations)}, and must be like {{'rating': 1}}")
        wanted = {} if annotations is ... else values.freeze(annotations, "the annotations")[1]
        selection = _explicit(self._select(owner, labels, since, until, conversations), everything)
        return examples.export(self._runtime, selection, format, wanted)

    async def restore(self, lines: Iterable[bytes], *, owner: str | EllipsisType = ...) -> turnlog.Restored:
        """Take in an export. Events that are here already are passed over, so it can be run again.

        With an `owner` it stops at a conversation that is not theirs.

        >>> lines = [line async for line in store.export("c-1")]
        >>> async with turnlog.AsyncStore(":memory:") as other:
        ...     restored = await other.restore(lines)
        """
        from turnlog.export import exporting

        return await self._runtime.run(exporting.restore, self._engine, lines, scope("owner", owner))

    async def reindex(self) -> None:
        """Build the conversation list, the search index and the catalog again from the logs.

        >>> await store.reindex()
        """
        from turnlog.audit import reindexing

        await self._runtime.run(reindexing.reindex, self._engine)


def _explicit(selection: Selection, everything: bool) -> Selection:
    if everything is not selection.is_everything:
        raise InvalidOptions(
            "export needs ids, `owner`, `labels`, `since` or `until`, "
            "or else `everything=True` by itself for the whole store"
        )
    return selection


def _path(target: str | os.PathLike[str]) -> str:
    with suppress(TypeError, UnicodeEncodeError):
        path = os.fspath(target)
        if isinstance(path, str) and os.fsencode(path) and "\0" not in path:
            return path
    raise InvalidOptions(
        "the store's target must be a file path, a postgresql:// URL or ':memory:', or else a Backend"
    )
