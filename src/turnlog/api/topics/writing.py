"""Adding to a conversation: messages, turns and calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import turnlog
from turnlog import checks
from turnlog.api.call import AsyncCall
from turnlog.api.exchange import Exchange
from turnlog.api.topics.base import Topic
from turnlog.api.turn import AsyncTurn
from turnlog.commands import (
    appending,
)
from turnlog.commands.recording import Edit
from turnlog.commands.turns import joining, resuming, starting
from turnlog.engine import cancelling
from turnlog.engine.work import Parent
from turnlog.errors import InvalidOptions
from turnlog.formats.profiles import Profile, ProfileName
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Messages
from turnlog.values import Json


class Writing(Topic):
    async def append(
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

        >>> await chat.append({"role": "user", "content": "Thanks!"}, key="request-7")
        8
        """
        parsed = appending.parse_all(messages, format or self.format)
        if key is not None:
            key = checks.name("key", key)
        if expected is not None:
            checks.count("expected", expected, 0)
        return await self._chat.write(lambda batch: appending.append(batch, parsed, key, expected))

    async def enqueue(
        self, message: str | Messages, *, format: FormatName | None = None, key: str | None = None
    ) -> int:
        """Send text or messages while a turn runs. They show as queued, and join its next call's context.

        With no open turn there is nothing to wait for, and they are appended. Gives the new position.

        >>> async with chat.turn("Book a table.") as turn:
        ...     position = await chat.enqueue("For four, please.")
        ...     [message.text for message in turn.queued]
        ['For four, please.']
        """
        parsed = appending.parse_input([None] if message is None else message, format or self.format)
        key = checks.optional_name("key", key)
        return await self._chat.write(lambda batch: appending.append(batch, parsed, key, None, enqueue=True))

    def turn(
        self,
        input: str | Messages | None = None,
        *,
        key: str | None = None,
        replace: str | None = None,
        timeout: float = 30.0,
        enqueue: bool = False,
    ) -> AsyncTurn:
        """A turn that begins with `input`: text or messages. It waits up to `timeout` for a running one.

        With `replace`, it takes the place of that turn and all after it: an edit, or with no input a
        regeneration. With `enqueue`, it does not wait: a running turn gets `input` in its queue, and
        entering the block raises `Enqueued`.

        >>> async with chat.turn("When will it come?") as turn, turn.call(model="any") as call:
        ...     await call.complete("Tomorrow.")
        """
        inputs = appending.parse_input(input, self.format)
        key, replace = checks.optional_name("key", key), checks.optional_name("replace", replace)
        opening = starting(inputs, key, replace)
        if enqueue and (replace or not inputs):
            raise InvalidOptions("enqueue is for a new message; give an input, and leave out replace")
        join = joining(inputs, key) if enqueue else None
        return AsyncTurn(self._chat, opening, checks.seconds("timeout", timeout), join)

    def resume(self, turn_id: str, *, timeout: float = 0.0) -> AsyncTurn:
        """A paused turn, to go on with. Of several workers that enter it, one wins.

        The others wait up to `timeout` for it to pause again.

        >>> async with chat.turn("Refund it.") as turn:
        ...     await turn.pause()
        >>> async with chat.resume(turn.id) as turn, turn.call(model="any") as call:
        ...     await call.complete("Refunded.")
        """
        return AsyncTurn(self._chat, resuming(turn_id), checks.seconds("timeout", timeout))

    async def cancel(self, turn_id: str) -> bool:
        """Stop a turn or a compaction from any process, keeping its partial text. `False` if it had ended.

        >>> async with chat.turn("Tell me a story.") as turn:
        ...     await chat.cancel(turn.id)
        True
        """
        return await self._chat.runtime.run(cancelling.cancel, self._chat, turn_id)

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
    ) -> AsyncCall:
        """A side call, such as one that writes a title. It has a receipt, needs no turn and disturbs none.

        >>> async with chat.call(purpose="title", model="small") as call:
        ...     await call.complete("An order")
        >>> call.text
        'An order'
        """
        if checks.name("purpose", purpose) in ("reply", "summary"):
            raise InvalidOptions(f"purpose is {purpose!r}, which marks turnlog's own calls; choose another")
        owner, job = Parent.outside_turns(self._chat), None if purpose == "side" else str(purpose)
        return AsyncCall(
            owner,
            None,
            format or self.format,
            fields,
            edit,
            request,
            framework,
            job,
            profile=profile,
            extra=extra,
        )

    async def send(self, client: object, /, format: FormatName | None = None, **fields: Any) -> AsyncCall:
        """A side call through your own SDK client. It takes what `call` takes, and is like `turn.send`.

        >>> (await chat.send(client, purpose="title", model="small")).text
        'Shipped.'
        """
        return await Exchange(self._chat, self.call, client, format, fields, streamed=False).send()

    async def record(
        self, request: Json, *, format: FormatName | None = None, framework: str | None = None
    ) -> str:
        """Store the receipt of a request whose reply will be appended, and give the call's id.

        The call is `complete` at once: that says that the request was handed over, not how it fared.

        >>> call_id = await chat.record({"model": "any", "messages": [{"role": "user", "content": "Hi"}]})
        >>> (await chat.replay(call_id))["model"]
        'any'
        """
        framework = checks.optional_name("framework", framework)
        return await self._chat.runtime.run(self._chat.record, request, format or self.format, framework)

    async def ingest(self, entries: Iterable[turnlog.Entry]) -> turnlog.Ingested:
        """Store a conversation that happened elsewhere, with its times, branches and compactions.

        Entries that an earlier call has stored are passed over.

        >>> entry = turnlog.ImportedMessage("m-1", turnlog.Message.user("Hello"))
        >>> ingested = await store.conversation("c-2").ingest([entry])
        """
        from turnlog.ingest import ingesting

        return await self._chat.runtime.run(ingesting.ingest, self._chat, entries)
