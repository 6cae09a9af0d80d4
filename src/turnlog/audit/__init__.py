"""Explaining logs, checking them, and building again what is derived from them."""
