"""`turnlog stats`."""

import click
from msgspec.structs import asdict

from turnlog.cli import common, selecting, terminal
from turnlog.cli.layout import Tinted, print_rows
from turnlog.cli.selecting import Words


@click.command()
@common.store_argument
@common.ids_argument
@selecting.options
@common.json_option
def command(target: str, ids: tuple[str, ...], words: Words, as_json: bool) -> None:
    """Count turns, calls, compactions and tokens, of all conversations or some."""
    with common.open_store(target) as store, terminal.progress("Counting"):
        found = selecting.chosen(store, ids, words)
        total = store.stats(*ids, **words)
    if as_json:
        terminal.print_json({"conversations": len(found), **asdict(total), "usage": asdict(total.usage)})
        return
    usage = total.usage
    cached = f"{usage.cached_tokens / usage.input_tokens:.0%} cached" if usage.input_tokens else None
    setbacks = {"fell back": total.fallback_compactions, "more failed": total.failed_compactions}
    rows = [
        ("Conversations", len(found), None),
        ("Events", total.events, None),
        ("Turns", total.turns, None),
        ("Messages", total.messages, None),
        ("Model calls", total.calls, _of_which(failed=total.failed_calls, cancelled=total.cancelled_calls)),
        ("Tool calls", total.tool_calls, _of_which(failed=total.failed_tools)),
        ("Compactions", total.compactions, _of_which(**setbacks)),
        ("Redactions", total.redactions, None),
        ("Input tokens", usage.input_tokens, cached),
        ("Output tokens", usage.output_tokens, None),
        ("Largest request", total.peak_tokens, "tokens"),
    ]
    print_rows(("", ">", ""), [(name, count, Tinted(note or None)) for name, count, note in rows])


def _of_which(**counts: int) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
