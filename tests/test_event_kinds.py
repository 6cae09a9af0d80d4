"""A new kind of event makes the type checker name every fold that must handle it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from turnlog.log.events import MessageHeader

FOLDS = {
    "cli/browsing.py",
    "ingest/message_tree.py",
    "projections/integrity.py",
    "projections/redaction/reach.py",
    "projections/state.py",
    "projections/stats.py",
    "projections/turns.py",
    "rebuild/playback.py",
    "viewer/collecting.py",
}
# The other packages have no part in this, and following their imports is slow.
SETTINGS = """
[mypy]
follow_imports = skip
[mypy-msgspec.*]
follow_imports = silent
"""
NEW_KINDS = """
class NoteHeader(BaseHeader, tag="note"): ...
class JobHeader(WorkHeader, tag="job"): ...
Header = (
    NoteHeader | JobHeader |"""


def test_mypy_names_each_fold_that_lacks_a_new_kind(tmp_path):
    pytest.importorskip("mypy")
    package = shutil.copytree(Path(turnlog.__file__).parent, tmp_path / "turnlog")
    events = package / "log/events.py"
    events.write_text(events.read_text("utf-8").replace("\nHeader = (", NEW_KINDS), "utf-8")
    (tmp_path / "mypy.ini").write_text(SETTINGS, "utf-8")
    command = [sys.executable, "-m", "mypy", "turnlog"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    named = re.findall(r'turnlog/(\S+):\d+: error: .*"assert_never" .* "NoteHeader \| JobHeader"', output)
    assert set(named) >= FOLDS, output


def test_no_new_kind_hides_behind_the_case_for_messages():
    """`case MessageHeader()` matches a subclass too, so the type checker cannot ask for its own case.

    Before you add one here, go through every fold in `FOLDS` by hand.
    """
    assert {kind.__name__ for kind in MessageHeader.__subclasses__()} == {"DerivedHeader", "QueuedHeader"}
