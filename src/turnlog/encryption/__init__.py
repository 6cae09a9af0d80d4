"""Encryption at rest: the keys that users give, and encrypting what a store already holds."""
