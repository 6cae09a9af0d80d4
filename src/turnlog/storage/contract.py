"""What a back end provides.

Writes are optimistic. A commit names the head that it was decided on and applies only while that is
still the head, so correctness needs no lock beyond the one that a transaction takes on its conversation.
Every method blocks, is safe to call from any thread, and raises nothing but `TurnlogError`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

from turnlog.log.codec import missing_key
from turnlog.log.row_reader import RowReader
from turnlog.log.rows import Commit, Head
from turnlog.storage.catalog import Catalog
from turnlog.storage.index import Index


class Backend(RowReader):
    """What a store needs of a database. Implement it to give `Store` another one."""

    shares_commits: ClassVar[bool]  # it has one writer, so concurrent commits should be handed over together
    index: Index
    catalog: Catalog

    @abstractmethod
    def commit(self, commits: Sequence[Commit]) -> list[int]:
        """Apply each durably, one to a conversation. Gives each one's key, or 0 where its head had moved."""

    @abstractmethod
    def heads(
        self,
        *,
        owner: str | None = None,
        family: str | None = None,
        ids: Sequence[str] | None = None,
        before: tuple[int, str] | None = None,
        limit: int | None = None,
    ) -> list[tuple[Head, bytes | None]]:
        """Heads with the body of their `details` event, by falling (updated, id), from below `before`."""

    @abstractmethod
    def delete(self, head: Head) -> bool:
        """Remove a conversation whole, unless its head has moved."""

    @abstractmethod
    def next_log(self, after: int) -> tuple[Head, int] | None:
        """The next log by key, and the last position that has a row, as they are at one moment.

        Events whose conversation's row is gone count too, under `Head("", key)`.
        """

    def logs(self) -> Iterator[tuple[Head, int]]:
        """Each log as `next_log` gives it, read when its turn comes."""
        after = 0
        while (found := self.next_log(after)) and found[0].key > after:  # a damaged index can lead backwards
            after = found[0].key
            yield found

    def log(self, head: Head) -> tuple[Head, int] | None:
        """The log with this head's key, as `next_log` gives it, if it is still there."""
        found = self.next_log(head.key - 1)
        return found if found and found[0].key == head.key else None

    def integrity_errors(self) -> list[str]:
        """What the database finds wrong with its own pages and indexes, where it has a way to look."""
        return []

    @abstractmethod
    def repair_head(self, head: Head, lookups: Mapping[int, str | None]) -> bool:
        """Make this the row of `head.key`, at a new revision, and set these lookups.

        Refused unless the log ends at `head.position` and no other row has the id.
        """

    @abstractmethod
    def purge_erased(self) -> None:
        """Overwrite what erasure has left behind, as far as the database allows."""

    def vacuum(self) -> int:
        """Free the room that erasures have left, unless the database does so itself. Gives the bytes."""
        return 0

    def revisions(self, ids: Sequence[str]) -> Mapping[str, tuple[int, int]]:
        """The key and the revision of each of these conversations that exists."""
        return {head.id: (head.key, head.revision) for head in map(self.head, ids) if head}

    def may_have_changed(self) -> bool:
        """False only if nobody has committed anything since the last call. One thread calls it."""
        return True

    @abstractmethod
    def data_key(self) -> bytes | None:
        """What an encrypted store keeps of its key."""

    def check_key(self) -> None:
        """Refuse to go on without a key in a store that has been encrypted since it was opened.

        The terms of the search index and the catalog are then keyed, so plain ones would match nothing.
        """
        if not self.codec.has_key and self.data_key() is not None:
            raise missing_key()

    @abstractmethod
    def swap_data_key(self, old: bytes | None, new: bytes) -> None:
        """Set it, if it is still `old`. From then on, bodies and live rows must begin with `ENCRYPTED`."""

    @abstractmethod
    def replace_bodies(self, commit: Commit) -> bool:
        """Give stored events these rows' salts, bodies and files, unless the head is not `commit.head`."""

    def watch(self, id: str, wake: Callable[[], object]) -> Callable[[], None] | None:
        """Have `wake` called soon after each commit to a conversation, until the returned function is called.

        `None` where the back end cannot tell. A wake-up can be lost, so a watcher still polls, less often.
        """
        return None

    @abstractmethod
    def close(self) -> None: ...
