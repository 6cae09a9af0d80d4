"""`turnlog encrypt`."""

import click

from turnlog import Store
from turnlog.cli import common, keys, terminal
from turnlog.cli.layout import dim, say


@click.command("encrypt")
@common.store_argument
@common.json_option
def command(target: str, as_json: bool) -> None:
    """Encrypt a store in place, or move it to a new key.

    The keys come from TURNLOG_ENCRYPTION_KEY, or the file that TURNLOG_ENCRYPTION_KEY_FILE names. The store
    ends up under the first. Run it again to go on after an interruption.
    """
    given = keys.from_environment()
    if not given:
        raise click.UsageError(f"Set {keys.KEY} or {keys.KEY_FILE}.")
    common.open_store(target).close()  # a mistyped path must not become a new store
    with terminal.progress("Encrypting"):
        Store(target, encryption_key=given).close()
    if as_json:
        terminal.print_json({"encrypted": True})
    else:
        say(
            "The store is encrypted, and opens with the first key alone.",
            dim("What remains as it was: backups and exports, and on PostgreSQL dead rows until a vacuum."),
        )
