"""`turnlog failures`, `usage` and `changes`, and `turnlog calls` across conversations."""

import json
import sys
from contextlib import closing, suppress
from typing import IO, Any, get_args

import click
import msgspec
from msgspec.structs import asdict, astuple

from turnlog import InvalidOptions, Price, Store, TurnlogError, Usage
from turnlog.cli import common, selecting, tables, terminal
from turnlog.cli.layout import Tinted, dim, print_rows, say
from turnlog.cli.selecting import Words
from turnlog.cli.tables import Form, dollars
from turnlog.cli.terminal import counted
from turnlog.reports.pages import Kind
from turnlog.storage import open_backend

_TOKENS = Usage.__struct_fields__
_MAX_PRICES = 10_000_000  # bytes

limit_option = click.option("-n", "--limit", type=int, metavar="N", help="Only the newest N.")
after_option = click.option("--after", metavar="CURSOR", help="Only those past this cursor of the JSON.")
prices_option = click.option(
    "--prices", type=click.File("rb"), metavar="FILE", help="Your own prices, as JSON."
)


def list_calls(
    target: str, words: Words, limit: int | None, after: str | None, prices: IO[bytes] | None, form: Form
) -> None:
    with _open(target) as store:
        found = store.calls(**words, limit=limit, after=after, prices=_prices(prices))
    if form == "json":
        terminal.print_json([_plain(call) for call in found])
    elif form == "csv":
        tables.print_csv(
            ("time", "conversation", "id", "model", "purpose", "status", *_TOKENS, "cost"),
            [
                (c.time, c.conversation, c.id, c.model, c.purpose, c.status, *astuple(c.usage), c.cost)
                for c in found
            ],
        )
    else:
        print_rows(
            ("Time", "Conversation", "Id", "Model", "For", "Status", ">Input", ">Cached", ">Output", ">Cost"),
            [
                (
                    Tinted(c.time),
                    c.conversation,
                    c.id,
                    c.model,
                    c.purpose,
                    Tinted(c.status),
                    *_spent(c.usage, c.cost),
                )
                for c in found
            ],
        )
        say(dim(counted(len(found), "call")))


@click.command()
@common.store_argument
@selecting.options
@click.option("--kind", type=click.Choice(get_args(Kind)), help="Only this kind of work.")
@limit_option
@after_option
@tables.options
def failures(
    target: str, words: Words, kind: Kind | None, limit: int | None, after: str | None, form: Form
) -> None:
    """List what failed, in any conversation, newest first."""
    with _open(target) as store:
        found = store.failures(**words, kind=kind, limit=limit, after=after)
    columns = "time", "conversation", "id", "kind", "code", "message"
    rows = [[getattr(failure, name) for name in columns] for failure in found]
    if form == "json":
        terminal.print_json(found)
    elif form == "csv":
        tables.print_csv(columns, rows)
    else:
        print_rows([name.title() for name in columns], rows)
        say(dim(counted(len(found), "failure")))


@click.command()
@common.store_argument
@click.option("--by", default="model", show_default=True, metavar="GROUP,...", help="What to group by.")
@selecting.options
@prices_option
@tables.options
def usage(target: str, by: str, words: Words, prices: IO[bytes] | None, form: Form) -> None:
    """Add up calls, tokens and cost.

    A GROUP is model, day, month, owner, purpose, conversation or label:NAME. Days are in UTC.
    """
    names = list(dict.fromkeys(name.strip() for name in by.split(",")))
    with _open(target) as store:
        found = store.usage(names, **words, prices=_prices(prices))
    if form == "json":
        terminal.print_json([_plain(row) for row in found])
    elif form == "csv":
        rows = [(*row.group.values(), row.calls, *astuple(row.usage), row.cost) for row in found]
        tables.print_csv((*names, "calls", *_TOKENS, "cost"), rows)
    else:
        print_rows(
            (
                *(terminal.one_line(n[:1].upper() + n[1:]) for n in names),
                ">Calls",
                ">Input",
                ">Cached",
                ">Output",
                ">Cost",
            ),
            [
                (*(value or "(none)" for value in r.group.values()), r.calls, *_spent(r.usage, r.cost))
                for r in found
            ],
        )
        costs = [row.cost for row in found if row.cost is not None]
        unknown = (
            " for the rows with a known price; --prices gives your own" if len(costs) < len(found) else ""
        )
        cost = (
            f", {dollars(sum(costs))}{unknown}" if costs else "; --prices gives their cost" if found else ""
        )
        say(dim(counted(sum(row.calls for row in found), "call") + cost))


@click.command()
@common.store_argument
@click.option("--cursor", metavar="CURSOR", help="Go on from this change's cursor.")
@click.option("-f", "--follow", is_flag=True, help="Wait for more, and print each as a line of JSON.")
@tables.options
def changes(target: str, cursor: str | None, follow: bool, form: Form) -> None:
    """List the conversations that have changed or been erased, oldest change first."""
    if follow and form == "csv":
        raise click.UsageError("--follow prints JSON Lines; leave out --csv.")
    with _open(target) as store:
        if follow:
            for change in store.changes(cursor):
                terminal.write(terminal.escaped(msgspec.json.encode(change)) + b"\n")
                sys.stdout.flush()
        found = list(store.changes(cursor, timeout=0))
    if form == "json":
        terminal.print_json(found)
    elif form == "csv":
        tables.print_csv(("conversation", "position", "erased", "cursor"), map(astuple, found))
    else:
        rows = [(c.conversation, "erased" if c.erased else c.position, Tinted(c.cursor)) for c in found]
        print_rows(("Conversation", ">Position", "Cursor"), rows)
        say(dim(counted(len(found), "change")))


def _open(target: str) -> Store:
    """A store that keeps its catalog up to date where it may, so that the next report is quick.

    No store is created or migrated for that.
    """
    common.open_store(target).close()
    with closing(open_backend(target, readonly=True)) as backend:
        has_catalog = backend.catalog.exists
    if has_catalog:
        with suppress(TurnlogError):
            return common.open_store(target, "change")
    return common.open_store(target)


def _prices(file: IO[bytes] | None) -> dict[str, Price] | None:
    if file is None:
        return None
    text = file.read(_MAX_PRICES + 1)
    try:
        if len(text) > _MAX_PRICES:
            raise TurnlogError("LIMIT_EXCEEDED", f"{file.name} is over the limit of {_MAX_PRICES:,} bytes")
        return msgspec.convert(json.loads(text), dict[str, Price])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidOptions(
            f'cannot read prices from {file.name}: {error}; write {{"MODEL": {{"input": 2.5, "output": 10}}}}'
        ) from None


def _plain(row: Any) -> dict[str, object]:
    return asdict(row) | {"usage": asdict(row.usage)}


def _spent(usage: Usage, cost: float | None) -> tuple[object, ...]:
    return usage.input_tokens, usage.cached_tokens or None, usage.output_tokens, dollars(cost)
