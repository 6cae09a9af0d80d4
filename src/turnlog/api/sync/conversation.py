"""`Conversation` is generated: edit `AsyncConversation`, and run scripts/blocking.py."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Any, Literal, overload

import turnlog
from turnlog.api.blocking import enter, iterate
from turnlog.api.conversation import AsyncConversation
from turnlog.api.sync.call import Call
from turnlog.api.sync.turn import Turn
from turnlog.commands.mirroring import Mirrored
from turnlog.commands.recording import Edit
from turnlog.compaction.contract import Compaction, Compactor
from turnlog.engine.runtime import drive
from turnlog.formats.profiles import Profile, ProfileName
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Message, MessageLike, Messages
from turnlog.projections.context import Context
from turnlog.projections.records import Event
from turnlog.projections.views import Transcript
from turnlog.values import Json


class Conversation:
    """A cheap handle on one conversation, which comes into being with its first write.

    The examples of its methods begin from this `store`, `chat`, `turn` and `call`:

    >>> import turnlog
    >>> store = turnlog.Store(":memory:")
    >>> chat = store.conversation("c-1", owner="ada")
    >>> with chat.turn("Where is my order?") as turn, turn.call(model="any") as call:
    ...     call.complete("On its way.")
    """

    def __init__(self, inner: AsyncConversation) -> None:
        """Only a store and its handles make these."""
        self._inner = inner

    def fork(self, new_id: str, at: int | None = None, *, owner: str | EllipsisType = ...) -> Conversation:
        """Copy the conversation, up to position `at`, into a new one of the same owner.

        Another `owner` gets only the title and the live branch's messages, less what was redacted, excluded
        or replaced. That copy is theirs alone: no later redaction or erasure here reaches it.

        >>> copy = chat.fork("c-2")
        >>> copy.history() == chat.history()
        True
        """
        return Conversation(drive(self._inner.fork(new_id, at, owner=owner)))

    def __repr__(self) -> str:
        return self._inner.__repr__()

    def append(
        self,
        messages: Messages,
        *,
        format: FormatName | None = None,
        key: str | None = None,
        expected: int | None = None,
    ) -> int:
        """Store finished messages in one commit, and give the new position.

        A repeated `key` gives the first result and stores nothing. With `expected`, the append is refused
        unless that is the current position.

        >>> chat.append({"role": "user", "content": "Thanks!"}, key="request-7")
        8
        """
        return drive(self._inner.append(messages, format=format, key=key, expected=expected))

    def enqueue(
        self, message: str | Messages, *, format: FormatName | None = None, key: str | None = None
    ) -> int:
        """Send text or messages while a turn runs. They show as queued, and join its next call's context.

        With no open turn there is nothing to wait for, and they are appended. Gives the new position.

        >>> with chat.turn("Book a table.") as turn:
        ...     position = chat.enqueue("For four, please.")
        ...     [message.text for message in turn.queued]
        ['For four, please.']
        """
        return drive(self._inner.enqueue(message, format=format, key=key))

    def turn(
        self,
        input: str | Messages | None = None,
        *,
        key: str | None = None,
        replace: str | None = None,
        timeout: float = 30.0,
        enqueue: bool = False,
    ) -> Turn:
        """A turn that begins with `input`: text or messages. It waits up to `timeout` for a running one.

        With `replace`, it takes the place of that turn and all after it: an edit, or with no input a
        regeneration. With `enqueue`, it does not wait: a running turn gets `input` in its queue, and
        entering the block raises `Enqueued`.

        >>> with chat.turn("When will it come?") as turn, turn.call(model="any") as call:
        ...     call.complete("Tomorrow.")
        """
        return Turn(self._inner.turn(input, key=key, replace=replace, timeout=timeout, enqueue=enqueue))

    def resume(self, turn_id: str, *, timeout: float = 0.0) -> Turn:
        """A paused turn, to go on with. Of several workers that enter it, one wins.

        The others wait up to `timeout` for it to pause again.

        >>> with chat.turn("Refund it.") as turn:
        ...     turn.pause()
        >>> with chat.resume(turn.id) as turn, turn.call(model="any") as call:
        ...     call.complete("Refunded.")
        """
        return Turn(self._inner.resume(turn_id, timeout=timeout))

    def cancel(self, turn_id: str) -> bool:
        """Stop a turn or a compaction from any process, keeping its partial text. `False` if it had ended.

        >>> with chat.turn("Tell me a story.") as turn:
        ...     chat.cancel(turn.id)
        True
        """
        return drive(self._inner.cancel(turn_id))

    def call(
        self,
        /,
        format: FormatName | None = None,
        *,
        purpose: str = "side",
        edit: Edit | None = None,
        request: Json | bytes | None = None,
        framework: str | None = None,
        profile: Profile | ProfileName | None = None,
        extra: Messages = (),
        **fields: Any,
    ) -> Call:
        """A side call, such as one that writes a title. It has a receipt, needs no turn and disturbs none.

        >>> with chat.call(purpose="title", model="small") as call:
        ...     call.complete("An order")
        >>> call.text
        'An order'
        """
        return Call(
            self._inner.call(
                format,
                purpose=purpose,
                edit=edit,
                request=request,
                framework=framework,
                profile=profile,
                extra=extra,
                **fields,
            )
        )

    def send(self, client: object, /, format: FormatName | None = None, **fields: Any) -> Call:
        """A side call through your own SDK client. It takes what `call` takes, and is like `turn.send`.

        >>> (chat.send(client, purpose="title", model="small")).text
        'Shipped.'
        """
        return Call(drive(self._inner.send(client, format, **fields)))

    def record(self, request: Json, *, format: FormatName | None = None, framework: str | None = None) -> str:
        """Store the receipt of a request whose reply will be appended, and give the call's id.

        The call is `complete` at once: that says that the request was handed over, not how it fared.

        >>> call_id = chat.record({"model": "any", "messages": [{"role": "user", "content": "Hi"}]})
        >>> (chat.replay(call_id))["model"]
        'any'
        """
        return drive(self._inner.record(request, format=format, framework=framework))

    def ingest(self, entries: Iterable[turnlog.Entry]) -> turnlog.Ingested:
        """Store a conversation that happened elsewhere, with its times, branches and compactions.

        Entries that an earlier call has stored are passed over.

        >>> entry = turnlog.ImportedMessage("m-1", turnlog.Message.user("Hello"))
        >>> ingested = store.conversation("c-2").ingest([entry])
        """
        return drive(self._inner.ingest(entries))

    def mirror(self, messages: Iterable[MessageLike], *, format: FormatName | None = None) -> Mirrored:
        """Bring the conversation in step with the whole list that a program or framework now holds.

        New messages are appended. What it rewrote, trimmed or summarised becomes one change of context.

        >>> question = {"role": "user", "content": "Where is my order?"}
        >>> (chat.mirror([question, {"role": "assistant", "content": "[withheld]"}])).changed
        True
        >>> (chat.transcript()).turns[0].parts[-1].text
        '[withheld]'
        """
        return drive(self._inner.mirror(messages, format=format))

    def mirror_turn(
        self, messages: Iterable[MessageLike], *, format: FormatName | None = None, timeout: float = 30.0
    ) -> Turn:
        """A turn that begins with a `mirror`. Its request is the user's new messages at the end of the list.

        If the list has gone back to an earlier request, or has edited one, it replaces that turn.

        >>> held = [*chat.history(), turnlog.Message.user("When will it come?")]
        >>> with chat.mirror_turn(held) as turn, turn.call(model="any") as call:
        ...     call.complete("Tomorrow.")
        """
        return Turn(self._inner.mirror_turn(messages, format=format, timeout=timeout))

    def recording(self) -> AbstractContextManager[None]:
        """A block in which each model request of a `recorded` client becomes a call of this conversation.

        >>> with chat.recording():
        ...     pass  # the program's own loop
        """
        return enter(self._inner.recording())

    def pop(self) -> Message | None:
        """Take the last message off the context and give it, in one event. The log still has it.

        >>> (chat.pop()).text
        'On its way.'
        """
        return drive(self._inner.pop())

    def rewind(self, to: int | str) -> int:
        """Go back to a position, or to just before the turn or message with this id.

        >>> position = chat.rewind(turn.id)
        >>> chat.history()
        []
        """
        return drive(self._inner.rewind(to))

    def exclude(self, message_id: str, *, part: int | None = None) -> int:
        """Keep a message, or one of its parts, out of the context for good. The transcript still has it.

        >>> position = chat.exclude((chat.history())[-1].id)
        >>> [message.text for message in (chat.context()).messages]
        ['Where is my order?']
        """
        return drive(self._inner.exclude(message_id, part=part))

    def pin(self, message_id: str, *, pinned: bool = True) -> int:
        """Keep a message and its tool exchange out of every later compaction.

        >>> position = chat.pin((chat.history())[0].id)
        """
        return drive(self._inner.pin(message_id, pinned=pinned))

    def annotate(self, id: str, /, **annotations: object) -> int:
        """Put feedback or the app's data on a message or a turn. No model is sent it.

        Each is any JSON value. They merge with those that are there, and `None` removes one.

        >>> position = chat.annotate(turn.id, rating=1, comment="Quick!")
        >>> (chat.transcript()).turns[0].annotations
        {'rating': 1, 'comment': 'Quick!'}
        """
        return drive(self._inner.annotate(id, **annotations))

    def update(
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

        >>> position = chat.update(title="An order", data={"seen": True}, labels={"tenant": "acme"})
        """
        return drive(self._inner.update(title=title, data=data, labels=labels, expected=expected))

    def redact(self, message_id: str, *more: str) -> list[turnlog.Erased]:
        """Erase for good what any id names, with all that was made from it, here and in forks.

        >>> erased = chat.redact((chat.history())[0].id)
        >>> chat.search("order")
        []
        """
        return drive(self._inner.redact(message_id, *more))

    def set_compaction(self, config: Compaction | Compactor | None) -> None:
        """Replace this handle's configuration. `None` turns compaction off.

        >>> chat.set_compaction(turnlog.LayeredCompactor(max_tokens=100_000))
        """
        self._inner.set_compaction(config)

    def compact(self) -> bool:
        """Compact now, whatever the policy says. `False` with no configuration, or nothing to work on.

        >>> summary = turnlog.Compacted([turnlog.Message.user("An order is on its way.")])
        >>> chat.set_compaction(turnlog.Compaction(lambda state, ctx: summary))
        >>> chat.compact()
        True
        """
        return drive(self._inner.compact())

    def compact_if_due(self) -> bool:
        """Compact if the policy says so, where no turn will. A failure is recorded, and gives `False`.

        >>> chat.set_compaction(turnlog.LayeredCompactor(max_tokens=100_000))
        >>> chat.compact_if_due()
        False
        """
        return drive(self._inner.compact_if_due())

    def position(self) -> int:
        """The last event's number; 0 when there is none.

        >>> chat.position()
        7
        """
        return drive(self._inner.position())

    def key_position(self, key: str) -> int:
        """Where a key was used, on any branch and even if that was redacted; 0 if it was not.

        >>> chat.key_position("request-7")
        0
        """
        return drive(self._inner.key_position(key))

    def info(self) -> turnlog.ConversationInfo:
        """Title, data, times and head hash. Raises NOT_FOUND before the first write.

        >>> (chat.info()).id
        'c-1'
        """
        return drive(self._inner.info())

    def children(self) -> list[turnlog.ConversationInfo]:
        """The conversations of its sub-agents, oldest first. The store's lists leave them out.

        >>> chat.children()
        []
        """
        return drive(self._inner.children())

    def context(self, at: int | None = None) -> Context:
        """What the model gets, now or at an earlier position.

        >>> (chat.context()).render("openai-chat")["messages"][0]
        {'role': 'user', 'content': 'Where is my order?'}
        """
        return drive(self._inner.context(at))

    def history(self, at: int | None = None) -> list[Message]:
        """The live branch's original messages, as if it had never been compacted.

        >>> [message.text for message in chat.history()]
        ['Where is my order?', 'On its way.']
        """
        return drive(self._inner.history(at))

    def transcript(
        self, at: int | None = None, *, limit: int | None = None, before: int | str | None = None
    ) -> Transcript:
        """What the person sees: the last `limit` turns before the turn, or the position, `before`.

        >>> [part.text for part in (chat.transcript(limit=20)).turns[-1].parts]
        ['Where is my order?', 'On its way.']
        """
        return drive(self._inner.transcript(at, limit=limit, before=before))

    def file(self, part_id: str) -> turnlog.File:
        """The bytes of a transcript's `file` part. It loads that one file.

        >>> image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}}
        >>> _ = chat.append({"role": "user", "content": [image]})
        >>> (chat.file((chat.transcript()).turns[-1].parts[0].id)).data
        b'GIF89a'
        """
        return drive(self._inner.file(part_id))

    def events(self, after: int = 0) -> list[Event]:
        """The log past a position, abandoned branches included.

        >>> [(event.kind, event.status) for event in chat.events(after=5)]
        [('call', 'complete'), ('turn', 'complete')]
        """
        return drive(self._inner.events(after))

    def follow(
        self, cursor: str | int = 0, *, timeout: float | None = None
    ) -> Generator[turnlog.Update, None, None]:
        """All that happens past a cursor, as it happens, until `timeout` seconds go by with nothing new.

        >>> cursor = (chat.transcript()).cursor
        >>> for update in chat.follow(cursor, timeout=0.01):
        ...     print(update.kind, update.text)
        """
        return iterate(self._inner.follow(cursor, timeout=timeout))

    def search(self, text: str, *, limit: int = 20, fresh: bool = True) -> list[turnlog.Hit]:
        """Messages of this conversation that hold all the words of `text`, compacted ones included.

        >>> len(chat.search("order"))
        1
        """
        return drive(self._inner.search(text, limit=limit, fresh=fresh))

    def calls(self) -> list[turnlog.CallInfo]:
        """Every model request, oldest first.

        >>> [info.status for info in chat.calls()]
        ['complete']
        """
        return drive(self._inner.calls())

    @overload
    def replay(self, call_id: str, *, raw: Literal[False] = False) -> Json: ...

    @overload
    def replay(self, call_id: str, *, raw: Literal[True]) -> bytes: ...

    @overload
    def replay(self, call_id: str, *, raw: bool) -> Json | bytes: ...

    def replay(self, call_id: str, *, raw: bool = False) -> Json | bytes:
        """Exactly what a call sent, from stored bytes. With `raw`, it is those bytes.

        >>> chat.replay(call.id) == call.request
        True
        >>> chat.replay(call.id, raw=True) == call.body
        True
        """
        return drive(self._inner.replay(call_id, raw=raw))

    def explain(self, call_id: str) -> turnlog.Explanation:
        """For each message of the history, what a call got of it, and which event decided that.

        >>> [message.fate for message in (chat.explain(call.id)).messages]
        ['kept']
        """
        return drive(self._inner.explain(call_id))

    def diff(self, first: str | int, second: str | int) -> turnlog.Diff:
        """Where two calls or positions stop sharing a prefix, and which event caused that.

        >>> difference = chat.diff(call.id, chat.position())
        """
        return drive(self._inner.diff(first, second))

    def stats(self) -> turnlog.Stats:
        """Counts of the conversation's turns, messages, calls, compactions and tokens, with its children's.

        >>> (chat.stats()).messages
        2
        """
        return drive(self._inner.stats())

    def rebuild(
        self,
        config: Compaction | Compactor | None,
        *,
        into: str | None = None,
        each: Callable[[turnlog.RebuiltCall], object] | None = None,
    ) -> turnlog.Rebuild:
        """Play the history again under another configuration, and change nothing here.

        `each` is given every call as it is rebuilt, in place of keeping them all. `into` stores the result
        as a new conversation.

        >>> rebuilt = chat.rebuild(turnlog.LayeredCompactor(max_tokens=8_000))
        >>> len(rebuilt.calls)
        1
        """
        return drive(self._inner.rebuild(config, into=into, each=each))

    @property
    def id(self) -> str:
        """The id that the app gave the conversation."""
        return self._inner.id

    @property
    def owner(self) -> str | None:
        """The owner that this handle insists on, if it has one."""
        return self._inner.owner

    @property
    def format(self) -> FormatName:
        """The format of messages and calls that name no other."""
        return self._inner.format
