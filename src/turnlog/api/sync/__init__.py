"""The synchronous classes, which scripts/blocking.py writes from the asynchronous ones."""
