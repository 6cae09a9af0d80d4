"""`turnlog serve`: the inspector."""

import json
import threading
from contextlib import suppress

import click

from turnlog import TurnlogError
from turnlog.cli import common


@click.command("serve", short_help="Browse a store in a read-only web inspector.")
@common.store_argument
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The default is any free one.")
@click.option("--open", "launch", is_flag=True, help="Open it in a browser.")
@common.json_option
def command(target: str, port: int, launch: bool, as_json: bool) -> None:
    """Browse conversations, search, usage, cost and failures, until Ctrl-C.

    It listens on this machine alone, and first prints its address. Whoever has that can read the store.
    """
    from turnlog.inspector import Inspector

    with common.open_store(target) as store:
        try:
            inspector = Inspector(store, port)
        except OSError as error:
            raise TurnlogError(
                "INVALID_OPTIONS",
                f"port {port} cannot be used ({error.strerror}); leave --port out for a free one",
            ) from None
        with inspector, suppress(KeyboardInterrupt):
            click.echo(json.dumps({"url": inspector.url}) if as_json else inspector.url)
            click.echo("The inspector is at that address. Ctrl-C stops it.", err=True)
            if launch:
                import webbrowser

                # A text browser holds its caller until it ends.
                threading.Thread(target=webbrowser.open, args=[inspector.url], daemon=True).start()
            inspector.serve_forever()
