"""`turnlog calls`, `replay`, `explain` and `diff`."""

import sys
from collections import Counter
from typing import IO

import click
from msgspec.structs import asdict

from turnlog import Conversation, TurnlogError
from turnlog.cli import common, reports, selecting, tables, terminal
from turnlog.cli.layout import Tinted, bold, dim, print_rows, say, tint
from turnlog.cli.selecting import Words
from turnlog.cli.tables import Form
from turnlog.cli.terminal import counted, one_line
from turnlog.projections.diffs import Diff
from turnlog.projections.outline import EventRef
from turnlog.projections.receipts import CallInfo

call_argument = click.argument("call", required=False)


@click.command()
@common.store_argument
@click.argument("id", required=False)
@selecting.options
@reports.limit_option
@reports.after_option
@reports.prices_option
@tables.options
def calls(
    target: str,
    id: str | None,
    words: Words,
    limit: int | None,
    after: str | None,
    prices: IO[bytes] | None,
    form: Form,
) -> None:
    """List the model requests of one conversation, or of many with their cost."""
    if id is None:
        reports.list_calls(target, words, limit, after, prices, form)
        return
    if words or (limit, after, prices) != (None, None, None) or form == "csv":
        raise click.UsageError("With an ID, the only option is --json.")
    with common.open_store(target) as store:
        found = common.existing(store, id).calls()
    if form == "json":
        terminal.print_json(found)
        return
    columns = ">Call", "Id", "For", "Status", ">Input", ">Cached", ">Output", "Ended"
    print_rows(columns, [(str(n), call.id, *_call_cells(call)) for n, call in enumerate(found, 1)])
    estimated = any(call.estimated_tokens and not call.usage for call in found)
    say(dim(counted(len(found), "call") + ("; ~ is an estimate" if estimated else "")))
    for framework, count in Counter(call.framework for call in found if call.framework).items():
        built = f"{one_line(framework)} built the provider's request of {counted(count, 'call')}"
        say(dim(f"{built}; a replay shows what it was handed."))


def _call_cells(call: CallInfo) -> tuple[object, ...]:
    tokens: tuple[object, ...] = (call.estimated_tokens and f"~{call.estimated_tokens:,}") or None, None, None
    if usage := call.usage:
        tokens = usage.input_tokens, usage.cached_tokens or None, usage.output_tokens
    return Tinted(call.purpose), Tinted(call.status), *tokens, call.error or call.stop_reason


@click.command()
@common.store_argument
@common.id_argument
@call_argument
@click.option("--raw", is_flag=True, help="Write the very bytes that were sent, and nothing else.")
@common.json_option
def replay(target: str, id: str, call: str | None, raw: bool, as_json: bool) -> None:
    """Print exactly what a call sent, as JSON.

    CALL is an id or a number from `turnlog calls`. The default is the last call.
    """
    with common.open_store(target) as store:
        chat = common.existing(store, id)
        if not raw:
            terminal.print_json(chat.replay(common.call_id(chat, call)))
            return
        body = chat.replay(common.call_id(chat, call), raw=True)
    terminal.write(terminal.escaped(body) if sys.stdout.isatty() else body)


@click.command()
@common.store_argument
@common.id_argument
@call_argument
@common.json_option
def explain(target: str, id: str, call: str | None, as_json: bool) -> None:
    """Show what a call got of each message, and which event decided that.

    CALL is an id or a number from `turnlog calls`. The default is the last call.
    """
    with common.open_store(target) as store:
        chat = common.existing(store, id)
        found = chat.explain(common.call_id(chat, call))
    if as_json:
        terminal.print_json(asdict(found) | {"counts": found.counts})
        return
    say(bold(f"Call {one_line(found.call_id)}") + f", rendered from position {found.rendered_from}", "")
    rows = [
        (m.id, Tinted(m.role), Tinted(m.fate), m.event and f"{m.event.kind} at {m.event.position}", m.text)
        for m in found.messages
    ]
    print_rows(("Message", "Role", "Fate", "By", "Text"), rows)
    say("", ", ".join(tint(f"{count:,} {fate}", fate) for fate, count in found.counts.items()))


@click.command()
@common.store_argument
@common.id_argument
@click.argument("first", metavar="[FROM]", required=False)
@click.argument("second", metavar="[TO]", required=False)
@common.json_option
def diff(target: str, id: str, first: str | None, second: str | None, as_json: bool) -> None:
    """Compare two calls or positions, and name the event that broke the prefix.

    FROM and TO are each a call's id or a position. One call alone, by id or number, is compared with the call
    before it. The default is the last call.
    """
    with common.open_store(target) as store:
        chat = common.existing(store, id)
        if first is None or second is None:
            found = chat.diff(*_with_previous(chat, first))
        else:
            found = chat.diff(*(int(side[:18]) if side.isdecimal() else side for side in (first, second)))
    if as_json:
        terminal.print_json(found)
        return
    sides = [f"call {s}" if isinstance(s, str) else f"position {s}" for s in (found.earlier, found.later)]
    say(bold(one_line(" → ".join(sides))), dim(f"   {counted(found.shared, 'message')} in common"))
    changes = [("-", found.removed), ("+", found.added)]
    rows = [(Tinted(sign), m.id, Tinted(m.role), m.text) for sign, side in changes for m in side]
    print_rows(("", "", "", ""), rows)
    if found.fields:
        say(f"Other fields that differ: {one_line(', '.join(found.fields))}")
    say(_verdict(found))


def _with_previous(chat: Conversation, call: str | None) -> tuple[str, str]:
    replies = [info.id for info in chat.calls() if info.purpose == "reply"]
    later = replies[-1] if call is None and replies else common.call_id(chat, call)
    if later not in replies[1:]:
        raise TurnlogError(
            "NOT_FOUND", f"{later!r} is not a reply call with another before it; name two calls or positions"
        )
    return replies[replies.index(later) - 1], later


def _verdict(found: Diff) -> str:
    if found.cause is None:
        return tint("The prefix holds.", "complete")
    return tint(f"The prefix was broken by {_cause(found.cause)}.", "error")


def _cause(event: EventRef) -> str:
    if event.kind == "call":
        return f"call {one_line(event.id)} itself: its fields, its format, an edit or a repair"
    strategy = f" ({event.strategy})" if event.strategy else ""
    return one_line(f"{event.kind} {event.id}{strategy} at position {event.position}")
