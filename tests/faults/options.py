"""Ways to play every fault under other conditions. Each holds for the rest of the process, and its forks."""

import base64
import random
from functools import partialmethod
from zlib import crc32

from tests.faults import kills, processes, races, scenario
from turnlog import AsyncStore, Store

# They are few, so that writers share a file while others redact and erase it.
_FILES = [base64.b64encode(random.Random(size).randbytes(size)).decode() for size in (3500, 9000, 20_000)]


def use_key():
    """Every store is opened with a key."""
    for kind in (Store, AsyncStore):
        kind.__init__ = partialmethod(kind.__init__, encryption_key=bytes(range(32)))


def use_files():
    """Every user's message that the writers append has an image beside its text."""
    for module in (kills, processes, races, scenario):
        module.user = _with_image


def _with_image(text):
    url = "data:image/png;base64," + _FILES[crc32(text.encode()) % len(_FILES)]
    image = {"type": "image_url", "image_url": {"url": url}}
    return {"role": "user", "content": [{"type": "text", "text": text}, image]}
