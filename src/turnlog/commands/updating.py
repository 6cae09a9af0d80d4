"""Setting a conversation's title, its labels and the app's data."""

from collections.abc import Mapping

from msgspec.structs import replace

from turnlog import checks, values
from turnlog.commands.batch import Batch
from turnlog.log.events import UpdateHeader
from turnlog.projections.details import details


def update(
    batch: Batch, changes: dict[str, object], labels: Mapping[str, str | None], expected: int | None
) -> int:
    """`changes` replace the title or the data. `labels` merge into those that are there."""
    batch.expect(expected)
    now = details(batch.log)
    merged = {name: value for name, value in {**now.labels, **labels}.items() if value is not None}
    if changes or merged != now.labels:
        checks.labels(merged)
        batch.add(
            UpdateHeader(keeps_place=not changes), values.encode(replace(now, **changes, labels=merged))
        )
    return batch.position
