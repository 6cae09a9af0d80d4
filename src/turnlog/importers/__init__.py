"""Reading other programs' logs, plain lists of messages and turnlog's own exports into a store."""

from turnlog.importers.importing import Import, Imported, ImportReport, import_files
from turnlog.importers.layouts import FORMATS
from turnlog.importers.source import Problem
from turnlog.ingest.entries import (
    ImportedBranch,
    ImportedCompaction,
    ImportedDetails,
    ImportedMessage,
    ImportedParent,
    Ingested,
)

__all__ = [
    "FORMATS",
    "Import",
    "ImportReport",
    "Imported",
    "ImportedBranch",
    "ImportedCompaction",
    "ImportedDetails",
    "ImportedMessage",
    "ImportedParent",
    "Ingested",
    "Problem",
    "import_files",
]
