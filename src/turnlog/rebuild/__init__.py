"""Playing a history again under another compaction policy."""
