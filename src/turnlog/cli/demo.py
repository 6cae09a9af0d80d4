"""`turnlog demo`."""

import json
import logging
import textwrap
from collections.abc import Iterator

import click

from turnlog import Conversation, TranscriptPart, TurnlogError
from turnlog.cli import common, terminal
from turnlog.cli.layout import bold, dim, fit, pad, say, tint, width
from turnlog.cli.terminal import counted, one_line
from turnlog.cli.upkeep import require_sound, verified
from turnlog.cli.wording import label, notes, part_text, tool_call_text
from turnlog.projections.outline import preview
from turnlog.values import Json

_ID = "demo"
_LABEL = 11  # cells
_Line = tuple[str, str, str]  # a label, text, and the word whose colour the text takes


@click.command()
@click.argument("target", metavar="[STORE]", required=False)
def command(target: str | None) -> None:
    """Watch a scripted agent use tools, compact, fail and be cancelled. It needs no key or network.

    It leaves nothing behind, unless it is given a STORE to keep the conversation in.
    """
    from turnlog.cli.story import play

    logging.getLogger("turnlog").addHandler(logging.NullHandler())  # its failures are on purpose
    total = min(width() or 120, 140)
    with common.open_store(target or ":memory:", "create") as store:
        chat = store.conversation(_ID)
        if chat.position():
            raise TurnlogError("CONVERSATION_EXISTS", f"{target} has a conversation {_ID!r}; give a new path")
        sent = play(chat)
        _side_by_side(chat, total)
        _replay(chat, sent, total)
        report = store.verify(_ID)
    require_sound(report)
    say(tint("✓", "complete") + f" The log verifies: {verified(report)}.", "")
    if target:
        path = one_line(terminal.without_password(target))
        say(
            "Next:",
            *(f"  turnlog {name} {path} {_ID}" for name in ("transcript", "calls", "explain", "view")),
        )
    else:
        say(dim("`turnlog demo demo.db` keeps the store, to try the other commands on."))


def _side_by_side(chat: Conversation, total: int) -> None:
    room = max((total - 3) // 2, 24)
    context, stats = chat.context(), chat.stats()
    # Each message of the context stands beside the part that it is, or is a shortened form of.
    places = {getattr(m.header, "original", 0) or m.position: m for m in context.messages}
    history = {message.id: message.position for message in chat.history()}
    summary = [
        ("" if index else "summary", line, "summary")
        for position, message in places.items()
        if position not in history.values()
        for index, line in enumerate(textwrap.wrap(message.text, room - _LABEL))
    ]
    heads = "Transcript: what the person sees", "Context: what the model gets"
    say("", bold(pad(heads[0], room) + "   " + heads[1]), dim("─" * (room + 1) + "┬" + "─" * (room + 1)))
    for turn in chat.transcript().turns:
        for part in turn.parts:
            for id, left in _lines(part):
                right: _Line = ("", "", "")
                if message := places.get(history.get(id or "", 0)):
                    right = "shortened" if message.stamp else message.role, preview(message), ""
                elif summary:
                    right = summary.pop(0)
                elif id:
                    right = "", "┊", "summary"
                say(f"{_cell(left, room)} {dim('│')} {_cell(right, room)}")
    kept = f"{counted(len(context.messages), 'message')}, {context.usage.total:,} tokens"
    whole = f"{counted(stats.messages, 'message')}, {counted(stats.compactions, 'compaction')}"
    say(dim("─" * (room + 1) + "┴" + "─" * (room + 1)), dim(pad(whole, room) + "   " + kept), "")


def _lines(part: TranscriptPart) -> Iterator[tuple[str | None, _Line]]:
    """A part in short, each line with the id of its message."""
    if text := tool_call_text(part) or part_text(part):
        yield part.message_id, (label(part), text, "")
    if part.result_id:
        yield part.result_id, ("", part.text, "dim")
    if note := notes(part):
        yield None, ("" if text else label(part), f"[{note}]", part.status)


def _cell(line: _Line, room: int) -> str:
    name, text, like = line
    text = pad(fit(one_line(text), room - _LABEL), room - _LABEL)
    return tint(f"{name:{_LABEL}}", name) + (tint(text, like) if like else text)


def _replay(chat: Conversation, sent: dict[str, Json], total: int) -> None:
    calls = chat.calls()
    say(bold("Replay of call 2") + ", from before any compaction")
    for name, value in chat.replay(calls[1].id).items():
        for index, item in enumerate(value if name == "messages" else [value]):
            say(
                dim(f"{'' if index else name:{_LABEL}}")
                + fit(json.dumps(item, ensure_ascii=False), total - _LABEL)
            )
    if differing := [id for id, request in sent.items() if chat.replay(id) != request]:
        raise TurnlogError("STORE_DAMAGED", f"call {differing[0]} does not replay as it was sent")
    failed, stopped = (sum(call.status == status for call in calls) for status in ("error", "cancelled"))
    proof = f"All {len(sent)} requests replay as sent, with {failed} that failed and {stopped} cancelled."
    say("", tint("✓", "complete") + " " + proof)
