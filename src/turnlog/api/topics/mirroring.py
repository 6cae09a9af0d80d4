"""Following a program or framework that keeps a history of its own."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from turnlog import checks, formats
from turnlog.api.topics.base import Topic
from turnlog.api.turn import AsyncTurn
from turnlog.commands import mirroring
from turnlog.commands.batch import Batch
from turnlog.commands.mirroring import Mirrored, MirroredTurn
from turnlog.engine import scopes
from turnlog.engine.handle import Handle
from turnlog.errors import InvalidOptions, shown
from turnlog.log.events import TurnHeader
from turnlog.log.format_table import FormatName
from turnlog.log.lifecycle import Claim
from turnlog.log.messages import MessageLike
from turnlog.projections.held import Held
from turnlog.projections.state import State


class Mirroring(Topic):
    async def mirror(self, messages: Iterable[MessageLike], *, format: FormatName | None = None) -> Mirrored:
        """Bring the conversation in step with the whole list that a program or framework now holds.

        New messages are appended. What it rewrote, trimmed or summarised becomes one change of context.

        >>> question = {"role": "user", "content": "Where is my order?"}
        >>> (await chat.mirror([question, {"role": "assistant", "content": "[withheld]"}])).changed
        True
        >>> (await chat.transcript()).turns[0].parts[-1].text
        '[withheld]'
        """
        chat, bodies, name = self._chat, _listed(messages), formats.get(format or self.format).name

        def decide(batch: Batch) -> tuple[Mirrored, Held]:
            return mirroring.mirror(batch, chat.engine.cache.memo(batch.log.head), bodies, name)

        written = chat.runtime.run(
            chat.write_unbatched, decide, lambda made, state: _keep(chat, made[1], state)
        )
        return (await written)[0]

    def mirror_turn(
        self, messages: Iterable[MessageLike], *, format: FormatName | None = None, timeout: float = 30.0
    ) -> AsyncTurn:
        """A turn that begins with a `mirror`. Its request is the user's new messages at the end of the list.

        If the list has gone back to an earlier request, or has edited one, it replaces that turn.

        >>> held = [*await chat.history(), turnlog.Message.user("When will it come?")]
        >>> async with chat.mirror_turn(held) as turn, turn.call(model="any") as call:
        ...     await call.complete("Tomorrow.")
        """
        chat, bodies, name = self._chat, _listed(messages), formats.get(format or self.format).name

        def opening(batch: Batch) -> MirroredTurn:
            return mirroring.start_turn(batch, chat.engine.cache.memo(batch.log.head), bodies, name)

        return _Turn(chat, opening, checks.seconds("timeout", timeout))

    @asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """A block in which each model request of a `recorded` client becomes a call of this conversation.

        >>> async with chat.recording():
        ...     pass  # the program's own loop
        """
        from turnlog.api.recording import Recording

        scopes.enter(block := Recording(self._chat, Mirroring))
        try:
            yield
        except BaseException as error:
            await block.close(error)
            raise
        await block.close(None)


class _Turn(AsyncTurn):
    def _began(self, claim: Claim[TurnHeader], state: State) -> None:
        super()._began(claim, state)
        assert isinstance(claim, MirroredTurn)
        _keep(self._chat, claim.held, state)


def _listed(messages: object) -> list[object]:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InvalidOptions(f"messages is {shown(messages)}, and must be the whole list of messages")
    return list(messages)


def _keep(chat: Handle, held: Held, state: State) -> None:
    """Remember the list beside the state that it was stored in."""
    cached = chat.engine.cache.get(chat.id)
    if cached and cached[1].shared_messages is state.shared_messages:
        chat.engine.cache.memo(cached[0]).held = held
