"""Storing conversations that happened elsewhere."""
