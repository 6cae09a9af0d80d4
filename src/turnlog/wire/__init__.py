"""Requests through the providers' own SDK clients."""
