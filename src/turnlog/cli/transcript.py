"""`turnlog transcript`."""

import sys
from collections.abc import Iterator

import click
from rich.cells import cell_len, chop_cells

from turnlog import TranscriptPart, TranscriptTurn
from turnlog.cli import common, markdown, terminal
from turnlog.cli.layout import bold, dim, say, tint, width
from turnlog.cli.terminal import counted, one_line, safe
from turnlog.cli.wording import label, notes, part_text, tool_call_text, turn_facts

_GUTTER = 12
_SHORT = 6  # lines of a tool's result or of thinking, on a terminal


@click.command()
@common.store_argument
@common.id_argument
@click.option("--at", type=int, metavar="N", help="As it stood at this position.")
@click.option("-n", "--limit", type=int, metavar="N", help="Only the last N turns.")
@click.option("--full", is_flag=True, help="On a terminal too, show long tool results and thinking whole.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown.")
@common.json_option
def command(
    target: str, id: str, at: int | None, limit: int | None, full: bool, as_markdown: bool, as_json: bool
) -> None:
    """Show what the person saw: every turn, whatever was compacted."""
    if as_json and as_markdown:
        raise click.UsageError("Give --json or --markdown, not both.")
    with common.open_store(target) as store:
        chat = common.existing(store, id)
        title, transcript = chat.info().title, chat.transcript(at, limit=limit)
    if as_json:
        terminal.print_json(transcript)
    elif as_markdown:
        for block in markdown.blocks(title or id, transcript.turns):
            terminal.write(block.encode() + b"\n\n")
    else:
        say(bold(one_line(title or id)))
        room = max(total - _GUTTER, 20) if (total := width()) else None
        for turn in transcript.turns:
            say("", *_turn(turn, room, short=not full and sys.stdout.isatty()))


def _turn(turn: TranscriptTurn, room: int | None, *, short: bool) -> Iterator[str]:
    status = "paused" if turn.paused else turn.status
    ending = "" if status == "complete" else "  " + tint(status, status)
    yield dim("── " + " · ".join([turn.id, *turn_facts(turn)])) + ending
    for part in turn.parts:
        for index, line in enumerate(_part(part, room, short)):
            yield (tint(f"{label(part):{_GUTTER}}", label(part)) if index == 0 else " " * _GUTTER) + line
    if turn.error and all(part.error != turn.error for part in turn.parts):
        yield from (" " * _GUTTER + tint(line, "error") for line in _wrapped(str(turn.error), room))


def _part(part: TranscriptPart, room: int | None, short: bool) -> list[str]:
    lines = _wrapped(part_text(part), room)
    if part.kind in ("tool", "thinking"):
        if short and len(lines) > _SHORT + 1:
            lines[_SHORT:] = [f"… {counted(len(lines) - _SHORT, 'more line')}; --full shows them"]
        lines = [*_wrapped(tool_call_text(part), room), *map(dim, lines)]
    if note := notes(part):
        lines += [tint(line, part.status) for line in _wrapped(f"[{note}]", room)]
    return lines or [""]


def _wrapped(text: str, room: int | None) -> list[str]:
    lines = safe(text).rstrip("\n").split("\n") if text else []
    return lines if room is None else [piece for line in lines for piece in _wrap(line.expandtabs(4), room)]


def _wrap(line: str, room: int) -> list[str]:
    """Broken at spaces where it has any, and by cells, since a CJK character takes two."""
    pieces: list[str] = []
    for word in line.split(" "):
        if pieces and cell_len(pieces[-1]) + 1 + cell_len(word) <= room:
            pieces[-1] += " " + word
        else:
            pieces += chop_cells(word, room) or [""]
    return pieces
