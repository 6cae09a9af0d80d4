"""turnlog: an event-sourced transcript store for LLM conversations."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog import recall as recall
    from turnlog import summarizers as summarizers
    from turnlog.compaction.contract import Compacted as Compacted
    from turnlog.compaction.contract import Compaction as Compaction
    from turnlog.compaction.contract import CompactionContext as CompactionContext
    from turnlog.compaction.contract import CompactionState as CompactionState
    from turnlog.compaction.contract import Summary as Summary
    from turnlog.compaction.contract import SummaryRequest as SummaryRequest
    from turnlog.compaction.layered import LayeredCompactor as LayeredCompactor
    from turnlog.compaction.prompt import PromptCompactor as PromptCompactor
    from turnlog.errors import DuplicateTurn as DuplicateTurn
    from turnlog.errors import TurnlogError as TurnlogError
    from turnlog.events import Stamp as Stamp
    from turnlog.events import Usage as Usage
    from turnlog.formats.base import Repair as Repair
    from turnlog.messages import Message as Message
    from turnlog.messages import Part as Part
    from turnlog.projections.context import Context as Context
    from turnlog.projections.diffs import Diff as Diff
    from turnlog.projections.explanations import Explanation as Explanation
    from turnlog.projections.receipts import CallInfo as CallInfo
    from turnlog.projections.records import Event as Event
    from turnlog.projections.stats import Stats as Stats
    from turnlog.projections.updates import Update as Update
    from turnlog.projections.views import Transcript as Transcript
    from turnlog.projections.views import TranscriptPart as TranscriptPart
    from turnlog.projections.views import TranscriptTurn as TranscriptTurn
    from turnlog.store.audit.verifying import Report as Report
    from turnlog.store.blocking import Call as Call
    from turnlog.store.blocking import Conversation as Conversation
    from turnlog.store.blocking import Store as Store
    from turnlog.store.blocking import Tool as Tool
    from turnlog.store.blocking import Turn as Turn
    from turnlog.store.changes.erasure import Erased as Erased
    from turnlog.store.conversation import AsyncConversation as AsyncConversation
    from turnlog.store.moving.restoring import Restored as Restored
    from turnlog.store.queries.listing import ConversationInfo as ConversationInfo
    from turnlog.store.queries.searching import Hit as Hit
    from turnlog.store.rebuilding import Rebuild as Rebuild
    from turnlog.store.store import AsyncStore as AsyncStore
    from turnlog.store.work.calls import AsyncCall as AsyncCall
    from turnlog.store.work.tools import AsyncTool as AsyncTool
    from turnlog.store.work.tools import ToolCall as ToolCall
    from turnlog.store.work.turns import AsyncTurn as AsyncTurn
    from turnlog.tokens import chars_over_four as chars_over_four

# A name is loaded when it is first asked for, so a program pays only for what it uses.
_NAMES = {
    "compaction.contract": (
        "Compacted",
        "Compaction",
        "CompactionContext",
        "CompactionState",
        "Summary",
        "SummaryRequest",
    ),
    "compaction.layered": ("LayeredCompactor",),
    "compaction.prompt": ("PromptCompactor",),
    "errors": ("DuplicateTurn", "TurnlogError"),
    "events": ("Stamp", "Usage"),
    "formats.base": ("Repair",),
    "messages": ("Message", "Part"),
    "projections.context": ("Context",),
    "projections.diffs": ("Diff",),
    "projections.explanations": ("Explanation",),
    "projections.receipts": ("CallInfo",),
    "projections.records": ("Event",),
    "projections.stats": ("Stats",),
    "projections.updates": ("Update",),
    "projections.views": ("Transcript", "TranscriptPart", "TranscriptTurn"),
    "store.audit.verifying": ("Report",),
    "store.blocking": ("Call", "Conversation", "Store", "Tool", "Turn"),
    "store.changes.erasure": ("Erased",),
    "store.conversation": ("AsyncConversation",),
    "store.moving.restoring": ("Restored",),
    "store.queries.listing": ("ConversationInfo",),
    "store.queries.searching": ("Hit",),
    "store.rebuilding": ("Rebuild",),
    "store.store": ("AsyncStore",),
    "store.work.calls": ("AsyncCall",),
    "store.work.tools": ("AsyncTool", "ToolCall"),
    "store.work.turns": ("AsyncTurn",),
    "tokens": ("chars_over_four",),
}
_MODULES = ("recall", "summarizers")

if not TYPE_CHECKING:
    __all__ = sorted([*_MODULES, *(name for names in _NAMES.values() for name in names)])

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
        for module, names in _NAMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"turnlog.{module}"), name))
        return import_module(f"turnlog.{name}")

    def __dir__() -> list[str]:
        return __all__
