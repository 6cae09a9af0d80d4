"""The public names are fixed, documented, and cheap to import."""

import ast
import subprocess
import sys
from pathlib import Path
from typing import get_origin

import pytest

import turnlog

PUBLIC = """
    AsyncCall AsyncConversation AsyncStore AsyncStream AsyncTool AsyncTurn AutoCompactor Backend Busy Call
    CallInfo Cancelled Change Citation Compacted Compaction CompactionContext CompactionFailed
    CompactionState Compactor Conflict Context ContextOverflow ContextUsage Conversation ConversationExists
    ConversationInfo Diff DuplicateTurn Enqueued Entry Erased Event EventRef Explained Explanation Failure
    File FormatName FormatTooNew Glimpse Hit ImportedBranch ImportedCompaction ImportedDetails
    ImportedMessage ImportedParent Ingested InvalidFile InvalidInput InvalidMessage InvalidOptions
    KeyConflict LackedName LayeredCompactor LeaseLost LimitExceeded ListedCall ListedFailure Message
    MessageLike Messages Mirrored MissingDependency NotFound Part PositionConflict Price Problem Profile
    PromptCompactor ProviderError Quote Rebuild RebuiltCall Redacted Repair Report Restored SdkObject Stamp
    Stats StorageFailed Store StoreDamaged StoreError Stream StreamIncomplete Summary SummaryRequest Tool
    ToolCall Totals Transcript TranscriptPart TranscriptTurn Turn TurnlogError Update Usage UsageRow
    WorkCancelled WorkStopped WrongEncryptionKey WrongOwner as_async chars_over_four drive recall recorded
    summarizers
"""
MANUAL = (Path(__file__).parents[1] / "docs/reference/api.md").read_text()


def test_the_exported_names():
    assert turnlog.__all__ == sorted(PUBLIC.split())
    named = [name for name in turnlog.__all__ if get_origin(getattr(turnlog, name)) is None]  # not the unions
    assert [getattr(turnlog, name).__name__.rpartition(".")[2] for name in named] == named


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(turnlog.__file__).read_text())
    aliases = [node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname]
    assert sorted(aliases) == turnlog.__all__


def test_every_name_is_in_the_manual():
    errors = (Path(__file__).parents[1] / "docs/reference/errors.md").read_text()
    assert [name for name in turnlog.__all__ if f"`{name}" not in MANUAL and f"── {name}" not in errors] == []


@pytest.mark.parametrize(
    ("kind", "called"),
    [
        ("Store", "store"),
        ("Conversation", "chat"),
        ("Turn", "turn"),
        ("Call", "call"),
        ("Stream", "stream"),
        ("Tool", "tool"),
    ],
)
def test_every_method_is_in_the_manual(kind, called):
    methods = [name for name in dir(getattr(turnlog, kind)) if not name.startswith("_")]
    assert [name for name in methods if f"`{called}.{name}" not in MANUAL] == []


def test_a_chat_turn_loads_no_heavy_package(tmp_path):
    turnlog.Store(tmp_path / "s.db").close()
    code = """if True:
        import sys
        from turnlog import Store
        with Store("s.db") as store, store.conversation("c").turn("q") as turn, turn.call(model="m") as call:
            call.complete("a")
        print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "turnlog.api.turn" in loaded
    assert not {"anyio", "asyncio", "click", "jinja2", "psycopg", "pydantic", "rich", "sqlite_utils"} & {
        *loaded
    }
