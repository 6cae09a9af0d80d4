"""Logs as JSON Lines, out and in."""
