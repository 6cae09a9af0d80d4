"""The conversation API. `blocking.Conversation` runs these same methods without an event loop."""

from collections.abc import AsyncGenerator, Callable, Iterable
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog import checks, forks, values
from turnlog.api.call import AsyncCall
from turnlog.api.turn import AsyncTurn
from turnlog.commands import (
    appending,
    excluding,
    hosted_calls,
    pinning,
    popping,
    rewinding,
    updating,
)
from turnlog.commands.batch import Batch
from turnlog.commands.recording import Edit
from turnlog.commands.turns import resuming, starting
from turnlog.compaction.contract import Compaction, Compactor, configure
from turnlog.engine import cancelling, compacting, listing, reading
from turnlog.engine.handle import Handle
from turnlog.engine.work import Parent
from turnlog.erasure import redacting
from turnlog.errors import InvalidOptions, shown
from turnlog.log.messages import Message
from turnlog.log.rows import key_label
from turnlog.projections import history, receipts
from turnlog.projections.context import Context
from turnlog.projections.reader import Log
from turnlog.projections.records import Event
from turnlog.projections.views import Transcript
from turnlog.values import Json

if TYPE_CHECKING:  # what a chat server may never use is imported on first use
    from turnlog.audit import auditing
    from turnlog.engine import following
    from turnlog.ingest import ingesting
    from turnlog.rebuild import rebuilding
    from turnlog.search import searching

T = TypeVar("T")


class AsyncConversation:
    """A cheap handle on one conversation, which comes into being with its first write."""

    def __init__(self, handle: Handle) -> None:
        self._chat = handle
        self.id = handle.id
        self.owner = handle.owner
        self.format = handle.format

    # Writing

    async def append(
        self,
        messages: object,
        *,
        format: str | None = None,
        key: str | None = None,
        expected: int | None = None,
    ) -> int:
        """Store finished messages in one commit, and give the new position.

        A repeated `key` gives the first result and stores nothing. With `expected`, the append is refused
        unless that is the current position.
        """
        parsed = appending.parse_all(messages, format or self.format)
        if key is not None:
            key = checks.name("key", key)
        if expected is not None:
            checks.count("expected", expected, 0)
        return await self._chat.write(lambda batch: appending.append(batch, parsed, key, expected))

    async def enqueue(self, message: object, *, format: str | None = None, key: str | None = None) -> int:
        """Send text or messages while a turn runs. They show as queued, and join its next call's context.

        With no open turn there is nothing to wait for, and they are appended. Gives the new position.
        """
        parsed = appending.parse_input([None] if message is None else message, format or self.format)
        key = checks.optional_name("key", key)
        return await self._chat.write(lambda batch: appending.append(batch, parsed, key, None, enqueue=True))

    def call(
        self,
        /,
        format: str | None = None,
        *,
        purpose: str = "side",
        edit: Edit | None = None,
        request: Json | None = None,
        framework: str | None = None,
        **fields: Any,
    ) -> AsyncCall:
        """A side call, such as one that writes a title. It has a receipt, needs no turn and disturbs none."""
        if checks.name("purpose", purpose) in ("reply", "summary"):
            raise InvalidOptions(f"purpose is {purpose!r}, which marks turnlog's own calls; choose another")
        owner, job = Parent.outside_turns(self._chat), None if purpose == "side" else str(purpose)
        return AsyncCall(owner, None, format or self.format, fields, edit, request, framework, job)

    def turn(
        self,
        input: object = None,
        *,
        key: str | None = None,
        replace: str | None = None,
        timeout: float = 30.0,
    ) -> AsyncTurn:
        """A turn that begins with `input`: text or messages. It waits up to `timeout` for a running one.

        With `replace`, it takes the place of that turn and all after it: an edit, or with no input a
        regeneration.
        """
        inputs = appending.parse_input(input, self.format)
        key, replace = checks.optional_name("key", key), checks.optional_name("replace", replace)
        opening = starting(inputs, key, replace)
        return AsyncTurn(self._chat, opening, checks.seconds("timeout", timeout))

    def resume(self, turn_id: str) -> AsyncTurn:
        """A paused turn, to go on with. Of several workers that enter it, one wins."""
        return AsyncTurn(self._chat, resuming(turn_id), 0)

    async def cancel(self, turn_id: str) -> bool:
        """Stop a turn or a compaction from any process, keeping its partial text. `False` if it had ended."""
        return await self._chat.runtime.run(cancelling.cancel, self._chat, turn_id)

    def set_compaction(self, config: Compaction | Compactor | None) -> None:
        """Replace this handle's configuration. `None` turns compaction off."""
        self._chat.compaction = configure(config)

    async def compact(self) -> bool:
        """Compact now, whatever the policy says. `False` with no configuration, or nothing to work on."""
        return await compacting.manual(self._chat)

    async def compact_if_due(self) -> bool:
        """Compact if the policy says so, where no turn will. A failure is recorded, and gives `False`."""
        return await compacting.compact_if_due(self._chat)

    async def record(self, request: Json, *, format: str | None = None, framework: str | None = None) -> str:
        """Store the receipt of a request whose reply will be appended, and give the call's id.

        The call is `complete` at once: that says that the request was handed over, not how it fared.
        """
        framework = checks.optional_name("framework", framework)
        return await self._change(lambda b: hosted_calls.record(b, request, format or self.format, framework))

    async def pop(self) -> Message | None:
        """Take the last message off the context and give it, in one event. The log still has it."""
        return await self._change(popping.pop)

    async def rewind(self, to: int | str) -> int:
        """Go back to a position, or to just before the turn or message with this id."""
        return await self._change(lambda batch: rewinding.rewind(batch, to))

    async def exclude(self, message_id: str, *, part: int | None = None) -> int:
        """Keep a message, or one of its parts, out of the context for good. The transcript still has it."""
        return await self._change(lambda batch: excluding.exclude(batch, message_id, part))

    async def pin(self, message_id: str, *, pinned: bool = True) -> int:
        """Keep a message and its tool exchange out of every later compaction."""
        return await self._change(lambda batch: pinning.pin(batch, message_id, bool(pinned)))

    async def update(self, *, title: str | EllipsisType | None = ..., data: object = ...) -> int:
        """Set the title, the app's own data (any JSON value or pydantic model), or both."""
        if not isinstance(title, str | EllipsisType | None):
            raise InvalidOptions(f"title is {shown(title)}, and must be text or None")
        given = {name: value for name, value in (("title", title), ("data", data)) if value is not ...}
        changes = values.freeze(given, "the update")[1]
        return await self._chat.write(lambda batch: updating.update(batch, changes))

    async def fork(self, new_id: str, at: int | None = None) -> "AsyncConversation":
        """Copy the conversation, up to position `at`, into a new one of the same owner."""
        chat, new_id = self._chat, checks.name("the new id", new_id)
        await chat.runtime.run(forks.fork, chat, new_id, at)
        return AsyncConversation(Handle(chat.runtime, new_id, chat.owner, chat.format, chat.compaction))

    async def redact(self, message_id: str, *more: str) -> list[redacting.Erased]:
        """Erase for good what any id names, with all that was made from it, here and in forks."""
        return await self._chat.runtime.run(redacting.redact, self._chat, (message_id, *more))

    async def ingest(self, entries: "Iterable[ingesting.Entry]") -> "ingesting.Ingested":
        """Store a conversation that happened elsewhere, with its times, branches and compactions.

        Entries that an earlier call has stored are passed over.
        """
        from turnlog.ingest import ingesting

        return await self._chat.runtime.run(ingesting.ingest, self._chat, entries)

    # Reading

    async def position(self) -> int:
        """The last event's number; 0 when there is none."""
        return await self._read(lambda log: log.head.position)

    async def key_position(self, key: str) -> int:
        """Where a key was used, on any branch and even if that was redacted; 0 if it was not."""
        label = key_label(checks.name("key", key))
        return await self._read(
            lambda log: log.head.key and log.backend.labelled(log.head, label, log.head.position)
        )

    async def info(self) -> listing.ConversationInfo:
        """Title, data, times and head hash. Raises NOT_FOUND before the first write."""
        return await self._read(listing.info)

    async def context(self, at: int | None = None) -> Context:
        """What the model gets, now or at an earlier position."""
        return Context(await self._chat.runtime.run(self._chat.state, at), self.format)

    async def history(self, at: int | None = None) -> list[Message]:
        """The live branch's original messages, as if it had never been compacted."""
        return await self._read(lambda log: history.history(log, log.check(at)))

    async def transcript(
        self, at: int | None = None, *, limit: int | None = None, before: int | str | None = None
    ) -> Transcript:
        """What the person sees: the last `limit` turns before the turn, or the position, `before`."""
        if limit is not None:
            checks.count("limit", limit)
        if before is not None and not isinstance(before, str):
            checks.count("before", before, 0)
        return await self._chat.runtime.run(reading.transcript, self._chat, at, limit, before)

    async def events(self, after: int = 0) -> list[Event]:
        """The log past a position, abandoned branches included."""
        checks.count("after", after, 0)
        return await self._read(lambda log: [Event.of(record) for record in log.records(after)])

    async def calls(self) -> list[receipts.CallInfo]:
        """Every model request, oldest first."""
        return await self._read(lambda log: receipts.calls_in(log.records()))

    async def replay(self, call_id: str) -> Json:
        """Exactly what a call sent, from stored bytes."""
        return await self._read(lambda log: reading.replay(log, call_id))

    def follow(
        self, cursor: str | int = 0, *, timeout: float | None = None
    ) -> "AsyncGenerator[following.Update, None]":
        """All that happens past a cursor, as it happens, until `timeout` seconds go by with nothing new."""
        from turnlog.engine import following

        return following.follow(self._chat, cursor, timeout)

    async def search(self, text: str, *, limit: int = 20, fresh: bool = True) -> "list[searching.Hit]":
        """Messages of this conversation that hold all the words of `text`, compacted ones included."""
        from turnlog.search import searching

        chat = self._chat
        return await chat.runtime.run(searching.search, chat.engine, text, self.owner, self.id, limit, fresh)

    # Auditing

    async def explain(self, call_id: str) -> "auditing.Explanation":
        """For each message of the history, what a call got of it, and which event decided that."""
        from turnlog.audit import auditing

        return await self._read(lambda log: auditing.explain(log, call_id))

    async def diff(self, first: str | int, second: str | int) -> "auditing.Diff":
        """Where two calls or positions stop sharing a prefix, and which event caused that."""
        from turnlog.audit import auditing

        return await self._read(lambda log: auditing.diff(log, first, second))

    async def stats(self) -> "auditing.Stats":
        """Counts of the conversation's turns, messages, calls, compactions and tokens."""
        from turnlog.audit import auditing

        return await self._read(auditing.stats)

    async def rebuild(
        self,
        config: Compaction | Compactor | None,
        *,
        into: str | None = None,
        each: "Callable[[rebuilding.RebuiltCall], object] | None" = None,
    ) -> "rebuilding.Rebuild":
        """Play the history again under another configuration, and change nothing here.

        `each` is given every call as it is rebuilt, in place of keeping them all. `into` stores the result
        as a new conversation.
        """
        from turnlog.rebuild import rebuilding

        checks.optional_function("each", each, "one rebuilt call")
        into = checks.optional_name("into", into)
        return await rebuilding.rebuild(self._chat, configure(config), into, each)

    async def _read(self, read: Callable[[Log], T]) -> T:
        return await self._chat.runtime.run(lambda: read(self._chat.log()))

    async def _change(self, decide: Callable[[Batch], T]) -> T:
        return await self._chat.runtime.run(self._chat.write_unbatched, decide)

    def __repr__(self) -> str:
        return f"<conversation {self.id!r}>"
