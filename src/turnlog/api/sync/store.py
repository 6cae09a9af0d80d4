"""`Store` is generated: edit `AsyncStore`, and run scripts/blocking.py."""

from __future__ import annotations

import os
from collections.abc import (
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Literal, Self

import turnlog
from turnlog.api.blocking import BlockingStore, iterate
from turnlog.api.selecting import Labels, Owner, Time
from turnlog.api.sync.conversation import Conversation
from turnlog.compaction.contract import Compaction, Compactor
from turnlog.engine.cache import DEFAULT_BYTES
from turnlog.engine.runtime import drive
from turnlog.formats.profiles import Profile, ProfileName
from turnlog.log.format_table import FormatName
from turnlog.storage.contract import Backend


class Store:
    """A long-lived store of conversations, safe to share between threads and tasks.

    `target` is a file path, a `postgresql://` URL, `":memory:"`, or an open `Backend`, which the store
    will close. `compaction` is the default of its conversations, and `lease` the seconds after which a
    silent worker's turn counts as interrupted. `clock` gives events their times, in seconds since 1970.
    `cache_bytes` bounds the stored bytes of the contexts that are kept in memory.

    `encryption_key` is 32 random bytes, or their hex or base64. It encrypts the store, with all that it
    already holds. Given a list, the store opens with any of them and moves to the first.

    >>> import turnlog
    >>> with turnlog.Store(":memory:") as store:
    ...     store.conversation("c-1", owner="ada").append({"role": "user", "content": "Hello"})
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
        self._inner = BlockingStore(
            target,
            compaction=compaction,
            lease=lease,
            readonly=readonly,
            clock=clock,
            cache_bytes=cache_bytes,
            encryption_key=encryption_key,
        ).opened()

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def __exit__(self, *exception: object) -> None:
        drive(self._inner.__aexit__(*exception))

    def close(self) -> None:
        """Save what is streaming and let go of every lease. Closing twice is harmless.

        >>> store.close()
        """
        drive(self._inner.close())

    def conversation(
        self,
        id: str,
        *,
        owner: str | EllipsisType = ...,
        format: FormatName = "openai-chat",
        profile: Profile | ProfileName | None = None,
    ) -> Conversation:
        """A handle, at no I/O. With an `owner` it refuses a conversation that is not theirs.

        `profile` gives the rules of a server that imitates Chat Completions.

        >>> chat = store.conversation("c-2", owner="ada", format="anthropic")
        """
        return Conversation(self._inner.conversation(id, owner=owner, format=format, profile=profile))

    def conversations(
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

        >>> [info.id for info in store.conversations(owner="ada", limit=20)]
        ['c-1']
        """
        return drive(
            self._inner.conversations(
                owner=owner, labels=labels, since=since, until=until, limit=limit, after=after
            )
        )

    def erase(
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

        >>> store.erase(owner="ada")
        ['c-1']
        """
        return drive(
            self._inner.erase(
                conversation=conversation,
                owner=owner,
                labels=labels,
                since=since,
                until=until,
                older_than=older_than,
            )
        )

    def vacuum(self) -> int:
        """Give the room that erasures have left back to the disk, and give its bytes.

        It rewrites a SQLite file, and writers wait until it ends. PostgreSQL vacuums by itself.

        >>> freed = store.vacuum()
        """
        return drive(self._inner.vacuum())

    def search(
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

        >>> [hit.conversation for hit in store.search("order", owner="ada")]
        ['c-1']
        """
        return drive(
            self._inner.search(
                text, owner=owner, labels=labels, since=since, until=until, limit=limit, fresh=fresh
            )
        )

    def verify(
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

        >>> (store.verify("c-1")).ok
        True
        """
        return drive(
            self._inner.verify(
                *conversations, owner=owner, labels=labels, since=since, until=until, head=head
            )
        )

    def export(
        self,
        *conversations: str,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
        everything: bool = False,
        damaged: Callable[[turnlog.Problem], object] | None = None,
    ) -> Iterator[bytes]:
        """The logs that are named or selected, or `everything`, as JSON Lines that `restore` reads back.

        Damage raises STORE_DAMAGED, unless `damaged` is there to be told of it: then the rest is exported.

        >>> lines = [line for line in store.export(owner="ada")]
        """
        return iterate(
            self._inner.export(
                *conversations,
                owner=owner,
                labels=labels,
                since=since,
                until=until,
                everything=everything,
                damaged=damaged,
            )
        )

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
    ) -> Iterator[bytes]:
        """A line of JSON for each complete call, with its request and reply in one provider's `format`.

        It takes `export`'s selection, and the period is the call's. `annotations` are values that its reply
        or turn must have, and `None` is the lack of one. A call that held redacted text is left out.

        >>> _ = chat.annotate(turn.id, rating=1)
        >>> len([line for line in store.export_calls(owner="ada", annotations={"rating": 1})])
        1
        """
        return iterate(
            self._inner.export_calls(
                *conversations,
                format=format,
                owner=owner,
                labels=labels,
                since=since,
                until=until,
                annotations=annotations,
                everything=everything,
            )
        )

    def restore(self, lines: Iterable[bytes], *, owner: str | EllipsisType = ...) -> turnlog.Restored:
        """Take in an export. Events that are here already are passed over, so it can be run again.

        With an `owner` it stops at a conversation that is not theirs.

        >>> lines = [line for line in store.export("c-1")]
        >>> with turnlog.Store(":memory:") as other:
        ...     restored = other.restore(lines)
        """
        return drive(self._inner.restore(lines, owner=owner))

    def reindex(self) -> None:
        """Build the conversation list, the search index and the catalog again from the logs.

        >>> store.reindex()
        """
        drive(self._inner.reindex())

    def calls(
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

        >>> [call.conversation for call in store.calls(owner="ada", limit=1)]
        ['c-1']
        """
        return drive(
            self._inner.calls(
                owner=owner, labels=labels, since=since, until=until, limit=limit, after=after, prices=prices
            )
        )

    def failures(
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

        >>> store.failures(kind="tool", limit=20)
        []
        """
        return drive(
            self._inner.failures(
                owner=owner, labels=labels, since=since, until=until, kind=kind, limit=limit, after=after
            )
        )

    def usage(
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

        >>> [row.group for row in store.usage(by=["owner", "label:tenant"])]
        [{'owner': 'ada', 'label:tenant': None}]
        """
        return drive(
            self._inner.usage(by, owner=owner, labels=labels, since=since, until=until, prices=prices)
        )

    def stats(
        self,
        *conversations: str,
        owner: Owner = ...,
        labels: Labels = ...,
        since: Time = ...,
        until: Time = ...,
    ) -> turnlog.Stats:
        """The sum of `chat.stats()` over the conversations that are named or selected, or else all.

        >>> (store.stats(owner="bob")).events
        0
        """
        return drive(self._inner.stats(*conversations, owner=owner, labels=labels, since=since, until=until))

    def changes(
        self, cursor: str | None = None, *, timeout: float | None = None
    ) -> Generator[turnlog.Change, None, None]:
        """Each conversation that has changed past a cursor, until `timeout` seconds go by with nothing new.

        None is skipped, and one may come twice. Redactions and erasures are changes too.

        >>> [change.conversation for change in store.changes(timeout=0)]
        ['c-1']
        """
        return iterate(self._inner.changes(cursor, timeout=timeout))
