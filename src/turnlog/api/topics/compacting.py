"""Keeping a conversation's context within a budget."""

from __future__ import annotations

from turnlog.api.topics.base import Topic
from turnlog.compaction.contract import Compaction, Compactor, configure
from turnlog.engine import compacting


class Compacting(Topic):
    def set_compaction(self, config: Compaction | Compactor | None) -> None:
        """Replace this handle's configuration. `None` turns compaction off.

        >>> chat.set_compaction(turnlog.LayeredCompactor(max_tokens=100_000))
        """
        self._chat.compaction = configure(config)

    async def compact(self) -> bool:
        """Compact now, whatever the policy says. `False` with no configuration, or nothing to work on.

        >>> summary = turnlog.Compacted([turnlog.Message.user("An order is on its way.")])
        >>> chat.set_compaction(turnlog.Compaction(lambda state, ctx: summary))
        >>> await chat.compact()
        True
        """
        return await compacting.manual(self._chat)

    async def compact_if_due(self) -> bool:
        """Compact if the policy says so, where no turn will. A failure is recorded, and gives `False`.

        >>> chat.set_compaction(turnlog.LayeredCompactor(max_tokens=100_000))
        >>> await chat.compact_if_due()
        False
        """
        return await compacting.compact_if_due(self._chat)
