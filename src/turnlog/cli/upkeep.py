"""`turnlog verify`, `reindex`, `redact`, `erase` and `vacuum`."""

import os
import sys
import time
from datetime import datetime

import click
from msgspec.structs import asdict

from turnlog import TurnlogError
from turnlog.audit.verifying import Report
from turnlog.cli import common, selecting, terminal
from turnlog.cli.layout import dim, print_rows, say, tint
from turnlog.cli.selecting import Words
from turnlog.cli.terminal import counted, one_line

_REMAINS = "backups and exports, and on PostgreSQL dead rows until a vacuum"

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first, as on a terminal it does.")


@click.command()
@common.store_argument
@common.ids_argument
@selecting.options
@click.option("--head", metavar="HASH", help="A head hash that was kept elsewhere, and must be on the chain.")
@common.json_option
def verify(target: str, ids: tuple[str, ...], words: Words, head: str | None, as_json: bool) -> None:
    """Check every hash and every receipt, and print the head hashes.

    Damage is listed by position, and the exit status is 1.
    """
    with common.open_store(target) as store, terminal.progress("Verifying"):
        report = store.verify(*ids, **words, head=head)
    if as_json:
        terminal.print_json({"ok": report.ok, **asdict(report)})
    else:
        damaged = {problem.conversation for problem in report.problems}
        for id, hash in report.heads.items():
            if id not in damaged:
                say(f"{dim(hash)}  {one_line(id, 2_000)}")
        for problem in report.problems:
            say(tint(one_line(terminal.without_password(str(problem)), 2_000), "error"))
        if report.ok:
            say(tint("ok", "complete") + f": {verified(report)}")
    require_sound(report)


def verified(report: Report) -> str:
    counts = {"conversation": len(report.heads), "event": report.events, "receipt": report.calls}
    return ", ".join(counted(count, noun) for noun, count in counts.items())


def require_sound(report: Report) -> None:
    if not report.ok:
        raise TurnlogError(
            "STORE_DAMAGED", f"{counted(len(report.problems), 'problem')}; the first: {report.problems[0]}"
        )


@click.command()
@common.store_argument
@common.json_option
def reindex(target: str, as_json: bool) -> None:
    """Build the conversation list and the indexes again from the logs."""
    with common.open_store(target, "change") as store, terminal.progress("Reindexing"):
        store.reindex()
        count = len(store.conversations())
    if as_json:
        terminal.print_json({"conversations": count})
    else:
        say(f"Reindexed {counted(count, 'conversation')}.")


@click.command()
@common.store_argument
@common.id_argument
@click.argument("messages", metavar="MESSAGE...", nargs=-1, required=True)
@yes_option
@common.json_option
def redact(target: str, id: str, messages: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Erase messages for good, with all that was made from them.

    MESSAGE is the id of a message, turn, call or tool, as `turnlog search`, `events` or `explain` shows it.
    Forks lose their copies too.
    """
    with common.open_store(target, "change") as store:
        chat = common.existing(store, id)
        _confirm(yes, f"Erase {counted(len(messages), 'message')} of {id!r} for good?")
        erased = chat.redact(*messages)
    if as_json:
        terminal.print_json(erased)
        return
    print_rows(
        ("Conversation", ">At", "Id", "Kind"),
        [(e.conversation, str(e.position), e.id, e.kind) for e in erased],
    )
    say(
        f"Erased the text of {counted(len(erased), 'event')}.",
        dim(f"What remains: replies that quote it, {_REMAINS}."),
    )


@click.command()
@common.store_argument
@click.argument("id", required=False)
@selecting.options
@click.option(
    "--older-than", type=selecting.Moment(), help="Idle for 12h, 30d or 8w, or since before 2026-01-31."
)
@yes_option
@common.json_option
def erase(
    target: str, id: str | None, words: Words, older_than: datetime | None, yes: bool, as_json: bool
) -> None:
    """Remove whole conversations for good: one, an owner's, labelled or old ones.

    A conversation must match all that is given.
    """
    if id is None and older_than is None and not words:
        raise click.UsageError("Give an ID, --owner, --label or --older-than.")
    given = {"id": id, **words, "older than": older_than}
    with common.open_store(target, "change") as store:
        which = ", ".join(
            f"{name} {terminal.cell(value)}" for name, value in given.items() if value is not None
        )
        _confirm(yes, f"Erase every conversation with {which} for good?")
        removed = store.erase(conversation=common.or_any(id), older_than=common.or_any(older_than), **words)
        if id is not None and not removed:
            common.existing(store, id)
    if as_json:
        terminal.print_json(removed)
        return
    say(*(one_line(name, 2_000) for name in removed), f"Erased {counted(len(removed), 'conversation')}.")
    if removed:
        say(dim(f"What remains: forks that did not match, {_REMAINS}."))


@click.command()
@common.store_argument
@yes_option
@common.json_option
def vacuum(target: str, yes: bool, as_json: bool) -> None:
    """Give the room that erasures have left back to the disk.

    It rewrites a SQLite file. Writers wait until it ends, and it needs free disk space of up to twice the
    file's size. PostgreSQL vacuums by itself.
    """
    with common.open_store(target, "change") as store:
        if os.path.isfile(target):
            size = os.path.getsize(target)
            cost = f"This rewrites {_megabytes(size)}, and needs up to twice that of free disk space."
            if not as_json:
                click.echo(f"{cost} Writers wait until it ends.", err=True)
            _confirm(yes, "Rewrite the file?")
        began = time.monotonic()
        with terminal.progress("Vacuuming"):
            freed = store.vacuum()
        seconds = round(time.monotonic() - began, 1)
    if as_json:
        terminal.print_json({"freed_bytes": freed, "seconds": seconds})
    else:
        say(f"Freed {_megabytes(freed)} in {seconds} s.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _confirm(yes: bool, question: str) -> None:
    if not yes and sys.stdin.isatty():
        click.confirm(one_line(question, 2_000), abort=True, err=True)
