"""What the topics share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from turnlog.commands.batch import Batch
from turnlog.engine.handle import Handle
from turnlog.log.format_table import FormatName
from turnlog.projections.reader import Log

T = TypeVar("T")


class Topic:
    def __init__(self, handle: Handle) -> None:
        self._chat = handle

    @property
    def id(self) -> str:
        """The id that the app gave the conversation."""
        return self._chat.id

    @property
    def owner(self) -> str | None:
        """The owner that this handle insists on, if it has one."""
        return self._chat.owner

    @property
    def format(self) -> FormatName:
        """The format of messages and calls that name no other."""
        return cast("FormatName", self._chat.format)

    async def _read(self, read: Callable[[Log], T]) -> T:
        return await self._chat.runtime.run(lambda: read(self._chat.log()))

    async def _change(self, decide: Callable[[Batch], T]) -> T:
        return await self._chat.runtime.run(self._chat.write_unbatched, decide)
