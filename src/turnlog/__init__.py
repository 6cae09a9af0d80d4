"""turnlog: an event-sourced transcript store for LLM conversations."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog import recall as recall
    from turnlog import summarizers as summarizers
    from turnlog.api.blocking import Call as Call
    from turnlog.api.blocking import Conversation as Conversation
    from turnlog.api.blocking import Store as Store
    from turnlog.api.blocking import Tool as Tool
    from turnlog.api.blocking import Turn as Turn
    from turnlog.api.call import AsyncCall as AsyncCall
    from turnlog.api.conversation import AsyncConversation as AsyncConversation
    from turnlog.api.store import AsyncStore as AsyncStore
    from turnlog.api.tool import AsyncTool as AsyncTool
    from turnlog.api.turn import AsyncTurn as AsyncTurn
    from turnlog.audit.verifying import Report as Report
    from turnlog.commands.tools import ToolCall as ToolCall
    from turnlog.compaction.contract import Compacted as Compacted
    from turnlog.compaction.contract import Compaction as Compaction
    from turnlog.compaction.contract import CompactionContext as CompactionContext
    from turnlog.compaction.contract import CompactionState as CompactionState
    from turnlog.compaction.contract import Summary as Summary
    from turnlog.compaction.contract import SummaryRequest as SummaryRequest
    from turnlog.compaction.layered import LayeredCompactor as LayeredCompactor
    from turnlog.compaction.prompt import PromptCompactor as PromptCompactor
    from turnlog.engine.listing import ConversationInfo as ConversationInfo
    from turnlog.erasure.redacting import Erased as Erased
    from turnlog.errors import DuplicateTurn as DuplicateTurn
    from turnlog.errors import TurnlogError as TurnlogError
    from turnlog.export.restoring import Restored as Restored
    from turnlog.formats.base import Repair as Repair
    from turnlog.log.events import Stamp as Stamp
    from turnlog.log.events import Usage as Usage
    from turnlog.log.messages import Message as Message
    from turnlog.log.messages import Part as Part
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
    from turnlog.rebuild.rebuilding import Rebuild as Rebuild
    from turnlog.search.searching import Hit as Hit
    from turnlog.tokens import chars_over_four as chars_over_four

# A name is loaded when it is first asked for, so a program pays only for what it uses.
_NAMES = {
    "api.blocking": ("Call", "Conversation", "Store", "Tool", "Turn"),
    "api.call": ("AsyncCall",),
    "api.conversation": ("AsyncConversation",),
    "api.store": ("AsyncStore",),
    "api.tool": ("AsyncTool",),
    "api.turn": ("AsyncTurn",),
    "audit.verifying": ("Report",),
    "commands.tools": ("ToolCall",),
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
    "engine.listing": ("ConversationInfo",),
    "erasure.redacting": ("Erased",),
    "errors": ("DuplicateTurn", "TurnlogError"),
    "export.restoring": ("Restored",),
    "formats.base": ("Repair",),
    "log.events": ("Stamp", "Usage"),
    "log.messages": ("Message", "Part"),
    "projections.context": ("Context",),
    "projections.diffs": ("Diff",),
    "projections.explanations": ("Explanation",),
    "projections.receipts": ("CallInfo",),
    "projections.records": ("Event",),
    "projections.stats": ("Stats",),
    "projections.updates": ("Update",),
    "projections.views": ("Transcript", "TranscriptPart", "TranscriptTurn"),
    "rebuild.rebuilding": ("Rebuild",),
    "search.searching": ("Hit",),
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
