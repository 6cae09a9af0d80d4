"""`turnlog import`."""

import click
from msgspec.structs import asdict

from turnlog.cli import common, terminal
from turnlog.cli.terminal import counted, one_line
from turnlog.importers import FORMATS, Import, Imported, ImportReport

_LISTED = 20


@click.command("import")
@common.store_argument
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--format", type=click.Choice(FORMATS), help="The files' layout, where it is not recognised.")
@click.option("--owner", help="Whose conversations these are.")
@common.json_option
def command(
    target: str, paths: tuple[str, ...], format: str | None, owner: str | None, as_json: bool
) -> None:
    """Store conversations from files, folders or exports.

    It reads Claude Code logs, Codex rollouts, exports of ChatGPT, Claude.ai, Open WebUI and turnlog, and
    JSON or JSON Lines of request bodies or lists of messages. A FILE of - is standard input.

    Importing again adds only what is new. What is damaged or not understood is reported, the rest is saved,
    and the exit status is 1.
    """
    with (
        Import(paths, format=format) as found,
        common.open_store(target, "create") as store,
        terminal.progress("Importing", found.size) as advance,
    ):
        report = found.into(store, owner=owner, progress=advance)
    if as_json:
        terminal.print_json({"ok": report.ok, **asdict(report), "skipped": dict(report.skipped)})
    else:
        terminal.write("".join(f"{line}\n" for line in _summary(report)).encode())
    for problem in report.problems:
        terminal.complain(problem.code, str(problem))
    if not report.ok:
        raise click.exceptions.Exit(1)


def _summary(report: ImportReport) -> list[str]:
    changed = [found for found in report.conversations if found.events]
    lines = [f"{one_line(found.id)}  {found.layout}, {_news([found])}" for found in changed[:_LISTED]]
    if len(changed) > _LISTED:
        lines.append(f"and {len(changed) - _LISTED:,} more")
    files = counted(report.files, "file")
    read = f"{counted(len(report.conversations), 'conversation')} from {files}"
    same = len(report.conversations) - len(changed)
    if changed:
        lines.append(f"Imported {read}: {_news(changed)}." + (f" {same:,} had nothing new." if same else ""))
    else:
        lines.append(f"Read {read}: nothing new.")
    if skipped := [f"{one_line(what)} ({count:,})" for what, count in report.skipped.most_common()]:
        more = [f"{len(skipped) - _LISTED:,} other kinds"] if len(skipped) > _LISTED else []
        lines.append(f"Skipped: {', '.join(skipped[:_LISTED] + more)}.")
    return lines


def _news(found: list[Imported]) -> str:
    counts = {
        "new message": sum(one.messages for one in found),
        "compaction": sum(one.compactions for one in found),
        "branch point": sum(one.branches for one in found),
    }
    news = [counted(count, noun) for noun, count in counts.items() if count]
    return ", ".join(news) or counted(sum(one.events for one in found), "new event")
