"""turnlog: an event-sourced transcript store for LLM conversations."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog import recall as recall
    from turnlog import summarizers as summarizers
    from turnlog.api.adapters import as_async as as_async
    from turnlog.api.adapters import drive as drive
    from turnlog.api.call import AsyncCall as AsyncCall
    from turnlog.api.conversation import AsyncConversation as AsyncConversation
    from turnlog.api.recording import recorded as recorded
    from turnlog.api.store import AsyncStore as AsyncStore
    from turnlog.api.stream import AsyncStream as AsyncStream
    from turnlog.api.sync.call import Call as Call
    from turnlog.api.sync.conversation import Conversation as Conversation
    from turnlog.api.sync.store import Store as Store
    from turnlog.api.sync.stream import Stream as Stream
    from turnlog.api.sync.tool import Tool as Tool
    from turnlog.api.sync.turn import Turn as Turn
    from turnlog.api.tool import AsyncTool as AsyncTool
    from turnlog.api.turn import AsyncTurn as AsyncTurn
    from turnlog.audit.salvage import Problem as Problem
    from turnlog.audit.verifying import Report as Report
    from turnlog.commands.mirroring import Mirrored as Mirrored
    from turnlog.commands.tools import ToolCall as ToolCall
    from turnlog.compaction.auto import AutoCompactor as AutoCompactor
    from turnlog.compaction.cancellation import Cancelled as Cancelled
    from turnlog.compaction.contract import Compacted as Compacted
    from turnlog.compaction.contract import Compaction as Compaction
    from turnlog.compaction.contract import CompactionContext as CompactionContext
    from turnlog.compaction.contract import CompactionState as CompactionState
    from turnlog.compaction.contract import Compactor as Compactor
    from turnlog.compaction.contract import Quote as Quote
    from turnlog.compaction.contract import Summary as Summary
    from turnlog.compaction.contract import SummaryRequest as SummaryRequest
    from turnlog.compaction.layered import LayeredCompactor as LayeredCompactor
    from turnlog.compaction.prompt import PromptCompactor as PromptCompactor
    from turnlog.engine.listing import ConversationInfo as ConversationInfo
    from turnlog.erasure.redacting import Erased as Erased
    from turnlog.errors import Busy as Busy
    from turnlog.errors import CompactionFailed as CompactionFailed
    from turnlog.errors import Conflict as Conflict
    from turnlog.errors import ContextOverflow as ContextOverflow
    from turnlog.errors import ConversationExists as ConversationExists
    from turnlog.errors import DuplicateTurn as DuplicateTurn
    from turnlog.errors import Enqueued as Enqueued
    from turnlog.errors import FormatTooNew as FormatTooNew
    from turnlog.errors import InvalidFile as InvalidFile
    from turnlog.errors import InvalidInput as InvalidInput
    from turnlog.errors import InvalidMessage as InvalidMessage
    from turnlog.errors import InvalidOptions as InvalidOptions
    from turnlog.errors import KeyConflict as KeyConflict
    from turnlog.errors import LeaseLost as LeaseLost
    from turnlog.errors import LimitExceeded as LimitExceeded
    from turnlog.errors import MissingDependency as MissingDependency
    from turnlog.errors import NotFound as NotFound
    from turnlog.errors import PositionConflict as PositionConflict
    from turnlog.errors import ProviderError as ProviderError
    from turnlog.errors import Redacted as Redacted
    from turnlog.errors import StorageFailed as StorageFailed
    from turnlog.errors import StoreDamaged as StoreDamaged
    from turnlog.errors import StoreError as StoreError
    from turnlog.errors import StreamIncomplete as StreamIncomplete
    from turnlog.errors import TurnlogError as TurnlogError
    from turnlog.errors import WorkCancelled as WorkCancelled
    from turnlog.errors import WorkStopped as WorkStopped
    from turnlog.errors import WrongEncryptionKey as WrongEncryptionKey
    from turnlog.errors import WrongOwner as WrongOwner
    from turnlog.export.restoring import Restored as Restored
    from turnlog.formats.base import Repair as Repair
    from turnlog.formats.citations import Citation as Citation
    from turnlog.formats.profiles import Profile as Profile
    from turnlog.ingest.entries import Entry as Entry
    from turnlog.ingest.entries import ImportedBranch as ImportedBranch
    from turnlog.ingest.entries import ImportedCompaction as ImportedCompaction
    from turnlog.ingest.entries import ImportedDetails as ImportedDetails
    from turnlog.ingest.entries import ImportedMessage as ImportedMessage
    from turnlog.ingest.entries import ImportedParent as ImportedParent
    from turnlog.ingest.entries import Ingested as Ingested
    from turnlog.log.events import Failure as Failure
    from turnlog.log.events import Stamp as Stamp
    from turnlog.log.events import Usage as Usage
    from turnlog.log.format_table import FormatName as FormatName
    from turnlog.log.messages import Message as Message
    from turnlog.log.messages import MessageLike as MessageLike
    from turnlog.log.messages import Messages as Messages
    from turnlog.log.messages import Part as Part
    from turnlog.log.messages import SdkObject as SdkObject
    from turnlog.prices import Price as Price
    from turnlog.projections.context import Context as Context
    from turnlog.projections.diffs import Diff as Diff
    from turnlog.projections.explanations import Explained as Explained
    from turnlog.projections.explanations import Explanation as Explanation
    from turnlog.projections.files import File as File
    from turnlog.projections.outline import EventRef as EventRef
    from turnlog.projections.outline import Glimpse as Glimpse
    from turnlog.projections.receipts import CallInfo as CallInfo
    from turnlog.projections.records import Event as Event
    from turnlog.projections.stats import Stats as Stats
    from turnlog.projections.updates import Update as Update
    from turnlog.projections.usage import ContextUsage as ContextUsage
    from turnlog.projections.views import Transcript as Transcript
    from turnlog.projections.views import TranscriptPart as TranscriptPart
    from turnlog.projections.views import TranscriptTurn as TranscriptTurn
    from turnlog.rebuild.rebuilding import LackedName as LackedName
    from turnlog.rebuild.rebuilding import Rebuild as Rebuild
    from turnlog.rebuild.rebuilding import RebuiltCall as RebuiltCall
    from turnlog.rebuild.totals import Totals as Totals
    from turnlog.reports.changes import Change as Change
    from turnlog.reports.pages import ListedCall as ListedCall
    from turnlog.reports.pages import ListedFailure as ListedFailure
    from turnlog.reports.usage import UsageRow as UsageRow
    from turnlog.search.searching import Hit as Hit
    from turnlog.storage.contract import Backend as Backend
    from turnlog.tokens import chars_over_four as chars_over_four

# A name is loaded when it is first asked for, so a program pays only for what it uses.
_NAMES = {
    "api.adapters": ("as_async", "drive"),
    "api.call": ("AsyncCall",),
    "api.conversation": ("AsyncConversation",),
    "api.recording": ("recorded",),
    "api.store": ("AsyncStore",),
    "api.sync.call": ("Call",),
    "api.sync.conversation": ("Conversation",),
    "api.sync.store": ("Store",),
    "api.stream": ("AsyncStream",),
    "api.sync.stream": ("Stream",),
    "api.sync.tool": ("Tool",),
    "api.sync.turn": ("Turn",),
    "api.tool": ("AsyncTool",),
    "api.turn": ("AsyncTurn",),
    "audit.salvage": ("Problem",),
    "audit.verifying": ("Report",),
    "commands.mirroring": ("Mirrored",),
    "commands.tools": ("ToolCall",),
    "compaction.cancellation": ("Cancelled",),
    "compaction.contract": (
        "Compacted",
        "Compaction",
        "CompactionContext",
        "CompactionState",
        "Compactor",
        "Quote",
        "Summary",
        "SummaryRequest",
    ),
    "compaction.auto": ("AutoCompactor",),
    "compaction.layered": ("LayeredCompactor",),
    "compaction.prompt": ("PromptCompactor",),
    "engine.listing": ("ConversationInfo",),
    "erasure.redacting": ("Erased",),
    "errors": (
        "Busy",
        "CompactionFailed",
        "Conflict",
        "ContextOverflow",
        "ConversationExists",
        "DuplicateTurn",
        "Enqueued",
        "FormatTooNew",
        "InvalidFile",
        "InvalidInput",
        "InvalidMessage",
        "InvalidOptions",
        "KeyConflict",
        "LeaseLost",
        "LimitExceeded",
        "MissingDependency",
        "NotFound",
        "PositionConflict",
        "ProviderError",
        "Redacted",
        "StorageFailed",
        "StoreDamaged",
        "StoreError",
        "StreamIncomplete",
        "TurnlogError",
        "WorkCancelled",
        "WorkStopped",
        "WrongEncryptionKey",
        "WrongOwner",
    ),
    "export.restoring": ("Restored",),
    "formats.base": ("Repair",),
    "formats.profiles": ("Profile",),
    "ingest.entries": (
        "Entry",
        "ImportedBranch",
        "ImportedCompaction",
        "ImportedDetails",
        "ImportedParent",
        "ImportedMessage",
        "Ingested",
    ),
    "log.events": ("Failure", "Stamp", "Usage"),
    "log.format_table": ("FormatName",),
    "log.messages": ("Message", "MessageLike", "Messages", "Part", "SdkObject"),
    "prices": ("Price",),
    "projections.context": ("Context",),
    "projections.diffs": ("Diff",),
    "projections.explanations": ("Explained", "Explanation"),
    "projections.files": ("File",),
    "projections.outline": ("EventRef", "Glimpse"),
    "projections.receipts": ("CallInfo",),
    "projections.records": ("Event",),
    "projections.stats": ("Stats",),
    "projections.updates": ("Update",),
    "projections.usage": ("ContextUsage",),
    "formats.citations": ("Citation",),
    "projections.views": ("Transcript", "TranscriptPart", "TranscriptTurn"),
    "rebuild.rebuilding": ("LackedName", "Rebuild", "RebuiltCall"),
    "rebuild.totals": ("Totals",),
    "reports.changes": ("Change",),
    "reports.pages": ("ListedCall", "ListedFailure"),
    "reports.usage": ("UsageRow",),
    "search.searching": ("Hit",),
    "storage.contract": ("Backend",),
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
