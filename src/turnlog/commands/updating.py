"""Setting a conversation's title and the app's data."""

from msgspec.structs import replace

from turnlog import values
from turnlog.commands.batch import Batch
from turnlog.log.events import UpdateHeader
from turnlog.projections.details import details


def update(batch: Batch, changes: dict[str, object]) -> int:
    if changes:
        batch.add(UpdateHeader(), values.encode(replace(details(batch.log), **changes)))
    return batch.position
