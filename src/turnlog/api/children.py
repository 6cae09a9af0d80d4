"""What a turn and a tool run share in giving a sub-agent its conversation."""

from __future__ import annotations

from collections.abc import Callable

import turnlog
from turnlog import formats
from turnlog.commands.batch import Batch
from turnlog.engine.handle import Handle
from turnlog.log.events import ChildHeader


async def child_of(
    chat: Handle, link: Callable[[Batch], ChildHeader], format: str | None
) -> turnlog.AsyncConversation:
    from turnlog import children

    name = None if format is None else formats.get(format).name
    return turnlog.AsyncConversation(await chat.runtime.run(children.open_child, chat, link, name))
