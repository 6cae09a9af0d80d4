"""A read-only web inspector for a whole store."""

from turnlog.inspector.server import Inspector

__all__ = ["Inspector"]
