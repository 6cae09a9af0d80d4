"""The public classes: stores, conversations, turns, calls and tool runs, sync and async."""
