"""Printing a report as a table, as JSON or as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import wraps
from typing import Any, Literal

import click

from turnlog.cli import common, terminal

Form = Literal["table", "json", "csv"]

# A spreadsheet takes text that begins with one of these for a formula, also after white space.
_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--json` and `--csv` to a command, which gets the choice as `form`."""

    @common.json_option
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets.")
    @wraps(command)
    def with_form(as_json: bool, as_csv: bool, **arguments: Any) -> None:
        if as_json and as_csv:
            raise click.UsageError("Give --json or --csv, not both.")
        command(form="json" if as_json else "csv" if as_csv else "table", **arguments)

    return with_form


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """All text is quoted, so a spreadsheet that splits at `;` finds no cell of its own in it."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in (columns, *rows))
    terminal.write(text.getvalue().encode())


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if not isinstance(value, str):
        return round(value, 9) if isinstance(value, float) else value
    text = terminal.safe(value)
    return "'" + text if text.lstrip().startswith(_FORMULA) or text.startswith(("\t", "\n")) else text


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.{2 if cost >= 1 else 4}f}"
