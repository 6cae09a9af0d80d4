"""A conversation's title and the app's data."""

import msgspec

from turnlog.log.events import Details
from turnlog.projections.reader import Log


def decode_details(body: bytes | None) -> Details:
    return msgspec.json.decode(body, type=Details) if body else Details()


def details(log: Log) -> Details:
    return decode_details(log.record(log.head.details).body if log.head.details else None)
