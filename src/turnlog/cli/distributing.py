"""`turnlog distribute`."""

import click

from turnlog.cli import common, terminal
from turnlog.cli.layout import dim, say
from turnlog.cli.terminal import counted
from turnlog.storage import distribute


@click.command("distribute")
@click.argument("url")
@click.option("--shards", type=click.IntRange(1, 64_000), help="How many. Default: citus.shard_count.")
@common.json_option
def command(url: str, shards: int | None, as_json: bool) -> None:
    """Shard a PostgreSQL store over a Citus cluster.

    URL is the coordinator's. The store may be new or in use, and its users wait while its rows are copied.
    It is one transaction, and running it again is harmless.
    """
    with terminal.progress("Distributing"):
        placed = distribute(url, shards)
    if as_json:
        terminal.print_json({"shards": placed})
    else:
        say(
            f"The store has {counted(sum(placed.values()), 'shard')} on {counted(len(placed), 'worker')}.",
            *(dim(f"{worker}  {counted(count, 'shard')}") for worker, count in placed.items()),
        )
