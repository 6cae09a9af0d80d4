"""`turnlog export` and `copy`."""

import sys
from collections.abc import Iterator

import click
import msgspec

from turnlog import Store, values
from turnlog.audit.salvage import Problem
from turnlog.audit.verifying import Report
from turnlog.cli import common, selecting, terminal
from turnlog.cli.layout import say, tint
from turnlog.cli.outputs import output
from turnlog.cli.selecting import Words
from turnlog.cli.terminal import counted
from turnlog.cli.upkeep import require_sound, verified
from turnlog.formats.examples import PROVIDERS
from turnlog.log.format_table import FormatName


@click.command()
@common.store_argument
@common.ids_argument
@selecting.options
@common.everything_option
@click.option("-o", "--output", "name", default="-", metavar="FILE", help="Write here, whole or not at all.")
@click.option(
    "--as", "format", type=click.Choice(PROVIDERS), help="Write each call's request and reply instead."
)
@click.option(
    "--annotation", "annotated", metavar="NAME=VALUE", multiple=True, help="With --as: only these calls."
)
def export(
    target: str,
    ids: tuple[str, ...],
    words: Words,
    everything: bool,
    name: str,
    format: FormatName | None,
    annotated: tuple[str, ...],
) -> None:
    """Write logs as JSON Lines that `turnlog import` reads back, with nothing lost.

    Of a damaged store, all that is sound is written, the damage is listed, and the exit status is 1.
    """
    selecting.require(ids, words, everything)
    if annotated and not format:
        raise click.UsageError("--annotation selects calls, so it needs --as FORMAT.")
    wanted = _annotations(annotated)
    problems: list[Problem] = []
    with common.open_store(target) as store, output(name) as file:
        if format:
            blocks = store.export_calls(
                *ids, format=format, **words, annotations=wanted or ..., everything=everything
            )
        else:
            blocks = store.export(*ids, **words, everything=everything, damaged=problems.append)
        if name == "-" and sys.stdout.isatty():
            file.writelines(map(terminal.escaped, blocks))
        else:
            file.writelines(
                _with_progress(blocks, "Exporting", None if format else _lines(store, ids, words))
            )
    _report(problems)


@click.command()
@click.argument("source")
@click.argument("target")
@common.ids_argument
@selecting.options
@common.everything_option
@common.json_option
def copy(
    source: str, target: str, ids: tuple[str, ...], words: Words, everything: bool, as_json: bool
) -> None:
    """Copy logs into another store, SQLite or PostgreSQL, and verify them there.

    Run it again to go on after an interruption, or to bring the copy up to date.
    """
    selecting.require(ids, words, everything)
    problems: list[Problem] = []
    with common.open_store(source) as old:
        for id in ids:
            old.conversation(id, owner=words.get("owner", ...)).info()
        blocks = old.export(*ids, **words, everything=everything, damaged=problems.append)
        with common.open_store(target, "create") as new:
            restored = new.restore(_with_progress(blocks, "Copying", _lines(old, ids, words)))
            with terminal.progress("Verifying"):
                copied = [id for id in restored.conversations if new.conversation(id).position()]
                report = new.verify(*copied) if copied else Report([], {})
    if as_json:
        facts = {
            "conversations": len(restored.conversations),
            "added": restored.events,
            "known": restored.known,
        }
        found = [*problems, *report.problems]
        terminal.print_json({"ok": not found, **facts, "heads": report.heads, "problems": found})
    else:
        known = f"; {restored.known:,} were there already" if restored.known else ""
        skipped = f"; {restored.skipped:,} lie past damage and were left" if restored.skipped else ""
        say(f"Copied {counted(restored.events, 'event')}{known}{skipped}.")
        if report.ok:
            say(tint("The copy verifies", "complete") + f": {verified(report)}")
    require_sound(report)
    _report(problems)


def _annotations(given: tuple[str, ...]) -> dict[str, object]:
    """A value is JSON, such as 1, true or null, or else it is text."""
    wanted: dict[str, object] = {}
    for name, _, text in (pair.partition("=") for pair in given):
        if not (name and text) or name in wanted:
            raise click.UsageError(f"Give --annotation once for each name, like rating=1; {name!r} is not.")
        try:
            wanted[name] = values.decode(text)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            wanted[name] = text
    return wanted


def _with_progress(blocks: Iterator[bytes], label: str, lines: int | None) -> Iterator[bytes]:
    with terminal.progress(label, lines) as advance:
        for block in blocks:
            yield block
            advance(block.count(b"\n"))


def _lines(store: Store, ids: tuple[str, ...], words: Words) -> int | None:
    """How many lines an export will have, for the progress bar."""
    try:
        listed = store.conversations(**words) if sys.stderr.isatty() else []
        return sum(info.position + 1 for info in listed if not ids or info.id in ids)
    except Exception:  # a damaged list must not stop the export that saves the rest
        return None


def _report(problems: list[Problem]) -> None:
    for problem in problems:
        terminal.complain("STORE_DAMAGED", str(problem))
    if problems:
        raise click.exceptions.Exit(1)
